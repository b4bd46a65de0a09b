//! How many ranks a job has on all its nodes, from the environment of those that hold a GPU.
//! Reading one waits for the process's page faults, which a dead server can hold up for ever.

use std::{
    ffi::OsStr,
    sync::mpsc::{Sender, SyncSender, channel},
    thread,
};

use procfs::process::Process;

use crate::model::{Interval, OwnerId};

/// Nothing else of an environment is kept.
const VARIABLES: [&str; 3] = ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Returns where to send each new holder.
pub fn start(findings: SyncSender<Interval>) -> Sender<OwnerId> {
    let (sender, holders) = channel::<OwnerId>();
    thread::spawn(move || {
        holders.into_iter().try_for_each(|holder| {
            let world_sizes = size(holder).map(|size| (holder, size)).into_iter().collect();
            findings.send(Interval { world_sizes, ..Interval::default() }).ok()
        })
    });
    sender
}

fn size(holder: OwnerId) -> Option<u32> {
    let environment = Process::new(holder.pid()? as i32).ok()?.environ().ok()?;
    VARIABLES.iter().find_map(|name| environment.get(OsStr::new(name))?.to_str()?.parse().ok())
}
