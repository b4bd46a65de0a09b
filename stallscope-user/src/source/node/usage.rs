//! What this process takes of the node.

use procfs::process::StatM;
use rustix::time::ClockId;

use crate::{
    model::Usage,
    source::{clock::read_ns, sysfs::of_process},
};

pub fn own_usage() -> Usage {
    let pages = of_process::<StatM>("self", "statm").ok().map(|memory| memory.resident);
    Usage {
        cpu_ns: read_ns(ClockId::ProcessCPUTime),
        resident_bytes: pages.map(|pages| pages * procfs::page_size()),
    }
}
