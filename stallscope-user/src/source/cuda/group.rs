//! One family's probes in one rank, and the links that attach them.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    sync::Arc,
    thread::{self, JoinHandle},
};

use stallscope_common::CudaSlot;

use super::{
    calibration::Costs,
    elf::Entry,
    libraries::FileId,
    uprobes::{Place, Point, Uprobes},
};
use crate::source::bpf::mapped::Mapped;

pub struct Probe {
    pub place: Place,
    pub file: Arc<File>,
    pub point: Point,
    pub is_attached: bool,
}

/// One of a library's functions.
pub struct Probed {
    pub entry: Entry,
    pub library: FileId,
    pub slot: u16,
    /// Its slot at the last look.
    pub seen: CudaSlot,
    /// Since its probes were last removed.
    pub has_run: bool,
    pub probes: Vec<Probe>,
    pub return_addresses: Vec<u64>,
}

#[derive(Default)]
pub struct Group {
    pub functions: Vec<Probed>,
    /// Each with the slots that it has probes of.
    pub links: Vec<(OwnedFd, Vec<u16>)>,
    pub removals: Vec<JoinHandle<()>>,
    /// Since when its calls count. On `CLOCK_MONOTONIC`, as all times here are.
    pub opened_ns: Option<u64>,
    pub counted_ns: u64,
}

/// What all ranks' probes share.
pub struct Context {
    pub uprobes: Uprobes,
    pub slots: Mapped<CudaSlot>,
    pub costs: Costs,
    /// The functions that any rank has called, by their library and offset.
    pub called: Vec<(FileId, u64)>,
}

impl Context {
    fn read(&self, slot: u16) -> CudaSlot {
        // SAFETY: the slot lies in the mapping, and each of its counters is read whole.
        unsafe { self.slots.slot(slot.into()).read_volatile() }
    }
}

/// Closing a link takes tens of milliseconds, but its probes go at once.
pub fn remove_link(link: OwnedFd) -> JoinHandle<()> {
    thread::spawn(move || drop(link))
}

impl Group {
    /// What its slots have gained, less the probes' own time, and what the probes cost.
    pub fn take_counts(&mut self, context: &mut Context) -> (CudaSlot, u64) {
        let (mut sum, mut cost_ns, costs) = (CudaSlot::default(), 0, context.costs);
        for function in &mut self.functions {
            let now = context.read(function.slot);
            let before = std::mem::replace(&mut function.seen, now);
            let (entries, returns) = (now.entries - before.entries, now.returns - before.returns);
            let entry_ns = if function.entry.is_stepped { costs.stepped } else { costs.emulated };
            let has_sites = !function.return_addresses.is_empty();
            cost_ns += entries * entry_ns
                + returns * if has_sites { costs.stepped } else { costs.returning };
            let own_ns = returns * (costs.within_call + entry_ns.saturating_sub(costs.emulated));
            sum.entries += entries;
            sum.returns += returns;
            sum.time_ns += (now.time_ns - before.time_ns).saturating_sub(own_ns);
            sum.blocked_ns += now.blocked_ns - before.blocked_ns;
            function.has_run |= entries + returns != 0;
            let key = (function.library, function.entry.offset);
            if entries != 0 && !context.called.contains(&key) {
                context.called.push(key);
            }
        }
        (sum, cost_ns)
    }

    /// Entries come first, so that no return is paired with a call from an earlier window.
    pub fn attach_missing(
        &mut self,
        context: &Context,
        pid: u32,
        is_first: bool,
    ) -> io::Result<()> {
        let has_multi = context.uprobes.has_multi();
        for place in [Place::Entry, Place::Return, Place::CallSite] {
            let wanted = self.functions.iter_mut().filter(|function| {
                has_multi
                    || is_first && place == Place::Entry
                    || context.called.contains(&(function.library, function.entry.offset))
            });
            let probes = wanted.flat_map(|function| &mut function.probes);
            let mut missing =
                Vec::from_iter(probes.filter(|probe| probe.place == place && !probe.is_attached));
            for probes in
                missing.chunk_by_mut(|one, next| has_multi && Arc::ptr_eq(&one.file, &next.file))
            {
                probes.iter_mut().for_each(|probe| probe.is_attached = true);
                let points = Vec::from_iter(probes.iter().map(|probe| probe.point));
                match context.uprobes.attach(place, &probes[0].file, pid, &points) {
                    Ok(link) => {
                        self.links.push((link, points.iter().map(|(_, slot)| *slot).collect()))
                    }
                    // The kernel cannot probe every instruction. Those calls then go untimed.
                    Err(_) if place == Place::CallSite => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Without `uprobe_multi`, a link stays until it has run. It costs nothing before that, and
    /// removing it would delay the others.
    pub fn remove_links(&mut self, has_multi: bool) {
        let ran = self
            .functions
            .iter_mut()
            .filter_map(|own| (std::mem::take(&mut own.has_run) || has_multi).then_some(own.slot));
        let mut removed = Vec::from_iter(ran);
        // A function loses all its probes or none, and a link can have those of several.
        while let Some(index) =
            self.links.iter().position(|(_, slots)| slots.iter().any(|slot| removed.contains(slot)))
        {
            let (link, slots) = self.links.remove(index);
            removed.extend(slots);
            self.removals.push(remove_link(link));
        }
        let functions = self.functions.iter_mut().filter(|own| removed.contains(&own.slot));
        functions.flat_map(|own| &mut own.probes).for_each(|probe| probe.is_attached = false);
    }
}
