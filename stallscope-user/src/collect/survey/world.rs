//! Which rank a holder of a GPU is, and of how many on all nodes, from its environment.
//! Reading one waits for the process's page faults, which a dead server can hold up for ever.

use std::{
    ffi::OsStr,
    sync::mpsc::{Sender, SyncSender, channel},
    thread,
};

use procfs::process::Process;

use crate::model::{Interval, OwnerId};

/// Nothing else of an environment is kept.
const SIZES: [&str; 3] = ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
const RANKS: [&str; 3] = ["RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"];

/// Returns where to send each new holder.
pub fn start(findings: SyncSender<Interval>) -> Sender<OwnerId> {
    let (sender, holders) = channel::<OwnerId>();
    thread::spawn(move || {
        holders.into_iter().filter_map(look).try_for_each(|found| findings.send(found).ok())
    });
    sender
}

fn look(holder: OwnerId) -> Option<Interval> {
    let environment = Process::new(holder.pid()? as i32).ok()?.environ().ok()?;
    let [world_sizes, ranks] = [SIZES, RANKS].map(|names| {
        let number =
            names.iter().find_map(|name| environment.get(OsStr::new(name))?.to_str()?.parse().ok());
        number.map(|number| (holder, number)).into_iter().collect()
    });
    Some(Interval { world_sizes, ranks, ..Interval::default() })
}
