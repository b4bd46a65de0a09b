//! Which rank of which job a holder of a GPU is, and of how many, from its environment and its peers.
//! Reading an environment waits for page faults, which a dead server can hold up for ever.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    sync::mpsc::{RecvTimeoutError, Sender, SyncSender, channel},
    thread,
    time::{Duration, Instant},
};

use procfs::{ProcessCGroups, process::Process};

use super::peers;
use crate::model::{Interval, OwnerId, Workload};
use crate::source::sysfs::{of_process, still_has_pid};

/// Nothing else of an environment is kept.
const LAUNCHERS: [[&str; 2]; 3] = [
    ["WORLD_SIZE", "RANK"],
    ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"],
    ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"],
];
const RENDEZVOUS: [&str; 2] = ["MASTER_ADDR", "MASTER_PORT"];
const SLURM_JOB: &str = "SLURM_JOB_ID";
/// A rank connects to the others at its first collective. It is asked again after each of these.
const PEERS_ASKED_AFTER_S: [u64; 8] = [1, 2, 4, 8, 30, 60, 300, 900];

/// Returns where to send each new holder.
pub fn start(findings: SyncSender<Interval>) -> Sender<OwnerId> {
    let (sender, holders) = channel::<OwnerId>();
    thread::spawn(move || {
        // Each with when it is due, and how often it has been asked.
        let mut pending: BTreeSet<(Instant, OwnerId, usize)> = BTreeSet::new();
        loop {
            let pause = pending.first().map_or(Duration::MAX, |(due, ..)| *due - Instant::now());
            let (holder, asked) = match holders.recv_timeout(pause) {
                Ok(holder) => (holder, 0),
                Err(RecvTimeoutError::Timeout) => {
                    pending.pop_first().map(|(_, id, asked)| (id, asked))?
                }
                Err(RecvTimeoutError::Disconnected) => return None::<()>,
            };
            let Some(pid) = holder.pid() else { continue };
            let mut found = (asked == 0).then(|| describe(holder)).flatten().unwrap_or_default();
            found.peers.extend(peers::of_process(pid).map(|peers| (holder, peers)));
            if !still_has_pid(holder) {
                continue;
            }
            findings.send(found).ok()?;
            let again =
                PEERS_ASKED_AFTER_S.get(asked).map(|s| Instant::now() + Duration::from_secs(*s));
            pending.extend(again.map(|due| (due, holder, asked + 1)));
        }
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
