//! fio, as a workload and as the oracle for bytes and latency.

use std::{fs, path::Path, process::Command, ptr, sync::Once};

use rustix::mm::{MapFlags, ProtFlags, mmap};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Disk, run, sh, shell};

/// Some hosts evict idle pages within minutes, and fio's own loading would then count as its I/O.
fn keep_fio_in_memory() {
    for path in sh("fio=$(command -v fio); echo $fio; ldd $fio | grep -o '/[^ ]*'").lines() {
        let file = fs::File::open(path).unwrap();
        let (length, flags) =
            (file.metadata().unwrap().len() as usize, MapFlags::SHARED | MapFlags::LOCKED);
        // SAFETY: the kernel picks the address, and the mapping is never read.
        unsafe { mmap(ptr::null_mut(), length, ProtFlags::READ, flags, &file, 0) }.unwrap();
    }
}

pub struct Fio {
    /// For a shell. It ends in one process that is `fio` itself.
    pub script: String,
    results: NamedTempFile,
}

impl Fio {
    /// Direct random reads of 4 KiB, unless `options` says otherwise.
    pub fn new(disk: &Disk, options: &str) -> Self {
        Self::on_file(Path::new(&disk.path()), options)
    }

    pub fn on_file(file: &Path, options: &str) -> Self {
        static KEPT: Once = Once::new();
        KEPT.call_once(keep_fio_in_memory);
        let results = NamedTempFile::new().unwrap();
        let common = "--direct=1 --rw=randread --bs=4k --norandommap --lat_percentiles=1 --disk_util=0 --eta=never";
        let (output, device) = (results.path().display(), file.display());
        Self {
            script: format!(
                "exec fio --output-format=json --output={output} --name=job --filename={device} {common} {options}"
            ),
            results,
        }
    }

    pub fn command(&self) -> Command {
        shell(&self.script)
    }

    pub fn run(self) -> Self {
        run(&mut self.command());
        self
    }

    /// The sum over its jobs of a field such as `read/io_bytes`.
    pub fn total(&self, field: &str) -> u64 {
        self.jobs()
            .iter()
            .map(|job| job.pointer(&format!("/{field}")).unwrap().as_u64().unwrap())
            .sum()
    }

    /// A field of the first job's total read latency, such as `mean` or `percentile/50.000000`.
    pub fn read_latency_us(&self, field: &str) -> f64 {
        self.jobs()[0].pointer(&format!("/read/lat_ns/{field}")).unwrap().as_f64().unwrap() / 1000.0
    }

    fn jobs(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.results.path()).unwrap();
        // Warnings come before the JSON.
        let results: Value = serde_json::from_str(&text[text.find("{\n").expect(&text)..]).unwrap();
        results["jobs"].as_array().unwrap().clone()
    }
}
