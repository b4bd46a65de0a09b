//! Generated jobs of many ranks, whose true stall follows from how they are made.

use std::ops::Range;

use super::{
    cluster::{merge::merge_nodes, node::Node},
    summary::Summary,
    trace::Trace,
};
use crate::diagnose::Cause;
use crate::model::*;
use crate::testing::{INTERVAL_NS, Scene, assert_says, id, joined};

const MS: u64 = 1_000_000;
const STEP_NS: u64 = 50 * MS;
const LENGTH_NS: u64 = 30 * SECOND_NS;
const RANKS: u32 = 8;
const MOUNT: (WaitTarget, Access) = (WaitTarget::Filesystem(7), Access::Read);

/// When a rank waits for its batch, and when its step ends.
struct Step {
    wait: Range<u64>,
    end_ns: u64,
}

#[derive(Clone, Copy)]
struct Run {
    /// The chance that a batch is late, and the most that it then is.
    lateness: (f64, u64),
    in_lockstep: bool,
    has_cuda: bool,
    /// A late rank computes, and does not wait.
    computes: bool,
    /// A rank that is early sleeps, as with gloo, and does not spin.
    sleeps: bool,
    /// The GPUs have work queued, and only idle for 2% between their kernels.
    runs_ahead: bool,
    intervals_joined: usize,
}

const PLAIN: Run = Run {
    lateness: (0.1, 150),
    in_lockstep: true,
    has_cuda: false,
    computes: false,
    sleeps: false,
    runs_ahead: false,
    intervals_joined: 1,
};

impl Run {
    /// By rank.
    fn steps(&self) -> Vec<Vec<Step>> {
        let (mut random, (chance, most_ms)) = (fastrand::Rng::with_seed(7), self.lateness);
        let mut ranks = Vec::from_iter((0..RANKS).map(|_| Vec::<Step>::new()));
        for _ in 0..LENGTH_NS / STEP_NS {
            for steps in &mut ranks {
                let start_ns = steps.last().map_or(20 * MS, |step| step.end_ns);
                let end_ns =
                    start_ns + if random.f64() < chance { random.u64(5..most_ms) * MS } else { 0 };
                steps.push(Step { wait: start_ns..end_ns, end_ns: end_ns + STEP_NS });
            }
            let last_ns = ranks.iter().map(|steps| steps.last().unwrap().end_ns).max().unwrap();
            for steps in ranks.iter_mut().filter(|_| self.in_lockstep) {
                steps.last_mut().unwrap().end_ns = last_ns;
            }
        }
        ranks
    }

    fn truth(&self) -> f64 {
        let done = self.steps()[0].iter().filter(|step| step.end_ns < LENGTH_NS).count();
        1.0 - (done as u64 * STEP_NS) as f64 / LENGTH_NS as f64
    }

    /// Of some of the ranks, on a node whose clock is ahead by so much.
    fn trace(&self, ranks: Range<u32>, skew_ns: u64) -> Trace {
        let (all, mut scene) =
            (self.steps(), Scene::on(&format!("node-{}", ranks.start), Selection::default()));
        scene.process(100, 1, "torchrun");
        while scene.open.end_ns <= LENGTH_NS {
            for rank in ranks.clone() {
                let mut idle_ns = self.add_rank(&mut scene, rank, &all[rank as usize], skew_ns);
                if self.sleeps {
                    idle_ns += add_sleeps(&mut scene, rank, &all, &ranks, skew_ns);
                }
                let idle = (100 * idle_ns + INTERVAL_NS / 2) / INTERVAL_NS;
                scene.busy(rank, if self.runs_ahead { 98 } else { 100 - idle });
            }
            scene.open.stretches.sort_by_key(|stretch| stretch.end_ns);
            scene.close();
        }
        let mut trace = Trace::new(Header { has_stretches: true, ..scene.trace.header().clone() });
        scene.closed.chunks(self.intervals_joined).for_each(|chunk| trace.absorb(&joined(chunk)));
        trace
    }

    /// Returns the time that it was late.
    fn add_rank(&self, scene: &mut Scene, rank: u32, steps: &[Step], skew_ns: u64) -> u64 {
        let (pid, now) = (101 + rank, scene.open.start_ns..scene.open.end_ns);
        let [trainer, worker] = [pid, pid + 100].map(|tid| ThreadId { owner: id(tid), tid });
        scene.process(pid, 100, "python");
        scene.process(worker.tid, pid, "worker");
        scene.hold(pid, rank, 30_000);
        scene.open.ranks.insert(id(pid), rank);
        scene.open.world_sizes.insert(id(pid), RANKS);
        let (mut late_ns, mut read_ns) = (0, 0);
        for Step { wait, end_ns } in steps {
            let (wait, released_ns) = (wait.start + skew_ns..wait.end + skew_ns, end_ns + skew_ns);
            late_ns += wait.end.min(now.end).saturating_sub(wait.start.max(now.start));
            let reads = !wait.is_empty() && !self.computes;
            if reads && now.contains(&(wait.start + 1)) {
                scene.open.stretches.push(Stretch {
                    thread: worker,
                    end_ns: wait.start + 1,
                    sleep_ns: wait.start - read_ns,
                    ending: SleepEnd::Woken,
                    waker: Some(trainer),
                    ..Stretch::default()
                });
            }
            read_ns = if reads { wait.end } else { read_ns };
            if reads && now.contains(&wait.end) {
                let (end_ns, length_ns) = (wait.end, wait.end - wait.start);
                let (plain, ending) = (Stretch { end_ns, ..Stretch::default() }, SleepEnd::Woken);
                scene.open.stretches.extend([
                    Stretch {
                        thread: worker,
                        storage_ns: length_ns,
                        storage: Some(MOUNT),
                        ..plain
                    },
                    Stretch {
                        thread: trainer,
                        sleep_ns: length_ns,
                        ending,
                        waker: Some(worker),
                        ..plain
                    },
                ]);
            }
            if self.has_cuda && now.contains(&released_ns) {
                // The launches take a moment, which differs a little between the ranks.
                let arrived_ns = wait.end + 5 * MS + (wait.end / MS + u64::from(rank)) % 8;
                scene.open.arrivals.push(Arrival { owner: id(pid), arrived_ns, released_ns });
            }
        }
        let waited_ns = if self.computes { 0 } else { late_ns };
        scene.thread(pid).running_ns = INTERVAL_NS - waited_ns;
        *scene.thread(worker.tid) =
            Activity { filesystem_ns: waited_ns, deliveries: 5, ..Activity::default() };
        late_ns
    }

    fn on_one_node(&self) -> Summary {
        self.trace(0..RANKS, 0).summary()
    }

    fn on_four_nodes(&self) -> Summary {
        let node = |(index, skew_ms): (u32, u64)| {
            Node::new(&self.trace(2 * index..2 * index + 2, skew_ms * MS), SECOND_NS)
        };
        merge_nodes((0..).zip([4, 0, 9, 2]).map(node).collect(), 0)
    }
}

/// Returns the time that the rank slept for the last one, which may be on another node.
fn add_sleeps(
    scene: &mut Scene,
    rank: u32,
    all: &[Vec<Step>],
    node: &Range<u32>,
    skew_ns: u64,
) -> u64 {
    let (now, mut asleep_ns) = (scene.open.start_ns..scene.open.end_ns, 0);
    let trainer = |rank: u32| ThreadId { owner: id(101 + rank), tid: 101 + rank };
    let remote = (WaitTarget::Peer("10.0.0.9:40000".parse().ok()), Access::Read);
    for (index, step) in all[rank as usize].iter().enumerate() {
        let (start_ns, end_ns) = (step.wait.end + STEP_NS + skew_ns, step.end_ns + skew_ns);
        asleep_ns += end_ns.min(now.end).saturating_sub(start_ns.max(now.start));
        let last = (0..RANKS).max_by_key(|rank| all[*rank as usize][index].wait.end).unwrap();
        let waker = node.contains(&last).then(|| trainer(last));
        if now.contains(&end_ns) && start_ns < end_ns {
            scene.open.stretches.push(Stretch {
                thread: trainer(rank),
                end_ns,
                sleep_ns: end_ns - start_ns,
                ending: if waker.is_some() { SleepEnd::Tcp } else { SleepEnd::Interrupt },
                waker,
                peer: waker.is_none().then_some(remote),
                ..Stretch::default()
            });
        }
    }
    scene.thread(101 + rank).running_ns -= asleep_ns;
    asleep_ns
}

#[test]
fn ranks_that_sleep_for_each_other_hide_no_idle_time_so_none_is_added() {
    for intervals_joined in [1, 20] {
        let run = Run { sleeps: true, intervals_joined, ..PLAIN };
        let (one, four) = (run.on_one_node().verdict, run.on_four_nodes().verdict);
        for verdict in [one, four] {
            assert!((verdict.data_stall.unwrap() - run.truth()).abs() <= 0.03, "{verdict}");
            assert!((verdict.gpu_idle.unwrap() - run.truth()).abs() <= 0.03, "{verdict}");
        }
    }
}

#[test]
fn ranks_that_are_late_in_turn_add_up_at_any_interval_with_or_without_the_probes() {
    for lateness in [(0.03, 120), (0.1, 150), (0.02, 600), (1.0, 40)] {
        for (intervals_joined, has_cuda) in [(1, false), (20, false), (1, true), (20, true)] {
            let run = Run { lateness, intervals_joined, has_cuda, ..PLAIN };
            let (verdict, truth) = (run.on_one_node().verdict, run.truth());
            assert!((verdict.data_stall.unwrap() - truth).abs() <= 0.03, "{truth}: {verdict}");
            assert_eq!((verdict.cause, verdict.straggler_pid), (Cause::Storage, None));
        }
    }
    assert_says(&PLAIN.on_one_node().verdict, "spin for a late rank");
}

#[test]
fn the_gaps_between_kernels_do_not_add_up_over_ranks_that_run_ahead() {
    for intervals_joined in [1, 20] {
        let run = Run { lateness: (0.03, 120), runs_ahead: true, intervals_joined, ..PLAIN };
        let verdict = run.on_one_node().verdict;
        assert!(verdict.data_stall.unwrap() <= 0.03, "{verdict}");
    }
}

#[test]
fn nodes_that_are_late_in_turn_add_up_though_their_clocks_differ() {
    for (lateness, has_cuda) in
        [((0.1, 150), false), ((0.1, 150), true), ((1.0, 40), false), ((1.0, 40), true)]
    {
        let run = Run { lateness, has_cuda, ..PLAIN };
        let (verdict, truth) = (run.on_four_nodes().verdict, run.truth());
        assert!((verdict.data_stall.unwrap() - truth).abs() <= 0.03, "{truth}: {verdict}");
    }
}

#[test]
fn each_rank_is_last_as_often_on_four_nodes_as_on_one() {
    let run = Run { lateness: (1.0, 400), has_cuda: true, ..PLAIN };
    let shares = |summary: Summary| {
        Vec::from_iter(summary.jobs[0].ranks.iter().map(|rank| rank.last.unwrap()))
    };
    let (steps, mut truth) = (run.steps(), [0.0; RANKS as usize]);
    let count = steps[0].iter().filter(|step| step.end_ns < LENGTH_NS).count();
    let last = |index: usize| (0..steps.len()).max_by_key(|rank| steps[*rank][index].wait.end);
    (0..count).for_each(|index| truth[last(index).unwrap()] += 1.0 / count as f64);
    for found in [run.on_one_node(), run.on_four_nodes()].map(shares) {
        assert!(
            found.iter().zip(truth).all(|(found, truth)| (found - truth).abs() < 0.02),
            "{found:?} {truth:?}"
        );
    }
    assert_eq!(PLAIN.on_one_node().jobs[0].ranks[0].last, None);
}

#[test]
fn the_collectives_show_ranks_that_are_late_for_work_of_their_own() {
    let run = Run { computes: true, has_cuda: true, ..PLAIN };
    let verdict = run.on_one_node().verdict;
    assert!((verdict.gpu_idle.unwrap() - run.truth()).abs() <= 0.04, "{}: {verdict}", run.truth());
    assert!(verdict.waits_for_ranks && verdict.data_stall == Some(0.0), "{verdict}");
}

#[test]
fn replicas_do_not_add_up_and_are_not_cleared() {
    let run = Run { lateness: (0.2, 150), in_lockstep: false, ..PLAIN };
    let verdict = Run { intervals_joined: 20, ..run }.on_one_node().verdict;
    assert!(
        verdict.data_stall.unwrap() < run.truth() + 0.12 && verdict.is_in_doubt,
        "{}: {verdict}",
        run.truth()
    );
}

/// One rank, whose GPU looks busy throughout. It works for 2 s, and then has this SM activity.
fn with_sm_activity(thousandths: u64, world_size: u32) -> Summary {
    let mut scene = Scene::with_workers(&[]);
    for tick in 0..16 {
        scene.hold(100, 0, 30_000);
        scene.open.world_sizes.insert(id(100), world_size);
        scene.step(100, &[], 0, 0.0);
        let value = if tick < 8 { 700 } else { thousandths };
        scene.open.gpu_samples.push(GpuSample {
            signal: GpuSignal::SmActivity,
            value,
            ..scene.open.gpu_samples[0]
        });
        scene.close();
    }
    let mut trace = Trace::new(Header { has_stretches: true, ..scene.trace.header().clone() });
    scene.closed.iter().for_each(|interval| trace.absorb(interval));
    trace.summary()
}

#[test]
fn sm_activity_tells_a_wait_for_another_node_from_work() {
    let idle = |summary: Summary| {
        [summary.verdict.gpu_idle, summary.verdict.unexplained]
            .map(|share| (10.0 * share.unwrap()).round())
    };
    assert_eq!(idle(with_sm_activity(100, 16)), [5.0, 5.0]);
    assert_eq!(idle(with_sm_activity(400, 16)), [0.0, 0.0]);
    assert_eq!(idle(with_sm_activity(100, 1)), [0.0, 0.0]);
}
