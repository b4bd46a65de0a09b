//! Without a delay, the job runs at the pace of its next slowest part: the GPU, the trainer's own
//! chain of work, or the loader.

use crate::diagnose::stalls::{judgement::Judgement, slice::RankTime};

/// `time` is in shares of the wall-clock time.
pub fn judge(idle: f64, time: &RankTime) -> Judgement {
    let (trainer, ceilings, busy, starved) = (time.trainer, time.v1, 1.0 - idle, time.starved());
    let own_io = trainer.storage() + trainer.socket;
    let saving = |own: f64, loader_floor: f64, ceiling: f64| {
        let needed = busy.max(1.0 - starved - own).max(loader_floor);
        (1.0 - needed).min(own + ceiling).max(0.0)
    };
    // Decoding and a trainer's own code look alike when one thread does both.
    let decoding = time.unaided * (idle - own_io - starved).clamp(0.0, trainer.running);
    let (floors, most) = (time.floors, ceilings.by_delay);
    let storage = saving(trainer.storage(), floors.storage.max(time.cpu_floor), most.storage);
    let network = saving(trainer.socket, floors.network.max(time.cpu_floor), most.network);
    let held_up = (own_io + trainer.queued + decoding + starved.min(ceilings.all)).min(idle);
    let other = (idle - held_up).min(trainer.running + trainer.other);
    let own_reads = time.unaided * (own_io - trainer.writing) + decoding;
    let waits = trainer.storage() + most.storage;
    Judgement {
        idle,
        data: storage + network,
        storage,
        writes: storage * ((trainer.writing + ceilings.writes) / waits.max(1e-9)).min(1.0),
        network,
        cpu: saving(trainer.queued + decoding, floors.cpu, most.cpu),
        other,
        more_workers: saving(own_reads, time.cpu_floor, ceilings.all),
        unexplained: idle - held_up - other,
        in_turn: time.starved_elsewhere.min(busy),
        ..Judgement::default()
    }
}
