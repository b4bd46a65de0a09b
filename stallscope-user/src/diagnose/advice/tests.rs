use super::{evidence::*, rules::advise, *};
use crate::diagnose::stalls::judgement::{Cause, Judgement};

/// Four busy workers read 64 KiB at a time from a local NVMe drive, and starve the GPU.
fn starved() -> Evidence {
    Evidence {
        cause: Cause::Storage,
        savings: Judgement { idle: 0.55, storage: 0.5, more_workers: 0.5, ..Judgement::default() },
        is_conclusive: true,
        loader: Some(ThreadShares { threads: 4.0, running: 0.1, ..ThreadShares::default() }),
        waits: WaitEvidence {
            synchronous: 1.0,
            times_ns: Some(times(5, 8)),
            reads_per_file: 100.0,
            ..WaitEvidence::default()
        },
        block: BlockEvidence {
            mean_bytes: Some(64 << 10),
            requests_per_io: 1.0,
            is_nvme: true,
            ..BlockEvidence::default()
        },
        ..Evidence::default()
    }
}

fn times(median_ms: u64, longest_ms: u64) -> WaitTimes {
    let [p50, max] = [median_ms, longest_ms].map(|ms| ms * 1_000_000);
    WaitTimes { p50, max, mean: p50 }
}

fn loader(evidence: &mut Evidence) -> &mut ThreadShares {
    evidence.loader.as_mut().unwrap()
}

fn decoding_bound(evidence: &mut Evidence) {
    (evidence.cause, evidence.savings.storage, evidence.savings.cpu) = (Cause::Cpu, 0.01, 0.5);
}

type Change = fn(&mut Evidence);

/// Each piece of advice, a change that calls for it, and a further one that rules it out.
const CASES: [(&str, Change, Change); rules::RULES.len()] = [
    ("more_workers", |_| {}, |job| job.block.queued = 0.9),
    (
        "prefetch",
        |job| (loader(job).idle, job.waits.times_ns) = (0.8, Some(times(1, 500))),
        |job| loader(job).idle = 0.0,
    ),
    ("async_reads", |_| {}, |job| job.waits.synchronous = 0.0),
    ("shards", |job| job.waits.metadata = 0.7, |job| job.waits.metadata = 0.15),
    ("request_size", |job| job.block.mean_bytes = Some(4096), |job| job.waits.metadata = 0.95),
    ("alignment", |job| job.block.unaligned = 0.9, decoding_bound),
    (
        "read_ahead",
        |job| (job.block.sequential, job.block.read_ahead_bytes) = (0.95, Some(128 << 10)),
        |job| job.block.sequential = 0.1,
    ),
    ("direct_io", |job| job.amplification = Some(8.0), |job| job.amplification = Some(1.1)),
    ("cache_tier", |job| job.is_remote = true, |job| job.is_remote = false),
    (
        "scheduler",
        |job| {
            (job.block.scheduler, job.block.in_scheduler) =
                (Some(("sda".into(), "bfq".into())), 0.6)
        },
        |job| job.block.scheduler = Some(("sda".into(), "none".into())),
    ),
    (
        "stripe_size",
        |job| (job.block.chunk_bytes, job.block.requests_per_io) = (Some(16 << 10), 4.0),
        |job| job.block.chunk_bytes = None,
    ),
    (
        "hot_device",
        |job| job.block.hottest = Some(("sda".into(), 0.7, 4)),
        |job| job.block.hottest = Some(("sda".into(), 1.0, 1)),
    ),
    ("neighbour", |job| job.block.neighbour = Some(("rsync".into(), None, 0.8)), decoding_bound),
    ("throttle", |job| job.block.throttled = 0.9, |job| job.block.throttled = 0.01),
    (
        "slow_path",
        |job| job.block.slow_path = Some(("nvme0c1n1".into(), 20.0, 0.9)),
        |job| job.block.slow_path = Some(("nvme0c1n1".into(), 20.0, 0.01)),
    ),
    (
        "full_link",
        |job| (job.is_remote, job.network.fullest_link) = (true, Some(("eth0".into(), 0.95))),
        |job| job.is_remote = false,
    ),
    (
        "retransmits",
        |job| (job.is_remote, job.network.retransmitted) = (true, 0.03),
        |job| job.is_remote = false,
    ),
    ("decoding", decoding_bound, |job| (loader(job).running, loader(job).cpu_wait) = (0.01, 0.9)),
    (
        "more_cpus",
        |job| (job.savings.cpu, loader(job).cpu_wait) = (0.5, 0.6),
        |job| loader(job).cpu_wait = 0.02,
    ),
    ("async_checkpoints", |job| job.savings.writes = 0.4, |job| job.savings.writes = 0.0),
    (
        "gpudirect",
        |job| {
            (job.block.mean_bytes, job.block.bytes_per_s, job.pcie_bytes_per_s) =
                (Some(1 << 20), 5e9, 5e9)
        },
        |job| job.pcie_bytes_per_s = 4e10,
    ),
    ("pinned_memory", |job| job.savings.pageable = 0.3, |job| job.savings.pageable = 0.01),
    ("not_storage", decoding_bound, |job| job.is_conclusive = false),
];

fn ids(evidence: &Evidence) -> Vec<&'static str> {
    advise(evidence).iter().map(|advice| (&advice.remedy).into()).collect()
}

#[test]
fn each_piece_fires_when_called_for_and_not_when_ruled_out() {
    for (id, call_for, rule_out) in CASES {
        let mut evidence = starved();
        call_for(&mut evidence);
        assert!(ids(&evidence).contains(&id), "{id} is missing from {:?}", ids(&evidence));
        rule_out(&mut evidence);
        assert!(!ids(&evidence).contains(&id), "{id} still fires");
    }
}

#[test]
fn a_loader_that_hardly_runs_is_not_told_to_decode_faster() {
    let mut evidence = starved();
    decoding_bound(&mut evidence);
    loader(&mut evidence).running = 0.004;
    assert!(!ids(&evidence).contains(&"decoding"));
}

#[test]
fn a_busy_gpu_gets_no_advice_whatever_its_storage_does() {
    let mut evidence = starved();
    CASES.iter().for_each(|(_, call_for, _)| call_for(&mut evidence));
    (evidence.cause, evidence.savings) =
        (Cause::Compute, Judgement { idle: 0.02, storage: 0.01, ..Judgement::default() });
    assert_eq!(ids(&evidence), ["not_storage"]);
}

#[test]
fn the_largest_gain_comes_first_and_an_unquantified_one_last() {
    let mut evidence = starved();
    (evidence.block.neighbour, evidence.block.unaligned) = (Some(("rsync".into(), None, 0.4)), 1.0);
    assert_eq!(ids(&evidence), ["more_workers", "async_reads", "neighbour", "alignment"]);
}
