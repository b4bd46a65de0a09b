//! Tables and lines about NVMe, the fabric and the node, for the text and the live view alike.

use super::{
    table::Table,
    units::{self, list, or_dash, percent},
};
use crate::{
    model::{Device, DeviceKind, NvmeFacts},
    query::{DeviceRow, EventRow, Percentiles, QueueRow, Summary},
};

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
    let mut table = Table::new(&format!(
        "<ENDED-UTC TOTAL IN-DEVICE <OP SIZE <DEVICE LBA <STATUS{}",
        if has_nvme { " NSID <NQN" } else { "" }
    ));
    for row in summary.slowest.iter().take(listed) {
        table.add(
            [
                row.ended_at.replace('T', " ").replace('Z', ""),
                units::time_us(row.latency_us),
                or_dash(row.device_us, units::time_us),
                units::op(row.op).into(),
                units::bytes(row.bytes.into()),
                on_host(summary, &row.host, &row.device),
                list(row.lba),
                row.status.clone(),
            ]
            .into_iter()
            .chain([list(row.nsid), list(&row.nqn)].into_iter().filter(|_| has_nvme)),
        );
    }
    table
}

fn labelled(pairs: &[(&str, Option<String>)]) -> Vec<String> {
    pairs
        .iter()
        .filter_map(|(label, value)| {
            Some(format!("{label} {}", value.as_ref()?).trim_start().to_owned())
        })
        .collect()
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
        ("share", nvme.share.map(|share| percent(share))),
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
        let identity = if row.kind == DeviceKind::Path {
            Vec::new()
        } else {
            identity(&row.model, &nvme.facts)
        };
        let lines = [connection(&row.transport, &nvme.facts), identity, measurements(row)];
        for (index, parts) in lines.iter().filter(|parts| !parts.is_empty()).enumerate() {
            table
                .add([if index == 0 { row.name.clone() } else { String::new() }, parts.join(", ")]);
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
            let [p50, p99] = middle_and_tail(queue.device_us);
            table.add([
                row.name.clone(),
                queue.queue.to_string(),
                queue.requests.to_string(),
                p50,
                p99,
                format!("{:.2}", queue.queue_depth),
            ]);
        }
    }
    table
}

fn middle_and_tail(times: Option<Percentiles>) -> [String; 2] {
    [times.map(|times| times.p50), times.map(|times| times.p99)]
        .map(|time| or_dash(time, units::time_us))
}

pub fn failures(summary: &Summary) -> Table {
    let mut table = Table::new("<DEVICE REQUESTS <OUTCOME <NVME-STATUS");
    for (row, failure) in summary
        .devices
        .iter()
        .flat_map(|row| row.failures.iter().map(move |failure| (row, failure)))
    {
        table.add([
            on_host(summary, &row.host, &row.name),
            failure.requests.to_string(),
            failure.error.unwrap_or("recovered").to_owned(),
            list(&failure.nvme_status),
        ]);
    }
    table
}

pub fn fabric_time(summary: &Summary) -> Table {
    let mut table = Table::new("<PATH <OP HOST TARGET FABRIC");
    let mut rows = Vec::from_iter(&summary.fabric);
    if rows.len() > PATHS_LISTED {
        rows.sort_by_key(|row| std::cmp::Reverse(row.host_us));
    }
    let rest = (rows.len() > PATHS_LISTED).then(|| {
        format!("and {} faster ones; --format json lists them", rows.len() - PATHS_LISTED)
    });
    for row in rows.into_iter().take(PATHS_LISTED) {
        let times = [Some(row.host_us), row.target_us, row.fabric_us]
            .map(|time| or_dash(time, units::time_us));
        table.add(
            [on_host(summary, &row.host, &row.device), units::op(row.op).to_owned()]
                .into_iter()
                .chain(times),
        );
    }
    let reason = summary
        .fabric
        .iter()
        .find_map(|row| row.reason)
        .map(|reason| format!("{}: {reason}", units::DASH));
    table.with_notes(rest).with_notes(reason)
}

pub fn target(summary: &Summary) -> Table {
    let mut table =
        Table::new("<OP COMMANDS BYTES MEAN P50 P99 ERRORS NSID <SUBSYSTEM CNTLID <HOST");
    for row in &summary.target {
        let [p50, p99] = middle_and_tail(row.service_us);
        let mean = or_dash(row.service_us, |times| units::time_us(times.mean));
        let figures = [
            units::op(row.op).to_owned(),
            row.commands.to_string(),
            units::bytes(row.bytes),
            mean,
            p50,
            p99,
            row.errors.to_string(),
        ];
        table.add(figures.into_iter().chain([
            row.nsid.to_string(),
            row.nqn.clone(),
            row.controller_id.to_string(),
            row.host_nqn.clone(),
        ]));
    }
    table
}

pub fn event(row: &EventRow) -> String {
    units::printable(&format!(
        "{} {} {}",
        units::clock((row.offset_s * 1e9) as u64),
        row.device,
        row.description
    ))
}

pub fn events(summary: &Summary) -> Vec<String> {
    let earlier = summary.events.len().saturating_sub(EVENTS_LISTED);
    let skipped =
        (earlier != 0).then(|| format!("{earlier} earlier ones; --format json lists them"));
    skipped
        .into_iter()
        .chain(summary.events[earlier..].iter().map(|row| on_host(summary, &row.host, &event(row))))
        .collect()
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
        let [rx, tx] =
            [link.rx_bytes_per_s, link.tx_bytes_per_s].map(|rate| or_dash(rate, units::rate));
        let risen = link
            .rdma_counters
            .iter()
            .flatten()
            .filter(|(_, count)| **count != 0)
            .map(|(name, count)| format!("{name}={count}"));
        table.add([
            link.name.clone(),
            speed,
            rx,
            tx,
            percent(link.utilization),
            list(link.drops),
            list(link.errors),
            list(risen),
        ]);
    }
    vec![Table::prose(lines), table]
}
