//! Finds requests that hung before the probes were there, which is when people attach them.

use std::{collections::BTreeMap, thread, time::Duration};

/// Each disk with requests in flight: how many, and how many it has ever finished.
fn busy_disks() -> BTreeMap<String, (u64, u64)> {
    let busy = |disk: procfs::DiskStat| {
        let finished = disk.reads + disk.writes + disk.discards.unwrap_or(0);
        (disk.in_progress != 0).then_some((disk.name, (disk.in_progress, finished)))
    };
    procfs::diskstats().unwrap_or_default().into_iter().filter_map(busy).collect()
}

/// Takes a second. Returns a note for each disk that finished nothing in it.
pub fn since_before_the_attach() -> Vec<String> {
    let before = busy_disks();
    thread::sleep(Duration::from_secs(1));
    let note = |(name, (_, finished)): (String, (u64, u64))| {
        let (requests, _) =
            before.get(&name).filter(|(_, finished_before)| *finished_before == finished)?;
        Some(format!(
            "{name} may hang: of {requests} in flight at the attach, whose owners are unknown, none ended in the next second"
        ))
    };
    busy_disks().into_iter().filter_map(note).collect()
}
