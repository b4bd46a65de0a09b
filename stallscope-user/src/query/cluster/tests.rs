use super::{merge::merge_nodes, node::Node};
use crate::diagnose::Cause;
use crate::model::{Counts, Header, Interval, SECOND_NS};
use crate::query::{summary::Summary, trace::Trace};
use crate::testing::{DISK, Scene, assert_says, id};

/// Four nodes of two ranks. `is_slow` is asked of each rank and interval.
fn cluster(filesystem: &str, is_slow: impl Fn(u32, u32) -> bool) -> Summary {
    cluster_with(filesystem, 240, is_slow, |_, _, _| ())
}

/// `change` is given each node's index, and the PID of each of its ranks.
fn cluster_with(
    filesystem: &str,
    ticks: u32,
    is_slow: impl Fn(u32, u32) -> bool,
    change: impl Fn(&mut Interval, u32, u32),
) -> Summary {
    let node = |index: u32| {
        let mut scene = Scene::on(&format!("node-{index}"), Default::default());
        scene.process(100, 1, "torchrun");
        for tick in 0..ticks {
            for gpu in 0..2 {
                let (pid, rank) = (101 + gpu, 2 * index + gpu);
                scene.process(pid, 100, "python");
                scene.process(pid + 100, pid, "worker");
                scene.hold(pid, gpu, 30_000);
                scene.open.ranks.insert(id(pid), rank);
                scene.open.world_sizes.insert(id(pid), 8);
                change(&mut scene.open, index, pid);
                let (blocked, latency_ns) =
                    if is_slow(rank, tick) { (0.95, 12_000_000) } else { (0.1, 300_000) };
                scene.step(pid, &[pid + 100], gpu, blocked);
                scene.read(pid + 100, &[DISK], 20, latency_ns);
            }
            scene.open.mounts.values_mut().for_each(|mount| {
                (mount.filesystem, mount.source) = (filesystem.into(), "filer:/data".into())
            });
            scene.close();
            scene.closed.clear();
        }
        Node::new(&scene.trace, SECOND_NS)
    };
    merge_nodes((0..4).map(node).collect(), 0)
}

/// Ten seconds in which no rank is slow.
fn healthy_with(change: impl Fn(&mut Interval, u32, u32)) -> Summary {
    cluster_with("nfs4", 40, |_, _| false, change)
}

fn pattern_of(summary: &Summary) -> &'static str {
    summary.cluster.as_ref().unwrap().pattern
}

#[test]
fn one_slow_rank_stalls_the_whole_job_and_is_named_with_its_node() {
    let summary = cluster("nfs4", |rank, _| rank == 5);
    let (verdict, cluster) = (&summary.verdict, summary.cluster.as_ref().unwrap());
    assert_eq!((summary.jobs.len(), cluster.pattern), (1, "nodes"));
    assert_eq!(
        (verdict.cause, verdict.partial, verdict.straggler_rank),
        (Cause::Storage, false, Some(5))
    );
    let stragglers = cluster.stragglers.iter().map(|rank| (&*rank.host, rank.identity.rank));
    assert_eq!(Vec::from_iter(stragglers), [("node-2", Some(5))]);
    assert_says(&cluster.finding, "node-2");
    assert_says(&cluster.finding, "its link");
    assert_eq!(summary.jobs[0].advice[0].id, "slow_node");
    assert_eq!((summary.total.read.ios, summary.jobs[0].gpu_count()), (8 * 240 * 20, 8));
}

#[test]
fn storage_that_is_slow_for_all_is_told_from_a_bad_node() {
    let shared = cluster("nfs4", |_, _| true);
    assert_eq!(pattern_of(&shared), "shared_storage");
    assert!(shared.cluster.unwrap().stragglers.is_empty());
    assert_eq!(pattern_of(&cluster("xfs", |_, _| true)), "local_storage");
    let well = cluster("nfs4", |_, _| false);
    assert_eq!(pattern_of(&well), "healthy");
    assert_eq!((well.verdict.cause, well.verdict.partial), (Cause::Compute, false));
}

#[test]
fn nodes_that_stall_in_turn_add_up_and_those_that_stall_together_do_not() {
    let in_turn = cluster("nfs4", |rank, tick| tick / 20 == rank / 2);
    let together = cluster("nfs4", |_, tick| tick / 20 == 0);
    for (summary, slow_s) in [(&in_turn, 20.0), (&together, 5.0)] {
        // A starved GPU idles 65% of the time, and a fed one 2%.
        let truth = (0.65 * slow_s + 0.02 * (60.0 - slow_s)) / 60.0;
        assert!((summary.verdict.data_stall.unwrap() - truth).abs() < 0.01, "{}", summary.verdict);
    }
    assert_eq!(pattern_of(&in_turn), "shared_storage");
}

#[test]
fn the_targets_recording_gives_the_fabrics_time() {
    let node = |host: &str, change: fn(&mut Counts)| {
        let whole = Scene::fabric();
        let mut trace = Trace::new(Header { host: host.into(), ..whole.trace.header().clone() });
        for mut interval in whole.closed {
            change(&mut interval.counts);
            trace.absorb(&interval);
        }
        Node::new(&trace, SECOND_NS)
    };
    let host = node("host", |counts| counts.target.clear());
    let fabric_us = |of: &Summary| Vec::from_iter(of.fabric.iter().map(|row| row.fabric_us));
    assert_eq!(fabric_us(&host.summary), [None, None]);
    let summary = merge_nodes(vec![host, node("target", |counts| counts.io.clear())], 0);
    assert_eq!(fabric_us(&summary), [None, Some(4500 - 100)]);
}

#[test]
fn a_long_recording_does_not_dilute_its_straggler() {
    let summary = cluster_with("nfs4", 16_000, |rank, _| rank == 5, |_, _, _| ());
    assert!((summary.verdict.gpu_idle.unwrap() - 0.65).abs() < 0.01, "{}", summary.verdict);
}

#[test]
fn jobs_of_one_size_are_told_apart_by_where_their_ranks_meet() {
    let summary = healthy_with(|interval, node, pid| {
        interval.world_sizes.insert(id(pid), 4);
        interval.ranks.insert(id(pid), [0, 2, 2, 0][node as usize] + pid - 101);
        interval.rendezvous.insert(id(pid), format!("master-{}:29500", node % 2));
    });
    let hosts = Vec::from_iter(summary.jobs.iter().map(|job| job.hosts.join(" ")));
    assert_eq!(hosts, ["node-0 node-2", "node-1 node-3"]);
}

#[test]
fn ranks_that_inherit_their_tasks_number_have_none_and_count_once() {
    let summary = healthy_with(|interval, node, pid| {
        interval.world_sizes.insert(id(pid), 6);
        interval.ranks.insert(id(pid), node);
    });
    assert!(summary.jobs.len() == 1 && summary.verdict.partial);
    let numbers = Vec::from_iter(summary.jobs[0].ranks.iter().map(|rank| rank.identity.rank));
    assert_eq!(numbers, [None; 8]);
}
