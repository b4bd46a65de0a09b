//! Takes the processes that are not the caller's out of an interval, before anything is looked up
//! about them. They remain as a share of a device's load, a holder of a GPU and a link in a chain.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
};

use crate::model::{
    Access, Activity, Counts, Interval, OTHER_NEIGHBOURS, Owner, OwnerId, ProcessFacts, Stretch,
    ThreadId, WaitTarget,
};

const STRANGER: &str = "a process that is not yours";
const CHANGED: &str =
    "a traced process has changed its credentials, and is not shown while it is not yours";

#[derive(Default)]
pub struct Anonymizer {
    /// A key that the client never learns.
    aliases: RandomState,
    /// The caller's live processes, as they were last described.
    shown: BTreeMap<OwnerId, ProcessFacts>,
    /// The live strangers that have an alias.
    strangers: BTreeSet<OwnerId>,
    /// Those of them that have woken one of the caller's threads.
    links: BTreeSet<OwnerId>,
    /// Each GPU that a live process of the caller has held, with that process.
    holdings: BTreeSet<(u32, OwnerId)>,
    has_told_of_change: bool,
}

impl Anonymizer {
    pub fn tell_of_change(&mut self, notes: &mut Vec<String>) {
        notes.extend(
            (!std::mem::replace(&mut self.has_told_of_change, true)).then(|| CHANGED.into()),
        );
    }

    pub fn apply(&mut self, interval: &mut Interval, is_own: impl Fn(OwnerId) -> bool) {
        // With no `..`, so that a new field has to be placed here.
        let Interval {
            end_ns,
            counts,
            threads,
            stretches,
            arrivals,
            files,
            sampled,
            gpu_samples,
            gpu_contexts,
            in_flight,
            blocked,
            owners,
            notes,
            // These are not about processes. The allow-list decides on them.
            start_ns: _,
            clock_step_ms: _,
            shortest_sleep_ns: _,
            samples: _,
            events: _,
            devices: _,
            gpus: _,
            target_controllers: _,
            sources_off: _,
            // These are filled in later, from what is left.
            stacks: _,
            frames: _,
            mounts: _,
            world_sizes: _,
            ranks: _,
            rendezvous: _,
            peers: _,
            workload_names: _,
            merged_processes: _,
        } = interval;
        let announced = std::mem::take(owners);
        Self::hide_in_counts(counts, owners, &is_own);
        arrivals.retain(|arrival| is_own(arrival.owner));
        files.retain(|key, _| is_own(key.owner));
        sampled.retain(|one| is_own(one.cell.owner));
        blocked.iter_mut().for_each(|all| all.retain(|one| is_own(one.cell.owner)));
        for io in
            in_flight.iter_mut().flat_map(|seen| &mut seen.hung).filter(|io| !is_own(io.owner))
        {
            (io.owner, io.sector) = (anonymous(io.owner, owners), 0);
        }

        let wakers =
            stretches.iter().filter(|one| is_own(one.thread.owner)).filter_map(|one| one.waker);
        self.links.extend(wakers.map(|waker| waker.owner).filter(|id| !is_own(*id)));
        stretches.retain(|one| is_own(one.thread.owner) || self.links.contains(&one.thread.owner));
        for stretch in stretches {
            if !is_own(stretch.thread.owner) {
                let Stretch { storage, peer, .. } = *stretch;
                (stretch.storage, stretch.peer) = (storage.map(unnamed), peer.map(unnamed));
                stretch.thread = self.thread_alias(stretch.thread, owners);
            }
            if let Some(waker) = stretch.waker.as_mut().filter(|waker| !is_own(waker.owner)) {
                *waker = self.thread_alias(*waker, owners);
            }
        }
        for (thread, activity) in Vec::from_iter(threads.extract_if(.., |id, _| !is_own(id.owner)))
        {
            if self.links.contains(&thread.owner) {
                // /proc/PID/io keeps these from other users too.
                let times =
                    Activity { asked_bytes: 0, fetched_bytes: 0, filled_bytes: 0, ..activity };
                threads.insert(self.thread_alias(thread, owners), times);
            }
        }

        self.holdings.retain(|(_, holder)| self.shown.contains_key(holder));
        self.holdings.extend(
            gpu_contexts.iter().filter(|one| is_own(one.owner)).map(|one| (one.gpu, one.owner)),
        );
        let gpus = BTreeSet::from_iter(self.holdings.iter().map(|(gpu, _)| *gpu));
        gpu_contexts.retain(|context| gpus.contains(&context.gpu));
        gpu_samples.retain(|sample| gpus.contains(&sample.gpu));
        counts.gpu_throttles.retain(|gpu, _| gpus.contains(gpu));
        for context in gpu_contexts.iter_mut().filter(|context| !is_own(context.owner)) {
            context.owner = self.alias(context.owner, owners);
        }

        for (id, owner) in announced {
            let Owner::Process(facts) = owner else { continue };
            self.describe(id, facts, owners, &is_own);
        }
        for (id, facts) in Vec::from_iter(self.shown.extract_if(.., |id, _| !is_own(*id))) {
            if facts.selected {
                self.tell_of_change(notes);
            }
            owners.insert(id, Owner::Process(ProcessFacts { exited_ns: Some(*end_ns), ..facts }));
        }
    }

    fn hide_in_counts(
        counts: &mut Counts,
        owners: &mut BTreeMap<OwnerId, Owner>,
        is_own: impl Fn(OwnerId) -> bool,
    ) {
        let Counts {
            io,
            waits,
            transfers,
            cuda,
            // These are not about processes.
            busy_ns: _,
            queue_device_ns: _,
            failures: _,
            commands: _,
            target: _,
            request_runs: _,
            refaulted_bytes: _,
            rpc: _,
            gpu_throttles: _,
            losses: _,
        } = counts;
        for (mut cell, mut stats) in std::mem::take(io) {
            if !is_own(cell.owner) {
                (cell.owner, stats.slowest) = (anonymous(cell.owner, owners), Vec::new());
            }
            io.entry(cell).or_default().merge(&stats);
        }
        waits.retain(|cell, _| is_own(cell.owner));
        transfers.retain(|cell, _| is_own(cell.owner));
        cuda.retain(|cell, _| is_own(cell.owner));
    }

    fn describe(
        &mut self,
        id: OwnerId,
        mut facts: ProcessFacts,
        owners: &mut BTreeMap<OwnerId, Owner>,
        is_own: impl Fn(OwnerId) -> bool,
    ) {
        if facts.exited_ns.is_some() && self.strangers.remove(&id) {
            self.links.remove(&id);
            owners.insert(self.alias_of(id), stranger(facts.exited_ns));
        }
        if is_own(id) {
            facts.parent = Some(facts.parent).filter(|id| is_own(*id)).unwrap_or_default();
            match facts.exited_ns {
                None => self.shown.insert(id, facts.clone()),
                Some(_) => self.shown.remove(&id),
            };
            owners.insert(id, Owner::Process(facts));
        }
    }

    /// It has PID 0, as no process does.
    fn alias_of(&self, id: OwnerId) -> OwnerId {
        OwnerId::process(0, self.aliases.hash_one(id) | 1 << 20)
    }

    fn alias(&mut self, id: OwnerId, owners: &mut BTreeMap<OwnerId, Owner>) -> OwnerId {
        if self.strangers.insert(id) {
            owners.insert(self.alias_of(id), stranger(None));
        }
        self.alias_of(id)
    }

    fn thread_alias(&mut self, id: ThreadId, owners: &mut BTreeMap<OwnerId, Owner>) -> ThreadId {
        ThreadId {
            owner: self.alias(id.owner, owners),
            tid: self.aliases.hash_one(id) as u32 | 1 << 31,
        }
    }
}

fn stranger(exited_ns: Option<u64>) -> Owner {
    Owner::Process(ProcessFacts { comm: STRANGER.into(), exited_ns, ..ProcessFacts::default() })
}

/// The kernel's own work keeps its kind, but not its cgroup.
fn anonymous(id: OwnerId, owners: &mut BTreeMap<OwnerId, Owner>) -> OwnerId {
    match id.kernel_work() {
        Some((work, _)) => {
            let id = OwnerId::kernel(work, 0);
            owners.insert(id, Owner::Kernel { work, cgroup: None, selected: false });
            id
        }
        None if id == OwnerId::UNKNOWN => id,
        None => OTHER_NEIGHBOURS,
    }
}

fn unnamed((target, access): (WaitTarget, Access)) -> (WaitTarget, Access) {
    match target {
        WaitTarget::Peer(_) => (WaitTarget::Peer(None), access),
        _ => (target.with_filesystem(0), access),
    }
}
