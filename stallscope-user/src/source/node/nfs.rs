//! The NFS client's statistics for each mount and operation.

use std::{collections::BTreeMap, path::Path};

use procfs::process::{MountInfos, MountStats};

use crate::model::{Interval, RpcStats};
use crate::source::{sched::mounts, sysfs::of_process};

type Counters = BTreeMap<(u32, String), RpcStats>;

#[derive(Default)]
pub struct Nfs(Counters);

impl Nfs {
    pub fn poll(&mut self, found: &mut Interval) {
        // Spares other nodes the reading of all their mounts.
        if !Path::new("/proc/net/rpc/nfs").exists() {
            return;
        }
        let now =
            read().inspect_err(|error| log::debug!("mountstats: {error}")).unwrap_or_default();
        for (key, stats) in &now {
            let gained = self.0.get(key).map(|before| stats.zip(*before, u64::saturating_sub));
            let gained = gained.filter(|gained| *gained != RpcStats::default());
            found.counts.rpc.extend(gained.map(|gained| (key.clone(), gained)));
        }
        self.0 = now;
    }
}

fn read() -> procfs::ProcResult<Counters> {
    let (infos, mut counters) = (of_process::<MountInfos>("self", "mountinfo")?, Counters::new());
    for mount in of_process::<MountStats>("self", "mountstats")? {
        // An automount's trigger has the same path.
        let mut at_path = infos.iter().filter(|info| info.mount_point == mount.mount_point);
        let id = at_path.find(|info| info.fs_type == mount.fs).and_then(mounts::number);
        let (Some(id), Some(nfs)) = (id, mount.statistics) else { continue };
        for (operation, counts) in nfs.per_op_stats {
            let stats = RpcStats {
                calls: counts.operations,
                retransmits: counts.transmissions.saturating_sub(counts.operations),
                timeouts: counts.major_timeouts,
                received_bytes: counts.bytes_recv,
                sent_bytes: counts.bytes_sent,
                queue_ms: counts.cum_queue_time.as_millis() as u64,
                round_trip_ms: counts.cum_resp_time.as_millis() as u64,
                total_ms: counts.cum_total_req_time.as_millis() as u64,
            };
            counters.insert((id, operation), stats);
        }
    }
    Ok(counters)
}
