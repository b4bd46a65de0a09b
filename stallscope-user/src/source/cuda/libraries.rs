//! Finds the functions to probe in the files that a process has mapped. Any of this can block.

use std::{
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::Path,
    sync::Arc,
};

use anyhow::{Result, ensure};
use object::{
    Endianness, ReadCache,
    elf::{FileHeader64, PT_LOAD, SHT_DYNSYM, STT_FUNC},
    read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
};
use procfs::{
    ProcError, ProcResult,
    process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps},
};

use super::{
    functions::{Family, Function},
    instructions::{READ_BYTES, emulated_instruction, is_safe_to_probe},
};
use crate::source::sysfs::{file_name, of_process};

/// The largest real table of symbols has a few megabytes.
const LARGEST_TABLE_BYTES: u64 = 32 << 20;

/// A file's device and inode, as a process's maps give them.
pub type FileId = ((i32, i32), u64);

/// Where a function's probes go.
#[derive(Clone, Copy)]
pub struct Entry {
    pub function: &'static Function,
    pub offset: u64,
    /// The kernel has to run the instruction there in a single step, which costs several times more.
    pub is_stepped: bool,
}

pub struct Library {
    pub id: FileId,
    pub name: String,
    pub file: Arc<File>,
    pub entries: Vec<Entry>,
}

/// A library's name, and what could be read of it.
pub type Found = (String, Result<Library>);

/// Those of the process's libraries that are not `known`. None if it has exited.
pub fn find(pid: u32, known: &mut Vec<FileId>) -> ProcResult<Option<Vec<Found>>> {
    let (mut found, code) = match code_of(pid) {
        Err(denied @ ProcError::PermissionDenied(_)) => return Err(denied),
        code => (Vec::new(), Vec::from_iter(code.into_iter().flatten())),
    };
    for (map, path) in &code {
        let (id, name) = ((map.dev, map.inode), file_name(Path::new(path)));
        if Family::ALL.iter().any(|family| family.may_be_in(&name)) && !known.contains(&id) {
            known.push(id);
            let library = open(pid, map, path).map_err(Into::into).and_then(|file| {
                let entries = entries(&file, &name)?;
                Ok(Library { id, name: name.clone(), file: Arc::new(file), entries })
            });
            found.push((name, library));
        }
    }
    Ok((!code.is_empty()).then_some(found))
}

/// The file and the offset of an instruction. None unless it has come from a file, and can take a probe.
pub fn locate(pid: u32, address: u64) -> Option<(File, u64)> {
    let holds = |(map, _): &(MemoryMap, String)| (map.address.0..map.address.1).contains(&address);
    let (map, path) = code_of(pid).ok()?.find(holds)?;
    let (file, offset) = (open(pid, &map, &path).ok()?, address - map.address.0 + map.offset);
    code_to_probe(&file, offset).map(|_| (file, offset))
}

fn code_of(pid: u32) -> ProcResult<impl Iterator<Item = (MemoryMap, String)>> {
    let maps = of_process::<MemoryMaps>(pid, "maps")?.into_iter();
    Ok(maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE)).filter_map(|map| {
        let MMapPath::Path(path) = &map.pathname else { return None };
        let path = path.to_string_lossy().into_owned();
        Some((map, path))
    }))
}

/// `map_files` has the very file, even after an upgrade has replaced it, but takes `CAP_SYS_ADMIN`.
fn open(pid: u32, map: &MemoryMap, path: &str) -> io::Result<File> {
    // The process can have put a device or a pipe at the path, which must not be opened.
    let find = |path: String| File::options().read(true).custom_flags(libc::O_PATH).open(path);
    let (start, end) = map.address;
    let found = find(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
        .or_else(|_| find(format!("/proc/{pid}/root{path}")))?;
    if !found.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))
}

fn entries(file: &File, name: &str) -> Result<Vec<Entry>> {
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
fn code_to_probe(file: &File, offset: u64) -> Option<[u8; READ_BYTES]> {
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
