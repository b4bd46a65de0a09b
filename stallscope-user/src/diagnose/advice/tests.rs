use super::{
    evidence::*,
    queueing::Queueing,
    remedy::Gain,
    rules::{RULES, advise},
};
use crate::diagnose::stalls::judgement::{Cause, Judgement};
use crate::model::{CpuPool, LimitUnit, MemoryLimit, ReadLimit};
use crate::testing::DISK;

const SATURATED: Queueing = Queueing::Paced { in_flight: 4.0, per_s: 200.0 };
const ONE_AT_A_TIME: Queueing = Queueing::Unknown { in_flight: Some(1.0) };

/// Four busy workers read 64 KiB at a time from a local NVMe drive, and starve the GPU.
fn starved() -> Evidence {
    Evidence {
        cause: Cause::Storage,
        savings: Judgement {
            idle: 0.55,
            storage: 0.5,
            more_workers: 0.5,
            reading: 0.9,
            ..Judgement::default()
        },
        is_conclusive: true,
        loader: Some(ThreadShares { threads: 4.0, running: 0.1, ..ThreadShares::default() }),
        layout: LoaderLayout { workers: 4, ..LoaderLayout::default() },
        cpus: CpuEvidence { used: 0.1, limit: Some(CpuPool::Affinity(vec![(0, 3)])), ranks: 1 },
        reads: ReadEvidence {
            queueing: Queueing::SideBySide { in_flight: 3.6 },
            synchronous: 1.0,
            in_small_files: Some(0.0),
            times_ns: Some(times(5, 8)),
            mean_bytes: Some(64 << 10),
            ..ReadEvidence::default()
        },
        block: BlockEvidence { requests_per_io: 1.0, is_nvme: true, ..BlockEvidence::default() },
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

fn saturated(evidence: &mut Evidence) {
    evidence.reads.queueing = SATURATED;
}

fn through_the_page_cache(evidence: &mut Evidence, scattered: f64) {
    let setting = ReadAheadSetting::Disk("sda".into());
    evidence.reads.read_ahead = Some(ReadAhead { bytes: 64 << 10, setting });
    (evidence.reads.scattered, evidence.reads.faults) = (Some(scattered), 1.0);
}

fn with_many_workers(evidence: &mut Evidence) {
    (evidence.layout.workers, loader(evidence).threads) = (12, 12.0);
}

fn downloading(evidence: &mut Evidence, until_first_byte: f64) {
    evidence.reads.peer = Some(PeerEvidence { until_first_byte, ..PeerEvidence::default() });
    (evidence.reads.is_remote, evidence.reads.mean_bytes) = (true, None);
    (evidence.savings.storage, evidence.savings.network) = (0.0, 0.5);
}

fn writing(evidence: &mut Evidence, saving: f64, time: f64) {
    (evidence.savings.writes, evidence.savings.writing) = (saving, time);
}

type Change = fn(&mut Evidence);

/// For each rule: its advice, a change that calls for it, and a further one that rules it out.
const CASES: [(&str, Change, Change); RULES.len()] = [
    ("more_workers", |_| {}, saturated),
    (
        "persistent_workers",
        |job| (job.layout.replaced_workers, job.savings.worker_starts) = (4, 0.4),
        |job| job.layout.replaced_workers = 0,
    ),
    (
        "use_processes",
        |job| (job.layout.threads_in_turn, job.savings.turns) = (2, 0.5),
        |job| job.layout.threads_in_turn = 0,
    ),
    (
        "fewer_threads",
        |job| {
            decoding_bound(job);
            (job.layout.pools, job.layout.pool_threads, job.layout.in_pools) = (4, 16, 0.9)
        },
        |job| job.cpus.limit = Some(CpuPool::Affinity(vec![(0, 63)])),
    ),
    ("lock", |job| (job.layout.has_lock, loader(job).idle) = (true, 0.7), saturated),
    (
        "prefetch",
        |job| (loader(job).idle, job.reads.times_ns) = (0.8, Some(times(1, 500))),
        |job| loader(job).idle = 0.0,
    ),
    ("async_reads", with_many_workers, |job| downloading(job, 8.0)),
    (
        "shards",
        |job| job.reads.in_small_files = Some(0.9),
        |job| job.reads.in_small_files = Some(0.1),
    ),
    (
        "request_size",
        |job| job.reads.mean_bytes = Some(4096),
        |job| job.reads.in_small_files = Some(1.0),
    ),
    ("alignment", |job| job.block.unaligned = 0.9, decoding_bound),
    ("read_ahead", |job| through_the_page_cache(job, 0.0), |job| job.reads.scattered = Some(0.9)),
    (
        "less_read_ahead",
        |job| through_the_page_cache(job, 1.0),
        |job| job.reads.mean_bytes = Some(4096),
    ),
    (
        "direct_io",
        |job| job.reads.amplification = Some(8.0),
        |job| job.reads.amplification = Some(1.1),
    ),
    ("cache_tier", |job| job.reads.is_remote = true, |job| job.reads.is_remote = false),
    ("cache_tier", |job| writing(job, 0.3, 0.9), |job| writing(job, 0.3, 0.3)),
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
    (
        "neighbour",
        |job| {
            (job.block.neighbour, job.reads.queueing) =
                (Some(("rsync".into(), None, 0.8)), SATURATED)
        },
        |job| job.reads.queueing = Queueing::SideBySide { in_flight: 20.0 },
    ),
    ("throttle", |job| job.block.throttled = 0.9, |job| job.block.throttled = 0.01),
    (
        "memory_limit",
        |job| {
            let limit = MemoryLimit { cgroup: "/job".into(), id: 1, bytes: 32 << 20 };
            job.memory = Some(MemoryEvidence { limit, refetched: 0.9, data_bytes: 64 << 20 })
        },
        |job| job.memory.as_mut().unwrap().refetched = 0.02,
    ),
    (
        "rate_limit",
        |job| {
            downloading(job, 1.0);
            job.savings.back_off = 0.45
        },
        |job| job.savings.back_off = 0.06,
    ),
    (
        "slow_path",
        |job| job.block.slow_path = Some(("nvme0c1n1".into(), 20.0, 0.9)),
        |job| job.block.slow_path = Some(("nvme0c1n1".into(), 20.0, 0.01)),
    ),
    (
        "full_link",
        |job| (job.reads.is_remote, job.network.fullest_link) = (true, Some(("eth0".into(), 0.95))),
        |job| job.reads.is_remote = false,
    ),
    (
        "retransmits",
        |job| (job.reads.is_remote, job.network.retransmitted) = (true, 0.03),
        |job| job.reads.is_remote = false,
    ),
    ("decoding", decoding_bound, |job| (loader(job).running, loader(job).cpu_wait) = (0.01, 0.9)),
    (
        "more_cpus",
        |job| (job.savings.cpu, loader(job).cpu_wait) = (0.5, 0.6),
        |job| loader(job).cpu_wait = 0.02,
    ),
    ("async_checkpoints", |job| writing(job, 0.4, 0.4), |job| writing(job, 0.4, 0.95)),
    (
        "faster_start",
        |job| {
            job.startup =
                Some(StartupEvidence { lost_s: 30.0, share: 0.5, reads: job.reads.clone() })
        },
        |job| job.startup.as_mut().unwrap().lost_s = 0.4,
    ),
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

fn changed(change: impl FnOnce(&mut Evidence)) -> Evidence {
    let mut evidence = starved();
    change(&mut evidence);
    evidence
}

#[test]
fn each_piece_fires_when_called_for_and_not_when_ruled_out() {
    for (id, call_for, rule_out) in CASES {
        let mut evidence = changed(call_for);
        assert!(ids(&evidence).contains(&id), "{id} is missing from {:?}", ids(&evidence));
        rule_out(&mut evidence);
        assert!(!ids(&evidence).contains(&id), "{id} still fires");
    }
}

#[test]
fn a_loader_that_hardly_runs_is_not_told_to_decode_faster() {
    let mut evidence = changed(decoding_bound);
    loader(&mut evidence).running = 0.004;
    assert!(!ids(&evidence).contains(&"decoding"));
}

#[test]
fn a_busy_gpu_gets_no_advice_whatever_its_storage_does() {
    let mut evidence = starved();
    CASES.iter().for_each(|(_, call_for, _)| call_for(&mut evidence));
    (evidence.cause, evidence.savings) =
        (Cause::Compute, Judgement { idle: 0.02, storage: 0.01, ..Judgement::default() });
    evidence.startup = None;
    assert_eq!(ids(&evidence), ["not_storage"]);
}

#[test]
fn the_easiest_of_the_best_comes_first_and_an_unquantified_one_last() {
    let mut evidence = starved();
    (evidence.reads.is_remote, evidence.block.unaligned) = (true, 1.0);
    (evidence.block.throttled, evidence.savings.pageable) = (0.0, 0.1);
    evidence.savings.more_workers = 0.45;
    assert_eq!(ids(&evidence), ["more_workers", "cache_tier", "pinned_memory", "alignment"]);
    evidence.savings.more_workers = 0.3;
    assert_eq!(ids(&evidence)[..2], ["cache_tier", "more_workers"]);
}

#[test]
fn a_partial_remedy_saves_its_part_of_the_reads_time_and_no_more_than_the_stall() {
    let gain = |held| advise(&changed(|job| job.block.throttled = held))[0].gain;
    assert_eq!([gain(0.4), gain(0.8)], [Gain::About(0.4 * 0.9), Gain::About(0.5)]);
}

#[test]
fn the_number_of_workers_covers_the_stall_and_a_capped_one_saves_less() {
    let workers = |evidence: &Evidence| {
        let advice =
            advise(evidence).into_iter().zip(ids(evidence)).find(|(_, id)| *id == "more_workers");
        advice.map(|(advice, _)| (advice.remedy.change().unwrap(), advice.gain)).unwrap()
    };
    assert_eq!(workers(&starved()), (("num_workers", Some(4.0), 11.0), Gain::About(0.5)));
    assert_eq!(
        workers(&changed(with_many_workers)),
        (("num_workers", Some(12.0), 16.0), Gain::About(0.25))
    );
}

#[test]
fn one_reader_gets_a_gain_only_on_storage_that_is_built_for_many() {
    let gain = |change: Change| {
        let mut evidence = changed(change);
        evidence.reads.queueing = ONE_AT_A_TIME;
        let place = ids(&evidence).iter().position(|id| *id == "more_workers");
        advise(&evidence)[place.unwrap()].gain
    };
    assert_eq!([gain(|_| {}), gain(|job| downloading(job, 0.9))], [Gain::About(0.5); 2]);
    let doubtful: [Change; 3] = [
        |job| job.block.is_nvme = false,
        |job| downloading(job, 0.1),
        |job| job.reads.mean_bytes = Some(16 << 20),
    ];
    assert_eq!(doubtful.map(gain), [Gain::AtMost(0.5); 3]);
}

#[test]
fn at_a_limit_more_workers_are_not_advised() {
    let limit = ReadLimit {
        cgroup: "/job".into(),
        device: DISK,
        unit: LimitUnit::Bytes,
        per_s: 20_000_000,
    };
    let evidence = changed(|job| job.block.limit = Some((limit, "sda".into())));
    assert_eq!(ids(&evidence), ["throttle"]);
    assert_eq!(advise(&evidence)[0].remedy.change(), Some(("rbps", Some(20e6), 52e6)));
}
