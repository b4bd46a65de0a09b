//! A cgroup in whichever version of the interface has its controller.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use crate::{Disk, shell};

pub struct Cgroup {
    pub directory: PathBuf,
    /// As /proc/PID/cgroup gives it.
    pub path: String,
    pub is_v2: bool,
}

impl Cgroup {
    pub fn create() -> Self {
        Self::with_controller("blkio")
    }

    /// Its processes get this many CPUs' worth of time.
    pub fn with_cpu_quota(cpus: f64) -> Self {
        let (cgroup, quota_us) = (Self::with_controller("cpu"), (cpus * 100_000.0) as u64);
        let file = if cgroup.is_v2 { "cpu.max" } else { "cpu.cfs_quota_us" };
        fs::write(cgroup.directory.join(file), quota_us.to_string()).unwrap();
        cgroup
    }

    pub fn with_memory_limit(bytes: u64) -> Self {
        let cgroup = Self::with_controller("memory");
        let file = if cgroup.is_v2 { "memory.max" } else { "memory.limit_in_bytes" };
        fs::write(cgroup.directory.join(file), bytes.to_string()).unwrap();
        cgroup
    }

    /// By its name in version 1.
    fn with_controller(controller: &str) -> Self {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let is_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let name = format!(
            "stallscope-test-{}-{}",
            std::process::id(),
            CREATED.fetch_add(1, Ordering::Relaxed)
        );
        let hierarchy = Path::new("/sys/fs/cgroup").join(if is_v2 { "" } else { controller });
        Self::at(hierarchy.join(&name), format!("/{name}"), is_v2)
    }

    /// A chain of cgroups below this one, the deepest first, so that they drop in order.
    pub fn descendants(&self, path: &str) -> Vec<Self> {
        let mut chain: Vec<Self> = Vec::new();
        path.split('/').for_each(|name| chain.insert(0, chain.first().unwrap_or(self).child(name)));
        chain
    }

    pub fn child(&self, name: &str) -> Self {
        Self::at(self.directory.join(name), format!("{}/{name}", self.path), self.is_v2)
    }

    fn at(directory: PathBuf, path: String, is_v2: bool) -> Self {
        fs::create_dir(&directory).unwrap();
        Self { directory, path, is_v2 }
    }

    /// A shell that joins this cgroup, then runs `script`.
    pub fn shell(&self, script: &str) -> Command {
        shell(format!("echo $$ > {}/cgroup.procs; {script}", self.directory.display()))
    }

    pub fn limit_reads_per_second(&self, disk: &Disk, reads: u32) {
        self.limit_reads(disk, "iops", reads.into());
    }

    /// `unit` is `iops` or `bps`.
    pub fn limit_reads(&self, disk: &Disk, unit: &str, per_s: u64) {
        let number = fs::read_to_string(format!("/sys/class/block/{}/dev", disk.name)).unwrap();
        let (file, key) = if self.is_v2 {
            ("io.max".into(), format!("r{unit}="))
        } else {
            (format!("blkio.throttle.read_{unit}_device"), String::new())
        };
        fs::write(self.directory.join(file), format!("{} {key}{per_s}", number.trim())).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // Workers leave a moment after their parent is killed.
        for _ in 0..250 {
            if fs::remove_dir(&self.directory).is_ok() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}
