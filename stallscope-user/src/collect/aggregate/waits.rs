//! Folds waits by mount and peer, and by file.

use std::{collections::BTreeSet, net::SocketAddr};

use rustc_hash::FxHashMap;
use stallscope_common::{Access, Name, Record, State, Wait};

use super::{
    names::{Named, Names},
    tally::Tally,
};
use crate::{
    collect::kernel::LongWait,
    model::{
        Blocked, FileCost, FileKey, FilePath, Files, Histogram, Interval, OwnerId, Place, WaitCell,
        WaitStats, trim_files,
    },
};

const FILES_PER_INTERVAL: usize = 256;
/// Past this many in one interval, the files so far are ranked, to bound their memory.
const FILES_HELD: usize = 1 << 15;
const PEERS: usize = 1024;
/// Once they are used up, the names are given out anew this often.
const PEERS_RENEWED_NS: u64 = 3600 * crate::model::SECOND_NS;

/// A peer's key waits for the interval's end, by when its name has come.
type OpenCell = (WaitCell, u64);

#[derive(Default)]
pub struct WaitAggregator {
    names: Names,
    cells: FxHashMap<OpenCell, (WaitStats, Tally)>,
    files: FxHashMap<(OwnerId, u64), (Place, FileCost)>,
    ranked_files: Files,
    peers: BTreeSet<SocketAddr>,
    peers_since_ns: u64,
    /// Folded, with no room for their times.
    untimed: u64,
}

fn cell(owner: OwnerId, wait: &Wait) -> WaitCell {
    let place = match wait.state {
        state if state == State::Device as u8 => Place::Disk(wait.filesystem),
        state if state == State::Filesystem as u8 => Place::Filesystem(wait.filesystem),
        _ => Place::Peer(None),
    };
    WaitCell { owner, place, access: Access::from_code(wait.access) }
}

#[inline]
fn cell_of(record: &Record) -> WaitCell {
    let wait = Wait {
        filesystem: record.detail,
        access: record.op,
        state: record.status,
        ..Wait::default()
    };
    cell(record.owner, &wait)
}

impl WaitAggregator {
    pub fn add_name(&mut self, name: &Name) {
        self.names.add(name);
    }

    #[inline]
    pub fn add(&mut self, record: &Record) {
        let (name, cell) = (record.sector, cell_of(record));
        let peer = if cell.place == Place::Peer(None) { name } else { 0 };
        let (stats, wait_ns) = self.cells.entry((cell, peer)).or_default();
        wait_ns.add(record.latency_ns);
        stats.sized += u64::from(record.bytes != 0);
        stats.sized_bytes += u64::from(record.bytes);
        if name != peer {
            let (_, cost) = self.files.entry((cell.owner, name)).or_insert_with(|| {
                stats.files += 1;
                (cell.place, FileCost::default())
            });
            cost.merge(&FileCost { blocked_ns: record.latency_ns, waits: 1 });
        }
    }

    /// Folded waits have lost their file or peer.
    pub fn add_folded_sizes(&mut self, record: &Record, count: u64, sized: u64, bytes: u64) {
        let (stats, _) = self.cells.entry((cell_of(record), 0)).or_default();
        stats.sized += sized;
        stats.sized_bytes += bytes;
        self.untimed += count;
    }

    pub fn add_folded_times(&mut self, record: &Record, times_ns: &Histogram) {
        self.cells.entry((cell_of(record), 0)).or_default().0.wait_ns.merge(times_ns);
        self.untimed = self.untimed.saturating_sub(times_ns.count());
    }

    /// Call after the names that go with the records so far have been added.
    pub fn bound_memory(&mut self) {
        if self.files.len() >= FILES_HELD || self.names.displaced() >= FILES_HELD {
            self.rank_files();
        }
    }

    fn rank_files(&mut self) {
        // Summed under borrowed names, since few of them are kept.
        let mut costs: FxHashMap<_, FileCost> = FxHashMap::default();
        for ((owner, name), (place, cost)) in self.files.drain() {
            let Some(Named::File { filesystem, path, is_directory }) = self.names.get(name) else {
                continue;
            };
            let parent = path.rfind('/').map(|end| (true, &path[..end.max(1)]));
            let own = (*is_directory, path.as_str());
            for entry in [own].into_iter().chain(parent.filter(|_| !is_directory)) {
                costs.entry((owner, place, *filesystem, entry)).or_default().merge(&cost);
            }
        }
        let mut costs = Vec::from_iter(costs);
        costs.sort_unstable_by_key(|(_, cost)| std::cmp::Reverse(cost.blocked_ns));
        let mut room = [0..FILES_PER_INTERVAL, 0..FILES_PER_INTERVAL];
        for ((owner, place, filesystem, (is_directory, path)), cost) in costs {
            if room[usize::from(is_directory)].next().is_some() {
                let path = FilePath::Within(filesystem, path.to_owned());
                let key = FileKey { owner, place, is_directory, path };
                self.ranked_files.entry(key).or_default().merge(&cost);
            }
        }
        trim_files(&mut self.ranked_files, FILES_PER_INTERVAL);
        self.names.forget_displaced();
    }

    pub fn blocked(&self, long: &LongWait) -> Blocked {
        let path = match self.names.get(long.wait.name) {
            Some(Named::File { filesystem, path, .. }) => {
                Some(FilePath::Within(*filesystem, path.clone()))
            }
            _ => None,
        };
        Blocked {
            tid: long.thread.tid,
            cell: cell(long.thread.owner, &long.wait),
            path,
            age_ns: long.age_ns,
            is_older: long.began_before_the_attach(),
        }
    }

    pub fn move_into(&mut self, interval: &mut Interval) {
        if self.peers.len() >= PEERS && interval.end_ns > self.peers_since_ns + PEERS_RENEWED_NS {
            (self.peers, self.peers_since_ns) = (BTreeSet::new(), interval.end_ns);
        }
        for ((mut cell, peer), (mut stats, mut wait_ns)) in self.cells.drain() {
            if let Some(Named::Peer(address)) = self.names.get(peer)
                && (self.peers.len() < PEERS || self.peers.contains(address))
            {
                self.peers.insert(*address);
                cell.place = Place::Peer(Some(*address));
            }
            wait_ns.move_into(&mut stats.wait_ns);
            interval.counts.waits.entry(cell).or_default().merge(&stats);
        }
        interval.counts.losses.waits += std::mem::take(&mut self.untimed);
        self.rank_files();
        interval.files = std::mem::take(&mut self.ranked_files);
    }
}
