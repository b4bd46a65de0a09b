//! Mirrors the kernel side's process map, and works out which processes are selected.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_common::{
    Process,
    process_flags::{EXITED, IN_CGROUP},
};

use super::cgroups::most_telling;
use crate::model::{Owner, OwnerId, ProcessFacts, SECOND_NS, Workload};
use crate::source::{bpf::c_text, clock::Clock, helpers::is_helper};

/// Read-ahead and asynchronous I/O can end after their process has.
const KEPT_AFTER_EXIT_NS: u64 = 5 * SECOND_NS;

#[derive(Default)]
pub struct ProcessTable {
    clock: Clock,
    /// A hash map would double at some moment, while processes come and go at a steady rate.
    entries: BTreeMap<OwnerId, Entry>,
    by_pid: FxHashMap<u32, OwnerId>,
    /// Announced processes that have changed since.
    changed: FxHashSet<OwnerId>,
    tracer_pid: u32,
    /// The tracer will start a COMMAND.
    pub expects_command: bool,
    /// By hierarchy: where each process has moved since it was last announced.
    moves: FxHashMap<OwnerId, BTreeMap<u32, String>>,
    selected_alive: FxHashSet<OwnerId>,
    newly_selected: Vec<OwnerId>,
    any_selected: bool,
    announces_all: bool,
}

struct Entry {
    process: Process,
    /// It is a `--pid` or the COMMAND, or descends from one.
    in_tree: bool,
    /// The tracer, or one of its helpers.
    is_tracers: bool,
    /// `credential_changes` as the open interval began.
    earlier_changes: u64,
    exited_ns: Option<u64>,
    announced: bool,
}

impl ProcessTable {
    pub fn new(clock: Clock, tracer_pid: u32) -> Self {
        Self { clock, tracer_pid, ..Self::default() }
    }

    pub fn note_cgroup(&mut self, id: OwnerId, hierarchy: u32, path: String) {
        let Some(entry) = self.entries.get(&id) else { return };
        // A move in one hierarchy must not replace what /proc has said about them all.
        if !entry.announced || Workload::of(&path).job().is_some() {
            self.moves.entry(id).or_default().insert(hierarchy, path);
        }
    }

    pub fn update(&mut self, process: &Process, now_ns: u64) {
        let id = process.id;
        let entry = self.entries.entry(id).or_insert_with(|| {
            self.by_pid.extend(id.pid().map(|pid| (pid, id)));
            Entry {
                process: *process,
                is_tracers: id.pid() == Some(self.tracer_pid),
                earlier_changes: 0,
                in_tree: false,
                exited_ns: None,
                announced: false,
            }
        });
        entry.is_tracers |=
            process.parent.pid() == Some(self.tracer_pid) && is_helper(&c_text(&process.comm));
        let changes = &mut entry.process.credential_changes;
        *changes = process.credential_changes.max(*changes);
        entry.process.comm = process.comm;
        entry.process.flags |= process.flags;
        if process.flags & EXITED != 0 {
            entry.exited_ns.get_or_insert(now_ns);
        }
        self.inherit_selection(id);
    }

    /// For processes in no particular order: a parent has to be judged before its children.
    pub fn update_all(&mut self, mut processes: Vec<Process>, now_ns: u64) {
        processes.sort_by_key(|process| process.started_boot_ns);
        for process in &processes {
            self.update(process, now_ns);
        }
        self.reselect();
    }

    /// Selects a running process and its descendants. Returns false if there is none.
    pub fn select_tree(&mut self, pid: u32) -> bool {
        let entry = self.by_pid.get(&pid).and_then(|id| self.entries.get_mut(id));
        let Some(entry) = entry.filter(|entry| entry.exited_ns.is_none()) else { return false };
        entry.in_tree = true;
        self.reselect();
        true
    }

    fn reselect(&mut self) {
        let mut ids: Vec<OwnerId> = self.entries.keys().copied().collect();
        ids.sort_by_key(|id| self.entries[id].process.started_boot_ns);
        ids.into_iter().for_each(|id| self.inherit_selection(id));
    }

    fn inherit_selection(&mut self, id: OwnerId) {
        let Process { parent, started_boot_ns, .. } = self.entries[&id].process;
        // An older child, such as the `tee` of `>(tee log)`,
        // came with the shell that became the tracer.
        let is_command = self.expects_command
            && parent.pid() == Some(self.tracer_pid)
            && started_boot_ns >= self.clock.boot_ns;
        let inherited =
            is_command || self.entries.get(&parent).is_some_and(|parent| parent.in_tree);
        let entry = self.entries.get_mut(&id).expect("looked up above");
        entry.in_tree |= inherited;
        if entry.announced || self.announces_all {
            self.changed.insert(id);
        }
        // A COMMAND can pass through a setuid program, as with `sg` or Apptainer.
        let selected = entry.is_selected() || entry.in_tree && !entry.is_tracers;
        // A zombie from before the trace must not end it.
        let is_present = entry.exited_ns.is_none() || started_boot_ns >= self.clock.boot_ns;
        self.any_selected |= selected && is_present;
        if selected && entry.exited_ns.is_none() {
            self.newly_selected.extend(self.selected_alive.insert(id).then_some(id));
        } else {
            self.selected_alive.remove(&id);
        }
    }

    /// Even those that do nothing that is seen, so that the store can select them.
    pub fn announce_all(&mut self) {
        self.announces_all = true;
        self.changed.extend(self.entries.keys());
    }

    /// The PIDs of those that are still alive.
    pub fn take_newly_selected(&mut self) -> impl Iterator<Item = u32> {
        let alive = self.newly_selected.drain(..).filter(|id| self.selected_alive.contains(id));
        alive.filter_map(OwnerId::pid)
    }

    /// False from a few seconds after its exit.
    pub fn knows(&self, id: OwnerId) -> bool {
        self.entries.contains_key(&id)
    }

    /// None until a process has been selected.
    pub fn selected_are_alive(&self) -> Option<bool> {
        self.any_selected.then_some(!self.selected_alive.is_empty())
    }

    /// Those that keep the trace going.
    pub fn selected(&self) -> impl Iterator<Item = OwnerId> {
        self.selected_alive.iter().copied()
    }

    /// The latest process to have had this PID.
    pub fn find(&self, pid: u32) -> Option<OwnerId> {
        self.by_pid.get(&pid).copied()
    }

    pub fn is_alive(&self, id: OwnerId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.exited_ns.is_none())
    }

    /// Whether it is the tracer, or one of its helpers.
    pub fn is_tracers(&self, id: OwnerId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.is_tracers)
    }

    /// In a trace for a user: whether it has been theirs throughout the open interval.
    pub fn is_visible(&self, id: OwnerId) -> bool {
        self.entries.get(&id).is_some_and(Entry::is_visible)
    }

    /// Whether a `--pid`, the COMMAND or a descendant has changed its credentials in the open interval.
    pub fn has_changed_tree(&self) -> bool {
        self.entries
            .values()
            .any(|entry| entry.in_tree && entry.process.credential_changes != entry.earlier_changes)
    }

    /// Call between two intervals. A process that has become the user's is visible from here on.
    pub fn settle_credentials(&mut self) {
        for (id, entry) in &mut self.entries {
            let changes = entry.process.credential_changes;
            if std::mem::replace(&mut entry.earlier_changes, changes) != changes && entry.announced
            {
                self.changed.insert(*id);
            }
        }
    }

    pub fn descends_from(&self, id: OwnerId, ancestor: OwnerId) -> bool {
        let parent = |id: &OwnerId| Some(self.entries.get(id)?.process.parent);
        std::iter::successors(Some(id), parent).any(|id| id == ancestor)
    }

    /// Describes the processes in `active` and their ancestors, unless that has been done, and
    /// those that have changed since it was.
    pub fn announce(&mut self, active: impl Iterator<Item = OwnerId>) -> BTreeMap<OwnerId, Owner> {
        let mut owners = BTreeMap::new();
        let changed = std::mem::take(&mut self.changed);
        for mut id in active.chain(changed.iter().copied()) {
            while let Some(entry) = self.entries.get_mut(&id) {
                // The store lets go of exited processes, so those are described each time.
                let is_known =
                    entry.announced && entry.exited_ns.is_none() && !changed.contains(&id);
                if is_known || owners.contains_key(&id) {
                    break;
                }
                entry.announced = true;
                let mut facts = entry.facts(self.clock);
                facts.cgroup = self.moves.remove(&id).and_then(|all| most_telling(all.values()));
                owners.insert(id, Owner::Process(facts));
                id = entry.process.parent;
            }
        }
        owners
    }

    /// Drops the processes that exited a while ago. Their children pass to the next ancestor.
    pub fn forget_exited(&mut self, now_ns: u64) {
        let is_old =
            |entry: &Entry| entry.exited_ns.is_some_and(|at| now_ns > at + KEPT_AFTER_EXIT_NS);
        let gone = self.entries.extract_if(.., |_, entry| is_old(entry));
        let parents: FxHashMap<_, _> = gone.map(|(id, entry)| (id, entry.process.parent)).collect();
        if parents.is_empty() {
            return;
        }
        self.moves.retain(|id, _| !parents.contains_key(id));
        self.by_pid.retain(|_, id| !parents.contains_key(id));
        for entry in self.entries.values_mut() {
            while let Some(grandparent) = parents.get(&entry.process.parent) {
                entry.process.parent = *grandparent;
            }
        }
    }
}

impl Entry {
    fn is_selected(&self) -> bool {
        (self.in_tree || self.process.flags & IN_CGROUP != 0)
            && !self.is_tracers
            && !self.process.is_foreign()
    }

    fn is_visible(&self) -> bool {
        !self.process.is_foreign() && self.process.credential_changes == self.earlier_changes
    }

    fn facts(&self, clock: Clock) -> ProcessFacts {
        let process = &self.process;
        ProcessFacts {
            pid: process.id.pid().unwrap_or(0),
            namespace_pid: Some(process.namespace_pid).filter(|&pid| pid != 0),
            comm: c_text(&process.comm),
            // Or a report on the tracer's shell would take them in.
            parent: if self.is_tracers { OwnerId::UNKNOWN } else { process.parent },
            started_unix_ns: clock.boot_to_unix(process.started_boot_ns),
            exited_ns: self.exited_ns,
            selected: self.is_selected(),
            ..ProcessFacts::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACER: u32 = 99;

    fn process(pid: u32, parent: u32, flags: u32) -> Process {
        let started = |pid: u32| u64::from(pid) << 20;
        let id = |pid: u32| OwnerId::process(pid, started(pid));
        let (id, parent, started_boot_ns) = (id(pid), id(parent), started(pid));
        Process { id, parent, started_boot_ns, flags, ..Process::default() }
    }

    fn facts(table: &mut ProcessTable, pid: u32) -> ProcessFacts {
        let id = table.find(pid).unwrap();
        match table.announce([id].into_iter()).remove(&id) {
            Some(Owner::Process(facts)) => facts,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn descendants_are_selected_in_whatever_order_they_are_listed() {
        let mut table = ProcessTable::new(Clock::now(), TRACER);
        let listed = [(30, 20), (11, 1), (20, 10), (10, 1)];
        table.update_all(listed.map(|(pid, parent)| process(pid, parent, 0)).into(), 0);
        assert!(table.select_tree(10));
        table.update(&process(40, 30, 0), 0);
        assert!(facts(&mut table, 40).selected);
        assert!(!facts(&mut table, 11).selected);
    }

    #[test]
    fn an_orphan_keeps_the_trace_going_and_passes_to_its_grandparent() {
        let mut table = ProcessTable::new(Clock::now(), TRACER);
        table.update_all(vec![process(1, 0, 0), process(10, 1, 0), process(20, 10, 0)], 0);
        assert_eq!(table.selected_are_alive(), None);
        table.select_tree(10);
        table.update(&process(10, 1, EXITED), 0);
        table.forget_exited(KEPT_AFTER_EXIT_NS + 1);
        assert_eq!((table.find(10), table.selected_are_alive()), (None, Some(true)));
        assert_eq!(facts(&mut table, 20).parent.pid(), Some(1));
        table.update(&process(20, 1, EXITED), KEPT_AFTER_EXIT_NS + 2);
        assert_eq!(table.selected_are_alive(), Some(false));
    }

    #[test]
    fn a_child_that_the_tracer_inherited_is_not_its_command() {
        let mut table = ProcessTable::new(Clock { boot_ns: 150 << 20, ..Clock::now() }, TRACER);
        table.expects_command = true;
        table.update_all(vec![process(100, TRACER, 0), process(200, TRACER, 0)], 0);
        assert_eq!([100, 200].map(|pid| facts(&mut table, pid).selected), [false, true]);
    }

    #[test]
    fn a_process_is_visible_only_for_whole_intervals_as_the_users() {
        let (mut table, own) = (ProcessTable::new(Clock::now(), TRACER), process(10, 1, IN_CGROUP));
        let mut is_visible_after = |changes: &[u64]| {
            table.settle_credentials();
            for &credential_changes in changes {
                table.update(&Process { credential_changes, ..own }, 0);
            }
            table.is_visible(own.id)
        };
        // Events can be missed, and can come out of order.
        let intervals: [&[u64]; 7] = [&[0], &[1, 0], &[], &[2], &[], &[4], &[4]];
        assert_eq!(
            intervals.map(&mut is_visible_after),
            [true, false, false, false, true, false, true]
        );
    }

    #[test]
    fn neither_a_helper_nor_an_earlier_zombie_is_waited_for() {
        let helper = Process { comm: *b"stallscope-file\0", ..process(100, TRACER, IN_CGROUP) };
        let mut table = ProcessTable::new(Clock { boot_ns: 150 << 20, ..Clock::now() }, TRACER);
        table.update_all(vec![process(10, 1, IN_CGROUP | EXITED), helper], 0);
        assert_eq!(table.selected_are_alive(), None);
    }

    #[test]
    fn the_tracer_never_waits_for_itself() {
        let mut table = ProcessTable::new(Clock::now(), TRACER);
        table.update_all(vec![process(10, 1, IN_CGROUP), process(TRACER, 10, IN_CGROUP)], 0);
        table.update(&process(10, 1, EXITED), 0);
        assert_eq!(table.selected_are_alive(), Some(false));
    }
}
