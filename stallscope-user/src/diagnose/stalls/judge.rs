//! Predicts the experiment: how long the same work would take without each delay.

use super::{
    judgement::{IDLE_THRESHOLD, Judgement},
    slice::{RankTime, Slice},
};
use crate::diagnose::{replay::credit::Replayed, v1};

/// A wait that has not ended is taken to be like those that have, up to this share of them.
const EXTRAPOLATED: f64 = 0.25;
/// A trainer that its loader wakes after so much of its time has no need to poll for batches. Less
/// may be a wait for something else, such as a command that it ran.
const BLOCKS: f64 = 0.02;

pub fn judge(slice: &Slice) -> Option<Judgement> {
    let (idle, time) = (slice.idle_share()?, slice.time * (1.0 / slice.length));
    let has_gpu = slice.idle.iter().any(|((_, gpu), _)| gpu.is_some());
    Some(if time.v1.length > 0.0 {
        v1::judge::judge(idle, &time)
    } else {
        by_replay(idle, &time, has_gpu)
    })
}

/// `time` is in shares of the wall-clock time.
fn by_replay(idle: f64, time: &RankTime, has_gpu: bool) -> Judgement {
    let (trainer, busy) = (time.trainer, 1.0 - idle);
    // The trainer cannot tell its GPU's work from its spinning for other ranks.
    let seems_busy = (busy + time.spun).min(1.0);
    let (mut gains, unseen) = with_unseen_waits(seems_busy, time);
    gains += time.of_other_ranks;
    let own = trainer.storage();
    // The GPU's work, the slowest stage and the CPUs each still take their time.
    let saving = |gain: f64, floor: f64| gain.min(idle).min(1.0 - floor).max(0.0);
    // Beside a busy GPU the trainer may only spin, and then needs no CPU.
    let running = (trainer.running + time.readers.running).max(1e-9);
    let spinning = trainer.running.min(seems_busy) / running;
    let spins = has_gpu && (trainer.cpu() - seems_busy).abs() < IDLE_THRESHOLD;
    let in_cuda = trainer.running * (time.cuda.waiting() / trainer.cpu().max(1e-9)).min(1.0);
    let spun = if spins { spinning } else { in_cuda / running };
    let cpu_floor = time.cpu_floor * (1.0 - spun * spin_yielded(running, time));
    let without_io = |gain: f64, floor: f64| saving(gain, floor.max(cpu_floor));
    let data = without_io(own + gains.data, time.floors.data);
    let storage = without_io(own + gains.storage, time.floors.storage).min(data);
    let network = without_io(gains.network, time.floors.network).min(data);
    let unfloored = without_io(own + gains.data, 0.0);
    let at_best = saving(own + gains.data, time.cpu_floor * (1.0 - spinning));

    let waits = (own + trainer.queued + gains.all + unseen).min(idle);
    // Decoding and a trainer's own code look alike when one thread does both.
    let decoding = time.unaided * (idle - waits).min(trainer.running);
    let mut other = idle - waits - decoding;
    // Threads that bring no data pass for the trainer's helpers, but those never take turns.
    let for_turns = time.layout.turn_time.min(1.0) * gains.for_helpers.min(other);
    other -= for_turns;
    let mut doubtful = own + gains.data_or_unknown + unseen + time.lossy;
    if time.saturated.data > time.saturated.cpu && gains.for_batches < other {
        // Its loader is flat out, so a trainer that seems to work may be spinning for a batch.
        doubtful += std::mem::take(&mut other) * time.saturated.data;
    }
    // Time that no rank was traced for explains nothing.
    doubtful += other * (1.0 - time.watched).max(0.0);
    other *= time.watched.min(1.0);
    let not_waiting = (1.0 - own - gains.all - unseen).max(0.0);
    let for_input = gains.all - (gains.data_or_unknown - gains.data) - gains.writes - gains.uploads;
    let for_ranks = gains.for_ranks.min(other);
    let copy = if has_gpu { time.cuda.copy_share(seems_busy, other - for_ranks) } else { 0.0 };
    let is_launching = time.cuda.launches_explain(not_waiting + time.spun);
    Judgement {
        idle,
        data,
        storage,
        writes: (trainer.writing + gains.writes).min(storage),
        network,
        uploads: gains.uploads.min(network),
        cpu: saving(trainer.queued + decoding + gains.cpu + for_turns, time.floors.cpu),
        other,
        for_ranks,
        copy,
        pageable: if time.cuda.copies_are_pageable(copy) { copy } else { 0.0 },
        launching: if is_launching { other - for_ranks - copy } else { 0.0 },
        sees_cuda: time.cuda.is_measured().into(),
        mean_spun: time.mean_spun.clamp(0.0, idle),
        maybe_in_turn: time.maybe_in_turn.min(busy),
        more_workers: without_io(
            time.unaided * (own - trainer.writing) + decoding + for_input,
            0.0,
        ),
        back_off: (gains.back_off + time.replayed.backing_off).min(network),
        worker_starts: saving(gains.worker_starts, 0.0),
        turns: without_io(time.layout.turn_time.min(1.0) * (for_input + for_turns), 0.0),
        reading: own - trainer.writing + gains.reading,
        writing: trainer.writing + gains.writing,
        computing: trainer.queued + decoding + gains.computing,
        unexplained: without_io(doubtful, 0.0) - unfloored,
        in_turn: time.starved_elsewhere.min(busy),
        beyond_floor: at_best - data,
        // A trainer that works far less than its GPU runs ahead of it, and never waits for it.
        overlap: if not_waiting < busy / 2.0 { not_waiting } else { 0.0 },
        ceaseless_reads: time.saturated.data,
        lossy: time.lossy,
        replayed: 1.0,
    }
}

/// The share of its spinning that a trainer would give up to a loader that fills the CPUs. A spin
/// goes by the clock, so it only takes the share that the scheduler gives each thread.
fn spin_yielded(running: f64, time: &RankTime) -> f64 {
    let cpus = running / time.cpu_floor.max(1e-9);
    (1.0 - cpus / (time.reader_time + 1.0)).max(0.0)
}

/// The replay's gains with those of the waits that it could not follow, and what is left of those.
fn with_unseen_waits(busy: f64, time: &RankTime) -> (Replayed, f64) {
    let (trainer, mut gains) = (time.trainer, time.replayed);
    let sleeping = time.watched - trainer.cpu() - trainer.storage() - trainer.paused;
    let mut open = (sleeping - gains.followed).max(0.0);
    let extrapolated = open.min(EXTRAPOLATED * gains.followed);
    gains = gains * (1.0 + extrapolated / gains.followed.max(1e-9));
    open -= extrapolated;

    // Of its own sleeps, only as much as the GPU worked can be waits for the GPU.
    let is_flat_out = time.saturated.data + time.saturated.cpu >= 0.5;
    // One that polls for something is as likely to spin for its GPU as to do work of its own.
    let polls = trainer.paused + gains.timed_out - busy >= IDLE_THRESHOLD;
    let may_poll = polls || is_flat_out && gains.for_batches < BLOCKS;
    let for_gpu = if may_poll { (busy - trainer.running).max(0.0) } else { busy };
    let mut polling = (trainer.paused + gains.timed_out - for_gpu).max(0.0);
    // It may also sleep for the GPU through a whole slice.
    open -= open.min((for_gpu - trainer.paused - gains.timed_out - trainer.running).max(0.0));
    let misfit = gains.followed - gains.all - gains.timed_out - gains.for_helpers - gains.for_ranks;

    let mut explain = |left: &mut f64, [storage, network, cpu]: [f64; 3]| {
        let data = (storage + network).min(*left);
        let all = (storage + network + cpu).min(*left);
        let [storage, network, cpu] = [storage, network, cpu].map(|part| part.min(*left));
        gains += Replayed {
            data,
            storage,
            network,
            cpu,
            data_or_unknown: data,
            all,
            ..Replayed::default()
        };
        *left -= all;
    };
    explain(&mut polling, [0.0, time.replayed.backing_off, 0.0]);
    explain(&mut polling, [time.saturated.storage, time.saturated.network, time.saturated.cpu]);
    let (stuck, own_socket) =
        (time.most_blocked, (trainer.socket - time.replayed.followed).max(0.0));
    explain(&mut open, [stuck.storage, stuck.network.max(own_socket), 0.0]);
    (gains, polling + open + misfit.max(0.0))
}
