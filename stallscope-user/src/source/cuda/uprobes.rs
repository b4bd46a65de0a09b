//! Loads the two CUDA programs, and attaches them to one process at a time.
//!
//! aya has only perf's uprobes, which the kernel removes one after another, in 50 ms each. A
//! `uprobe_multi` link holds many and goes at once, so this makes the system calls itself.

use std::{
    collections::HashSet,
    ffi::{CStr, CString},
    fs::{self, File},
    io, mem,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::Context;
use aya::maps::{Map, MapData};
use aya_obj::{
    Object,
    generated::{
        BPF_F_UPROBE_MULTI_RETURN, PERF_FLAG_FD_CLOEXEC, bpf_attach_type, bpf_attr, bpf_cmd,
        bpf_insn, bpf_prog_type, perf_event_attr,
    },
};

use super::needs::UPROBE_MULTI;
use crate::source::bpf::needs::check_enabled;

const PROGRAMS: [&str; 2] = ["cuda_entry", "cuda_return"];
pub const MAPS: [&str; 3] = ["CUDA_SLOTS", "CUDA_RECORDS", "CUDA_CALLS"];
const PERF_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
const MULTI: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Entry,
    /// It is set at the entry, and changes the return address.
    Return,
    /// The instruction after a call.
    CallSite,
}

/// A file offset, and the slot of the function that it stands for.
pub type Point = (u64, u16);

pub struct Uprobes {
    entry: OwnedFd,
    exit: OwnedFd,
    /// None where the kernel has `uprobe_multi`.
    perf_type: Option<u32>,
}

impl Uprobes {
    /// `maps` go with `MAPS`.
    pub fn load(object: &[u8], maps: &[Map; 3]) -> anyhow::Result<Self> {
        let [entry, exit] = instructions(object, maps)?;
        let multi = check_enabled(UPROBE_MULTI).ok().and_then(|()| load(&entry, MULTI).ok());
        if let Some(entry) = multi.filter(filters_by_process) {
            return Ok(Self { entry, exit: load(&exit, MULTI)?, perf_type: None });
        }
        let perf_type = fs::read_to_string(PERF_TYPE).context("the kernel has no uprobes")?;
        let perf_type = Some(perf_type.trim().parse()?);
        Ok(Self { entry: load(&entry, 0)?, exit: load(&exit, 0)?, perf_type })
    }

    pub fn has_multi(&self) -> bool {
        self.perf_type.is_none()
    }

    /// Closing the link removes the probes. Without `uprobe_multi`, it takes only one point.
    pub fn attach(
        &self,
        place: Place,
        file: &File,
        pid: u32,
        points: &[Point],
    ) -> io::Result<OwnedFd> {
        let program = if place == Place::Entry { &self.entry } else { &self.exit };
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let is_return = place == Place::Return;
        match (self.perf_type, points) {
            (None, _) => link_multi(program, &path, pid, points, is_return),
            (Some(kind), &[point]) => link_perf(program, kind, &path, pid, point, is_return),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

fn instructions(object: &[u8], maps: &[Map; 3]) -> anyhow::Result<[Vec<bpf_insn>; 2]> {
    let mut object = Object::parse(object)?;
    let keys = PROGRAMS.map(|name| object.programs[name].function_key());
    object.functions.retain(|key, _| keys.contains(key));
    let definitions = mem::take(&mut object.maps);
    let descriptors = maps.each_ref().map(|map| data(map).fd().as_fd().as_raw_fd());
    let named = MAPS.into_iter().zip(descriptors).map(|(name, fd)| (name, fd, &definitions[name]));
    object.relocate_maps(named, &HashSet::new())?;
    Ok(keys.map(|key| object.functions[&key].instructions.clone()))
}

fn data(map: &Map) -> &MapData {
    match map {
        Map::Array(data) | Map::RingBuf(data) | Map::LruHashMap(data) => data,
        _ => unreachable!("`MAPS` has no other kind"),
    }
}

fn load(instructions: &[bpf_insn], attach_type: u32) -> io::Result<OwnedFd> {
    bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
        // SAFETY: every member of the union is made of integers.
        let program = unsafe { &mut attributes.__bindgen_anon_3 };
        program.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        program.expected_attach_type = attach_type;
        (program.insns, program.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as _);
        program.license = c"Dual MIT/GPL".as_ptr() as u64;
        program.prog_name[..4].copy_from_slice(&b"cuda".map(|letter| letter as _));
    })
}

/// The first kernels with `uprobe_multi` ran it in one thread of a process only. The fix for that
/// also refuses a negative PID.
fn filters_by_process(program: &OwnedFd) -> bool {
    let error = |pid| link_multi(program, c"/", pid, &[(0, 0)], false).err()?.raw_os_error();
    (error(0), error(u32::MAX)) == (Some(libc::EBADF), Some(libc::EINVAL))
}

fn link_multi(
    program: &OwnedFd,
    path: &CStr,
    pid: u32,
    points: &[Point],
    is_return: bool,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) =
        points.iter().map(|&(offset, slot)| (offset, u64::from(slot))).unzip();
    bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: every member of the unions is made of integers.
        let (link, multi) = unsafe {
            let link = &mut attributes.link_create;
            (link.__bindgen_anon_1.prog_fd) = program.as_raw_fd() as u32;
            (&mut link.attach_type, &mut link.__bindgen_anon_3.uprobe_multi)
        };
        *link = MULTI;
        (multi.path, multi.pid, multi.cnt) = (path.as_ptr() as u64, pid, points.len() as u32);
        (multi.offsets, multi.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        multi.flags = if is_return { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
    })
}

fn link_perf(
    program: &OwnedFd,
    perf_type: u32,
    path: &CStr,
    pid: u32,
    (offset, slot): Point,
    is_return: bool,
) -> io::Result<OwnedFd> {
    // SAFETY: the struct is made of integers.
    let mut wanted: perf_event_attr = unsafe { mem::zeroed() };
    (wanted.type_, wanted.size) = (perf_type, size_of::<perf_event_attr>() as u32);
    wanted.config = is_return.into();
    wanted.__bindgen_anon_3.config1 = path.as_ptr() as u64;
    wanted.__bindgen_anon_4.config2 = offset;
    // SAFETY: the call only reads `wanted` and `path`.
    let event = descriptor(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &wanted, pid, -1, -1, PERF_FLAG_FD_CLOEXEC)
    })?;
    bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: every member of the union is made of integers.
        let link = unsafe { &mut attributes.link_create };
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        link.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
        link.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        link.__bindgen_anon_3.perf_event.bpf_cookie = slot.into();
    })
}

/// Whatever `fill` points to has to outlive this call.
fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the union is made of integers.
    let mut attributes: bpf_attr = unsafe { mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: both commands only read the attributes, and what they point to.
    descriptor(unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &attributes, size_of::<bpf_attr>())
    })
}

fn descriptor(returned: libc::c_long) -> io::Result<OwnedFd> {
    if returned < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call has just opened it.
    Ok(unsafe { OwnedFd::from_raw_fd(returned as i32) })
}
