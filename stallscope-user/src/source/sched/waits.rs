//! Sums waits by mount and peer, and by file.

use std::{collections::BTreeSet, net::SocketAddr};

use rustc_hash::FxHashMap;
use stallscope_common::{
    Access, Aggregate, State, Wait, WaitRecord,
    wait_flags::{EARLIER, SCATTERED, TRANSFER},
};

use super::{
    names::{Named, Names},
    threads::LongWait,
};
use crate::model::{
    Blocked, FileCost, FileKey, FilePath, Files, FilesystemId, Histogram, Interval, NAMED_FOR_NS,
    OwnerId, SECOND_NS, SMALL_FILE_BYTES, Server, Transfers, WaitCell, WaitStats, WaitTarget,
    filesystem_id, trim_files,
};
use crate::source::{
    block::runs::RunSampler,
    clock::Clock,
    tally::{Tally, get_or_default},
};

const FILES_PER_INTERVAL: usize = 256;
/// Past this many in one interval, the files so far are ranked, to bound their memory.
const FILES_HELD: usize = 1 << 15;
const PEERS: usize = 1024;
/// Once they are used up, the names are given out anew this often.
const PEERS_RENEWED_NS: u64 = 3600 * SECOND_NS;
const IDLE_SERVER_NS: u64 = 600 * SECOND_NS;
/// With more, mounts are coming and going, and the idle ones are forgotten sooner.
const SERVERS_KEPT: usize = 64;

/// A peer's key waits for the interval's end, by when its name has come.
type OpenCell = (WaitCell, u64);

#[derive(Default)]
pub struct WaitAggregator {
    pub names: Names,
    cells: FxHashMap<OpenCell, (WaitStats, Tally, Transfers)>,
    /// Each with the cell of its first wait for data, or else of its first wait.
    files: FxHashMap<(OwnerId, u64), (WaitCell, FileCost)>,
    /// Each with when it was last waited on.
    runs: FxHashMap<Server, (RunSampler, u64)>,
    ranked_files: Files,
    peers: BTreeSet<SocketAddr>,
    peers_since_ns: u64,
    /// In the overflow map, with no room for their times.
    untimed: u64,
}

pub fn target(state: u8, filesystem: FilesystemId) -> WaitTarget {
    match state {
        _ if state == State::Device as u8 => WaitTarget::Disk(filesystem),
        _ if state == State::Filesystem as u8 => WaitTarget::Filesystem(filesystem),
        _ => WaitTarget::Peer(None),
    }
}

fn cell(owner: OwnerId, wait: &Wait) -> WaitCell {
    WaitCell {
        owner,
        target: target(wait.state, filesystem_id(wait.filesystem, wait.instance)),
        access: Access::from_code(wait.access),
    }
}

impl WaitAggregator {
    #[inline]
    pub fn add(&mut self, record: &WaitRecord) {
        let (name, cell) = (record.wait.name, cell(record.owner, &record.wait));
        let peer = if cell.target == WaitTarget::Peer(None) { name } else { 0 };
        let Wait { bytes, filled_bytes, flags, .. } = record.wait;
        let (stats, wait_ns, transfers) = get_or_default!(self.cells, (cell, peer));
        if flags & TRANSFER != 0 {
            transfers.bytes += u64::from(bytes);
            transfers.requests += u64::from(record.length_ns != 0);
            transfers.first_byte_ns += record.length_ns;
            return;
        }
        wait_ns.add(record.length_ns);
        stats.sized += u64::from(bytes != 0);
        stats.sized_bytes += u64::from(bytes);
        transfers.bytes += u64::from(filled_bytes);
        transfers.fills += u64::from(filled_bytes != 0);
        transfers.scattered_fills += u64::from(flags & SCATTERED != 0);
        if name != peer {
            let (first, cost) = self.files.entry((cell.owner, name)).or_insert_with(|| {
                stats.files += 1;
                (cell, FileCost::default())
            });
            if first.access == Access::Metadata {
                *first = cell;
            }
            cost.merge(&FileCost { blocked_ns: record.length_ns, waits: 1 });
        }
        // One wait for libaio or io_uring stands for any number of requests.
        if let Some(server) = Server::of(cell.target).filter(|_| cell.access != Access::AsyncRead) {
            let (runs, last_ns) = self.runs.entry(server).or_default();
            runs.add(record.ended_ns, record.length_ns);
            *last_ns = record.ended_ns;
        }
    }

    /// Waits in the overflow map have lost their file or peer.
    pub fn add_aggregated_sizes(&mut self, owner: OwnerId, wait: &Wait, sums: &Aggregate) {
        let (stats, ..) = self.cells.entry((cell(owner, wait), 0)).or_default();
        stats.sized += sums.sized;
        stats.sized_bytes += sums.bytes;
        self.untimed += sums.count;
    }

    pub fn add_aggregated_times(&mut self, owner: OwnerId, wait: &Wait, times_ns: &Histogram) {
        self.cells.entry((cell(owner, wait), 0)).or_default().0.wait_ns.merge(times_ns);
        self.untimed = self.untimed.saturating_sub(times_ns.count());
    }

    /// Call after the names that go with the records so far have been added.
    pub fn bound_memory(&mut self) {
        if self.files.len() >= FILES_HELD || self.names.displaced.len() >= FILES_HELD {
            self.rank_files();
        }
    }

    fn rank_files(&mut self) {
        // Summed under borrowed names, since few of them are kept.
        let mut costs: FxHashMap<_, FileCost> = FxHashMap::default();
        for ((owner, name), (cell, cost)) in self.files.drain() {
            let Some(Named::File { filesystem, path, is_directory, bytes }) = self.names.get(name)
            else {
                continue;
            };
            if let Some((.., transfers)) = self.cells.get_mut(&(cell, 0))
                && !matches!(cell.access, Access::Metadata | Access::Write)
                && *bytes != 0
            {
                transfers.files += 1;
                transfers.file_bytes = transfers.file_bytes.saturating_add(*bytes);
                transfers.small_file_ns += u64::from(*bytes <= SMALL_FILE_BYTES) * cost.blocked_ns;
            }
            let parent = path.rfind('/').map(|end| (true, &path[..end.max(1)]));
            let own = (*is_directory, path.as_str());
            for entry in [own].into_iter().chain(parent.filter(|_| !is_directory)) {
                costs.entry((owner, cell.target, *filesystem, entry)).or_default().merge(&cost);
            }
        }
        let mut costs = Vec::from_iter(costs);
        costs.sort_unstable_by_key(|(_, cost)| std::cmp::Reverse(cost.blocked_ns));
        let mut room = [0..FILES_PER_INTERVAL, 0..FILES_PER_INTERVAL];
        for ((owner, target, filesystem, (is_directory, path)), cost) in costs {
            if room[usize::from(is_directory)].next().is_some() {
                let path = FilePath::Within(filesystem.into(), path.to_owned());
                let key = FileKey { owner, target, is_directory, path };
                self.ranked_files.entry(key).or_default().merge(&cost);
            }
        }
        trim_files(&mut self.ranked_files, FILES_PER_INTERVAL);
        self.names.forget_displaced();
    }

    pub fn peer(&self, key: u64) -> WaitTarget {
        match self.names.get(key) {
            Some(Named::Peer(address)) => WaitTarget::Peer(Some(*address)),
            _ => WaitTarget::Peer(None),
        }
    }

    pub fn blocked(&self, long: &LongWait) -> Blocked {
        let LongWait { thread, wait, age_ns } = *long;
        let path = match self.names.get(wait.name).cloned() {
            Some(Named::File { filesystem, path, .. }) => {
                Some(FilePath::Within(filesystem.into(), path))
            }
            _ => None,
        };
        let is_older = wait.flags & EARLIER != 0;
        Blocked { tid: thread.tid, cell: cell(thread.owner, &wait), path, age_ns, is_older }
    }

    pub fn move_into(&mut self, interval: &mut Interval, clock: Clock) {
        self.rank_files();
        if self.peers.len() >= PEERS && interval.end_ns > self.peers_since_ns + PEERS_RENEWED_NS {
            (self.peers, self.peers_since_ns) = (BTreeSet::new(), interval.end_ns);
        }
        for ((mut cell, peer), (mut stats, mut wait_ns, transfers)) in self.cells.drain() {
            if let Some(Named::Peer(address)) = self.names.get(peer)
                && (self.peers.len() < PEERS || self.peers.contains(address))
            {
                self.peers.insert(*address);
                cell.target = WaitTarget::Peer(Some(*address));
            }
            wait_ns.move_into(&mut stats.wait_ns);
            if stats != WaitStats::default() {
                interval.counts.waits.entry(cell).or_default().merge(&stats);
            }
            if transfers != Transfers::default() {
                interval.counts.transfers.entry(cell).or_default().merge(&transfers);
            }
        }
        let now_ns = clock.monotonic_ns + interval.end_ns;
        let kept_ns = if self.runs.len() > SERVERS_KEPT { NAMED_FOR_NS } else { IDLE_SERVER_NS };
        self.runs.retain(|server, (runs, last_ns)| {
            let run = runs.take(now_ns, interval.end_ns - interval.start_ns);
            interval.counts.request_runs.extend(run.map(|run| (*server, vec![run])));
            now_ns < *last_ns + kept_ns
        });
        interval.counts.losses.waits += std::mem::take(&mut self.untimed);
        interval.files = std::mem::take(&mut self.ranked_files);
    }
}
