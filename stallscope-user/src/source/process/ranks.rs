//! Which rank of which job a holder of a GPU is, and of how many, from its environment.
//! Reading one waits for the process's page faults, which a dead server can hold up for ever.

use std::{
    ffi::OsStr,
    sync::mpsc::{Sender, SyncSender, channel},
    thread,
};

use procfs::{ProcessCGroups, process::Process};

use crate::model::{Interval, OwnerId, Workload};
use crate::source::sysfs::of_process;

/// Nothing else of an environment is kept.
const LAUNCHERS: [[&str; 2]; 3] = [
    ["WORLD_SIZE", "RANK"],
    ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"],
    ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"],
];
const RENDEZVOUS: [&str; 2] = ["MASTER_ADDR", "MASTER_PORT"];
const SLURM_JOB: &str = "SLURM_JOB_ID";

/// Returns where to send each new holder.
pub fn start(findings: SyncSender<Interval>) -> Sender<OwnerId> {
    let (sender, holders) = channel::<OwnerId>();
    thread::spawn(move || {
        holders.into_iter().filter_map(describe).try_for_each(|found| findings.send(found).ok())
    });
    sender
}

fn describe(holder: OwnerId) -> Option<Interval> {
    let environment = Process::new(holder.pid()? as i32).ok()?.environ().ok()?;
    let text = |name: &str| environment.get(OsStr::new(name))?.to_str();
    let number = |name: &str| text(name)?.parse::<u32>().ok();
    let mut found = Interval::default();
    // Both from one launcher: each counts its own.
    let launchers = LAUNCHERS.map(|names| names.map(number));
    if let Some([size, rank]) = launchers.into_iter().find(|pair| *pair != [None; 2]) {
        found.world_sizes.extend(size.map(|size| (holder, size)));
        found.ranks.extend(rank.map(|rank| (holder, rank)));
    }
    if let [Some(address), Some(port)] = RENDEZVOUS.map(text) {
        found.rendezvous.insert(holder, format!("{address}:{port}").chars().take(300).collect());
    }
    let memberships =
        of_process::<ProcessCGroups>(holder.pid()?, "cgroup").map_or(Vec::new(), |found| found.0);
    let job = memberships.iter().find_map(|own| Workload::of(&own.pathname).slurm_job);
    if let Some((sluid, id)) = job.filter(|job| job.starts_with('s')).zip(number(SLURM_JOB)) {
        found.workload_names.insert(sluid.to_owned(), id.to_string());
    }
    Some(found)
}
