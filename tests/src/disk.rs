//! Block devices, the kernel's own counts for them, and mounts.

use std::{
    fs::{self, File},
    ops::{Deref, Sub},
    os::fd::AsRawFd,
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use tempfile::TempDir;

use crate::{run, shell, wait_until};

/// A block device, by the kernel's name for it.
#[derive(Clone)]
pub struct Disk {
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DiskStats {
    pub reads: u64,
    pub reads_merged: u64,
    pub bytes_read: u64,
    pub writes: u64,
    pub bytes_written: u64,
    pub in_flight: u64,
    pub discards: u64,
    pub flushes: u64,
}

impl Disk {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }

    pub fn path(&self) -> String {
        format!("/dev/{}", self.name)
    }

    pub fn set_queue(&self, setting: &str, value: &str) {
        fs::write(format!("/sys/block/{}/queue/{setting}", self.name), value).unwrap();
    }

    /// Its line of /proc/diskstats.
    pub fn stats(&self) -> DiskStats {
        let all = fs::read_to_string("/proc/diskstats").unwrap();
        let line = all.lines().find(|line| line.split_whitespace().nth(2) == Some(&self.name));
        let fields: Vec<u64> =
            line.unwrap().split_whitespace().skip(3).map(|field| field.parse().unwrap()).collect();
        DiskStats {
            reads: fields[0],
            reads_merged: fields[1],
            bytes_read: fields[2] * 512,
            writes: fields[4],
            bytes_written: fields[6] * 512,
            in_flight: fields[8],
            discards: fields[11],
            flushes: fields[15],
        }
    }

    /// A shell command for `count` direct reads of 4 KiB, from block `first` on.
    pub fn dd(&self, first: u64, count: u64) -> String {
        format!(
            "dd if={} of=/dev/null bs=4k skip={first} count={count} iflag=direct status=none",
            self.path()
        )
    }
}

impl Sub for DiskStats {
    type Output = Self;

    fn sub(self, before: Self) -> Self {
        Self {
            reads: self.reads - before.reads,
            reads_merged: self.reads_merged - before.reads_merged,
            bytes_read: self.bytes_read - before.bytes_read,
            writes: self.writes - before.writes,
            bytes_written: self.bytes_written - before.bytes_written,
            in_flight: self.in_flight,
            discards: self.discards - before.discards,
            flushes: self.flushes - before.flushes,
        }
    }
}

/// A new loop device. An existing one would keep the queue settings that a test changes.
pub struct LoopDevice {
    disk: Disk,
    number: libc::c_ulong,
}

const LOOP_CTL_ADD: libc::Ioctl = 0x4c80;
const LOOP_CTL_REMOVE: libc::Ioctl = 0x4c81;

fn loop_control(request: libc::Ioctl, number: libc::c_ulong) -> bool {
    let control = File::open("/dev/loop-control").expect("loop devices need root");
    // SAFETY: both requests take a plain number.
    unsafe { libc::ioctl(control.as_raw_fd(), request, number) >= 0 }
}

impl LoopDevice {
    /// Takes memory only for what is written.
    pub fn in_memory(mebibytes: u64) -> Self {
        let memory = memfd_create("disk", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&memory, mebibytes << 20).unwrap();
        Self::over(
            Path::new(&format!("/proc/{}/fd/{}", std::process::id(), memory.as_raw_fd())),
            &[],
        )
    }

    pub fn over(file: &Path, options: &[&str]) -> Self {
        let number = (200..1000)
            .find(|&number| loop_control(LOOP_CTL_ADD, number))
            .expect("a free loop device");
        let device = Self { disk: Disk::named(format!("loop{number}")), number };
        wait_until("the loop device has a node", || Path::new(&device.path()).exists());
        run(Command::new("losetup").args(options).arg(device.path()).arg(file));
        // udev, where it runs, reads each new device.
        _ = Command::new("udevadm").args(["settle", "--timeout=5"]).output();
        device
    }
}

impl Deref for LoopDevice {
    type Target = Disk;

    fn deref(&self) -> &Disk {
        &self.disk
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        _ = Command::new("losetup").args(["--detach", &self.path()]).output();
        // The last reader may take a moment to close it.
        for _ in 0..500 {
            if loop_control(LOOP_CTL_REMOVE, self.number) {
                return;
            }
            thread::sleep(Duration::from_millis(20));
        }
        assert!(thread::panicking(), "{} is still in use", self.name);
    }
}

/// A new ext4 filesystem, mounted.
pub struct Mount(pub TempDir);

impl Mount {
    pub fn ext4(disk: &Disk) -> Self {
        let (folder, device) = (TempDir::new().unwrap(), disk.path());
        let options = "-qF -E lazy_itable_init=0,lazy_journal_init=0,nodiscard";
        run(&mut shell(format!(
            "mkfs.ext4 {options} {device}; mount {device} {}",
            folder.path().display()
        )));
        Self(folder)
    }

    /// While it is frozen, each write blocks, and no signal ends that.
    pub fn set_frozen(&self, is_frozen: bool) {
        let flag = if is_frozen { "--freeze" } else { "--unfreeze" };
        run(Command::new("fsfreeze").arg(flag).arg(self.0.path()));
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let thawed = Command::new("fsfreeze").arg("--unfreeze").arg(self.0.path()).output();
        if thawed.is_ok_and(|output| output.status.success()) {
            // For those that were blocked to end.
            thread::sleep(Duration::from_millis(500));
        }
        _ = Command::new("umount").arg(self.0.path()).output();
    }
}
