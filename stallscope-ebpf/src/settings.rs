//! Values that the loader fills in. They are frozen, so the verifier treats them as constants.

use stallscope_common::{Call, Layout, Settings};

#[unsafe(no_mangle)]
// SAFETY: the struct holds only integers.
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: the struct holds only integers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// By system call number.
#[unsafe(no_mangle)]
pub static CALLS: [Call; Call::NUMBERS] = [Call::Other; Call::NUMBERS];

/// Keeps the compiler from folding in the zeroes above.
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

pub(crate) use {layout, setting};
