//! Conditions that would otherwise end in an obscure error, or in wrong results.

use std::{fs, os::unix::fs::MetadataExt};

use rustix::thread::{CapabilitySet, capabilities};

use crate::source::error::Error;

/// `PROC_PID_INIT_INO`: the first PID namespace has the same inode on every kernel.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

pub fn privileges() -> Result<(), Error> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let has = |capability| held.intersects(capability | CapabilitySet::SYS_ADMIN);
    match (has(CapabilitySet::BPF), has(CapabilitySet::PERFMON)) {
        (true, true) => Ok(()),
        (true, false) => Err(Error::Privileges("CAP_PERFMON")),
        (false, true) => Err(Error::Privileges("CAP_BPF")),
        (false, false) => Err(Error::Privileges("CAP_BPF and CAP_PERFMON")),
    }
}

pub fn pid_namespace() -> Result<(), Error> {
    match fs::metadata("/proc/self/ns/pid") {
        Ok(namespace) if namespace.ino() != HOST_PID_NAMESPACE => Err(Error::PidNamespace),
        _ => Ok(()),
    }
}

pub fn lockdown() -> Result<(), Error> {
    match fs::read_to_string("/sys/kernel/security/lockdown") {
        Ok(modes) if modes.contains("[confidentiality]") => Err(Error::Lockdown),
        _ => Ok(()),
    }
}
