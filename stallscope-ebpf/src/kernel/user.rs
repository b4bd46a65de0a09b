//! What a task was doing when it entered the kernel.

use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_task_pt_regs};
use stallscope_common::Call;

use super::{
    pointer::{Pointer, Typed},
    task::Task,
};
use crate::settings::{CALLS, layout};

#[derive(Clone, Copy)]
pub struct Registers<P>(pub P);

impl Registers<Typed> {
    #[inline(always)]
    pub fn of(task: Task<Typed>) -> Self {
        // SAFETY: the verifier checks that this is a task.
        Self(Typed::new(unsafe { bpf_task_pt_regs(task.0.raw() as *mut _) } as u64))
    }
}

impl<P: Pointer> Registers<P> {
    /// Negative after a page fault or an interrupt.
    #[inline(always)]
    pub fn call_number(self) -> i32 {
        self.0.read(layout!(registers_call))
    }

    #[inline(always)]
    pub fn call(self) -> Option<Call> {
        let number = self.call_number();
        if number < 0 {
            return None;
        }
        // SAFETY: a reference is valid to read. Volatile, since the loader fills the table in.
        let known =
            CALLS.get(number as usize).map(|call| unsafe { core::ptr::read_volatile(call) });
        Some(known.unwrap_or(Call::Other))
    }

    #[inline(always)]
    pub fn first(self) -> u64 {
        self.0.read(layout!(registers_first))
    }

    #[inline(always)]
    pub fn second(self) -> u64 {
        self.0.read(layout!(registers_second))
    }

    #[inline(always)]
    pub fn third(self) -> u64 {
        self.0.read(layout!(registers_third))
    }

    #[inline(always)]
    pub fn instruction(self) -> u64 {
        self.0.read(layout!(registers_instruction))
    }
}

/// From the running task's own memory. Zero if that is not resident.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64) -> T {
    let mut value = core::mem::MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address, and fills in zeroes if it is bad.
    unsafe {
        bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const _);
        value.assume_init()
    }
}
