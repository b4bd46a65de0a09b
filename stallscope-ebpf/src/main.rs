//! stallscope's kernel programs. docs/architecture.md follows an I/O through them.
//!
//! A function marked `no_mangle` is a global BPF function: the verifier checks it once, however
//! many times it is called. Its arguments are integers, or pointers that may be null.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![expect(internal_features, reason = "core has no atomic operations for this target")]

mod bystanders;
mod completion;
mod cpu_ring;
mod credentials;
mod disks;
mod hash;
mod in_flight;
mod kernel;
mod memory;
mod names;
mod origin;
mod output;
mod overflow;
mod owner;
mod probes;
mod settings;
mod single_bio;
mod sleeps;
mod threads;
mod transfers;
mod unseen;
mod wakeups;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a program that can panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
