//! One module for each family of probes.

mod bio;
pub mod nvme;
mod nvmet;
mod process;
mod request;
mod scheduler;
mod sources;

use aya_ebpf::EbpfContext;

/// A tracepoint's or function's argument. All are passed as 64-bit words.
#[inline(always)]
fn argument(context: &impl EbpfContext, index: usize) -> u64 {
    // SAFETY: the verifier checks the index against the attach point.
    unsafe { context.as_ptr().cast::<u64>().add(index).read() }
}

#[inline(always)]
fn pointer<P: crate::kernel::Pointer>(context: &impl EbpfContext, index: usize) -> P {
    P::new(argument(context, index))
}
