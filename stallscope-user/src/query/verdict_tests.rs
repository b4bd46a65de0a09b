//! The model, on the recordings of real jobs that `cargo xtask bench verdict --store` kept.

use std::fs;

use serde_json::Value;

use super::{
    rows::jobs::{JobRow, PhaseRow},
    summary::Summary,
    trace::Trace,
};
use crate::diagnose::Cause;
use crate::model::Activity;
use crate::testing::{
    INTERVAL_NS, STORED_V1, STORED_V2, Scene, assert_says, id, joined, stored_names, stored_path,
    stored_recording,
};

/// Its truth, and its summary with so many intervals joined into one.
pub fn stored(name: &str, at_once: usize) -> (Value, Summary) {
    let (header, intervals) = stored_recording(name);
    let mut trace = Trace::new(header);
    intervals.chunks(at_once).for_each(|chunk| trace.absorb(&joined(chunk)));
    let truth = fs::read(stored_path(&format!("{name}.truth.json"))).unwrap();
    (serde_json::from_slice(&truth).unwrap(), trace.summary())
}

fn assert_predictions_hold(at_once: usize) {
    let (mut errors, mut wrong) = (Vec::new(), Vec::new());
    for name in stored_names(STORED_V1) {
        let (truth, Summary { verdict, .. }) = stored(&name, at_once);
        let error = match truth["network_stall"].as_f64() {
            Some(stall) => verdict.network_stall.unwrap() - stall,
            None => verdict.storage_stall.unwrap() - truth["storage_stall"].as_f64().unwrap(),
        };
        println!("{name:<30}{error:>+6.2} {} {}", verdict.cause, truth["causes"]);
        if error.abs() > 0.1
            || !truth["causes"].as_array().unwrap().contains(&verdict.cause.to_string().into())
        {
            wrong.push(name);
        }
        errors.push(error.abs());
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    assert!(errors.iter().sum::<f64>() / errors.len() as f64 <= 0.05);
}

#[test]
fn predictions_hold_at_the_default_interval() {
    assert_predictions_hold(1);
}

#[test]
fn predictions_hold_at_an_interval_of_two_seconds() {
    assert_predictions_hold(8);
}

/// The stored jobs that fail a test.
fn misses(holds: impl Fn(&Value, &Summary) -> bool) -> Vec<String> {
    let names = stored_names(STORED_V2).into_iter().filter(|name| {
        let (truth, summary) = stored(name, 1);
        !holds(&truth, &summary)
    });
    names.map(|name| name.replace(STORED_V2, "")).collect()
}

#[test]
fn the_replay_predicts_the_stall_of_other_peoples_loaders() {
    let error = |truth: &Value, stall: f64| stall - truth["data_stall"].as_f64().unwrap();
    let is_in_range = |truth: &Value, Summary { verdict, .. }: &Summary| {
        let [low, high] = verdict.data_stall_range.unwrap();
        error(truth, low) <= 0.0 && error(truth, high) >= 0.0
    };
    assert_eq!(misses(is_in_range), [""; 0]);
    let is_close = |truth: &Value, Summary { verdict, .. }: &Summary| {
        let causes = truth["causes"].as_array().unwrap();
        error(truth, verdict.data_stall.unwrap()).abs() <= 0.08
            && causes.contains(&verdict.cause.to_string().into())
    };
    // Its loader would fill the CPUs, and takes less of them with its data in memory.
    assert_eq!(misses(is_close), ["dlio-stalled"]);
}

#[test]
fn steps_are_found_within_3_percent_but_for_the_known_misses() {
    let is_close = |truth: &Value, summary: &Summary| {
        let per_s = summary.jobs[0].steps.as_ref().unwrap().per_s;
        (per_s / truth["steps_per_s"].as_f64().unwrap() - 1.0).abs() <= 0.03
    };
    assert_eq!(misses(is_close), ["tf-data-stalled"]);
}

#[test]
fn the_interval_moves_the_stall_by_2_points_at_most_but_for_the_known_misses() {
    let mut misses = Vec::new();
    for name in stored_names(STORED_V2) {
        // 250 ms, 1 s and 5 s.
        let stalls = [1, 4, 20].map(|at_once| stored(&name, at_once).1.verdict.data_stall.unwrap());
        let change = stalls.iter().map(|stall| (stall - stalls[0]).abs()).fold(0.0, f64::max);
        misses.extend((change > 0.02).then(|| format!("{name} {:.1}", 100.0 * change)));
    }
    let known = [
        "v2/resnet18-on-cpu-stalled 2.3",
        "v2/save-async-stalled 2.6",
        "v2/torchrun-slow-rank-stalled 2.2",
    ];
    assert_eq!(misses, known);
}

#[test]
fn a_cold_epoch_and_a_warm_one_are_judged_apart() {
    let job = stored("cold-then-cached", 1).1.jobs.remove(0);
    let stalls =
        |phase: &PhaseRow| (phase.kind.name(), phase.verdict.storage_stall.unwrap() > 0.05);
    assert_eq!(Vec::from_iter(job.phases.iter().map(stalls)), [("cold", true), ("warm", false)]);
    assert_eq!(job.phases[0].verdict.cause, Cause::Storage);
}

#[test]
fn a_storage_stall_ends_where_the_data_is_cached() {
    let job = stored("cold-then-cached", 1).1.jobs.remove(0);
    let on_storage = job.episodes.iter().filter(|episode| episode.cause == Cause::Storage);
    assert_eq!(
        Vec::from_iter(on_storage.map(|episode| (10.0 * episode.duration_s).round())),
        [33.0]
    );
}

#[test]
fn a_checkpoint_is_named_though_reads_wait_longer() {
    assert_says(&stored("checkpoints", 1).1.verdict, "waiting for writes to /tmp/");
}

#[test]
fn each_long_read_is_an_episode() {
    let job = stored("rare-500-ms-reads", 1).1.jobs.remove(0);
    assert!(job.episodes.iter().filter(|episode| episode.cause == Cause::Storage).count() >= 2);
    assert_eq!(job.advice[0].id, "prefetch");
}

#[test]
fn the_first_advice_fits_the_case() {
    for (name, advice) in [
        ("slow-disk", "more_workers"),
        ("no-workers", "more_workers"),
        ("cpu-quota", "more_cpus"),
        ("checkpoints", "async_checkpoints"),
        ("hidden-by-prefetching", "not_storage"),
        ("busy-trainer", "not_storage"),
    ] {
        assert_eq!(stored(name, 1).1.jobs[0].advice[0].id, advice, "{name}");
    }
}

#[test]
fn a_long_trace_keeps_its_phases_in_bounded_memory() {
    let mut scene = Scene::with_workers(&[101]);
    for tick in 0..10_000 {
        let blocked = if (2000..4000).contains(&tick) { 0.95 } else { 0.1 };
        scene.hold(100, 0, 30_000);
        scene.step(100, &[101], 0, blocked);
        scene.close();
        scene.closed.clear();
    }
    let trace = &scene.trace;
    let timeline = trace.timeline(trace.store.traced_jobs().next().unwrap());
    assert!(timeline.slices(0..u64::MAX).len() <= 2100);
    let job = trace.summary().jobs.remove(0);
    let start = |phase: &PhaseRow| ((phase.offset_s / 50.0).round() * 50.0, phase.verdict.cause);
    let phases = Vec::from_iter(job.phases.iter().map(start));
    assert_eq!(phases, [(0.0, Cause::Compute), (500.0, Cause::Storage), (1000.0, Cause::Compute)]);
    let episodes = job.episodes.iter().map(|one| (one.offset_s, one.duration_s, one.cause));
    assert_eq!(Vec::from_iter(episodes), [(500.0, 500.0, Cause::Storage)]);
}

#[test]
fn ranks_on_other_nodes_make_it_partial_and_never_clear_storage() {
    let job = job_after(8, |scene, _| {
        scene.open.world_sizes.insert(id(100), 16);
        scene.step(100, &[101], 0, 0.1);
    });
    assert!(job.verdict.partial && job.advice.is_empty());
    assert_says(&job.verdict, "may be waiting");
}

/// One rank and one worker, for so many intervals, each of which `change` may alter.
fn job_after(intervals: u32, change: impl Fn(&mut Scene, u32)) -> JobRow {
    let mut scene = Scene::with_workers(&[101]);
    for tick in 0..intervals {
        scene.hold(100, 0, 30_000);
        change(&mut scene, tick);
        scene.close();
    }
    scene.trace.summary().jobs.remove(0)
}

#[test]
fn reads_that_prefetching_hid_are_not_blamed_for_a_later_stall() {
    let job = job_after(160, |scene, tick| {
        if tick % 40 < 34 {
            return scene.step(100, &[101], 0, 0.2);
        }
        // New workers start up.
        scene.busy(0, 0);
        scene.thread(101).running_ns = INTERVAL_NS;
    });
    assert_eq!(job.verdict.cause, Cause::Cpu);
    assert!(job.verdict.storage_stall.unwrap() < 0.06, "{}", job.verdict);
}

#[test]
fn a_busy_helper_does_not_hide_a_storage_stall() {
    let job = job_after(16, |scene, _| {
        scene.process(102, 100, "gzip");
        scene.step(100, &[101], 0, 0.95);
        *scene.thread(102) = Activity {
            running_ns: INTERVAL_NS * 98 / 100,
            device_ns: INTERVAL_NS / 50,
            ..Activity::default()
        };
    });
    assert!(job.verdict.cause == Cause::Storage && job.verdict.storage_stall > Some(0.6));
}

#[test]
fn ranks_that_are_late_in_turn_do_not_clear_storage() {
    let job = job_after(16, |scene, _| {
        for gpu in 1..8 {
            scene.process(110 + gpu, 100, "python");
            scene.hold(110 + gpu, gpu, 30_000);
            scene.step(110 + gpu, &[], gpu, 0.0);
        }
        scene.step(100, &[101], 0, 0.3);
    });
    assert!(job.advice.is_empty());
    assert_says(&job.verdict, "in turn, which may cost it up to 16%");
}

#[test]
fn a_rank_that_is_not_traced_and_idles_alike_neither_dilutes_the_stall_nor_straggles() {
    let job = job_after(16, |scene, tick| {
        scene.process(110, 100, "python").selected = false;
        scene.hold(110, 1, 30_000);
        scene.busy(1, if tick % 4 == 0 { 38 } else { 32 });
        scene.step(100, &[101], 0, 0.95);
    });
    let verdict = &job.verdict;
    assert!(verdict.partial && verdict.storage_stall > Some(0.6), "{}", verdict);
    assert_eq!((verdict.cause, verdict.straggler_pid), (Cause::Storage, None));
}

#[test]
fn a_process_beside_a_rank_that_has_its_own_workers_is_no_loader() {
    let job = job_after(16, |scene, _| {
        scene.process(102, 1, "monitor");
        scene.step(100, &[101], 0, 0.95);
        *scene.thread(102) = Activity {
            running_ns: INTERVAL_NS / 20,
            asked_bytes: 1 << 20,
            deliveries: 1,
            ..Activity::default()
        };
    });
    assert_eq!((job.loader.unwrap().threads, job.advice[0].id), (1.0, "more_workers"));
}
