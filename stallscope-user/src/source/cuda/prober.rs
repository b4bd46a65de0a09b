//! Keeps the ranks' probes attached within their budgets, and reads what they count.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::mpsc::Sender,
    thread::JoinHandle,
};

use aya::maps::{Map, MapData, RingBuf};
use rustix::time::ClockId;
use stallscope_common::{CudaRecord, CudaSlot};

use super::{
    budget::next_window_ns,
    calibration,
    functions::Family,
    group::{Context, remove_link},
    libraries::Library,
    needs::Kernel,
    rank::Rank,
    uprobes::Uprobes,
};
use crate::model::{Interval, OwnerId};
use crate::source::{
    bpf::{
        mapped::Mapped,
        rings::{as_pod, drain},
    },
    clock::{Clock, read_ns},
};

/// How long a family can be costly before that is noticed.
const LOOK_EVERY_NS: u64 = 20_000_000;
/// With this much in their ring, some records may have been lost.
const RING_IS_FULL_BYTES: usize = 800 << 10;

/// A rank, a function's slot, and an address that the function returns to.
pub type CallSite = (OwnerId, u16, u64);

/// What the probes are made from.
pub struct Parts {
    pub object: &'static [u8],
    pub maps: [Map; 3],
    pub kernel: Kernel,
}

pub struct Prober {
    context: Context,
    kernel: Kernel,
    records: RingBuf<MapData>,
    pub ranks: BTreeMap<OwnerId, Rank>,
    /// By slot.
    owners: Vec<Option<OwnerId>>,
    removals: Vec<JoinHandle<()>>,
    looked_ns: u64,
    /// On the wall clock.
    window_ns: u64,
}

fn explain(error: &anyhow::Error) -> String {
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => {
            "the kernel refused a uprobe. Run it as root, or add CAP_SYS_ADMIN".into()
        }
        _ => format!("{error:#}"),
    }
}

impl Prober {
    pub fn new(parts: Parts) -> Result<Self, String> {
        Self::load(parts).map_err(|error| explain(&error))
    }

    fn load(Parts { object, maps, kernel }: Parts) -> anyhow::Result<Self> {
        let uprobes = Uprobes::load(object, &maps)?;
        let [slots, records, _] = maps;
        let (slots, mut removals) = (Mapped::new(slots.try_into()?)?, Vec::new());
        let may_return = kernel.allows_return_probes(std::process::id());
        let remove = |link| removals.push(remove_link(link));
        let costs = calibration::measure(&uprobes, &slots, may_return, remove)?;
        log::debug!("uprobes cost {costs:?}; uprobe_multi: {}", uprobes.has_multi());
        Ok(Self {
            context: Context { uprobes, slots, costs, called: Vec::new() },
            kernel,
            records: records.try_into()?,
            ranks: BTreeMap::new(),
            owners: vec![None; CudaSlot::COUNT as usize],
            removals,
            looked_ns: read_ns(ClockId::Monotonic),
            window_ns: 0,
        })
    }

    /// Returns what it cannot measure there, and why.
    pub fn add(&mut self, owner: OwnerId, library: &Library) -> Option<String> {
        let pid = owner.pid()?;
        // The kernel gives a return probe to every process that has any probe at that place.
        let is_safe = self.kernel.allows_return_probes(pid);
        let returns = self.ranks.values().find_map(|rank| rank.has_return_probes_in(library.id));
        if returns == Some(true) && !is_safe {
            return Some(format!(
                "the calls of {} are not seen in a rank that the other ranks' return probes could \
                 kill. Set STALLSCOPE_DISABLE=uretprobe to see them",
                library.name
            ));
        }
        let rank = self.ranks.entry(owner).or_insert_with(|| Rank::new(owner));
        let slots = (0..).zip(&mut self.owners).skip(usize::from(calibration::SLOT) + 1);
        let free =
            Vec::from_iter(slots.filter(|(_, owner)| owner.is_none()).take(library.entries.len()));
        if free.len() < library.entries.len() {
            return Some(format!(
                "the calls of {} are not seen in every rank: there are too many",
                library.name
            ));
        }
        for (entry, (index, taken_by)) in library.entries.iter().zip(free) {
            let (slot, layout) =
                (self.context.slots.slot(index), entry.function.layout(pid, self.kernel.registers));
            // SAFETY: the slot lies in the mapping, and the kernel side only reads its layout.
            let seen = unsafe {
                (&raw mut (*slot).layout).write_volatile(layout);
                slot.read_volatile()
            };
            rank.add(
                *entry,
                (library.id, &library.file),
                index as u16,
                seen,
                returns.unwrap_or(is_safe),
            );
            *taken_by = Some(owner);
        }
        let has = |family: &Family| {
            library.entries.iter().any(|entry| entry.function.family() == *family)
        };
        let is_its_own = |family: &Family| library.name.starts_with(family.library());
        let lacking = Vec::from_iter(
            Family::ALL.into_iter().filter(is_its_own).filter(|own| !has(own)).map(<&str>::from),
        );
        (!lacking.is_empty()).then(|| {
            format!(
                "{} lacks the symbols for {}, so those calls are not seen",
                library.name,
                lacking.join(", ")
            )
        })
    }

    pub fn keep_only(&mut self, wanted: &BTreeSet<OwnerId>) {
        self.removals.retain(|removal| !removal.is_finished());
        for (_, rank) in self.ranks.extract_if(.., |owner, _| !wanted.contains(owner)) {
            rank.slots().for_each(|slot| self.owners[usize::from(slot)] = None);
            self.removals.extend(rank.remove());
        }
    }

    /// Adds what has happened since the last call.
    pub fn read(
        &mut self,
        clock: Clock,
        call_sites: Option<&Sender<CallSite>>,
        into: &mut Interval,
    ) {
        let (mut found, now_ns) = (Interval::default(), read_ns(ClockId::Monotonic));
        let bytes = drain(&mut self.records, |entry| {
            let record: &CudaRecord = as_pod(entry);
            let Some(owner) = self.owners[usize::from(record.slot)] else { return };
            let address =
                self.ranks.get_mut(&owner).and_then(|rank| rank.absorb(record, clock, &mut found));
            if let Some((address, call_sites)) = address.zip(call_sites) {
                _ = call_sites.send((owner, record.slot, address));
            }
        });
        let elapsed_ns = now_ns - std::mem::replace(&mut self.looked_ns, now_ns);
        for rank in self.ranks.values_mut() {
            rank.count(&mut self.context, elapsed_ns, now_ns, &mut found);
        }
        if bytes < RING_IS_FULL_BYTES {
            into.merge(found);
        }
    }

    /// Opens and closes the windows. Returns how soon to call it again, and why any rank was dropped.
    pub fn adjust(&mut self) -> (u64, Option<String>) {
        let now = Clock::now();
        if now.unix_ns >= self.window_ns {
            self.ranks.values_mut().for_each(|rank| rank.budget.plan(now.monotonic_ns));
        }
        self.window_ns = next_window_ns(now.unix_ns);
        let has_multi = self.context.uprobes.has_multi();
        self.ranks.values_mut().for_each(|rank| rank.close_windows(has_multi, now.monotonic_ns));
        let (mut working, mut problem, mut libraries) = (BTreeSet::new(), None, Vec::new());
        for (owner, rank) in &mut self.ranks {
            let is_first = rank.libraries().any(|id| !libraries.contains(&id));
            libraries.extend(rank.libraries().filter(|_| is_first));
            match rank.open_windows(&mut self.context, is_first, now.monotonic_ns) {
                Ok(()) => _ = working.insert(*owner),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => problem = Some(explain(&error.into())),
            }
        }
        self.keep_only(&working);
        let ends_ns =
            self.ranks.values().filter_map(|rank| rank.budget.next_end_ns(now.monotonic_ns));
        let pause_ns = (self.window_ns - now.unix_ns).min(LOOK_EVERY_NS);
        let next_ns = ends_ns.fold(now.monotonic_ns + pause_ns, u64::min);
        (next_ns.saturating_sub(read_ns(ClockId::Monotonic)), problem)
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.keep_only(&BTreeSet::new());
        self.removals.drain(..).for_each(|removal| _ = removal.join());
    }
}
