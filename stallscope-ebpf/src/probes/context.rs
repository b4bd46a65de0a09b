//! The arguments of a probe.

use aya_ebpf::EbpfContext;

use crate::kernel::Pointer;

/// A tracepoint's or function's argument. All are passed as 64-bit words.
#[inline(always)]
pub fn argument(context: &impl EbpfContext, index: usize) -> u64 {
    // SAFETY: the verifier checks the index against the attach point.
    unsafe { context.as_ptr().cast::<u64>().add(index).read() }
}

#[inline(always)]
pub fn pointer<P: Pointer>(context: &impl EbpfContext, index: usize) -> P {
    P::new(argument(context, index))
}
