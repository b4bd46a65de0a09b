//! The cgroups' limits on a process's CPU time, memory and reads.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use procfs::ProcessCGroup;

use super::cgroups::{Cgroup, Cgroups};
use crate::model::{CpuPool, Interval, LimitUnit, MemoryLimit, OwnerId, ReadLimit, SECOND_NS};
use crate::source::{
    block::devices,
    sysfs::{attribute, number},
};

/// Version 1 writes no limit as the largest number of pages.
const UNLIMITED_BYTES: u64 = 1 << 62;
/// The kernel reclaims in batches, so a cgroup at its limit stays a little under it.
const FULL: f64 = 0.9;
const POLL_EVERY_NS: u64 = SECOND_NS / 2;

/// The tightest.
pub fn cpu_quota(cgroups: &Cgroups, memberships: &[ProcessCGroup]) -> Option<CpuPool> {
    let limit = |Cgroup { path, directory, is_v2 }| {
        // No limit is `max` or -1, which do not parse.
        let (quota_us, period_us): (u64, u64) = if is_v2 {
            let both = attribute(&directory, "cpu.max")?;
            let (quota, period) = both.split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        } else {
            (number(&directory, "cpu.cfs_quota_us")?, number(&directory, "cpu.cfs_period_us")?)
        };
        Some(((1000 * quota_us).checked_div(period_us)?, path))
    };
    let lineage = cgroups.lineage("cpu", memberships);
    let (millicpus, cgroup) = lineage.into_iter().filter_map(limit).min()?;
    Some(CpuPool::Quota { cgroup, millicpus })
}

pub fn read_limits(cgroups: &Cgroups, memberships: &[ProcessCGroup]) -> Vec<ReadLimit> {
    let mut limits = Vec::new();
    for Cgroup { path, directory, is_v2 } in cgroups.lineage("blkio", memberships) {
        let settings = match is_v2 {
            true => [("io.max", "rbps="), ("io.max", "riops=")],
            false => {
                [("blkio.throttle.read_bps_device", ""), ("blkio.throttle.read_iops_device", "")]
            }
        };
        for (unit, (file, key)) in [LimitUnit::Bytes, LimitUnit::Ios].into_iter().zip(settings) {
            // Such as `8:0 rbps=20000000 wbps=max`, or `8:0 20000000`.
            let limit = |line: &str| {
                let (disk, values) = line.split_once(' ')?;
                let per_s =
                    values.split(' ').find_map(|one| one.strip_prefix(key)?.parse().ok())?;
                let device = devices::id_of(&Path::new("/sys/dev/block").join(disk))?;
                Some(ReadLimit { cgroup: path.clone(), device, unit, per_s })
            };
            limits
                .extend(attribute(&directory, file).unwrap_or_default().lines().filter_map(limit));
        }
    }
    limits
}

/// Counts the pages that a memory limit has pushed out, as they are read again.
#[derive(Default)]
pub struct MemoryLimits {
    by_process: BTreeMap<OwnerId, u64>,
    by_id: BTreeMap<u64, Watched>,
}

struct Watched {
    directory: PathBuf,
    is_v2: bool,
    bytes: u64,
    refaults: Option<u64>,
    due_ns: u64,
}

impl MemoryLimits {
    /// The tightest over a process. It is watched until the process exits.
    pub fn find(
        &mut self,
        id: OwnerId,
        cgroups: &Cgroups,
        memberships: &[ProcessCGroup],
    ) -> Option<MemoryLimit> {
        let limited = |cgroup: Cgroup| {
            let files: &[&str] = if cgroup.is_v2 {
                &["memory.max", "memory.high"]
            } else {
                &["memory.limit_in_bytes"]
            };
            let bytes = files.iter().filter_map(|file| number(&cgroup.directory, file)).min()?;
            (bytes < UNLIMITED_BYTES).then_some((bytes, cgroup))
        };
        let limits = cgroups.lineage("memory", memberships).into_iter().filter_map(limited);
        let (bytes, Cgroup { path, directory, is_v2 }) = limits.min_by_key(|(bytes, _)| *bytes)?;
        let inode = directory.metadata().ok()?.ino();
        self.by_process.insert(id, inode);
        let watched = Watched { directory, is_v2, bytes, refaults: None, due_ns: 0 };
        self.by_id.entry(inode).or_insert(watched).bytes = bytes;
        Some(MemoryLimit { cgroup: path, id: inode, bytes })
    }

    /// Looks only at the cgroups of the processes that fill the page cache.
    pub fn poll(&mut self, interval: &mut Interval) {
        let filling = interval.counts.transfers.iter().filter(|(_, sums)| sums.fills != 0);
        for id in filling.filter_map(|(cell, _)| self.by_process.get(&cell.owner)) {
            let watched = self.by_id.get_mut(id).filter(|own| own.due_ns <= interval.end_ns);
            let refaulted = watched.and_then(|own| own.poll(interval.end_ns));
            interval.counts.refaulted_bytes.extend(refaulted.map(|bytes| (*id, bytes)));
        }
        for (id, owner) in &interval.owners {
            if owner.process().is_some_and(|facts| facts.exited_ns.is_some())
                && let Some(inode) = self.by_process.remove(id)
                && !self.by_process.values().any(|other| *other == inode)
            {
                self.by_id.remove(&inode);
            }
        }
    }
}

impl Watched {
    fn poll(&mut self, now_ns: u64) -> Option<u64> {
        self.due_ns = now_ns + POLL_EVERY_NS;
        let (usage, key) = match self.is_v2 {
            true => ("memory.current", "workingset_refault_file "),
            false => ("memory.usage_in_bytes", "total_workingset_refault_file "),
        };
        let before = self.refaults.take();
        number::<f64>(&self.directory, usage).filter(|used| *used >= FULL * self.bytes as f64)?;
        let counters = attribute(&self.directory, "memory.stat")?;
        self.refaults = counters.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
        Some(self.refaults?.checked_sub(before?)? * procfs::page_size())
    }
}
