//! Storage of known latency: `slow-fs`, and a loop device over one of its files.

use std::{
    fs,
    io::Write,
    ops::Deref,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use rustix::fs::{major, minor};
use tempfile::TempDir;

use crate::{Disk, LoopDevice, Running, built, wait_until};

pub struct SlowFs {
    server: Running,
    folder: TempDir,
}

impl SlowFs {
    pub fn mount(delay: Duration) -> Self {
        let folder = TempDir::new().unwrap();
        let server =
            Running::start(Command::new(built("slow-fs")).arg(folder.path()).stdin(Stdio::piped()));
        let filesystem = Self { server, folder };
        wait_until("slow-fs is mounted", || filesystem.file("disk").exists());
        filesystem.set_delay(delay);
        filesystem
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Of reads and writes. Those that are waiting take the new delay too.
    pub fn set_delay(&self, delay: Duration) {
        self.tell("delay-us", delay.as_micros());
    }

    pub fn set_metadata_delay(&self, delay: Duration) {
        self.tell("metadata-delay-us", delay.as_micros());
    }

    /// Varies each delay as real disks do: most a little, and one in twenty to twice or more.
    pub fn vary(&self) {
        self.tell("vary-by-seed", 1);
    }

    /// Makes one in so many reads take 500 ms.
    pub fn spike_every(&self, reads: u32) {
        self.tell("spike-every", reads.into());
    }

    /// For all reads together. 0 is no limit.
    pub fn limit_bandwidth(&self, bytes_per_s: u64) {
        self.tell("bytes-per-s", bytes_per_s.into());
    }

    pub fn set_read_ahead(&self, kibibytes: u64) {
        let device = self.path().metadata().unwrap().dev();
        let setting = format!("/sys/class/bdi/{}:{}/read_ahead_kb", major(device), minor(device));
        fs::write(setting, kibibytes.to_string()).unwrap();
    }

    fn tell(&self, name: &str, value: u128) {
        _ = writeln!(self.server.0.stdin.as_ref().unwrap(), "{name} {value}");
    }
}

impl Drop for SlowFs {
    fn drop(&mut self) {
        self.set_delay(Duration::ZERO);
        self.set_metadata_delay(Duration::ZERO);
        self.server.0.stdin = None;
        _ = self.server.wait();
    }
}

/// The fields drop in this order.
pub struct SlowDisk {
    device: LoopDevice,
    pub backing: SlowFs,
}

impl SlowDisk {
    /// Serves one read at a time, so that a queue builds up.
    pub fn serial(delay: Duration) -> Self {
        Self::new(delay, &["--direct-io=off"])
    }

    pub fn parallel(delay: Duration) -> Self {
        Self::new(delay, &["--direct-io=on"])
    }

    fn new(delay: Duration, options: &[&str]) -> Self {
        let backing = SlowFs::mount(Duration::ZERO);
        let device = LoopDevice::over(&backing.file("disk"), options);
        backing.set_delay(delay);
        Self { device, backing }
    }

    pub fn set_delay(&self, delay: Duration) {
        self.backing.set_delay(delay);
    }

    /// Stops serving reads until the next `set_delay`.
    pub fn hold(&self) {
        self.set_delay(Duration::from_hours(1));
    }
}

impl Deref for SlowDisk {
    type Target = Disk;

    fn deref(&self) -> &Disk {
        &self.device
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        self.set_delay(Duration::ZERO);
    }
}
