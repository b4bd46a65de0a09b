//! Finds the functions to probe in a library. It runs in a helper, since the file may hang.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::{Result, ensure};
use object::{
    Endianness, ReadCache,
    elf::{FileHeader64, PT_LOAD, SHT_DYNSYM, STT_FUNC},
    read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
};
use serde::{Deserialize, Serialize};

use super::{
    functions::Function,
    instructions::{READ_BYTES, emulated_instruction, is_safe_to_probe},
};

/// The largest real table of symbols has a few megabytes.
const LARGEST_TABLE_BYTES: u64 = 32 << 20;

/// Where a function's probes go.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub function: &'static Function,
    pub offset: u64,
    /// The kernel has to run the instruction there in a single step, which costs several times more.
    pub is_stepped: bool,
}

pub fn entries(file: &File, name: &str) -> Result<Vec<Entry>> {
    let data = &ReadCache::new(file);
    let header = FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    ensure!(header.e_shnum(endian) != 0, "it has no table of sections");
    let (sections, segments) =
        (header.sections(endian, data)?, header.program_headers(endian, data)?);
    let Some(table) = sections.iter().find(|section| section.sh_type(endian) == SHT_DYNSYM) else {
        return Ok(Vec::new());
    };
    let names = sections.section(table.link(endian))?;
    let bytes = table.sh_size(endian).max(names.sh_size(endian));
    ensure!(bytes <= LARGEST_TABLE_BYTES, "its table of symbols has over 32 MiB");
    let names = names.data(endian, data)?;
    let names = object::StringTable::new(names, 0, names.len() as u64);
    let offset_of = |address: u64| {
        let mut loaded = segments.iter().filter(|segment| segment.p_type(endian) == PT_LOAD);
        loaded.find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(endian))?;
            segment
                .p_offset(endian)
                .checked_add(within)
                .filter(|_| within < segment.p_filesz(endian))
        })
    };
    let entry = |symbol: &object::elf::Sym64<Endianness>| {
        let is_code = symbol.st_type() == STT_FUNC && !symbol.is_undefined(endian);
        let function = Function::named(symbol.name(endian, names).ok().filter(|_| is_code)?)?;
        let offset = offset_of(symbol.st_value(endian))?;
        let code = code_to_probe(file, offset)?;
        let cheap = emulated_instruction(&code).filter(|_| cfg!(target_arch = "x86_64"));
        let entry =
            Entry { function, offset: offset + cheap.unwrap_or(0), is_stepped: cheap.is_none() };
        function.family().may_be_in(name).then_some(entry)
    };
    let mut entries = Vec::from_iter(table.data_as_array(endian, data)?.iter().filter_map(entry));
    // Two names for one function would count each call twice.
    entries.sort_by_key(|entry| entry.offset);
    entries.dedup_by_key(|entry| entry.offset);
    Ok(entries)
}

/// The instructions at an offset. None if a probe there could change what they do.
pub fn code_to_probe(file: &File, offset: u64) -> Option<[u8; READ_BYTES]> {
    let mut code = [0; READ_BYTES];
    file.read_exact_at(&mut code, offset).ok()?;
    (!cfg!(target_arch = "x86_64") || is_safe_to_probe(&code)).then_some(code)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_damaged_library_gives_an_error_or_no_function() {
        let own = std::fs::read("/bin/true").unwrap();
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let mut bytes = own.clone();
            // The headers are at both ends.
            for place in [random.usize(..64), own.len() - random.usize(1..2048)] {
                bytes[place] = random.u8(..);
            }
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            assert!(entries(&file, "libcuda.so.1").unwrap_or_default().is_empty());
        }
    }
}
