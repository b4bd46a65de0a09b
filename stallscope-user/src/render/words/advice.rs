//! Each remedy as an action, and the measurement that calls for it.

use std::fmt::{self, Display, Formatter};

use super::pattern::read_times;
use crate::model::{CpuPool, LimitUnit, some_of};
use crate::query::{
    AdviceRow, Measured, Queueing, ReadAhead, ReadAheadSetting, ReadEvidence, Remedy, Room,
};
use crate::render::units::{self, bytes, percent, plural, seconds, time_ns};

impl AdviceRow {
    /// What to put after the action.
    pub fn saving(&self) -> String {
        match (self.expected_gain, self.max_gain) {
            (Some(gain), _) => format!(" (saves about {})", percent(gain)),
            (_, Some(most)) => {
                format!(" (saves at most {}; a trace cannot tell how much)", percent(most))
            }
            _ => String::new(),
        }
    }
}

fn named(target: &Option<String>) -> &str {
    target.as_deref().unwrap_or("the storage")
}

fn limit(unit: LimitUnit, per_s: u64) -> String {
    match unit {
        LimitUnit::Bytes => units::rate(per_s),
        LimitUnit::Ios => format!("{per_s} reads a second"),
    }
}

fn set_read_ahead(from: &ReadAhead, to: u64) -> String {
    let folder = match &from.setting {
        ReadAheadSetting::Bdi { major, minor } => format!("class/bdi/{major}:{minor}"),
        ReadAheadSetting::Disk(name) => format!("block/{name}/queue"),
    };
    let (from, size) = (bytes(from.bytes), bytes(to));
    format!(
        "from {from} to {size}: `echo {} > /sys/{folder}/read_ahead_kb`, and reopen the files",
        to >> 10
    )
}

impl Display for Remedy {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let text = match self {
            Self::MoreWorkers { from, to, are_threads: true, .. } => {
                &format!("Load with {to} threads instead of {from}")
            }
            Self::MoreWorkers { from: 0, to, .. } => {
                &format!("Load in {}: `num_workers={to}`", plural(*to, "worker"))
            }
            Self::MoreWorkers { from, to, .. } => {
                &format!("Load with {to} workers instead of {from}: `num_workers={to}`")
            }
            Self::PersistentWorkers { .. } => {
                "Keep the workers from one epoch to the next: `persistent_workers=True`"
            }
            Self::UseProcesses { to, .. } => {
                &format!("Load in {to} processes instead of threads: `num_workers={to}`")
            }
            Self::FewerThreads { from, to, .. } => &format!(
                "Give each worker {} instead of {from}: `OMP_NUM_THREADS={to}`",
                plural(*to, "thread")
            ),
            Self::Lock { .. } => {
                "Read outside the lock, for example with a file handle for each reader"
            }
            Self::Prefetch { to: Some(to), .. } => {
                &format!("Prefetch {to} batches for each worker: `prefetch_factor={to}`")
            }
            Self::Prefetch { times, .. } => &format!(
                "Prefetch enough batches to last {}: raise `prefetch_factor`",
                time_ns(times.max)
            ),
            Self::AsyncReads { to, .. } => &format!(
                "Keep {to} reads in flight for each worker, for example with threads in `__getitems__`"
            ),
            Self::Shards { .. } => {
                "Pack the small files into shards of 100 MB or more, and read those in order"
            }
            Self::RequestSize { from, to } => &format!(
                "Read {} at a time instead of {}, by storing a batch's samples together",
                bytes(*to),
                bytes(*from)
            ),
            Self::Alignment { .. } => "Align reads to 4 KiB",
            Self::ReadAhead { from, to, target } => {
                &format!("Raise the read-ahead of {} {}", named(target), set_read_ahead(from, *to))
            }
            Self::LessReadAhead { from: Some(from), to, target, .. } => &format!(
                "Call `madvise(MADV_RANDOM)` on the mapping, or lower the read-ahead of {} {}",
                named(target),
                set_read_ahead(from, *to)
            ),
            Self::LessReadAhead { to, target, .. } => &format!(
                "Call `madvise(MADV_RANDOM)` on the mapping, or lower the read-ahead of {} to {}",
                named(target),
                bytes(*to)
            ),
            Self::DirectIo { .. } => {
                "Turn read-ahead off for the files, with `POSIX_FADV_RANDOM` or `O_DIRECT`"
            }
            Self::CacheTier { reads, is_nvme, writes, speedup } => {
                let target = named(&reads.target);
                let other = speedup.map_or(String::new(), |factor| match writes {
                    true => format!(", or save {factor:.1} times less often"),
                    false if *is_nvme => format!(", to make it {factor:.1} times as fast"),
                    false => format!(", or to any storage {factor:.1} times as fast"),
                });
                &match (writes, is_nvme) {
                    (true, _) => {
                        format!("Write checkpoints to local NVMe instead of {target}{other}")
                    }
                    (_, true) => format!("Spread the data on {target} over more disks{other}"),
                    _ => format!("Copy the data from {target} to local NVMe{other}"),
                }
            }
            Self::Scheduler { disk, .. } => &format!(
                "Turn the I/O scheduler off: `echo none > /sys/block/{disk}/queue/scheduler`"
            ),
            Self::StripeSize { .. } => "Stripe in chunks of 256 KiB or more",
            Self::HotDevice { disk, .. } => {
                &format!("Check {disk}, or spread the data more evenly")
            }
            Self::Neighbour { name, pid: None, .. } => &format!("Move or limit {name}"),
            Self::Neighbour { name, pid: Some(pid), .. } => {
                &format!("Move or limit {name} (PID {pid})")
            }
            Self::Throttle { limit: Some((from, disk, to)), .. } => &format!(
                "Raise the limit of cgroup {} on {disk} from {} to {}",
                from.cgroup,
                limit(from.unit, from.per_s),
                limit(from.unit, *to)
            ),
            Self::Throttle { .. } => "Raise the I/O limit of the job's cgroup",
            Self::MemoryLimit { memory, to } => &format!(
                "Raise the memory limit of cgroup {} from {} to {}, so that its files stay cached",
                memory.limit.cgroup,
                bytes(memory.limit.bytes),
                bytes(*to)
            ),
            Self::RateLimit { speedup, reads, .. } => &format!(
                "Get {} to allow {speedup:.1} times as many requests, or fetch fewer and larger objects",
                named(&reads.target)
            ),
            Self::SlowPath { path, .. } => &format!("Mend or disconnect the path {path}"),
            Self::FullLink { speedup, .. } => {
                &format!("Give the node {speedup:.1} times the bandwidth, or fetch fewer bytes")
            }
            Self::Retransmits { .. } => "Look for packet loss on the way to the storage",
            Self::Decoding { cut, hot_code, .. } => {
                let how = hot_code
                    .as_ref()
                    .map_or(": store decoded samples, or decode on the GPU".into(), |code| {
                        format!(", starting with {code}")
                    });
                &match *cut < 1.0 {
                    true => format!("Cut the loader's CPU time by {}{how}", percent(*cut)),
                    false => format!("Take the CPU work out of the loader{how}"),
                }
            }
            Self::MoreCpus { to: Some(to), limit: Some(pool), .. } => {
                &format!("Give the job {} instead of {}", plural(*to, "CPU"), pool.cpus())
            }
            Self::MoreCpus { .. } => "Give the job CPUs that nothing else uses",
            Self::AsyncCheckpoints { rarer, .. } => &format!(
                "Write checkpoints in the background, for example with `torch.distributed.checkpoint.async_save`{}",
                rarer.map_or(String::new(), |factor| format!(
                    ", and save {factor:.1} times less often"
                ))
            ),
            Self::FasterStart { reads, are_small: true, .. } => &format!(
                "At the start, read the files on {} whole and in order, for example with `cat FILE > /dev/null`",
                named(&reads.target)
            ),
            Self::FasterStart { reads, .. } => {
                &format!("Keep what the start reads from {} on local NVMe", named(&reads.target))
            }
            Self::PinnedMemory { .. } => {
                "Copy from pinned memory: `pin_memory=True` in the loader, and `non_blocking=True`"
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

impl Display for Room {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let target = named(&self.target);
        match self.queueing {
            Queueing::Grows { in_flight } => write!(
                out,
                "{target} is saturated: its latency grows with the requests in flight ({in_flight:.1} on average)"
            ),
            Queueing::Paced { in_flight, per_s } => write!(
                out,
                "{target} is saturated: it ends {per_s:.0} requests a second while {in_flight:.1} wait their turn"
            ),
            Queueing::SideBySide { in_flight } => {
                write!(out, "{target} serves {in_flight:.1} requests at once without queueing")
            }
            one if one.is_one_at_a_time() => {
                write!(out, "one request at a time cannot show whether {target} has room for more")
            }
            Queueing::Unknown { .. } => {
                write!(out, "whether {target} has room for more cannot be told")
            }
        }
    }
}

/// How fast the target is.
impl Display for ReadEvidence {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let target = named(&self.target);
        match (self.peer, self.times_ns) {
            (Some(peer), _) if peer.bytes_per_s != 0 => {
                let (rate, per_s) = (units::rate(peer.bytes_per_s), peer.requests_per_s);
                write!(out, "{target} sends {rate}")?;
                peer.first_byte_ns.map_or(Ok(()), |ns| {
                    write!(
                        out,
                        " for {per_s:.1} requests a second, and the first byte takes {}",
                        time_ns(ns)
                    )
                })
            }
            (None, Some(times)) => {
                write!(out, "the mean wait on {target} is {}", time_ns(times.mean))?;
                self.mean_bytes.map_or(Ok(()), |size| write!(out, ", for {}", bytes(size)))
            }
            _ => write!(out, "the job waits for {target}"),
        }
    }
}

impl Display for Measured {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        use crate::query::Remedy::*;
        out.write_str(&match self.0.clone() {
            MoreWorkers { loader, has_phases, cpu_use, room, .. } => {
                let when = if has_phases { "in the worst phase " } else { "" };
                let state = loader.map_or("the trainer loads its own data".into(), |loader| {
                    format!("the loader is busy {} of the time", percent(loader.busy()))
                });
                let room = room.map_or(String::new(), |room| format!("; {room}"));
                format!("{when}{state}, and the job uses {} of its CPUs{room}", percent(cpu_use))
            }
            PersistentWorkers { replaced, idle } => format!(
                "{} took the place of others, and the job waits {} of the time for them to start and end",
                plural(replaced, "new worker"),
                percent(idle)
            ),
            UseProcesses { threads, .. } => {
                format!("Python's lock lets one thread compute at a time, and the loader has {}", plural(threads, "thread"))
            }
            FewerThreads { from, workers, cpus, .. } => {
                format!("{} of {from} threads each compete for {cpus:.1} CPUs", plural(workers, "worker"))
            }
            Lock { readers, room } => format!("{readers} readers take turns at a lock; {room}"),
            Prefetch { times, .. } => {
                let [max, p50] = [times.max, times.p50].map(time_ns);
                format!("the loader has slack, but its waits reach {max} against a median of {p50}")
            }
            AsyncReads { room, .. } => format!("each worker waits for its reads in turn; {room}"),
            Shards { metadata, mean_file_bytes, target } => {
                let size = mean_file_bytes
                    .map_or(String::new(), |size| format!("the mean file has {}, and ", bytes(size)));
                let (share, target) = (percent(metadata), named(&target));
                format!("{size}{share} of the waiting on {target} is for opens and lookups")
            }
            RequestSize { from, .. } => format!("the mean read is {}", bytes(from)),
            Alignment { unaligned } => {
                format!("{} of the reads begin or end within a block of 4 KiB", percent(unaligned))
            }
            ReadAhead { .. } => "the job reads its files in order, and waits for each window of read-ahead".into(),
            LessReadAhead { fetched, .. } => {
                format!("the job touches a mapped file at random, and each fault fetches {}", bytes(fetched))
            }
            DirectIo { amplification } => {
                format!("{amplification:.1} bytes are fetched for each byte that is asked for")
            }
            CacheTier { writes: true, .. } => "a checkpoint takes longer than the training until the next".into(),
            CacheTier { reads, .. } if reads.queueing.is_saturated() => {
                let room = Room { target: Some("it".into()), queueing: reads.queueing };
                format!("{reads}; {room}, so more workers would not help")
            }
            CacheTier { reads, .. } => reads.to_string(),
            Scheduler { name, queued, .. } => {
                format!("reads spend {} of their time queued under {name}", percent(queued))
            }
            StripeSize { chunk, requests } => {
                format!("chunks of {} cut each read into {requests:.0} requests", bytes(chunk))
            }
            HotDevice { disk, share, disks } => {
                format!("{disk} takes {} of the device time of {disks} disks", percent(share))
            }
            Neighbour { share, room, .. } => format!("others take {} of the disk's time; {room}", percent(share)),
            Throttle { held: None, limit: Some(_) } => "the job reads as fast as the limit allows".into(),
            Throttle { held: None, .. } => "the kernel holds the cgroup's I/O back".into(),
            Throttle { held, .. } => format!("reads are held back for {} of their time", percent(held)),
            MemoryLimit { memory, .. } => format!(
                "the cgroup is at its limit, and {} of what it fetches was in memory before",
                percent(memory.refetched)
            ),
            RateLimit { paused, reads, .. } => format!(
                "the job loses {} of its time to pauses between requests, as a client does that is refused; {reads}",
                percent(paused)
            ),
            SlowPath { factor, .. } => {
                format!("it is {factor:.1} times as slow as its fastest sibling")
            }
            FullLink { link, used, .. } => format!("{link} is {} full", percent(used)),
            Retransmits { share } => {
                format!("{:.1}% of what this node sends is sent again", 100.0 * share)
            }
            Decoding { running, has_loader, .. } => {
                let who =
                    if has_loader { "the loader" } else { "the trainer, which loads for itself," };
                format!("{who} runs {} of the time", percent(running))
            }
            MoreCpus { cpu_wait, limit, .. } => {
                let limit = limit.map_or("the node".into(), |pool| match &pool {
                    CpuPool::Quota { cgroup, .. } => {
                        format!("the quota of {cgroup}, {} CPUs", pool.cpus())
                    }
                    _ => format!("its affinity, {}", plural(pool.cpus() as u64, "CPU")),
                });
                let share = percent(cpu_wait);
                format!("the loader waits for a CPU {share} of the time; the job's limit is {limit}")
            }
            AsyncCheckpoints { idle, target, .. } => {
                format!("the GPU idles {} of the time for writes to {}", percent(idle), named(&target))
            }
            FasterStart { lost_s, reads, .. } => format!("the start lost {}, and {reads}", seconds(lost_s)),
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
