use super::{clues::*, *};
use crate::analysis::{Cause, Percentiles, stalls::Judgement, summary::Breakdown};

/// Four busy workers read 64 KiB at a time from a local NVMe drive, and starve the GPU.
fn starved() -> Clues {
    Clues {
        cause: Cause::Storage,
        savings: Judgement { idle: 0.55, storage: 0.5, more_workers: 0.5, ..Judgement::default() },
        is_conclusive: true,
        loader: Some(Breakdown { threads: 4.0, device: 0.9, running: 0.1, ..Breakdown::default() }),
        waits: Waits {
            synchronous: 1.0,
            times_ns: Some(times(5, 8)),
            reads_per_file: 100.0,
            ..Waits::default()
        },
        block: Block {
            mean_bytes: Some(64 << 10),
            requests_per_io: 1.0,
            is_nvme: true,
            ..Block::default()
        },
        ..Clues::default()
    }
}

fn times(median_ms: u64, longest_ms: u64) -> Percentiles {
    let [p50, max] = [median_ms, longest_ms].map(|ms| ms * 1_000_000);
    Percentiles { p50, p95: p50, p99: p50, max, mean: p50 }
}

fn loader(clues: &mut Clues) -> &mut Breakdown {
    clues.loader.as_mut().unwrap()
}

fn decoding_bound(clues: &mut Clues) {
    (clues.cause, clues.savings.storage, clues.savings.cpu) = (Cause::Cpu, 0.01, 0.5);
}

type Change = fn(&mut Clues);

/// Each piece of advice, a change that calls for it, and a further one that rules it out.
const CASES: [(&str, Change, Change); rules::RULES.len()] = [
    ("more_workers", |_| {}, |clues| clues.block.queued = 0.9),
    (
        "prefetch",
        |clues| (loader(clues).idle, clues.waits.times_ns) = (0.8, Some(times(1, 500))),
        |clues| loader(clues).idle = 0.0,
    ),
    ("async_reads", |_| {}, |clues| clues.waits.synchronous = 0.0),
    ("shards", |clues| clues.waits.metadata = 0.7, |clues| clues.waits.metadata = 0.15),
    (
        "request_size",
        |clues| clues.block.mean_bytes = Some(4096),
        |clues| clues.waits.metadata = 0.95,
    ),
    ("alignment", |clues| clues.block.unaligned = 0.9, decoding_bound),
    (
        "read_ahead",
        |clues| (clues.block.sequential, clues.block.read_ahead_bytes) = (0.95, Some(128 << 10)),
        |clues| clues.block.sequential = 0.1,
    ),
    ("direct_io", |clues| clues.amplification = Some(8.0), |clues| clues.amplification = Some(1.1)),
    ("cache_tier", |clues| clues.is_remote = true, |clues| clues.is_remote = false),
    (
        "scheduler",
        |clues| {
            (clues.block.scheduler, clues.block.in_scheduler) =
                (Some(("sda".into(), "bfq".into())), 0.6)
        },
        |clues| clues.block.scheduler = Some(("sda".into(), "none".into())),
    ),
    (
        "stripe_size",
        |clues| (clues.block.chunk_bytes, clues.block.requests_per_io) = (Some(16 << 10), 4.0),
        |clues| clues.block.chunk_bytes = None,
    ),
    (
        "hot_device",
        |clues| clues.block.hottest = Some(("sda".into(), 0.7, 4)),
        |clues| clues.block.hottest = Some(("sda".into(), 1.0, 1)),
    ),
    ("neighbour", |clues| clues.block.neighbour = Some(("rsync".into(), 0.8)), decoding_bound),
    ("throttle", |clues| clues.block.throttled = 0.9, |clues| clues.block.throttled = 0.01),
    (
        "slow_path",
        |clues| clues.block.slow_path = Some(("nvme0c1n1".into(), 20.0, 0.9)),
        |clues| clues.block.slow_path = Some(("nvme0c1n1".into(), 20.0, 0.01)),
    ),
    (
        "full_link",
        |clues| (clues.is_remote, clues.network.fullest_link) = (true, Some(("eth0".into(), 0.95))),
        |clues| clues.is_remote = false,
    ),
    (
        "retransmits",
        |clues| (clues.is_remote, clues.network.retransmitted) = (true, 0.03),
        |clues| clues.is_remote = false,
    ),
    ("decoding", decoding_bound, |clues| {
        (loader(clues).running, loader(clues).cpu_wait) = (0.01, 0.9)
    }),
    (
        "more_cpus",
        |clues| (clues.savings.cpu, loader(clues).cpu_wait) = (0.5, 0.6),
        |clues| loader(clues).cpu_wait = 0.02,
    ),
    ("async_checkpoints", |clues| clues.savings.writes = 0.4, |clues| clues.savings.writes = 0.0),
    (
        "gpudirect",
        |clues| {
            (clues.block.mean_bytes, clues.block.bytes_per_s, clues.pcie_bytes_per_s) =
                (Some(1 << 20), 5e9, 5e9)
        },
        |clues| clues.pcie_bytes_per_s = 4e10,
    ),
    ("not_storage", decoding_bound, |clues| clues.is_conclusive = false),
];

fn ids(clues: &Clues) -> Vec<&'static str> {
    advise(clues).iter().map(|advice| advice.id).collect()
}

#[test]
fn each_piece_fires_when_called_for_and_not_when_ruled_out() {
    for (id, call_for, rule_out) in CASES {
        let mut clues = starved();
        call_for(&mut clues);
        assert!(ids(&clues).contains(&id), "{id} is missing from {:?}", ids(&clues));
        rule_out(&mut clues);
        assert!(!ids(&clues).contains(&id), "{id} still fires");
    }
}

#[test]
fn a_busy_gpu_gets_no_advice_whatever_its_storage_does() {
    let mut clues = starved();
    CASES.iter().for_each(|(_, call_for, _)| call_for(&mut clues));
    (clues.cause, clues.savings) =
        (Cause::Compute, Judgement { idle: 0.02, storage: 0.01, ..Judgement::default() });
    assert_eq!(ids(&clues), ["not_storage"]);
}

#[test]
fn the_largest_gain_comes_first_and_an_untold_one_last() {
    let mut clues = starved();
    (clues.block.neighbour, clues.block.unaligned) = (Some(("rsync".into(), 0.4)), 1.0);
    assert_eq!(ids(&clues), ["more_workers", "async_reads", "neighbour", "alignment"]);
}
