//! The probes in one rank.

use std::{fs::File, io, sync::Arc, thread::JoinHandle};

use rustix::time::ClockId;
use stallscope_common::{CudaRecord, CudaSlot};

use super::{
    budget::Budget,
    calls::Calls,
    elf::Entry,
    functions::Family,
    group::{Context, Group, Probe, Probed, remove_link},
    libraries::FileId,
    uprobes::Place,
};
use crate::model::{CudaCall, CudaCell, Interval, OwnerId};
use crate::source::{
    bpf::needs::check_enabled,
    clock::{Clock, read_ns},
};

/// Of one function, whose return probes are unsafe.
const MOST_CALL_SITES: usize = 4;

pub struct Rank {
    owner: OwnerId,
    is_enabled: [bool; Family::ALL.len()],
    groups: [Group; Family::ALL.len()],
    calls: Calls,
    pub budget: Budget,
}

impl Rank {
    pub fn new(owner: OwnerId) -> Self {
        let (groups, calls, budget) = Default::default();
        let is_enabled = Family::ALL.map(|family| check_enabled(family.into()).is_ok());
        Self { owner, is_enabled, groups, calls, budget }
    }

    fn functions(&self) -> impl Iterator<Item = &Probed> {
        self.groups.iter().flat_map(|group| &group.functions)
    }

    pub fn slots(&self) -> impl Iterator<Item = u16> {
        self.functions().map(|function| function.slot)
    }

    pub fn libraries(&self) -> impl Iterator<Item = FileId> {
        self.functions().map(|function| function.library)
    }

    /// None if it has no probes there.
    pub fn has_return_probes_in(&self, library: FileId) -> Option<bool> {
        let functions = self.functions().filter(|function| function.library == library);
        functions.flat_map(|function| &function.probes).map(|own| own.place == Place::Return).max()
    }

    pub fn add(
        &mut self,
        entry: Entry,
        (library, file): (FileId, &Arc<File>),
        slot: u16,
        seen: CudaSlot,
        allows_return_probes: bool,
    ) {
        let has_return =
            entry.function.is_timed() && allows_return_probes && !entry.function.may_throw();
        let places = [Place::Entry].into_iter().chain(has_return.then_some(Place::Return));
        let point = (entry.offset, slot);
        let probe = |place| Probe { place, file: file.clone(), point, is_attached: false };
        self.groups[entry.function.family() as usize].functions.push(Probed {
            entry,
            library,
            slot,
            seen,
            has_run: false,
            probes: places.map(probe).collect(),
            return_addresses: Vec::new(),
        });
    }

    fn in_slot(&mut self, slot: u16) -> Option<&mut Probed> {
        let mut all = self.groups.iter_mut().flat_map(|group| &mut group.functions);
        all.find(|function| function.slot == slot)
    }

    pub fn add_call_site(&mut self, slot: u16, file: File, offset: u64) {
        let (place, file, point) = (Place::CallSite, Arc::new(file), (offset, slot));
        if let Some(function) = self.in_slot(slot) {
            function.probes.push(Probe { place, file, point, is_attached: false });
        }
    }

    /// Returns the address of a new call site that needs a probe.
    pub fn absorb(
        &mut self,
        record: &CudaRecord,
        clock: Clock,
        into: &mut Interval,
    ) -> Option<u64> {
        let family = self.in_slot(record.slot)?.entry.function.family();
        self.groups[family as usize].opened_ns.filter(|ns| *ns <= record.started_ns)?;
        self.calls.add(self.owner, record, clock, into);
        let (function, address @ 1..) = (self.in_slot(record.slot)?, record.return_address) else {
            return None;
        };
        let is_new = function.entry.function.is_timed()
            && function.probes.iter().all(|probe| probe.place != Place::Return)
            && function.return_addresses.len() < MOST_CALL_SITES
            && !function.return_addresses.contains(&address);
        function.return_addresses.extend(is_new.then_some(address));
        is_new.then_some(address)
    }

    /// Adds the launches and the time that was watched, and charges the budget.
    pub fn count(
        &mut self,
        context: &mut Context,
        elapsed_ns: u64,
        now_ns: u64,
        into: &mut Interval,
    ) {
        // A rank that has not loaded libcufile makes no calls of it.
        let has_libcuda = !self.groups[Family::CudaLaunches as usize].functions.is_empty();
        let spent = Family::ALL.map(|family| {
            let group = &mut self.groups[family as usize];
            let (launches, cost_ns) = group.take_counts(context);
            let watched_ns =
                now_ns.saturating_sub(std::mem::replace(&mut group.counted_ns, now_ns));
            let is_known = !group.functions.is_empty() || family == Family::Cufile && has_libcuda;
            let calls = CudaCall::ALL.into_iter().filter(|call| Family::of(*call) == family);
            for call in calls.filter(|_| is_known && group.opened_ns.is_some()) {
                let stats =
                    into.counts.cuda.entry(CudaCell { owner: self.owner, call }).or_default();
                stats.watched_ns += watched_ns;
                if call == CudaCall::Launch {
                    stats.calls += launches.entries;
                    stats.timed += launches.returns;
                    stats.time_ns += launches.time_ns;
                    stats.blocking_ns += launches.blocked_ns;
                    stats.probe_ns += cost_ns;
                }
            }
            (cost_ns, group.opened_ns.is_some())
        });
        self.budget.charge(spent, elapsed_ns, now_ns);
    }

    /// Removes the probes whose window has ended.
    pub fn close_windows(&mut self, has_multi: bool, now_ns: u64) {
        for (family, group) in Family::ALL.into_iter().zip(&mut self.groups) {
            if !self.budget.allows(family, now_ns) {
                group.remove_links(has_multi);
                if group.opened_ns.take().is_some() && family != Family::CudaLaunches {
                    self.calls = Calls::default();
                }
            }
        }
    }

    /// Without `uprobe_multi`, only a rank that `is_first` has probes that nothing has yet run into.
    pub fn open_windows(
        &mut self,
        context: &mut Context,
        is_first: bool,
        now_ns: u64,
    ) -> io::Result<()> {
        let pid = self.owner.pid().unwrap_or_default();
        for (family, group) in Family::ALL.into_iter().zip(&mut self.groups) {
            group.removals.retain(|removal| !removal.is_finished());
            if self.budget.allows(family, now_ns)
                && group.removals.is_empty()
                && self.is_enabled[family as usize]
            {
                group.attach_missing(context, pid, is_first)?;
                if group.opened_ns.is_none() {
                    group.take_counts(context);
                    group.counted_ns = read_ns(ClockId::Monotonic);
                    group.opened_ns = Some(group.counted_ns);
                }
            }
        }
        Ok(())
    }

    pub fn remove(self) -> impl Iterator<Item = JoinHandle<()>> {
        let of_group = |group: Group| {
            let links = group.links.into_iter().map(|(link, _)| remove_link(link));
            links.chain(group.removals)
        };
        Vec::from_iter(self.groups.into_iter().flat_map(of_group)).into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::cuda::functions::Function;

    const LIBRARY: FileId = ((0, 1), 2);

    fn null() -> File {
        File::open("/dev/null").unwrap()
    }

    /// Its launches are attached, and have spent its budget.
    fn launching_rank(allows_return_probes: bool) -> Rank {
        let (mut rank, function) =
            (Rank::new(OwnerId::default()), Function::named(b"cuLaunchKernel").unwrap());
        let entry = Entry { function, offset: 0, is_stepped: false };
        rank.add(entry, (LIBRARY, &null().into()), 1, CudaSlot::default(), allows_return_probes);
        rank.groups[0].links.push((null().into(), vec![1]));
        rank.groups[0].opened_ns = Some(0);
        let is_launch = |family| family == Family::CudaLaunches;
        rank.budget.charge(Family::ALL.map(|own| (u64::from(is_launch(own)) << 30, true)), 1, 1);
        rank
    }

    #[test]
    fn a_window_without_calls_leaves_no_probe_for_the_next_burst() {
        let mut rank = launching_rank(true);
        rank.close_windows(true, 2);
        assert!(rank.groups[0].links.is_empty());
    }

    #[test]
    fn a_probe_that_is_slow_to_remove_goes_once_it_runs_outside_a_window() {
        let mut rank = launching_rank(true);
        rank.close_windows(false, 2);
        assert_eq!(rank.groups[0].links.len(), 1);
        rank.groups[0].functions[0].has_run = true;
        rank.close_windows(false, 3);
        assert!(rank.groups[0].links.is_empty());
    }

    #[test]
    fn return_probes_are_known_by_their_library() {
        let has = |allows, library| launching_rank(allows).has_return_probes_in(library);
        assert_eq!(
            [has(true, LIBRARY), has(false, LIBRARY), has(true, ((0, 1), 3))],
            [Some(true), Some(false), None]
        );
    }
}
