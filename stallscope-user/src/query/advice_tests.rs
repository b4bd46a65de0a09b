//! The advice, on the recordings of real jobs that `cargo xtask bench advice --store` kept.

use serde_json::Value;

use super::{rows::advice::AdviceRow, verdict_tests::stored};
use crate::model::{Access, Activity, Mount, WaitCell, WaitTarget};
use crate::testing::{STORED_V2, Scene, assert_says, id, stored_names};

fn advice(name: &str) -> Vec<AdviceRow> {
    stored(name, 1).1.jobs.remove(0).advice
}

fn ids(advice: &[AdviceRow]) -> Vec<&'static str> {
    advice.iter().map(|item| item.id).collect()
}

#[test]
fn each_job_gets_the_remedy_that_works_and_none_that_does_not() {
    for (name, first, never) in [
        ("disk-with-room", "more_workers", "async_reads"),
        ("saturated-disk", "cache_tier", "more_workers"),
        ("saturated-disk-that-varies", "cache_tier", "more_workers"),
        ("mount-out-of-bandwidth", "cache_tier", "more_workers"),
        ("download-out-of-bandwidth", "cache_tier", "more_workers"),
        ("busy-neighbour", "neighbour", "more_workers"),
        ("harmless-neighbour", "more_workers", "neighbour"),
        ("bandwidth-limit", "throttle", "more_workers"),
        ("mount-with-one-worker", "more_workers", "shards"),
        ("workers-spawned-for-each-epoch", "persistent_workers", "decoding"),
        ("threads-under-pythons-lock", "use_processes", "more_workers"),
        ("too-many-openmp-threads", "fewer_threads", "more_workers"),
        ("random-faults", "less_read_ahead", "read_ahead"),
        ("memory-limit", "memory_limit", "throttle"),
        ("reads-under-a-lock", "lock", "more_workers"),
        ("rate-limit", "rate_limit", "more_workers"),
        ("weights-by-page-faults", "faster_start", "not_storage"),
        ("small-files", "more_workers", "request_size"),
        ("cpu-quota", "more_cpus", "more_workers"),
        ("checkpoints", "async_checkpoints", "cache_tier"),
        ("checkpoints-in-the-background", "cache_tier", "async_checkpoints"),
    ] {
        // At 250 ms and at 2 s.
        for at_once in [1, 8] {
            let ids = ids(&stored(&format!("advice/{name}"), at_once).1.jobs[0].advice);
            assert!(ids[0] == first && !ids.contains(&never), "{name}, {at_once}: {ids:?}");
        }
    }
}

#[test]
fn the_gains_come_true() {
    let mut errors = Vec::new();
    for name in stored_names("advice/") {
        let (truth, mut summary) = stored(&name, 1);
        for item in summary.jobs.remove(0).advice {
            let is_it = |tried: &&Value| tried["id"] == item.id;
            let tried = truth["items"].as_array().unwrap().iter().find(is_it);
            let Some(brought) = tried.and_then(|tried| tried["brought"].as_f64()) else { continue };
            assert!(item.expected_gain <= Some(0.2) || brought >= 0.05, "{name}: {}", item.id);
            errors.extend(item.expected_gain.map(|gain| (gain - brought).abs()));
        }
    }
    assert!(
        errors.len() >= 40 && errors.iter().sum::<f64>() / errors.len() as f64 <= 0.1,
        "{errors:?}"
    );
}

#[test]
fn what_one_reader_cannot_show_is_said_and_not_promised() {
    let first = advice("advice/serial-disk-with-one-worker").remove(0);
    assert!(first.expected_gain.is_none() && first.max_gain > Some(0.3));
    assert_says(&first.evidence, "one request at a time cannot show");
}

#[test]
fn a_peers_evidence_is_its_rate_and_its_first_byte() {
    let evidence = &advice("advice/download-out-of-bandwidth")[0].evidence;
    ["MiB/s", "the first byte takes", "is saturated"]
        .iter()
        .for_each(|words| assert_says(evidence, words));
}

#[test]
fn real_loaders_are_not_told_what_they_already_do() {
    let of = |name: &str| ids(&advice(&format!("{STORED_V2}{name}-stalled")));
    assert!(!of("save-async").contains(&"async_checkpoints"));
    assert!(["save-torch", "save-s3"].iter().all(|name| of(name).contains(&"async_checkpoints")));
    for name in ["webdataset-curl", "webdataset-https"] {
        assert!(of(name)[0] == "more_workers" && !of(name).contains(&"prefetch"), "{:?}", of(name));
    }
    assert!(of("imagefolder").contains(&"shards"));
    for name in stored_names(STORED_V2) {
        let ids = ids(&advice(&name));
        let wrong = ["persistent_workers", "fewer_threads", "memory_limit", "less_read_ahead"];
        assert!(!wrong.iter().any(|id| ids.contains(id)), "{name}: {ids:?}");
    }
}

#[test]
fn a_slow_rank_is_advised_on_its_own_loader_and_named_with_its_own_gpu() {
    let job = stored(&format!("{STORED_V2}torchrun-slow-rank-stalled"), 1).1.jobs.remove(0);
    assert_eq!(job.advice[0].id, "more_workers");
    let slow = job.ranks.iter().find(|rank| rank.pid == job.verdict.straggler_pid).unwrap();
    assert_eq!(job.verdict.gpu, Some(slow.gpus[0]));
}

/// A worker that waits 20 ms at a time on a mount, and far more often on a fast disk.
fn on_a_mount(filesystem: &str) -> super::rows::jobs::JobRow {
    let (mut scene, target) = (Scene::with_workers(&[101]), WaitTarget::Filesystem(9));
    for _ in 0..40 {
        scene.hold(100, 0, 30_000);
        scene.step(100, &[101], 0, 0.95);
        let bytes = 64 << 20;
        *scene.thread(101) = Activity {
            asked_bytes: 2 * bytes,
            fetched_bytes: bytes,
            filled_bytes: bytes,
            ..*scene.thread(101)
        };
        let waits = &mut scene.open.counts.waits;
        waits.values_mut().for_each(|stats| stats.wait_ns = [100_000; 100].into_iter().collect());
        let cell = WaitCell { owner: id(101), target, access: Access::Read };
        waits.entry(cell).or_default().wait_ns = [20_000_000; 11].into_iter().collect();
        let mount =
            Mount { path: "/slow".into(), filesystem: filesystem.into(), ..Mount::default() };
        scene.open.mounts.insert(9, mount);
        scene.close();
    }
    scene.trace.summary().jobs.remove(0)
}

#[test]
fn the_mean_wait_is_that_on_the_slow_mount_alone() {
    let advice = on_a_mount("nfs4").advice;
    let item = advice.iter().find(|item| item.id == "cache_tier").unwrap();
    assert_says(&item.evidence, "the mean wait on /slow is 20ms");
}

#[test]
fn lustres_read_ahead_leaves_the_page_caches_share_unknown() {
    let shares = ["nfs4", "lustre"].map(|filesystem| on_a_mount(filesystem).page_cache.cached);
    assert_eq!(shares, [Some(0.5), None]);
}
