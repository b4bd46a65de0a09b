//! A block device of known latency: a loop device over the one file of `slow-fs`.

use std::{
    io::Write,
    ops::Deref,
    process::{Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

use crate::{Disk, LoopDevice, Running, built, wait_until};

pub struct SlowDisk {
    device: Option<LoopDevice>,
    server: Running,
    folder: TempDir,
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
        let folder = TempDir::new().unwrap();
        let server =
            Running::start(Command::new(built("slow-fs")).arg(folder.path()).stdin(Stdio::piped()));
        let mut disk = Self { device: None, server, folder };
        let file = disk.folder.path().join("disk");
        wait_until("slow-fs is mounted", || file.exists());
        disk.device = Some(LoopDevice::over(&file, options));
        disk.set_delay(delay);
        disk
    }

    /// Reads that are waiting take the new delay too.
    pub fn set_delay(&self, delay: Duration) {
        self.tell(&format!("delay {}", delay.as_micros()));
    }

    /// Stops serving reads until the next `set_delay`.
    pub fn hold(&self) {
        self.set_delay(Duration::from_hours(1));
    }

    /// Varies each delay as real disks do: most a little, and one in twenty to twice or more.
    pub fn vary(&self) {
        self.tell("vary 1");
    }

    fn tell(&self, line: &str) {
        _ = writeln!(self.server.0.stdin.as_ref().unwrap(), "{line}");
    }
}

impl Deref for SlowDisk {
    type Target = Disk;

    fn deref(&self) -> &Disk {
        self.device.as_ref().unwrap()
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        self.set_delay(Duration::ZERO);
        self.device = None;
        self.server.0.stdin = None;
        self.server.wait();
    }
}
