//! The data that the page's script draws. templates/charts.js has the same types.

use serde::Serialize;

use crate::query::{
    BANDS_AN_OCTAVE, Chart, ChartOf, Content, EventRow, LOWEST_NS, Summary, Trace, WaitKind,
};

/// Of a report on many, the worst have heatmaps.
const NODES_DRAWN: usize = 6;

/// Of one node.
pub struct Charts {
    host: String,
    /// Its reads, any other waits that stall it, then its GPUs.
    main: Vec<Row>,
    details: Vec<(&'static str, Vec<Row>)>,
}

#[derive(Clone, Serialize)]
struct Row {
    label: String,
    /// What a heatmap counts, in the singular.
    unit: &'static str,
    column_s: f64,
    #[serde(flatten)]
    content: Content,
}

impl Charts {
    pub fn new(trace: &Trace) -> Self {
        let mut groups: [Vec<Row>; 3] = Default::default();
        for Chart { of, column_s, content } in trace.charts() {
            let unit = match of {
                ChartOf::Writes => "write",
                ChartOf::Waits { .. } | ChartOf::Target(_) => "wait",
                _ => "read",
            };
            let (group, label) = match of {
                ChartOf::Reads => (0, "Read latency".into()),
                ChartOf::Gpus(..=1) => (0, "GPU busy".into()),
                ChartOf::Gpus(_) => (0, "Idlest GPU, busy".into()),
                ChartOf::GpuReads { gpu, rank: None } => (1, format!("Reads for GPU {gpu}")),
                ChartOf::GpuReads { gpu, rank: Some(rank) } => {
                    (1, format!("Reads for GPU {gpu}, rank {rank}"))
                }
                ChartOf::Gpu(gpu) => (1, format!("GPU {gpu} busy")),
                ChartOf::Writes => (2, "Write latency".into()),
                ChartOf::Waits { kind, in_stall } => {
                    (if in_stall { 0 } else { 2 }, format!("Waits for {}", waited_for(kind)))
                }
                ChartOf::Device(name) => (2, format!("All reads from {name}")),
                ChartOf::Target(name) => (2, format!("Waits on {name}")),
            };
            groups[group].push(Row { label, unit, column_s, content });
        }
        let [main, gpus, storage] = groups;
        let details =
            vec![("Each GPU and its loader", gpus), ("Each device, mount and peer", storage)];
        Self { host: trace.header().host.clone(), main, details }
    }
}

pub(super) fn waited_for(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Read => "reads",
        WaitKind::Write => "writes",
        WaitKind::Metadata => "opens and lookups",
    }
}

/// As JSON that is safe within a script element.
pub(super) fn data(summary: &Summary, charts: &[Charts]) -> String {
    let (mut main, mut groups, mut map) = (Vec::new(), Vec::new(), Vec::new());
    match &summary.cluster {
        None => {
            charts.iter().for_each(|own| (main, groups) = (own.main.clone(), own.details.clone()))
        }
        Some(cluster) => {
            let named_rows = |own: &Charts| {
                let label = |row: &Row| format!("{}: {}", own.host, row.label);
                Vec::from_iter(own.main.iter().map(|row| Row { label: label(row), ..row.clone() }))
            };
            let worst = cluster.nodes_worst_first().into_iter();
            let worst = worst.filter_map(|node| charts.iter().find(|own| own.host == node.host));
            let mut rows = worst.take(NODES_DRAWN).map(named_rows);
            main = rows.next().unwrap_or_default();
            groups.push(("The next worst nodes", rows.flatten().collect()));
            for own in charts {
                let busy =
                    own.main.iter().filter(|row| matches!(row.content, Content::Busy { .. }));
                map.extend(busy.map(|row| Row { label: own.host.clone(), ..row.clone() }));
            }
        }
    }
    groups.retain(|(_, rows)| !rows.is_empty());
    let episodes = summary.jobs.iter().flat_map(|job| &job.episodes);
    let episodes = episodes.map(|episode| (episode.offset_s, episode.duration_s, episode.cause));
    let event = |row: &EventRow| (row.offset_s, format!("{} {}", row.device, row.description));
    let data = serde_json::json!({
        "started_at": summary.started_at,
        "duration_s": summary.duration_s,
        "lowest_ns": LOWEST_NS,
        "bands_an_octave": BANDS_AN_OCTAVE,
        "main": main,
        "groups": groups,
        "map": map,
        "episodes": Vec::from_iter(episodes),
        "events": Vec::from_iter(summary.events.iter().map(event)),
    });
    data.to_string().replace('<', "\\u003c")
}
