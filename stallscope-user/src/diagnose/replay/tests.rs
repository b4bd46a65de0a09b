//! The replay's rules, each on a few threads whose right answer can be worked out by hand.

use super::{
    credit::{Origins, Replayed},
    rhythm::Rhythm,
    steps::Steps,
    threads::{Jobs, Replay, Role},
};
use crate::model::{
    Access, Activity, Histogram, Interval, OwnerId, SleepEnd, Stretch, ThreadId, WaitTarget,
};
use crate::testing::id;

const MS: u64 = 1_000_000;
const TRAINER: u32 = 100;
const SERVER: u32 = 900;
const MOUNT: (WaitTarget, Access) = (WaitTarget::Filesystem(7), Access::Read);
const PEER: (WaitTarget, Access) = (WaitTarget::Peer(None), Access::Read);

/// Each thread is a process of its own.
fn thread(pid: u32) -> ThreadId {
    ThreadId { owner: id(pid), tid: pid }
}

struct OneRank;

impl Jobs for OneRank {
    fn role(&self, process: OwnerId) -> Role {
        let is_in_job = process != id(SERVER);
        Role { trainer: is_in_job.then_some(thread(TRAINER)), is_in_job, may_be_starting: false }
    }

    fn is_rank(&self, _: OwnerId, _: WaitTarget) -> bool {
        false
    }

    fn are_siblings(&self, _: [OwnerId; 2]) -> bool {
        true
    }
}

/// Times are in milliseconds.
fn work(pid: u32, end: u64, running: u64, storage: u64) -> Stretch {
    let (end_ns, running_ns, storage_ns) = (end * MS, running * MS, storage * MS);
    let storage = (storage != 0).then_some(MOUNT);
    Stretch { thread: thread(pid), end_ns, running_ns, storage_ns, storage, ..Stretch::default() }
}

fn sleep(pid: u32, end: u64, length: u64, ending: SleepEnd) -> Stretch {
    Stretch { sleep_ns: length * MS, ending, ..work(pid, end, 0, 0) }
}

fn wait(pid: u32, end: u64, length: u64, waker: u32) -> Stretch {
    Stretch { waker: Some(thread(waker)), ..sleep(pid, end, length, SleepEnd::Woken) }
}

fn download(pid: u32, end: u64, length: u64) -> Stretch {
    Stretch { peer: Some(PEER), ..sleep(pid, end, length, SleepEnd::Interrupt) }
}

/// The trainer's sums in milliseconds.
fn replay(stretches: impl IntoIterator<Item = Stretch>) -> (Replayed, Origins) {
    replay_interval(&Interval { stretches: Vec::from_iter(stretches), ..Interval::default() })
}

fn replay_interval(interval: &Interval) -> (Replayed, Origins) {
    let (mut sum, mut origins) = (Replayed::default(), Origins::default());
    for credit in Replay::default().absorb(interval, &OneRank) {
        sum += credit.replayed * 1e3;
        origins.merge(&credit.origins, 1e3);
    }
    (sum, origins)
}

#[track_caller]
fn assert_ms<const N: usize>(found: [f64; N], expected: [u64; N]) {
    assert_eq!(found.map(|ms| ms.round() as u64), expected);
}

#[test]
fn a_wait_shrinks_by_what_its_waker_saves_and_no_further() {
    let (found, _) = replay([work(1, 50, 20, 30), wait(TRAINER, 50, 40, 1)]);
    assert_ms([found.storage, found.network, found.cpu, found.all], [30, 0, 20, 40]);
}

#[test]
fn savings_do_not_add() {
    let both = [work(1, 40, 0, 40), wait(TRAINER, 40, 40, 1), download(2, 50, 50)];
    let (found, _) = replay(both.into_iter().chain([wait(TRAINER, 50, 10, 2)]));
    assert_ms([found.data, found.network], [50, 10]);
}

#[test]
fn a_lock_that_a_thread_on_a_timer_held_does_not_tie_the_reader_to_the_clock() {
    let timer = sleep(2, 30, 30, SleepEnd::Pause);
    let reader = [work(1, 30, 0, 30), timer, wait(1, 31, 1, 2), work(1, 61, 0, 30)];
    assert_ms([replay(reader.into_iter().chain([wait(TRAINER, 61, 61, 1)])).0.data], [60]);
}

#[test]
fn reads_that_prefetching_hid_do_not_shorten_a_later_wait() {
    let hidden = [work(TRAINER, 0, 0, 0), work(1, 500, 0, 500), wait(1, 900, 400, TRAINER)];
    let later = [work(1, 1000, 90, 10), wait(TRAINER, 1000, 100, 1)];
    assert_ms([replay(hidden.into_iter().chain(later)).0.data], [10]);
}

#[test]
fn timeouts_belong_to_the_wait_that_follows_unless_work_lies_between() {
    for (running, expected) in [(0, 90), (20, 10)] {
        let timeouts = [40, 80].map(|end| sleep(TRAINER, end, 40, SleepEnd::Interrupt));
        let last = Stretch { running_ns: running * MS, ..wait(TRAINER, 110, 10, 1) };
        let (found, _) = replay(timeouts.into_iter().chain([work(1, 110, 0, 110), last]));
        assert_ms([found.data, found.timed_out], [expected, 90 - expected]);
    }
}

#[test]
fn a_pause_between_requests_is_the_networks_and_any_other_is_unexplained() {
    let pause = sleep(1, 305, 300, SleepEnd::Pause);
    let retried = [download(1, 5, 5), pause, download(1, 310, 5), wait(TRAINER, 310, 310, 1)];
    assert_ms([replay(retried).0.network], [310]);
    let (found, _) = replay([work(1, 5, 0, 5), pause, wait(TRAINER, 305, 305, 1)]);
    assert_ms([found.data, found.data_or_unknown], [5, 305]);
}

#[test]
fn polling_is_a_wait_for_the_thread_that_read_meanwhile() {
    let polls = (1..=10).map(|poll| sleep(1, 7 * poll, 7, SleepEnd::Pause));
    let (found, origins) = replay(polls.chain([work(2, 70, 10, 60), wait(TRAINER, 70, 70, 1)]));
    assert_ms([found.storage], [60]);
    assert_eq!(origins.chain(|_| true).unwrap().processes().next(), Some(id(2)));
}

#[test]
fn timeouts_for_pythons_lock_are_cpu_time_only_as_far_as_another_thread_computed() {
    let holder = ThreadId { tid: 2, ..thread(1) };
    for (timeout, running, cpu) in [(5, 40, 40), (5, 10, 10), (5, 0, 0), (8, 40, 0)] {
        let timeouts =
            (1..=40 / timeout).map(|n| sleep(1, n * timeout, timeout, SleepEnd::Interrupt));
        let (found, _) = replay_interval(&Interval {
            end_ns: 40 * MS,
            stretches: timeouts.chain([wait(TRAINER, 40, 40, 1)]).collect(),
            threads: [(holder, Activity { running_ns: running * MS, ..Activity::default() })]
                .into(),
            ..Interval::default()
        });
        assert_ms([found.cpu, found.data_or_unknown], [cpu, 40 - cpu]);
    }
}

#[test]
fn a_server_on_loopback_ends_the_chain_and_a_daemon_does_not() {
    let served = work(SERVER, 50, 0, 50);
    let by_tcp =
        Stretch { ending: SleepEnd::Tcp, peer: Some(PEER), ..wait(TRAINER, 50, 50, SERVER) };
    let [by_tcp, by_pipe] =
        [by_tcp, wait(TRAINER, 50, 50, SERVER)].map(|own| replay([served, own]).0);
    assert_ms([by_tcp.network, by_tcp.storage, by_pipe.network, by_pipe.storage], [50, 0, 0, 50]);
}

#[test]
fn the_chain_names_the_mount_that_costs_and_not_the_one_with_the_longest_waits() {
    let other = Some((WaitTarget::Disk(8), Access::Read));
    let ahead = Stretch { storage: other, ..work(2, 900, 0, 900) };
    let (_, origins) = replay([ahead, work(1, 950, 0, 50), wait(TRAINER, 950, 50, 1)]);
    assert_eq!(origins.chain(|_| true).unwrap().target, MOUNT.0);
    assert_eq!(origins.targets.iter().count(), 1);
}

/// The number of steps of a trainer that wakes a worker after each of these amounts of work.
fn steps(work_ms: impl IntoIterator<Item = u64>) -> Option<u64> {
    steps_waking(thread(1), work_ms)
}

fn steps_waking(worker: ThreadId, work_ms: impl IntoIterator<Item = u64>) -> Option<u64> {
    let (mut rhythm, mut now) = (Rhythm::default(), 0);
    for running in work_ms {
        now += running;
        rhythm.add(thread(TRAINER), &work(TRAINER, now, running, 0), |_| false);
        rhythm.add(
            thread(TRAINER),
            &Stretch { thread: worker, ..wait(1, now, 10, TRAINER) },
            |_| false,
        );
    }
    Some(Rhythm::steps([&rhythm].into_iter(), &(0..u64::MAX), 0.0)?.lengths_ns.count())
}

#[test]
fn a_burst_of_wakeups_is_one_step_and_none_is_lost_in_a_long_trace() {
    assert_eq!(steps([50, 1, 1].repeat(5000)), Some(4999));
}

#[test]
fn a_step_whose_gpu_work_ended_during_the_wait_for_its_batch_still_counts() {
    let mut rhythm = Rhythm::default();
    // Two workers deliver together, so only every second step has to wait for the GPU.
    for start in (0..100).map(|pair| 131 * pair) {
        for stretch in [
            wait(TRAINER, start + 80, 80, 1),
            wait(1, start + 80, 10, TRAINER),
            work(TRAINER, start + 81, 1, 0),
            wait(2, start + 81, 10, TRAINER),
            work(TRAINER, start + 131, 50, 0),
        ] {
            rhythm.add(thread(TRAINER), &stretch, |_| false);
        }
    }
    let steps = Rhythm::steps([&rhythm].into_iter(), &(0..13_100 * MS), 0.0).unwrap();
    assert!((steps.per_s() / (2000.0 / 131.0) - 1.0).abs() < 0.01, "{}", steps.per_s());
}

#[test]
fn a_step_that_woke_nobody_counts_and_a_checkpoint_is_one_step() {
    assert_eq!(steps_waking(own(1), [50, 50, 50, 100].repeat(50)), Some(249));
    assert_eq!(steps_waking(own(1), [50, 100].repeat(50)), Some(149));
    assert_eq!(steps([50, 50, 50, 50, 50, 150].repeat(50)), Some(299));
}

#[test]
fn irregular_work_and_a_few_steps_have_no_rhythm() {
    let mut random = fastrand::Rng::with_seed(7);
    assert_eq!(steps((0..300).map(|_| 1 + (-50.0 * random.f64().ln()) as u64)), None);
    assert_eq!(steps([50; 5]), None);
}

/// A thread of the trainer's process.
fn own(number: u32) -> ThreadId {
    ThreadId { tid: TRAINER + number, ..thread(TRAINER) }
}

fn request(number: u32, end: u64) -> Stretch {
    Stretch { thread: own(number), ..wait(TRAINER, end, 20, TRAINER) }
}

/// Of a trainer whose threads are all relays. `step` gives the stretches from a step's start on.
fn steps_with_relays(count: u64, busy: f64, step: impl Fn(u64, u64) -> Vec<Stretch>) -> Steps {
    let (mut rhythm, mut now) = (Rhythm::default(), 0);
    rhythm.has_workers = true;
    for index in 0..count {
        for stretch in step(index, now) {
            rhythm.add(thread(TRAINER), &stretch, |_| true);
            now = stretch.end_ns / MS;
        }
    }
    Rhythm::steps([&rhythm].into_iter(), &(0..now * MS + 1), busy).unwrap()
}

/// It asks one of three workers, and works for 50 ms.
fn batch(index: u64, start: u64) -> Vec<Stretch> {
    vec![request(1 + index as u32 % 3, start), work(TRAINER, start + 50, 50, 0)]
}

#[test]
fn each_request_is_a_step_however_uneven_the_work_and_none_is_lost_in_a_long_trace() {
    let steps = steps_with_relays(10_000, 0.9, |index, start| {
        let running = [1, 1, 1, 40, 60, 50, 300][index as usize % 7];
        vec![request(1 + index as u32 % 4, start), work(TRAINER, start + 300, running, 0)]
    });
    assert_eq!(steps.lengths_ns.count(), 9999);
}

#[test]
fn a_step_that_spins_for_a_late_rank_is_one_step() {
    let (mut rhythm, mut now) = (Rhythm::default(), 0);
    rhythm.has_workers = true;
    for length in [50, 50, 400].repeat(30) {
        // Many ranks spin on few CPUs.
        let spin = Stretch {
            queued_ns: length * 4 / 5 * MS,
            ..work(TRAINER, now + length, length / 5, 0)
        };
        for stretch in [request(1, now), spin] {
            rhythm.add(thread(TRAINER), &stretch, |_| true);
        }
        now += length;
    }
    let steps = Rhythm::steps([&rhythm; 2].into_iter(), &(0..now * MS), 0.3).unwrap();
    assert_eq!(steps.lengths_ns.count(), 89);
}

#[test]
fn threads_that_log_upload_or_all_reduce_add_no_steps() {
    let logs_each_step = |_, end| vec![request(10, end)];
    let logs_seldom = |index: u64, end| Vec::from_iter((index % 10 == 5).then(|| request(10, end)));
    let uploads_once = |index, end| vec![request(10 + index as u32, end)];
    let all_reduces = |index, end| {
        let number = 10 + index as u32 % 3;
        let answer =
            Stretch { waker: Some(own(number)), ..sleep(TRAINER, end, 2, SleepEnd::Helped) };
        vec![request(number, end), answer]
    };
    let others: [&dyn Fn(u64, u64) -> Vec<Stretch>; 4] =
        [&logs_each_step, &logs_seldom, &uploads_once, &all_reduces];
    for other in others {
        let step = |index, start| [batch(index, start), other(index, start + 50)].concat();
        assert_eq!(steps_with_relays(100, 1.0, step).lengths_ns.count(), 99);
    }
}

#[test]
fn a_request_for_each_sample_is_no_step() {
    let steps = steps_with_relays(100, 1.0, |_, start| {
        let samples = (1..=8).map(|number| request(number, start));
        samples.chain([work(TRAINER, start + 50, 50, 0)]).collect()
    });
    assert_eq!(steps.lengths_ns.count(), 99);
}

#[test]
fn a_trainer_that_runs_ahead_of_its_gpu_and_takes_single_samples_has_no_steps() {
    let mut rhythm = Rhythm::default();
    for end in (1..500).map(|sample| 12 * sample) {
        let woken = Stretch { waker: Some(own(1)), ..wait(TRAINER, end, 11, 0) };
        rhythm.add(thread(TRAINER), &Stretch { running_ns: MS, ..woken }, |_| false);
    }
    let steps = |busy| Rhythm::steps([&rhythm].into_iter(), &(0..6000 * MS), busy);
    assert!(steps(0.9).is_none() && steps(0.1).is_some());
}

#[test]
fn a_trace_that_ends_within_a_long_step_counts_a_part_of_that_one() {
    let mut lengths_ns = Histogram::default();
    [10, 10, 10, 1000].repeat(2).into_iter().for_each(|ms| lengths_ns.add(ms * MS));
    let steps = Steps::new(lengths_ns, 2060 * MS, &(0..2560 * MS)).unwrap();
    assert!((steps.per_s() * 2.56 - 8.5).abs() < 0.05, "{}", steps.per_s());
}

#[test]
fn a_log_that_is_the_only_request_is_no_step() {
    let steps = steps_with_relays(100, 1.0, |index, start| {
        let log = (index % 10 == 0).then(|| request(1, start));
        log.into_iter().chain([sleep(TRAINER, start + 50, 50, SleepEnd::Pause)]).collect()
    });
    assert_eq!(steps.lengths_ns.count(), 99);
}

#[test]
fn a_new_workers_start_lasts_past_its_exec_and_until_its_first_batch() {
    let start = Stretch { waker: Some(thread(TRAINER)), ..sleep(101, 0, 0, SleepEnd::Start) };
    let (found, _) = replay([
        start,
        wait(TRAINER, 2, 2, 101),
        work(101, 502, 500, 0),
        wait(TRAINER, 502, 500, 101),
        work(101, 562, 60, 0),
        wait(TRAINER, 562, 60, 101),
    ]);
    assert_ms([found.worker_starts, found.cpu], [500, 560]);
}
