//! Tables and lines about NVMe, the fabric and the node, for the text and the live view alike.

use super::{
    table::Table,
    units::{self, list, or_dash, percent},
};
use crate::model::{Device, DeviceKind, NvmeFacts};
use crate::query::{DeviceRow, EventRow, QueueRow, Summary};

/// The JSON lists them all.
const QUEUES_LISTED: usize = 4;
const EVENTS_LISTED: usize = 30;
const PATHS_LISTED: usize = 30;

/// Names the host where there are several.
fn on_host(summary: &Summary, host: &str, text: &str) -> String {
    if summary.hosts.len() > 1 { format!("{host} {text}") } else { text.to_owned() }
}

pub fn slowest(summary: &Summary, listed: usize) -> Table {
    let has_nvme = summary.slowest.iter().any(|row| row.nqn.is_some());
    let nvme = if has_nvme { " NSID <NQN" } else { "" };
    let mut table =
        Table::new(&format!("<ENDED-UTC TOTAL IN-DEVICE <OP SIZE <DEVICE LBA <STATUS{nvme}"));
    for row in summary.slowest.iter().take(listed) {
        let ended = row.ended_at.replace('T', " ").replace('Z', "");
        let [total, in_device] = [Some(row.latency_us), row.device_us].map(units::time_us);
        let size = units::bytes(row.bytes.into());
        table.add(&[&ended, &total, &in_device, &units::op(row.op), &size]);
        table.and([on_host(summary, &row.host, &row.device), list(row.lba), row.status.clone()]);
        if has_nvme {
            table.and([list(row.nsid), list(&row.nqn)]);
        }
    }
    table
}

fn labelled(pairs: &[(&str, Option<String>)]) -> Vec<String> {
    let known = pairs.iter().filter_map(|(label, value)| Some((label, value.as_ref()?)));
    known.map(|(label, value)| format!("{label} {value}").trim_start().to_owned()).collect()
}

/// How a device is reached, and in what state.
pub fn connection(transport: &Option<String>, facts: &NvmeFacts) -> Vec<String> {
    labelled(&[
        ("", transport.clone()),
        ("", facts.controller.clone()),
        ("", facts.state.clone()),
        ("ANA", facts.ana_state.clone()),
        ("policy", facts.io_policy.clone()),
        ("", facts.address.clone()),
    ])
}

/// What a device is.
pub fn identity(model: &Option<String>, facts: &NvmeFacts) -> Vec<String> {
    labelled(&[
        ("", model.clone()),
        ("serial", facts.serial.clone()),
        ("firmware", facts.firmware.clone()),
        ("nsid", facts.nsid.map(|nsid| nsid.to_string())),
        ("", facts.nqn.clone()),
    ])
}

pub fn description(device: &Device) -> Vec<String> {
    let facts = device.nvme.clone().unwrap_or_default();
    [connection(&device.transport, &facts), identity(&device.model, &facts)].concat()
}

/// What was measured of an NVMe device besides its I/O.
pub fn measurements(row: &DeviceRow) -> Vec<String> {
    let Some(nvme) = &row.nvme else { return Vec::new() };
    let commands = nvme.commands.iter().flatten().map(|(name, count)| format!("{count} {name}"));
    let round_trip = nvme.rtt_us.zip(nvme.min_rtt_us).map(|(smoothed, least)| {
        format!("{} (least {})", units::time_us(smoothed), units::time_us(least))
    });
    let mut parts = labelled(&[
        ("SLOW:", nvme.slower_by.map(|factor| format!("{factor:.1}× its fastest sibling"))),
        ("share", nvme.share.map(percent)),
        ("round trip", round_trip),
        ("", nvme.temperature_c.map(|degrees| format!("{degrees:.0} °C"))),
    ]);
    parts.extend(commands);
    parts
}

pub fn nvme(summary: &Summary) -> Table {
    let mut table = Table::new("<DEVICE <DETAILS");
    for (row, nvme) in summary.devices.iter().filter_map(|row| Some((row, row.nvme.as_ref()?))) {
        // A path's identity is its namespace's.
        let is_path = row.kind == DeviceKind::Path;
        let identity = if is_path { Vec::new() } else { identity(&row.model, &nvme.facts) };
        let lines = [connection(&row.transport, &nvme.facts), identity, measurements(row)];
        for (index, parts) in lines.iter().filter(|parts| !parts.is_empty()).enumerate() {
            let name = if index == 0 { row.name.as_str() } else { "" };
            table.add(&[&name, &parts.join(", ")]);
        }
    }
    table
}

/// Each device's deepest queues.
pub fn queues<'a>(rows: impl IntoIterator<Item = &'a DeviceRow>) -> Table {
    let mut table = Table::new("<DEVICE QUEUE REQUESTS P50 P99 DEPTH");
    for row in rows {
        let mut queues: Vec<&QueueRow> =
            row.nvme.iter().flat_map(|nvme| nvme.queues.iter().flatten()).collect();
        queues.sort_by(|one, other| other.queue_depth.total_cmp(&one.queue_depth));
        for queue in queues.into_iter().take(QUEUES_LISTED) {
            let [p50, _, p99, _] = units::percentiles(queue.device_us, units::time_us);
            let depth = format!("{:.2}", queue.queue_depth);
            table.add(&[&row.name, &queue.queue, &queue.requests, &p50, &p99, &depth]);
        }
    }
    table
}

pub fn failures(summary: &Summary) -> Table {
    let mut table = Table::new("<DEVICE REQUESTS <OUTCOME <NVME-STATUS");
    for row in &summary.devices {
        let device = on_host(summary, &row.host, &row.name);
        for failure in &row.failures {
            let outcome = failure.error.unwrap_or("recovered");
            table.add(&[&device, &failure.requests, &outcome, &list(&failure.nvme_status)]);
        }
    }
    table
}

pub fn fabric_time(summary: &Summary) -> Table {
    let mut table = Table::new("<PATH <OP HOST TARGET FABRIC");
    let mut rows = Vec::from_iter(&summary.fabric);
    if rows.len() > PATHS_LISTED {
        rows.sort_by_key(|row| std::cmp::Reverse(row.host_us));
    }
    let rest = rows.len().saturating_sub(PATHS_LISTED);
    for row in rows.into_iter().take(PATHS_LISTED) {
        let times = [Some(row.host_us), row.target_us, row.fabric_us].map(units::time_us);
        table.add(&[&on_host(summary, &row.host, &row.device), &units::op(row.op)]).and(times);
    }
    let reason = summary.fabric.iter().find_map(|row| row.reason);
    let reason = reason.map(|reason| format!("{}: {reason}", units::DASH));
    table.with_rest(rest, "faster ones").with_notes(reason)
}

pub fn target(summary: &Summary) -> Table {
    let mut table =
        Table::new("<OP COMMANDS BYTES MEAN P50 P99 ERRORS NSID <SUBSYSTEM CNTLID <HOST");
    for row in &summary.target {
        let [p50, _, p99, _] = units::percentiles(row.service_us, units::time_us);
        let mean = units::time_us(row.service_us.map(|times| times.mean));
        let (op, bytes) = (units::op(row.op), units::bytes(row.bytes));
        table.add(&[&op, &row.commands, &bytes, &mean, &p50, &p99, &row.errors, &row.nsid]);
        table.and([&row.nqn, &row.controller_id.to_string(), &row.host_nqn]);
    }
    table
}

pub fn event(row: &EventRow) -> String {
    let time = units::clock((row.offset_s * 1e9) as u64);
    units::printable(&format!("{time} {} {}", row.device, row.description))
}

pub fn events(summary: &Summary) -> Vec<String> {
    let earlier = summary.events.len().saturating_sub(EVENTS_LISTED);
    let skipped =
        (earlier != 0).then(|| format!("{earlier} earlier ones; --format json lists them"));
    let listed = summary.events[earlier..].iter();
    skipped.into_iter().chain(listed.map(|row| on_host(summary, &row.host, &event(row)))).collect()
}

pub fn health(summary: &Summary) -> Vec<Table> {
    let health = &summary.health;
    let Some(interrupts) = health.cpu_interrupts else { return Vec::new() };
    let [interrupts, softirqs, some, full] =
        [Some(interrupts), health.cpu_softirqs, health.io_pressure_some, health.io_pressure_full]
            .map(percent);
    let lines = [
        format!(
            "CPU time in interrupts {interrupts}, in softirqs {softirqs}. I/O pressure: some {some}, full {full}."
        ),
        match (health.tcp_retransmits, health.tcp_segments) {
            (None, None) => "No TCP segment was counted.".into(),
            (again, all) => format!("TCP retransmits: {} of {} segments.", list(again), list(all)),
        },
    ];
    let mut table = Table::new("<LINK SPEED IN OUT USED DROPS ERRORS <RDMA-COUNTERS");
    for link in &health.links {
        let speed =
            or_dash(link.speed_mbit_per_s, |megabits| format!("{}Gb/s", megabits as f64 / 1000.0));
        let [rx, tx] = [link.rx_bytes_per_s, link.tx_bytes_per_s].map(units::rate);
        let risen = link.rdma_counters.iter().flatten().filter(|(_, count)| **count != 0);
        let risen = list(risen.map(|(name, count)| format!("{name}={count}")));
        table.add(&[&link.name, &speed, &rx, &tx, &percent(link.utilization)]);
        table.and([list(link.drops), list(link.errors), risen]);
    }
    vec![Table::prose(lines), table]
}
