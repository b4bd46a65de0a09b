//! The plain-text summary, and the line that is printed each second before it.

use std::io::{self, Write};

use super::{
    fabric,
    heatmap::{self, LatencyAxis, SHADES},
    sentences,
    table::Table,
    units::{self, list, or_dash, printable},
    verdict, waits,
};
use crate::analysis::{
    Analysis, OpFigures, Operations, Percentiles, Summary, TieKind,
    summary::{DeviceRow, ProcessRow},
};
use crate::model::Op;

/// The JSON lists them all.
const PROCESSES_LISTED: usize = 40;
const FIGURES: &str = "<OP REQUESTS BYTES IOPS P50 P95 P99 MAX";

pub fn write_progress(output: &mut dyn Write, elapsed_ns: u64, recent: &Summary) -> io::Result<()> {
    let [read, written] =
        [&recent.total.read, &recent.total.write].map(|figures| units::rate(figures.bytes_per_s));
    let (time, headline) = (units::clock(elapsed_ns), sentences::headline(recent, Op::Read));
    write!(output, "{time:>5}  read {read:>9}  write {written:>9}  {headline}")?;
    if let Some(verdict) = verdict::briefly(recent) {
        write!(output, "; {verdict}")?;
    }
    if !(recent.hung.is_empty() && recent.blocked.is_empty()) {
        write!(output, "; {}", printable(&sentences::warnings(recent)[0]))?;
    }
    writeln!(output)?;
    recent.events.iter().try_for_each(|event| writeln!(output, " {}", fabric::event(event)))
}

pub fn write_summary(output: &mut dyn Write, analysis: &Analysis) -> io::Result<()> {
    let (summary, header) = (analysis.summary(), &analysis.header);
    let title = format!(
        "{} on {} (Linux {}), for {}",
        header.selection.description,
        header.host,
        header.kernel,
        units::time_ns(analysis.totals.duration_ns())
    );
    let mut opening =
        vec![printable(&format!("Traced {title}.")), sentences::headline(&summary, Op::Read) + "."];
    opening.extend(
        sentences::warnings(&summary)
            .iter()
            .map(|warning| printable(&format!("Warning: {warning}."))),
    );
    let sections = [
        (None, verdict::opening(&summary)),
        (None, opening),
        (Some("What to do"), verdict::by_job(&summary, verdict::advice)),
        (Some("Read latency over time"), timeline(analysis)),
        (Some("Phases"), verdict::by_job(&summary, verdict::phases)),
        (Some("Stalls"), verdict::by_job(&summary, verdict::episodes)),
        (Some("Time of each process's threads"), waits::process_time(&summary)),
        (Some("Waits on mounts"), waits::mounts(&summary)),
        (Some("NFS calls, by all users of the mount"), waits::calls(&summary.mounts).lines()),
        (Some("Waits on peers"), waits::peers(&summary)),
        (
            Some("Costliest data"),
            [
                waits::files("FILE", &summary.files).lines(),
                waits::files("DIRECTORY", &summary.directories).lines(),
                verdict::by_job(&summary, verdict::page_cache),
            ]
            .concat(),
        ),
        (
            Some("Block I/O of each process"),
            processes(&summary.processes, summary.other_processes.as_ref().map(|other| &other.io)),
        ),
        (
            Some("Neighbours on the same devices"),
            processes(
                &summary.neighbours,
                summary.other_neighbours.as_ref().map(|other| &other.io),
            ),
        ),
        (Some("The kernel's own I/O, whose process is not known"), kernel_work(&summary)),
        (Some("Devices, for all their users"), devices(&summary.devices)),
        (Some("Mean time in each layer"), layers(&summary.devices)),
        (Some("NVMe"), fabric::nvme(&summary)),
        (Some("Device time on the deepest NVMe queues"), fabric::queues(&summary.devices).lines()),
        (Some("Requests that failed or were retried"), fabric::failures(&summary)),
        (Some("Mean time over the fabric"), fabric::fabric_time(&summary)),
        (Some("Service time of this node's NVMe target"), fabric::target(&summary)),
        (Some("Events"), fabric::events(&summary)),
        (Some("Node"), fabric::health(&summary)),
        (Some("GPUs"), gpus(&summary)),
        (None, quality(&summary)),
    ];
    let sections = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    let texts: Vec<String> = sections
        .map(|(title, lines)| {
            title.map(str::to_owned).into_iter().chain(lines).collect::<Vec<_>>().join("\n")
        })
        .collect();
    writeln!(output, "{}", texts.join("\n\n"))
}

fn timeline(analysis: &Analysis) -> Vec<String> {
    let timeline = &analysis.timeline;
    let histograms = || timeline.columns.iter().map(|column| &column.read_latency_ns);
    if timeline.columns.len() < 4 || histograms().all(|histogram| histogram.buckets.is_empty()) {
        return Vec::new();
    }
    let axis = LatencyAxis::covering(histograms());
    let rows = 2 * axis.decades as usize;
    let mut grid = vec![vec![0.0; rows]; timeline.columns.len()];
    histograms().zip(&mut grid).for_each(|(histogram, bands)| axis.spread(histogram, 1.0, bands));
    let most = grid.iter().flatten().copied().fold(0.0, f64::max);

    let mut lines = Vec::new();
    for (label, row) in axis.labels(rows).into_iter().zip((0..rows).rev()) {
        let shade = |bands: &Vec<f64>| {
            heatmap::level(bands[row], most, SHADES.len()).map_or(' ', |level| SHADES[level])
        };
        let edge = if label.is_some() { '┤' } else { '│' };
        let line = format!(
            "{:>7} {edge}{}",
            label.unwrap_or_default(),
            String::from_iter(grid.iter().map(shade))
        );
        lines.push(line.trim_end().to_owned());
    }
    for gpu in &analysis.scope.gpus {
        let shares = timeline.columns.iter().map(|column| column.utilization.get(gpu)?.share());
        let lane: String =
            shares.map(|share| share.map_or('-', |share| heatmap::bar(share, 0, 1))).collect();
        lines.push(format!("{:>7} │{lane}", format!("GPU {gpu}")));
    }
    lines.push(format!(
        "{:>7} └{}",
        "",
        heatmap::time_axis(0, grid.len(), timeline.column_ns, &[]).trim_end()
    ));
    lines.push(format!(
        "{:>9}1 {} {} reads a cell",
        "",
        String::from_iter(SHADES),
        units::count(most)
    ));
    lines
}

fn figure_cells(op: Op, figures: &OpFigures) -> Vec<String> {
    let mut cells = vec![
        units::op(op).to_owned(),
        figures.requests.to_string(),
        units::bytes(figures.bytes),
        units::count(figures.iops),
    ];
    let times = figures.times().map(Percentiles::ranks);
    cells.extend((0..4).map(|rank| or_dash(times, |times| units::time_us(times[rank]))));
    cells
}

/// A row for each operation, between cells that are the same for all.
fn add_operations(
    table: &mut Table,
    before: &[String],
    io: &Operations,
    after: impl Fn(&OpFigures) -> Vec<String>,
) {
    let mut present = io.present().peekable();
    if present.peek().is_none() {
        table.add(before.iter().cloned().chain([units::DASH.to_owned()]));
    }
    for (op, figures) in present {
        table.add(before.iter().cloned().chain(figure_cells(op, figures)).chain(after(figures)));
    }
}

fn processes(rows: &[ProcessRow], folded: Option<&Operations>) -> Vec<String> {
    let waited_us = |row: &&ProcessRow| -> u64 {
        row.io
            .present()
            .filter_map(|(_, figures)| Some(figures.ios * figures.latency_us?.mean))
            .sum()
    };
    let mut listed: Vec<&ProcessRow> = rows.iter().collect();
    listed.sort_by_key(|row| std::cmp::Reverse(waited_us(row)));
    listed.truncate(PROCESSES_LISTED);
    listed.sort_by_key(|row| (row.gpus.is_empty(), &row.gpus, row.pid));

    if folded.is_none() && rows.iter().all(|row| row.devices.is_empty()) {
        return Vec::new();
    }
    let mut table = Table::new(&format!("PID <NAME <GPU {FIGURES} <DEVICE"));
    for row in &listed {
        let pid =
            row.namespace_pid.map_or(row.pid.to_string(), |inner| format!("{} ({inner})", row.pid));
        let gpus = list(&row.gpus)
            + if row.gpu_tie == Some(TieKind::Inferred) { " (inferred)" } else { "" };
        add_operations(&mut table, &[pid, row.comm.clone(), gpus], &row.io, |_| {
            vec![list(&row.devices)]
        });
    }
    if let Some(io) = folded {
        add_operations(
            &mut table,
            &[units::DASH, "(exited earlier)", units::DASH].map(str::to_owned),
            io,
            |_| Vec::new(),
        );
    }
    let mut lines = table.lines();
    if rows.len() > listed.len() {
        lines.push(format!(
            "and {} more that waited less; --format json lists them",
            rows.len() - listed.len()
        ));
    }
    lines
}

fn kernel_work(summary: &Summary) -> Vec<String> {
    let mut table = Table::new(&format!("<WORK {FIGURES} <DEVICE <CGROUP"));
    for row in &summary.kernel_io {
        let after = vec![list(&row.devices), list(&row.cgroup)];
        add_operations(&mut table, std::slice::from_ref(&row.name), &row.io, |_| after.clone());
    }
    table.lines()
}

fn devices(rows: &[DeviceRow]) -> Vec<String> {
    let mut table = Table::new(&format!("<DEVICE {FIGURES} SIZE SEQ DEPTH BUSY ERRORS"));
    for row in rows {
        add_operations(&mut table, std::slice::from_ref(&row.name), &row.io, |figures| {
            vec![
                or_dash(figures.request_bytes, |sizes| units::bytes(sizes.p50)),
                units::percent(figures.sequential),
                format!("{:.2}", figures.queue_depth),
                units::percent(row.busy),
                figures.errors.to_string(),
            ]
        });
    }
    table.lines()
}

fn layers(rows: &[DeviceRow]) -> Vec<String> {
    let mut table = Table::new("<DEVICE <OP THROTTLE STACKED SCHEDULER DEVICE <BELOW");
    for row in rows {
        for (op, layers) in
            row.io.present().filter_map(|(op, figures)| Some((op, figures.layers_us.as_ref()?)))
        {
            let times = layers.in_order().map(|time| or_dash(time, units::time_us));
            table.add(
                [row.name.clone(), units::op(op).into()]
                    .into_iter()
                    .chain(times)
                    .chain([list(&row.lower)]),
            );
        }
    }
    table.lines()
}

fn gpus(summary: &Summary) -> Vec<String> {
    let mut table = Table::new("GPU <NAME BUSY SM MEMORY PCIE-IN PCIE-OUT <PIDS");
    for gpu in &summary.gpus {
        let shares = [gpu.utilization, gpu.sm_activity, gpu.memory_activity].map(units::percent);
        let rates = [gpu.pcie_rx_bytes_per_s, gpu.pcie_tx_bytes_per_s]
            .map(|rate| or_dash(rate, units::rate));
        let pids = list(&gpu.pids) + if gpu.shared { " (shared)" } else { "" };
        table.add(
            [gpu.index.to_string(), list(&gpu.name)]
                .into_iter()
                .chain(shares)
                .chain(rates)
                .chain([pids]),
        );
    }
    table.lines()
}

fn quality(summary: &Summary) -> Vec<String> {
    let quality = &summary.quality;
    let counts = format!(
        "Requests unattributed: {}. Untimed: {}. Lost: {}.",
        quality.unattributed_requests, quality.untimed_requests, quality.lost_requests
    );
    quality.notes.iter().map(|note| printable(&format!("Note: {note}."))).chain([counts]).collect()
}

#[cfg(test)]
mod tests {
    use crate::testing::Scene;

    fn text(scene: &Scene) -> String {
        let mut text = Vec::new();
        super::write_summary(&mut text, &scene.analysis).unwrap();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn summary() {
        insta::assert_snapshot!(text(&Scene::training(1, 2)));
    }

    #[test]
    fn fabric() {
        insta::assert_snapshot!(text(&Scene::fabric()));
    }
}
