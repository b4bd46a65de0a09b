use std::collections::BTreeSet;

use super::{AttributionKind::*, *};
use crate::model::{DeviceId, Selection};
use crate::testing::{DISK, Scene, id, joined};

const VOLUME: DeviceId = DeviceId::new(2, 0);
const RAID: DeviceId = DeviceId::new(3, 0);
const OTHER_VOLUME: DeviceId = DeviceId::new(4, 0);

/// A loader reads 10 times from a volume on RAID, and a neighbour 3 times from another on it.
fn stacked(wanted: &[DeviceId]) -> Summary {
    let mut scene =
        Scene::new(Selection { devices: wanted.iter().copied().collect(), ..Selection::default() });
    scene.device(RAID, "md0", &[DISK]);
    scene.device(VOLUME, "vg-data", &[RAID]);
    scene.device(OTHER_VOLUME, "vg-other", &[RAID]);
    scene.process(100, 1, "loader");
    scene.process(90, 1, "backup").selected = false;
    scene.read(100, &[VOLUME, RAID, DISK], 10, 1000);
    scene.read(90, &[OTHER_VOLUME, RAID, DISK], 3, 1000);
    scene.close();
    scene.trace.summary()
}

fn counts(io: &Operations) -> (u64, u64, u64) {
    (io.read.ios, io.read.requests, io.read.bytes / 65536)
}

#[test]
fn an_io_counts_once_whichever_layers_are_selected() {
    for wanted in [&[][..], &[VOLUME], &[RAID], &[DISK], &[RAID, DISK], &[VOLUME, DISK]] {
        let summary = stacked(wanted);
        assert_eq!(counts(&summary.processes[0].io), (10, 10, 10), "{wanted:?}");
        assert_eq!(counts(&summary.total), (10, 10, 10), "{wanted:?}");
        assert_eq!(counts(&summary.neighbours[0].io), (3, 3, 3), "{wanted:?}");
    }
}

#[test]
fn each_layer_has_the_figures_of_all_its_users() {
    let summary = stacked(&[]);
    let rows: Vec<_> =
        summary.devices.iter().map(|row| (row.name.as_str(), counts(&row.io), row.busy)).collect();
    assert_eq!(rows[..2], [("md0", (13, 13, 13), None), ("vg-data", (10, 10, 10), None)]);
    assert_eq!(rows[2..], [("nvme0n1", (13, 13, 13), Some(0.5))]);
}

fn attributed(scene: &Scene, pid: u32) -> Option<(Vec<u32>, AttributionKind)> {
    scene.trace.attribution(id(pid)).map(|own| (Vec::from_iter(own.gpus.clone()), own.kind))
}

#[test]
fn a_process_gets_only_the_gpus_that_it_works_on() {
    let mut scene = Scene::new(Selection::default());
    for (pid, parent) in [(100, 1), (101, 100), (200, 1)] {
        scene.process(pid, parent, "python");
    }
    // A rank with a stray context, its worker with another, and a job on two GPUs.
    for (pid, gpu, mebibytes) in
        [(100, 0, 500), (100, 3, 900_000), (101, 0, 400), (200, 1, 40_000), (200, 2, 9000)]
    {
        scene.hold(pid, gpu, mebibytes);
    }
    scene.close();
    let expected = [(vec![3], Holder), (vec![3], Descendant), (vec![1, 2], Holder)];
    assert_eq!([100, 101, 200].map(|pid| attributed(&scene, pid).unwrap()), expected);
}

#[test]
fn jobs_follow_launchers_but_not_shells() {
    let mut scene = Scene::new(Selection::default());
    // Under torchrun; rank 0 starting rank 1; and two commands typed at one shell.
    for (gpu, (pid, parent)) in
        [(11, 10), (12, 10), (20, 5), (21, 20), (30, 5), (31, 5)].into_iter().enumerate()
    {
        scene.process(pid, parent, "python").is_shell_job = parent == 5;
        scene.hold(pid, gpu as u32, 30_000);
    }
    scene.process(13, 10, "ray::ReadImage");
    scene.process(32, 5, "vim");
    scene.close();
    let jobs: BTreeSet<_> =
        scene.trace.summary().jobs.into_iter().map(|job| (job.id, job.pids)).collect();
    let expected = [("10", vec![11, 12]), ("20", vec![20, 21]), ("30", vec![30]), ("31", vec![31])];
    assert_eq!(jobs, expected.map(|(id, pids)| (id.to_owned(), pids)).into());
    assert_eq!(attributed(&scene, 13), Some((vec![0, 1], Inferred)));
    assert_eq!(attributed(&scene, 32), None);
}

#[test]
fn jobs_that_take_turns_on_a_gpu_do_not_share_it() {
    let mut scene = Scene::new(Selection::default());
    for pid in [100, 200] {
        scene.process(pid, 1, "python");
        scene.hold(pid, 0, 30_000);
        scene.close();
    }
    assert!(!scene.trace.summary().gpus[0].shared);
}

#[test]
fn time_without_samples_is_not_idle_time() {
    let mut scene = Scene::with_workers(&[]);
    scene.hold(100, 0, 30_000);
    scene.close();
    assert_eq!(scene.trace.summary().verdict.gpu_idle, None);
    scene.busy(0, 80);
    scene.close();
    assert_eq!(scene.trace.summary().verdict.gpu_idle, Some(0.2));
}

#[test]
fn merging_intervals_changes_no_figure() {
    let scene = Scene::training(2, 2);
    let mut trace = Trace::new(scene.trace.header().clone());
    trace.absorb(&joined(&scene.closed));
    // Phases and episodes need the intervals apart.
    let figures = |trace: &Trace| {
        let mut summary = trace.summary();
        let idle = summary.verdict.gpu_idle.unwrap();
        summary.gpus.iter_mut().for_each(|gpu| gpu.verdict = None);
        (summary.jobs, summary.verdict) = Default::default();
        (idle, serde_json::to_value(summary).unwrap())
    };
    assert_eq!(figures(&trace), figures(&scene.trace));
}
