//! The tables of a report, for the text and the page alike.

use super::{block_io, cuda, fabric, nodes, table::Table, units, verdict, waits};
use crate::query::{Cluster, Summary};

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    Verdict,
    Nodes,
    Phases,
    Stalls,
    Loader,
    Devices,
    Files,
    Processes,
    Unmeasured,
}

pub struct Section {
    pub topic: Topic,
    pub title: &'static str,
    pub tables: Vec<Table>,
}

impl Section {
    pub fn is_empty(&self) -> bool {
        self.tables.iter().all(Table::is_empty)
    }
}

/// With many nodes, each one's own tables are left to a report on it alone.
pub fn of(summary: &Summary, slowest_listed: usize) -> Vec<Section> {
    use Topic::*;
    let own = |table: Table| Vec::from_iter(summary.cluster.is_none().then_some(table));
    let of_cluster =
        |table: fn(&Cluster) -> Table| Vec::from_iter(summary.cluster.iter().map(table));
    let processes = block_io::processes(
        &summary.processes,
        summary.other_processes.as_ref().map(|other| &other.io),
    );
    let neighbours = block_io::processes(
        &summary.neighbours,
        summary.other_neighbours.as_ref().map(|other| &other.io),
    );
    let kernel_work = block_io::kernel_work(summary);
    let files =
        [waits::files("FILE", &summary.files), waits::files("DIRECTORY", &summary.directories)];
    let caches = verdict::by_job(summary, |job| Table::prose(verdict::page_cache(job)));
    let sections = [
        (Nodes, "Straggling ranks", of_cluster(nodes::stragglers)),
        (Nodes, "Nodes", of_cluster(nodes::nodes)),
        (Phases, "Phases", verdict::by_job(summary, verdict::phases)),
        (Stalls, "Stalls", verdict::by_job(summary, verdict::episodes)),
        (Loader, "Time of each process's threads", own(waits::process_time(summary))),
        (Loader, "CUDA calls of each rank", vec![cuda::calls(summary)]),
        (Files, "cuFile calls of each rank", vec![cuda::cufile(summary)]),
        (Files, "Waits on mounts", own(waits::mounts(summary))),
        (Files, "NFS calls, by all users of the mount", own(waits::calls(&summary.mounts))),
        (Files, "Waits on peers", own(waits::peers(summary))),
        (Files, "Costliest data", files.into_iter().chain(caches).collect()),
        (Processes, "Ranks, jobs and containers", own(verdict::ranks(summary))),
        (Processes, "Block I/O of each process", own(processes)),
        (Processes, "Neighbours on the same devices", own(neighbours)),
        (Processes, "The kernel's own I/O, whose process is not known", own(kernel_work)),
        (Devices, "Devices, for all their users", own(block_io::devices(&summary.devices))),
        (Devices, "Mean time in each layer", own(block_io::layers(&summary.devices))),
        (Devices, "Slowest commands", vec![fabric::slowest(summary, slowest_listed)]),
        (Devices, "NVMe", own(fabric::nvme(summary))),
        (Devices, "Device time on the deepest NVMe queues", own(fabric::queues(&summary.devices))),
        (Devices, "Requests that failed or were retried", vec![fabric::failures(summary)]),
        (Devices, "Mean time over the fabric", vec![fabric::fabric_time(summary)]),
        (Devices, "Service time of this node's NVMe target", own(fabric::target(summary))),
        (Devices, "Events", vec![Table::prose(fabric::events(summary))]),
        (Processes, "Node", fabric::health(summary)),
        (Processes, "GPUs", own(block_io::gpus(summary))),
        (Unmeasured, "", vec![quality(summary)]),
    ];
    let sections =
        sections.into_iter().map(|(topic, title, tables)| Section { topic, title, tables });
    sections.filter(|section| !section.is_empty()).collect()
}

fn quality(summary: &Summary) -> Table {
    let quality = &summary.quality;
    let counts = format!(
        "Requests unattributed: {}. Untimed: {}. Lost: {}.",
        quality.unattributed_requests, quality.untimed_requests, quality.lost_requests
    );
    let sampled = quality.sampled_sleeps_us.map(|us| {
        format!("threads woke each other so often that the replay has only a sample of their waits under {}", units::time_us(us))
    });
    let notes = quality.notes.iter().chain(&sampled);
    Table::prose(notes.map(|note| format!("Note: {note}.")).chain([counts]))
}
