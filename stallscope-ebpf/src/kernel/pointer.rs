//! Reads of kernel memory, and the kernel's clock.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::{bpf_ktime_get_ns, generated::bpf_probe_read_kernel};

/// A pointer into kernel memory. A read through a null or bad one gives zero.
pub trait Pointer: Copy {
    fn new(raw: u64) -> Self;
    fn raw(self) -> u64;
    fn read<T: Copy>(self, offset: u32) -> T;

    #[inline(always)]
    fn follow(self, offset: u32) -> Self {
        Self::new(self.read(offset))
    }

    #[inline(always)]
    fn is_null(self) -> bool {
        self.raw() == 0
    }

    /// The address as a number, which the verifier lets us hash and pass around.
    #[inline(always)]
    fn address(self) -> u64 {
        let mut address = self.raw();
        // SAFETY: a conversion to our own byte order changes only the verifier's view.
        unsafe {
            core::arch::asm!("{0} = le64 {0}", inout(reg) address, options(pure, nomem, nostack))
        };
        address
    }

    #[inline(always)]
    fn untyped(self) -> Untyped {
        Untyped(self.address())
    }
}

/// A pointer whose type the verifier knows. A field costs one load.
#[derive(Clone, Copy)]
pub struct Typed(u64);

impl Pointer for Typed {
    #[inline(always)]
    fn new(raw: u64) -> Self {
        Self(raw)
    }

    #[inline(always)]
    fn raw(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn read<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the offset against the type, and the kernel handles faults.
        unsafe { ((self.0 + u64::from(offset)) as *const T).read_volatile() }
    }
}

/// Any other pointer. A field costs a helper call.
#[derive(Clone, Copy)]
pub struct Untyped(pub u64);

impl Pointer for Untyped {
    #[inline(always)]
    fn new(raw: u64) -> Self {
        Self(raw)
    }

    #[inline(always)]
    fn raw(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn read<T: Copy>(self, offset: u32) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        let from = (self.0 + u64::from(offset)) as *const _;
        // SAFETY: the helper checks the address, and fills in zeroes if it is bad. Testing its
        // result would double the paths that the verifier walks.
        unsafe {
            bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, from);
            value.assume_init()
        }
    }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}
