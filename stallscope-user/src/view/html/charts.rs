//! The data that the page's script draws. templates/charts.js has the same types.

use std::ops::RangeInclusive;

use serde::Serialize;

use crate::{
    analysis::{
        Analysis, Summary,
        lanes::{BANDS_AN_OCTAVE, Bands, LOWEST_NS, Lane, Lanes},
    },
    model::SECOND_NS,
    view::nodes,
};

/// Of a report on many, the worst have heatmaps.
const NODES_DRAWN: usize = 6;

/// Of one node.
pub struct Charts {
    host: String,
    /// Its reads, then its GPUs.
    main: Vec<Row>,
    details: Vec<(&'static str, Vec<Row>)>,
}

#[derive(Clone, Serialize)]
struct Row {
    label: String,
    column_s: f64,
    #[serde(flatten)]
    content: Content,
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Content {
    /// Each column is empty, or its first band and the counts from there up.
    Heat { columns: Vec<Vec<u32>> },
    /// In percent.
    Busy { busy: Vec<Option<u8>> },
}

impl Charts {
    pub fn new(analysis: &Analysis, lanes: &Lanes) -> Self {
        let Analysis { catalog, scope, header, .. } = analysis;
        let row =
            |label: String, content| Row { label, column_s: lanes.column_ns as f64 / 1e9, content };
        let heat = |lane: Lane, label: String| {
            let columns = lanes.heat.get(&lane).filter(|columns| !columns.is_empty())?;
            Some(row(label, Content::Heat { columns: columns.iter().map(trimmed).collect() }))
        };
        let busy = |gpus: &[u32], label: String| {
            let means = Vec::from_iter(gpus.iter().filter_map(|gpu| {
                Some((lanes.utilization.get(gpu)?, held_columns(analysis, *gpu, lanes.column_ns)))
            }));
            // A GPU that no job holds is idle, but waits for nothing.
            let idlest = |index: usize| {
                let held = means
                    .iter()
                    .filter(|(_, spans)| spans.iter().any(|span| span.contains(&index)));
                held.filter_map(|(means, _)| means.get(index).copied()?.share()).reduce(f64::min)
            };
            let columns = 0..means.iter().map(|(means, _)| means.len()).max()?;
            Some(row(
                label,
                Content::Busy {
                    busy: columns
                        .map(|index: usize| Some((100.0 * idlest(index)?).round() as u8))
                        .collect(),
                },
            ))
        };
        let in_use = |gpu: &u32| scope.ties.ranks.values().any(|gpus| gpus.contains(gpu));
        let gpus: Vec<u32> = scope.gpus.iter().copied().filter(in_use).collect();
        let of_gpu = |&gpu: &u32| {
            let rank = scope
                .ties
                .ranks
                .iter()
                .find(|(_, own)| own.contains(&gpu))
                .and_then(|(id, _)| catalog.rank(*id));
            let rank = rank.map_or(String::new(), |rank| format!(", rank {rank}"));
            [
                heat(Lane::Gpu(gpu), format!("Reads for GPU {gpu}{rank}")),
                busy(&[gpu], format!("GPU {gpu} busy")),
            ]
        };
        let of_storage = |lane: &Lane| match *lane {
            Lane::Device(id) => heat(*lane, format!("All reads from {}", catalog.device_name(id))),
            Lane::Place(place) => heat(*lane, format!("Waits on {}", catalog.place_name(place))),
            Lane::Writes => heat(*lane, "Write latency".into()),
            Lane::Reads | Lane::Gpu(_) => None,
        };
        let main = [
            heat(Lane::Reads, "Read latency".into()),
            busy(&gpus, if gpus.len() > 1 { "Idlest GPU, busy" } else { "GPU busy" }.into()),
        ];
        let details = vec![
            (
                "Each GPU and its loader",
                gpus.iter().filter(|_| gpus.len() > 1).flat_map(of_gpu).flatten().collect(),
            ),
            ("Each device, mount and peer", lanes.heat.keys().filter_map(of_storage).collect()),
        ];
        Self { host: header.host.clone(), main: main.into_iter().flatten().collect(), details }
    }
}

/// For each rank that worked on `gpu`.
fn held_columns(analysis: &Analysis, gpu: u32, column_ns: u64) -> Vec<RangeInclusive<usize>> {
    let Analysis { catalog, scope, .. } = analysis;
    let ranks = scope.ties.ranks.iter().filter(|(_, gpus)| gpus.contains(&gpu));
    let span = |rank| {
        let held = catalog.holdings[rank][&gpu];
        // NVML lists the holders about once a second.
        let [first, last] =
            [held.first_seen_ns.saturating_sub(SECOND_NS), held.last_seen_ns + SECOND_NS];
        (first / column_ns) as usize..=(last / column_ns) as usize
    };
    ranks.map(|(rank, _)| span(rank)).collect()
}

fn trimmed(bands: &Bands) -> Vec<u32> {
    let is_used = |count: &u32| *count != 0;
    let ends = bands.iter().position(is_used).zip(bands.iter().rposition(is_used));
    ends.map_or(Vec::new(), |(first, last)| [&[first as u32], &bands[first..=last]].concat())
}

/// As JSON that is safe within a script element.
pub(super) fn data(summary: &Summary, charts: &[Charts]) -> String {
    let (mut main, mut groups, mut map) = (Vec::new(), Vec::new(), Vec::new());
    match &summary.cluster {
        None => {
            charts.iter().for_each(|own| (main, groups) = (own.main.clone(), own.details.clone()))
        }
        Some(cluster) => {
            let named = |own: &Charts, row: &Row| Row {
                label: format!("{}: {}", own.host, row.label),
                ..row.clone()
            };
            let worst = nodes::ranked(cluster)
                .into_iter()
                .filter_map(|node| charts.iter().find(|own| own.host == node.host));
            let mut rows = worst
                .take(NODES_DRAWN)
                .map(|own| Vec::from_iter(own.main.iter().map(|row| named(own, row))));
            main = rows.next().unwrap_or_default();
            groups.push(("The next worst nodes", rows.flatten().collect()));
            for own in charts {
                let lanes =
                    own.main.iter().filter(|row| matches!(row.content, Content::Busy { .. }));
                map.extend(lanes.map(|row| Row { label: own.host.clone(), ..row.clone() }));
            }
        }
    }
    groups.retain(|(_, rows)| !rows.is_empty());
    let episodes = summary
        .jobs
        .iter()
        .flat_map(|job| &job.episodes)
        .map(|episode| (episode.offset_s, episode.duration_s, episode.cause));
    let events = summary
        .events
        .iter()
        .map(|event| (event.offset_s, format!("{} {}", event.device, event.description)));
    let data = serde_json::json!({
        "started_at": summary.started_at,
        "duration_s": summary.duration_s,
        "lowest_ns": LOWEST_NS,
        "bands_an_octave": BANDS_AN_OCTAVE,
        "main": main,
        "groups": groups,
        "map": map,
        "episodes": Vec::from_iter(episodes),
        "events": Vec::from_iter(events),
    });
    data.to_string().replace('<', "\\u003c")
}
