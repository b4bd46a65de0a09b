//! The join, on jobs whose every step is one interval of 250 ms, and is sampled every 10 ms.

use std::ops::Range;

use crate::model::*;
use crate::query::{CodeRole::*, CodeState::*, *};
use crate::testing::{Scene, assert_says, id};

const MS: u64 = 1_000_000;
const TRAINER: ThreadId = thread(100, 100);
const SECOND: ThreadId = thread(100, 110);
const THIRD: ThreadId = thread(100, 111);
const WORKER: ThreadId = thread(101, 101);
const OTHER: ThreadId = thread(102, 102);

const fn thread(pid: u32, tid: u32) -> ThreadId {
    ThreadId { owner: OwnerId::process(pid, (pid as u64) << 20), tid }
}

/// Each frame's id is its place here. `open` is a library's, and is called by `load`.
const FUNCTIONS: [&str; 8] =
    ["get", "step", "decode", "load", "open", "log", "synchronize", "_feed"];

/// One step. Times are in milliseconds from its start.
struct Step<'a>(&'a mut Interval);

impl Step<'_> {
    fn stretch(&mut self, thread: ThreadId, end: u64) -> &mut Stretch {
        let end_ns = self.0.start_ns + end * MS;
        self.0.stretches.push_mut(Stretch { thread, end_ns, ..Stretch::default() })
    }

    fn sample(
        &mut self,
        thread: ThreadId,
        span: Range<u64>,
        function: &str,
        state: RunState,
        holds_gil: bool,
    ) {
        let frame = FUNCTIONS.iter().position(|name| *name == function).unwrap() as FrameId;
        for at in span.filter(|at| at % 10 == 2) {
            let (at_ns, weight_ns) = (self.0.start_ns + at * MS, 10 * MS);
            self.0.stacks.push(StackSample { thread, at_ns, weight_ns, frame, state, holds_gil });
        }
    }

    fn run(&mut self, thread: ThreadId, span: Range<u64>, function: &str) {
        self.stretch(thread, span.end).running_ns = (span.end - span.start) * MS;
        self.sample(thread, span, function, RunState::Running, function != "synchronize");
    }

    fn sleep(
        &mut self,
        thread: ThreadId,
        span: Range<u64>,
        function: &str,
        ending: SleepEnd,
    ) -> &mut Stretch {
        self.sample(thread, span.clone(), function, RunState::Asleep, false);
        let stretch = self.stretch(thread, span.end);
        (stretch.sleep_ns, stretch.ending) = ((span.end - span.start) * MS, ending);
        stretch
    }

    fn wait(&mut self, thread: ThreadId, span: Range<u64>, function: &str, waker: ThreadId) {
        self.sleep(thread, span, function, SleepEnd::Woken).waker = Some(waker);
    }
}

fn job(steps: u32, busy_percent: u64, step: impl Fn(&mut Step)) -> Scene {
    let mut scene = Scene::with_workers(&[101, 102]);
    scene.trace = Trace::new(Header { has_stretches: true, ..scene.trace.header().clone() });
    for (line, function) in (0..).zip(FUNCTIONS) {
        let kind = match function {
            "open" | "_feed" => FrameKind::Library,
            "get" => FrameKind::Threading,
            "synchronize" => FrameKind::Synchronize,
            _ => FrameKind::Own,
        };
        let (caller, file) = ((function == "open").then_some(3), "data.py".into());
        let frame = Frame { caller, function: function.into(), file, line, kind };
        scene.open.frames.insert(line.into(), frame);
    }
    for _ in 0..steps {
        scene.hold(100, 0, 30_000);
        scene.busy(0, busy_percent);
        scene.thread(100).running_ns = MS;
        step(&mut Step(&mut scene.open));
        scene.open.stretches.sort_by_key(|stretch| stretch.end_ns);
        scene.open.stacks.sort_by_key(|sample| (sample.at_ns, sample.thread));
        scene.close();
    }
    scene
}

/// With shares in percent.
#[track_caller]
fn assert_code(scene: &Scene, expected: &[(CodeRole, &str, CodeState, u32)]) -> JobRow {
    let job = scene.trace.summary().jobs.remove(0);
    let rows = job.code.iter().flatten();
    let percent = |row: &CodeRow| (100.0 * row.share).round() as u32;
    let found = rows.map(|row| (row.role, row.frame.function.as_str(), row.state, percent(row)));
    assert_eq!(Vec::from_iter(found), expected);
    job
}

fn decoding(step: &mut Step) {
    step.run(WORKER, 0..250, "decode");
    step.run(OTHER, 0..250, "log");
    step.run(TRAINER, 0..100, "synchronize");
    step.wait(TRAINER, 100..250, "get", WORKER);
}

#[test]
fn only_the_worker_that_is_waited_for_is_named_and_only_for_the_wait() {
    let job = assert_code(&job(20, 40, decoding), &[(Loader, "decode", Running, 60)]);
    assert_says(&job.verdict.evidence[0].0, "60% in decode, data.py:2, running");
}

#[test]
fn a_long_trace_keeps_its_shares_once_the_samples_are_summed_up() {
    assert_code(&job(1400, 40, decoding), &[(Loader, "decode", Running, 60)]);
}

#[test]
fn a_wait_beside_a_busy_gpu_costs_only_what_that_idles() {
    assert_code(&job(20, 80, decoding), &[(Loader, "decode", Running, 20)]);
    assert!(assert_code(&job(20, 100, decoding), &[]).code.is_some());
    assert!(assert_code(&job(20, 40, |_| {}), &[]).code.is_none());
}

#[test]
fn the_trainers_python_is_blamed_before_its_wait_for_the_gpu() {
    let scene = job(20, 60, |step| {
        step.run(TRAINER, 0..100, "step");
        step.run(TRAINER, 100..250, "synchronize");
    });
    assert_code(&scene, &[(Trainer, "step", Running, 40)]);
}

#[test]
fn of_a_pause_and_work_without_the_gil_the_longer_is_taken_for_the_wait_for_the_gpu() {
    let pausing_from = |start| {
        job(20, 80, |step| {
            step.stretch(TRAINER, start).running_ns = start * MS;
            step.sample(TRAINER, 0..start, "step", RunState::Running, false);
            step.sleep(TRAINER, start..250, "log", SleepEnd::Pause);
        })
    };
    assert_code(&pausing_from(50), &[(Trainer, "step", Running, 20)]);
    assert_code(&pausing_from(200), &[(Trainer, "log", Sleeping, 20)]);
}

#[test]
fn a_wait_leads_through_its_timeouts_and_a_second_worker_to_storage() {
    let scene = job(20, 20, |step| {
        step.sleep(TRAINER, 0..50, "step", SleepEnd::Pause);
        step.sleep(TRAINER, 50..150, "get", SleepEnd::Interrupt);
        step.wait(TRAINER, 150..250, "get", WORKER);
        step.wait(WORKER, 0..200, "load", OTHER);
        step.run(WORKER, 200..250, "decode");
        let read = step.stretch(OTHER, 200);
        (read.storage_ns, read.storage) = (200 * MS, Some((WaitTarget::Disk(7), Access::Read)));
        step.sample(OTHER, 0..200, "open", RunState::Uninterruptible, false);
    });
    let job =
        assert_code(&scene, &[(Loader, "open", Storage, 60), (Loader, "decode", Running, 20)]);
    assert_says(&job.code.unwrap()[0], "waiting for storage; called from load, data.py:3");
    let stack = &job.stacks[0];
    assert_eq!(Vec::from_iter(stack.frames.iter().map(|frame| frame.line)), [3, 4]);
    assert_eq!((stack.role, stack.state), (Loader, Storage));
}

#[test]
fn a_process_that_is_not_python_works_for_the_line_that_waits_for_it() {
    let scene = job(20, 40, |step| {
        step.run(TRAINER, 0..100, "synchronize");
        step.wait(TRAINER, 100..250, "get", WORKER);
        step.wait(WORKER, 0..250, "load", OTHER);
        let download = step.stretch(OTHER, 250);
        (download.sleep_ns, download.ending) = (250 * MS, SleepEnd::Interrupt);
        download.peer = Some((WaitTarget::Peer(None), Access::Read));
    });
    assert_code(&scene, &[(Loader, "load", Network, 60)]);
}

#[test]
fn a_wait_for_the_gil_names_its_holder_and_a_mere_relay_is_passed_over() {
    let contending = |function| {
        job(20, 40, |step| {
            step.sleep(TRAINER, 0..100, "step", SleepEnd::Pause);
            step.wait(TRAINER, 100..250, "get", SECOND);
            for start in (0..250).step_by(10) {
                step.sleep(SECOND, start..start + 5, function, SleepEnd::Interrupt);
                step.wait(SECOND, start + 5..start + 10, function, THIRD);
            }
            step.run(THIRD, 0..250, "log");
        })
    };
    let job = assert_code(&contending("decode"), &[(Loader, "decode", Lock, 60)]);
    assert_says(&job.code.unwrap()[0], "waiting for Python's lock, held by log, data.py:5");
    assert_code(&contending("_feed"), &[(Loader, "log", Running, 60)]);
}

#[test]
fn the_one_rank_that_waits_counts_in_full() {
    let scene = job(20, 40, |step| {
        decoding(step);
        let context = GpuContext { gpu: 1, owner: id(103), ..step.0.gpu_contexts[0] };
        let sample = step.0.gpu_samples[0];
        step.0.gpu_contexts.push(context);
        step.0.gpus.insert(1, Gpu::default());
        step.0.gpu_samples.push(GpuSample { gpu: 1, value: 1000, ..sample });
        for (pid, parent) in [(99, 1), (100, 99), (103, 99)] {
            let facts =
                ProcessFacts { pid, parent: id(parent), selected: true, ..Default::default() };
            step.0.owners.insert(id(pid), Owner::Process(facts));
        }
        step.0.threads.entry(thread(103, 103)).or_default().running_ns = 250 * MS;
        step.run(thread(103, 103), 0..250, "synchronize");
    });
    assert_eq!(assert_code(&scene, &[(Loader, "decode", Running, 60)]).ranks.len(), 2);
}

#[test]
fn a_later_part_of_a_recording_knows_its_frames() {
    let scene = job(20, 40, decoding);
    let mut first = scene.trace.store().catalog().snapshot_with_frames(scene.closed[8].start_ns);
    first.merge(scene.closed[8].clone());
    let mut writer =
        crate::recording::Writer::start(Vec::new(), scene.trace.header(), first.start_ns).unwrap();
    [&first].into_iter().chain(&scene.closed[9..]).for_each(|one| writer.write(one).unwrap());
    let (header, intervals) = crate::testing::read_recording(&writer.finish().unwrap());
    assert_eq!(intervals[1].stacks, scene.closed[9].stacks);
    let mut part = Scene { trace: Trace::new(header), ..scene };
    intervals.iter().for_each(|interval| part.trace.absorb(interval));
    assert_code(&part, &[(Loader, "decode", Running, 60)]);
}
