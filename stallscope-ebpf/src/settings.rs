//! Values that the loader fills in. They are frozen, so the verifier treats them as constants.

use aya_ebpf::{macros::map, maps::Array};
use stallscope_common::{Call, Credentials, Layout, NvmeHostLayout, Settings};

#[unsafe(no_mangle)]
// SAFETY: the struct holds only integers.
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: the struct holds only integers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: the struct holds only integers.
pub static CALLER: Credentials = unsafe { core::mem::zeroed() };

/// By system call number.
#[unsafe(no_mangle)]
pub static CALLS: [Call; Call::NUMBERS] = [Call::Other; Call::NUMBERS];

/// A map and no constant, because the module can appear after the programs are loaded.
#[map]
pub static NVME_HOST_LAYOUT: Array<NvmeHostLayout> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn is_nvme_probed() -> bool {
    NVME_HOST_LAYOUT.get(0).is_some_and(|layout| layout.request_status != 0)
}

/// Keeps the compiler from assuming the zeroes above.
#[inline(always)]
pub fn load(value: &u32) -> u32 {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(value) }
}

macro_rules! layout {
    ($field:ident) => {
        $crate::settings::load(&$crate::settings::LAYOUT.$field)
    };
}

macro_rules! setting {
    ($field:ident) => {
        $crate::settings::load(&$crate::settings::SETTINGS.$field)
    };
}

macro_rules! caller {
    ($field:ident) => {
        $crate::settings::load(&$crate::settings::CALLER.$field)
    };
}

pub(crate) use caller;
pub(crate) use layout;
pub(crate) use setting;
