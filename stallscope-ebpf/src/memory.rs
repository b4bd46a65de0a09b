//! Access to memory that the programs share: map values, and the arguments of global functions.

use core::{
    cell::Cell,
    intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_xadd, atomic_xchg},
    ops::{Add, BitAnd, BitOr, Not},
    sync::atomic::{Ordering, compiler_fence},
};

use stallscope_common::HasCells;

use crate::settings::setting;

/// A map value. Any number of these may point to it, on any CPU.
#[inline(always)]
pub fn cells<T: HasCells>(value: Option<*mut T>) -> Option<&'static T::Cells> {
    // SAFETY: map values outlive the program, and `HasCells` promises the layout.
    value.map(|value| unsafe { &*value.cast() })
}

/// A global function's argument that only the caller holds, as on its stack. BTF cannot describe
/// an `Option<&mut T>` to the verifier.
#[inline(always)]
pub fn passed<'call, T>(pointer: *mut T) -> Option<&'call mut T> {
    // SAFETY: the verifier admits only null, or memory that holds a whole `T`.
    unsafe { pointer.as_mut() }
}

/// A global function's argument that is only read, or that is made of cells.
#[inline(always)]
pub fn passed_ref<'call, T>(pointer: *const T) -> Option<&'call T> {
    // SAFETY: as in `passed`.
    unsafe { pointer.as_ref() }
}

/// Updates that are not atomic, for a field that has one writer at a time.
pub trait Update<T> {
    fn increase(&self, amount: T);
    fn set_flags(&self, flags: T);
    fn clear_flags(&self, flags: T);
}

pub trait SetIfChanged<T> {
    /// Leaves the cache line with the other CPUs that have it.
    fn set_if_changed(&self, value: T);
}

impl<T: Copy + PartialEq> SetIfChanged<T> for Cell<T> {
    #[inline(always)]
    fn set_if_changed(&self, value: T) {
        if self.get() != value {
            self.set(value);
        }
    }
}

impl<T> Update<T> for Cell<T>
where
    T: Copy + Add<Output = T> + BitOr<Output = T> + BitAnd<Output = T> + Not<Output = T>,
{
    #[inline(always)]
    fn increase(&self, amount: T) {
        self.set(self.get() + amount);
    }

    #[inline(always)]
    fn set_flags(&self, flags: T) {
        self.set(self.get() | flags);
    }

    #[inline(always)]
    fn clear_flags(&self, flags: T) {
        self.set(self.get() & !flags);
    }
}

/// A store that other CPUs see only after those before it.
#[inline(always)]
pub fn publish(word: &Cell<u64>, value: u64) {
    compiler_fence(Ordering::SeqCst);
    // SAFETY: the pointer comes from a cell.
    unsafe {
        if setting!(orders_stores) != 0 {
            // Unlike an exchange, this does not wait for the cache line.
            word.as_ptr().write_volatile(value);
        } else {
            atomic_xchg::<_, { SeqCst }>(word.as_ptr(), value);
        }
    }
}

/// A store that other CPUs see before those after it.
#[inline(always)]
pub fn announce(word: &Cell<u64>, value: u64) {
    // The exchange orders both ways.
    publish(word, value);
    compiler_fence(Ordering::SeqCst);
}

/// Returns whether the word still was `old`, and so has been replaced.
#[inline(always)]
pub fn replace_atomically(word: &Cell<u64>, old: u64, new: u64) -> bool {
    // SAFETY: the pointer comes from a cell.
    unsafe { atomic_cxchg::<_, { SeqCst }, { SeqCst }>(word.as_ptr(), old, new).0 == old }
}

/// Takes a slot whose key is 0. Returns whether the slot now has `key`.
#[inline(always)]
pub fn claim_key(slot_key: &Cell<u64>, key: u64) -> bool {
    // SAFETY: the pointer comes from a cell.
    let (held, _) = unsafe { atomic_cxchg::<_, { SeqCst }, { SeqCst }>(slot_key.as_ptr(), 0, key) };
    held == 0 || held == key
}

/// Adds to a counter that several CPUs may write, and returns its new value.
#[inline(always)]
pub fn add_atomically(counter: *mut u64, amount: i64) -> u64 {
    // SAFETY: the verifier checks the pointer.
    let before = unsafe { atomic_xadd::<_, _, { SeqCst }>(counter, amount as u64) };
    before.wrapping_add_signed(amount)
}
