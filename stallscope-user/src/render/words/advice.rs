//! Each remedy as an action, and the measurement that calls for it.

use std::fmt::{self, Display, Formatter};

use super::pattern::read_times;
use crate::model::{CpuPool, some_of};
use crate::query::{Measured, Remedy};
use crate::render::units::{self, bytes, percent, plural, time_ns};

impl Display for Remedy {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let text = match self {
            Self::MoreWorkers { .. } => "Give the loader more workers",
            Self::Prefetch(times) => {
                &format!("Prefetch enough batches to last {}", time_ns(times.max))
            }
            Self::AsyncReads { .. } => {
                "Keep several reads in flight for each worker, with io_uring, libaio or threads"
            }
            Self::Shards { .. } => "Pack the small files into large shards",
            Self::RequestSize { wanted, .. } => {
                &format!("Read at least {} at a time", bytes(*wanted))
            }
            Self::Alignment { .. } => "Align reads to 4 KiB",
            Self::ReadAhead { .. } => "If the reads are buffered, raise the device's read_ahead_kb",
            Self::DirectIo { .. } => "Use direct I/O or POSIX_FADV_RANDOM, or lower the read-ahead",
            Self::CacheTier { .. } => "Stage the data on local NVMe, or put a cache tier before it",
            Self::Scheduler { disk, .. } => &format!("Try the I/O scheduler `none` on {disk}"),
            Self::StripeSize { .. } => "Stripe in larger chunks",
            Self::HotDevice { disk, .. } => {
                &format!("Check {disk}, or spread the data more evenly")
            }
            Self::Neighbour { name, pid: None, .. } => &format!("Move or limit {name}"),
            Self::Neighbour { name, pid: Some(pid), .. } => {
                &format!("Move or limit {name} (PID {pid})")
            }
            Self::Throttle { .. } => "Raise the I/O limit of the job's cgroup",
            Self::SlowPath { path, .. } => &format!("Mend or disconnect the path {path}"),
            Self::FullLink { .. } => "Add bandwidth, or fetch fewer bytes",
            Self::Retransmits { .. } => "Look for packet loss on the way to the storage",
            Self::Decoding { .. } => {
                "Make decoding cheaper: store decoded samples, or decode on the GPU"
            }
            Self::MoreCpus { .. } => "Give the job more CPUs",
            Self::AsyncCheckpoints { .. } => "Write checkpoints in the background",
            Self::PinnedMemory { .. } => {
                "Copy from pinned memory: pin_memory=True in the loader, and non_blocking=True"
            }
            Self::Gpudirect { .. } => {
                "Try GPUDirect Storage, which leaves out the copy through host memory"
            }
            Self::NotStorage { .. } => "Faster storage will not help",
            Self::SlowNode { hosts, .. } => {
                &format!("Repair {}, or run the job on other nodes", some_of(hosts))
            }
        };
        out.write_str(text)
    }
}

impl Display for Measured {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        use crate::query::Remedy::*;
        let named = |target: Option<String>| target.unwrap_or("storage".into());
        out.write_str(&match self.0.clone() {
            MoreWorkers { loader, has_phases, cpu_use } => {
                let when = if has_phases { "in the worst phase " } else { "" };
                let state = loader.map_or("the trainer loads its own data".into(), |loader| {
                    let threads = plural(loader.threads.round() as u64, "thread");
                    format!("the loader ({threads}) is busy {} of the time", percent(loader.busy()))
                });
                format!("{when}{state}, and the job uses {} of its CPUs", percent(cpu_use))
            }
            Prefetch(times) => {
                let [max, p50] = [times.max, times.p50].map(time_ns);
                format!("the loader has slack, but its waits reach {max} against a median of {p50}")
            }
            AsyncReads { synchronous } => {
                format!("{} of the waiting is for one read at a time", percent(synchronous))
            }
            Shards { metadata, target } => {
                let (share, target) = (percent(metadata), named(target));
                format!("{share} of the waiting on {target} is for opens and lookups")
            }
            RequestSize { mean, .. } => format!("the mean read is {}", bytes(mean)),
            Alignment { unaligned } => {
                format!("{} of the reads begin or end within a block of 4 KiB", percent(unaligned))
            }
            ReadAhead { sequential, window } => {
                let (share, window) = (percent(sequential), bytes(window));
                format!("{share} of the reads are sequential, and read-ahead is {window}")
            }
            DirectIo { amplification } => {
                format!("{amplification:.1} bytes are fetched for each byte that is asked for")
            }
            CacheTier { mean_ns, target } => {
                format!("the mean wait on {} is {}", named(target), time_ns(mean_ns))
            }
            Scheduler { name, queued, .. } => {
                format!("reads spend {} of their time queued under {name}", percent(queued))
            }
            StripeSize { chunk, requests } => {
                format!("chunks of {} cut each read into {requests:.0} requests", bytes(chunk))
            }
            HotDevice { disk, share, disks } => {
                format!("{disk} takes {} of the device time of {disks} disks", percent(share))
            }
            Neighbour { share, .. } => format!("others take {} of the disk's time", percent(share)),
            Throttle { held: None } => "the kernel holds the cgroup's I/O back".into(),
            Throttle { held } => format!("reads are held back for {} of their time", percent(held)),
            SlowPath { factor, .. } => {
                format!("it is {factor:.1} times as slow as its fastest sibling")
            }
            FullLink { link, used } => format!("{link} is {} full", percent(used)),
            Retransmits { share } => {
                format!("{:.1}% of what this node sends is sent again", 100.0 * share)
            }
            Decoding { running, has_loader } => {
                let who =
                    if has_loader { "the loader" } else { "the trainer, which loads for itself," };
                format!("{who} runs {} of the time", percent(running))
            }
            MoreCpus { cpu_wait, limit } => {
                let limit = limit.map_or("the node".into(), |pool| match &pool {
                    CpuPool::Quota { cgroup, .. } => {
                        format!("the quota of {cgroup}, {} CPUs", pool.cpus())
                    }
                    _ => format!("its affinity, {}", plural(pool.cpus() as u64, "CPU")),
                });
                let share = percent(cpu_wait);
                format!("the loader waits for a CPU {share} of the time; its limit is {limit}")
            }
            AsyncCheckpoints { idle } => {
                format!("the GPU idles {} of the time for writes", percent(idle))
            }
            PinnedMemory { idle } => {
                format!(
                    "the GPU idles {} of the time for copies from pageable memory",
                    percent(idle)
                )
            }
            Gpudirect { rate, size } => {
                let (rate, size) = (units::rate(rate), bytes(size));
                format!("{rate} in reads of {size} goes on to the GPU at about the same rate")
            }
            NotStorage { saving } => format!("instant storage would save {}", percent(saving)),
            SlowNode { read_us, .. } => format!("a {}", read_times(read_us)),
        })
    }
}
