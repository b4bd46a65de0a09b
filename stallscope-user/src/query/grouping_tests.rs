//! Which holders of GPUs are ranks, and which ranks are one job.

use super::summary::Summary;
use crate::diagnose::Cause;
use crate::model::{Peers, SECOND_NS, Selection};
use crate::testing::{Scene, id};

/// Each rank is a PID and its parent, and has a GPU to itself.
fn jobs(ranks: &[(u32, u32)], change: impl Fn(&mut Scene, u32)) -> Vec<(String, Vec<u32>)> {
    let mut scene = Scene::new(Selection::default());
    for (pid, parent, name) in
        [(5, 1, "bash"), (6, 5, "mpirun"), (7, 1, "raylet"), (8, 6, "sh"), (9, 6, "sh")]
    {
        scene.process(pid, parent, name);
    }
    for (gpu, &(pid, parent)) in (0..).zip(ranks) {
        scene.process(pid, parent, "python").is_shell_job = true;
        scene.hold(pid, gpu, 30_000);
        change(&mut scene, pid);
    }
    scene.close();
    let mut jobs =
        Vec::from_iter(scene.trace.summary().jobs.into_iter().map(|job| (job.id, job.pids)));
    jobs.sort();
    jobs
}

fn sizes(jobs: Vec<(String, Vec<u32>)>) -> Vec<usize> {
    jobs.iter().map(|(_, pids)| pids.len()).collect()
}

fn number(scene: &mut Scene, pid: u32) {
    scene.open.ranks.insert(id(pid), pid % 10);
    scene.open.world_sizes.insert(id(pid), 2);
}

/// Each listens on a port of its own, and an odd one connects to the one before it.
fn connect(scene: &mut Scene, pid: u32) {
    let (ports, local_ports) = ([40_000 + pid as u16].into(), [40_000 + pid as u16 / 2 * 2].into());
    scene.open.peers.insert(id(pid), Peers { ports, local_ports, other_hosts: 0 });
}

#[test]
fn ranks_that_each_lead_a_process_group_are_one_job_unless_a_shell_or_time_parts_them() {
    assert_eq!(jobs(&[(20, 6), (21, 6)], |_, _| ()), [("6".into(), vec![20, 21])]);
    assert_eq!(sizes(jobs(&[(20, 5), (21, 5)], |_, _| ())), [1, 1]);
    let a_minute_apart = |scene: &mut Scene, pid| {
        let facts = scene.process(pid, 6, "python");
        (facts.is_shell_job, facts.started_unix_ns) = (true, u64::from(pid) * 60 * SECOND_NS);
    };
    assert_eq!(sizes(jobs(&[(20, 6), (21, 6)], a_minute_apart)), [1, 1]);
}

#[test]
fn numbered_or_connected_ranks_are_one_job_however_they_were_started() {
    for ranks in [[(20, 8), (21, 9)], [(20, 5), (21, 5)]] {
        assert_eq!(sizes(jobs(&ranks, number)), [2]);
        assert_eq!(sizes(jobs(&ranks, connect)), [2]);
    }
    assert_eq!(sizes(jobs(&[(20, 5), (30, 5)], number)), [1, 1]);
}

#[test]
fn rays_actors_are_a_job_each_unless_they_are_connected() {
    let actors = [(20, 7), (21, 7), (22, 7), (23, 7)];
    assert_eq!(sizes(jobs(&actors, |_, _| ())), [1, 1, 1, 1]);
    assert_eq!(jobs(&actors, connect), [("20".into(), vec![20, 21]), ("22".into(), vec![22, 23])]);
}

#[test]
fn the_steps_of_a_slurm_allocation_are_a_job_each_unless_they_are_connected() {
    let in_step = |scene: &mut Scene, pid: u32| {
        scene.process(pid, 1, "python").cgroup =
            Some(format!("/slurm/uid_0/job_812/step_{}", pid % 2));
    };
    let ranks = [(20, 1), (21, 1)];
    assert_eq!(jobs(&ranks, in_step), [("812.0".into(), vec![20]), ("812.1".into(), vec![21])]);
    let connected =
        jobs(&ranks, |scene, pid| [in_step, connect].iter().for_each(|change| change(scene, pid)));
    assert_eq!(connected, [("812".into(), vec![20, 21])]);
}

/// A rank whose worker is blocked for this share of the time.
fn job_with(blocked: f64, change: impl Fn(&mut Scene, u64)) -> Summary {
    let mut scene = Scene::with_workers(&[101]);
    for tick in 0..12 {
        scene.hold(100, 0, 30_000);
        scene.step(100, &[101], 0, blocked);
        change(&mut scene, tick);
        scene.close();
    }
    scene.trace.summary()
}

#[test]
fn peers_on_other_hosts_make_it_partial_whatever_the_environment_says() {
    let summary = job_with(0.1, |scene, _| {
        scene.open.peers.insert(id(100), Peers { other_hosts: 2, ..Peers::default() });
    });
    assert!(summary.verdict.partial && summary.jobs[0].advice.is_empty(), "{}", summary.verdict);
}

#[test]
fn an_idle_context_of_another_process_does_not_share_the_gpu_and_a_busy_one_does() {
    for (mebibytes, cpu_ms_a_tick, is_shared) in
        [(30, 50, false), (500, 1, false), (500, 50, true), (9000, 0, true)]
    {
        let summary = job_with(0.1, |scene, tick| {
            scene.process(200, 1, "notebook").selected = false;
            scene.hold(200, 0, mebibytes);
            scene.open.gpu_contexts.last_mut().unwrap().cpu_ms = Some(tick * cpu_ms_a_tick);
        });
        let cause = if is_shared { Cause::Unknown } else { Cause::Compute };
        assert_eq!(
            (summary.verdict.shared_gpu, summary.verdict.cause),
            (is_shared, cause),
            "{mebibytes}"
        );
    }
}

#[test]
fn a_gpu_on_which_memory_is_only_reserved_is_left_out() {
    for (percent, gpus) in [(0, vec![0]), (10, vec![0, 1])] {
        let summary = job_with(0.1, |scene, _| {
            scene.hold(100, 1, 30_000);
            scene.busy(1, percent);
        });
        assert_eq!(
            (summary.verdict.cause == Cause::Compute, &summary.jobs[0].gpus),
            (percent == 0, &gpus)
        );
    }
}
