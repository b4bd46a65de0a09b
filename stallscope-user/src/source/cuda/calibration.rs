//! Measures what a probe costs on this machine, on a function of stallscope's own.

use std::{arch::naked_asm, hint::black_box, io, os::fd::OwnedFd, time::Instant};

use stallscope_common::{CudaCall, CudaLayout, CudaSlot};

use super::{
    libraries::locate,
    uprobes::{Place, Uprobes},
};
use crate::source::bpf::mapped::Mapped;

/// No function of a rank gets this one.
pub const SLOT: u16 = 0;
const CALLS: u32 = 64;

/// In nanoseconds for each run of a probe.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    pub emulated: u64,
    pub stepped: u64,
    /// What a return probe adds.
    pub returning: u64,
    /// The part of a timed call's length that is the probes' own, for `emulated`.
    pub within_call: u64,
}

#[cfg(target_arch = "x86_64")]
const EMULATED_AT: u64 = 2;
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn probed() {
    naked_asm!("mov eax, eax", "push rbp", "pop rbp", "ret")
}

#[cfg(target_arch = "aarch64")]
const EMULATED_AT: u64 = 0;
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn probed() {
    naked_asm!("mov x0, x0", "ret")
}

/// `remove` takes the links. This also shows whether the kernel lets this process attach at all.
pub fn measure(
    uprobes: &Uprobes,
    slots: &Mapped<CudaSlot>,
    may_return: bool,
    mut remove: impl FnMut(OwnedFd),
) -> io::Result<Costs> {
    let (pid, slot) = (std::process::id(), slots.slot(SLOT.into()));
    let (file, offset) = locate(pid, probed as *const () as u64).ok_or(io::ErrorKind::NotFound)?;
    let layout = CudaLayout { pid, call: CudaCall::Launch as u8, ..CudaLayout::default() };
    // SAFETY: the slot lies in the mapping, and the kernel side only reads this part.
    unsafe { (&raw mut (*slot).layout).write_volatile(layout) };
    // SAFETY: the slot lies in the mapping.
    let within_ns = || unsafe { slot.read_volatile() }.time_ns;
    let mut links = Vec::new();
    let mut time_with = |place, offset| -> io::Result<[u64; 2]> {
        links.push(uprobes.attach(place, &file, pid, &[(offset, SLOT)])?);
        let batch = |_| {
            let (started, before_ns) = (Instant::now(), within_ns());
            (0..CALLS).for_each(|_| black_box(probed as extern "C" fn())());
            [started.elapsed().as_nanos() as u64, within_ns() - before_ns]
        };
        // Anything else on the CPU only adds.
        Ok((0..5).map(batch).min().unwrap_or_default().map(|ns| ns / u64::from(CALLS)))
    };
    let [emulated, _] = time_with(Place::Entry, offset + EMULATED_AT)?;
    let [timed, within_call] = if may_return {
        time_with(Place::Return, offset + EMULATED_AT)?
    } else {
        [2 * emulated, 0]
    };
    let stepped = match EMULATED_AT {
        0 => emulated,
        _ => time_with(Place::Entry, offset)?[0].saturating_sub(if may_return {
            timed
        } else {
            emulated
        }),
    };
    links.into_iter().for_each(&mut remove);
    Ok(Costs { emulated, stepped, returning: timed.saturating_sub(emulated), within_call })
}
