//! Checks a return address before it gets a probe. It runs in a helper, since the file may hang.
//!
//! A process can make its return addresses up. A probe within an instruction of a system library
//! would change what that does, and would stay through the exec of a setuid program.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use gimli::{BaseAddresses, EhFrame, NativeEndian, UnwindSection};
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, ReadCache, ReadRef, read::elf::ElfFile64,
};

use super::{elf::code_to_probe, instructions::ends_with_call};

/// Several times what PyTorch's largest library has, of unwind tables or of code in one function.
const MOST_BYTES: u64 = 128 << 20;

/// Fails unless the instruction at `offset` follows a call, as read from its function's start.
pub fn check(file: &File, offset: u64) -> Result<()> {
    let data = &ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(data)?;
    let address = elf.segments().find_map(|segment| {
        let (start, bytes) = segment.file_range();
        segment.address().checked_add(offset.checked_sub(start).filter(|within| *within < bytes)?)
    });
    let address = address.context("it is in no segment")?;
    // Even a stripped file tells there where each function begins.
    let tables = elf.section_by_name(".eh_frame").filter(|tables| tables.size() <= MOST_BYTES);
    let tables = tables.context("the file has no unwind tables")?;
    let bases = BaseAddresses::default().set_eh_frame(tables.address());
    let function = EhFrame::new(tables.data()?, NativeEndian).fde_for_address(
        &bases,
        address,
        EhFrame::cie_from_offset,
    )?;
    let bytes = address - function.initial_address();
    ensure!(bytes <= offset.min(MOST_BYTES), "its function is too long");
    let before = data.read_bytes_at(offset - bytes, bytes).ok().context("the file is cut short")?;
    ensure!(ends_with_call(before), "it follows no call");
    code_to_probe(file, offset).map(drop).context("the instruction takes no probe")
}

#[cfg(test)]
mod tests {
    use std::arch::naked_asm;

    use super::*;
    use crate::source::cuda::libraries::locate;

    /// The constant's bytes are those of a call, which ends within that instruction.
    #[cfg(target_arch = "x86_64")]
    #[unsafe(naked)]
    extern "C" fn caller() {
        naked_asm!(".cfi_startproc", "mov eax, 0x9090d0ff", "call rax", "ret", ".cfi_endproc")
    }

    #[cfg(target_arch = "aarch64")]
    #[unsafe(naked)]
    extern "C" fn caller() {
        naked_asm!(".cfi_startproc", "mov x0, x0", "blr x0", "ret", ".cfi_endproc")
    }

    #[test]
    fn only_the_instruction_after_a_real_call_is_a_call_site() {
        let (file, start) = locate(std::process::id(), caller as *const () as u64).unwrap();
        let file = File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)))
            .unwrap();
        let after_call = if cfg!(target_arch = "x86_64") { 7 } else { 8 };
        let accepted = (0..=after_call).filter(|place| check(&file, start + place).is_ok());
        assert_eq!(Vec::from_iter(accepted), [after_call]);
        assert!([0, u64::MAX].iter().all(|offset| check(&file, *offset).is_err()));
    }
}
