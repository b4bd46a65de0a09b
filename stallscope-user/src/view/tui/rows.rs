//! Decides what the overview lists, so that it fits however many processes there are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{app::Sort, series::Series};
use crate::{
    analysis::{Analysis, Percentiles, Subject, TieKind},
    model::{DeviceId, OwnerId, Place},
    view::units::{list, plural},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Gpu(u32),
    /// Tied to several GPUs.
    Gpus,
    NoGpu,
    Neighbours,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowId {
    Heading(Group),
    One(Subject),
    /// The processes of a group that have no row of their own.
    Rest(Group),
}

pub struct Row {
    pub id: RowId,
    pub group: Option<Group>,
    pub label: String,
    pub subjects: Vec<Subject>,
    pub gpus: BTreeSet<u32>,
    pub has_exited: bool,
}

impl Row {
    pub fn is_heading(&self) -> bool {
        matches!(self.id, RowId::Heading(_))
    }
}

pub type Groups = BTreeMap<Group, Vec<OwnerId>>;

/// The owners with I/O on screen, by group. A GPU has a group even without any.
pub fn groups(series: &Series) -> Groups {
    let scope = &series.analysis.scope;
    let cells = series.intervals().flat_map(|interval| interval.counts.io.keys());
    let waiters =
        series.intervals().flat_map(|interval| interval.counts.waits.keys()).map(|cell| cell.owner);
    let stuck: BTreeSet<OwnerId> = series
        .analysis
        .catalog
        .blocked
        .iter()
        .map(|blocked| blocked.cell)
        .filter(|cell| scope.is_selected(cell.owner) && scope.places.contains_key(&cell.place))
        .map(|cell| cell.owner)
        .collect();
    let active: BTreeSet<OwnerId> = cells
        .filter(|cell| cell.op == series.app.op)
        .map(|cell| cell.owner)
        .chain(waiters)
        .chain(stuck.iter().copied())
        .collect();
    let mut groups: Groups = scope.gpus.iter().map(|gpu| (Group::Gpu(*gpu), Vec::new())).collect();
    for id in active {
        let subject = Subject::Owner(id);
        let (counts, op) = (&series.analysis.totals.counts, series.app.op);
        if scope.cells(counts, subject, op).next().is_none()
            && scope.waits(counts, subject, op).next().is_none()
            && !stuck.contains(&id)
        {
            continue;
        }
        let group = match Vec::from_iter(series.gpus(subject))[..] {
            _ if !scope.is_selected(id) => Group::Neighbours,
            [] => Group::NoGpu,
            [gpu] => Group::Gpu(gpu),
            _ => Group::Gpus,
        };
        groups.entry(group).or_default().push(id);
    }
    groups
}

/// The lines that the list needs to show something of every group.
pub fn fewest_lines(groups: &Groups) -> usize {
    groups.values().map(|members| 1 + members.len().min(1)).sum()
}

pub fn processes(series: &Series, groups: &Groups, lines: usize) -> Vec<Row> {
    let lines_with =
        |each: usize| groups.values().map(|members| 1 + members.len().min(each)).sum::<usize>();
    let allowance = (1..lines.max(2))
        .take_while(|&each| each == 1 || lines_with(each) <= lines)
        .last()
        .unwrap_or(1);
    let mut rows = Vec::new();
    for (&group, members) in groups {
        let gpus = match group {
            Group::Gpu(gpu) => BTreeSet::from([gpu]),
            Group::Gpus => members.iter().flat_map(|id| series.gpus(Subject::Owner(*id))).collect(),
            Group::NoGpu | Group::Neighbours => BTreeSet::new(),
        };
        let together = |id, label, members: &[OwnerId]| Row {
            id,
            group: Some(group),
            label,
            subjects: members.iter().copied().map(Subject::Owner).collect(),
            gpus: gpus.clone(),
            has_exited: members.iter().all(|id| has_exited(series, *id)),
        };
        rows.push(together(RowId::Heading(group), heading(series, group, &gpus), members));
        let allowance = if series.app.unfolded.contains(&group) { usize::MAX } else { allowance };
        let (shown, rest) = choose(series, members, allowance);
        rows.extend(shown.iter().map(|&id| Row {
            gpus: series.gpus(Subject::Owner(id)),
            ..together(RowId::One(Subject::Owner(id)), owner_label(series, id), &[id])
        }));
        if !rest.is_empty() {
            rows.push(together(
                RowId::Rest(group),
                rest_label(series, &rest, shown.is_empty()),
                &rest,
            ));
        }
    }
    rows
}

/// Parts a group into those with a row each, in order, and the rest.
fn choose(series: &Series, members: &[OwnerId], allowance: usize) -> (Vec<OwnerId>, Vec<OwnerId>) {
    let measure = |id: OwnerId, sort: Sort| {
        let stats = series.recent_stats(&[Subject::Owner(id)]);
        match sort {
            Sort::Pid | Sort::P99 => {
                Percentiles::of(series.app.time.of(&stats)).map_or(0, |times| times.p99)
            }
            Sort::Throughput => stats.bytes,
            Sort::Iops => stats.requests().max(stats.ios()),
        }
    };
    let (mut shown, sort) = (members.to_vec(), series.app.sort);
    let mut rest = Vec::new();
    if shown.len() > allowance {
        // By octave, or equal workers would trade places at every frame.
        shown.sort_by_cached_key(|&id| {
            (has_exited(series, id), Reverse(measure(id, sort).checked_ilog2()), id)
        });
        rest = shown.split_off(allowance - 1);
    }
    match sort {
        Sort::Pid => shown.sort_by_key(|&id| (has_exited(series, id), id.pid())),
        _ => shown.sort_by_cached_key(|&id| Reverse(measure(id, sort))),
    }
    (shown, rest)
}

fn has_exited(series: &Series, id: OwnerId) -> bool {
    let exited_ns = series.analysis.catalog.process(id).and_then(|facts| facts.exited_ns);
    exited_ns.is_some_and(|at_ns| at_ns <= series.app.end_ns())
}

fn heading(series: &Series, group: Group, gpus: &BTreeSet<u32>) -> String {
    match group {
        Group::Gpu(index) => {
            let name = series.analysis.catalog.gpus.get(&index).and_then(|gpu| gpu.name.as_deref());
            let shared = if series.analysis.scope.ties.shared_gpus.contains(&index) {
                " (shared)"
            } else {
                ""
            };
            let Analysis { catalog, scope, .. } = series.analysis;
            let holder = scope
                .ties
                .ranks
                .iter()
                .rfind(|(id, gpus)| gpus.contains(&index) && scope.is_selected(**id));
            let identity = holder
                .map(|(id, _)| catalog.identity(*id).phrases().join(", "))
                .filter(|text| !text.is_empty());
            format!("GPU {index}{shared} {}", identity.as_deref().or(name).unwrap_or_default())
        }
        Group::Gpus => format!("GPUs {}", list(gpus)),
        Group::NoGpu => "Processes without a GPU".into(),
        Group::Neighbours => "Neighbours on these devices".into(),
    }
}

pub fn owner_label(series: &Series, id: OwnerId) -> String {
    let name = series.analysis.catalog.name(id);
    let is_inferred =
        series.analysis.scope.ties.of(id).is_some_and(|tie| tie.kind == TieKind::Inferred);
    match id.pid() {
        Some(pid) => format!(
            "{pid}{}{name}",
            if has_exited(series, id) {
                '†'
            } else if is_inferred {
                '~'
            } else {
                ' '
            }
        ),
        None => format!("[{name}]"),
    }
}

fn rest_label(series: &Series, rest: &[OwnerId], is_whole_group: bool) -> String {
    let live: Vec<OwnerId> = rest.iter().copied().filter(|id| !has_exited(series, *id)).collect();
    let names: BTreeSet<&str> = live.iter().map(|id| series.analysis.catalog.name(*id)).collect();
    match (live.len(), rest.len() - live.len(), Vec::from_iter(names).as_slice()) {
        (0, exited, _) => format!("▸ {exited} exited"),
        (live, _, [name]) if is_whole_group => format!("▸ {live}×{name}"),
        (live, _, _) if is_whole_group => format!("▸ {}", plural(live as u64, "process")),
        (live, 0, _) => format!("▸ {live} more"),
        (live, exited, _) => format!("▸ {live} more, {exited} exited"),
    }
}

/// Each stack from the top down.
pub fn devices(series: &Series) -> Vec<Row> {
    let (catalog, shown) = (&series.analysis.catalog, &series.analysis.scope.devices);
    let lower = |id: &DeviceId| catalog.devices.get(id).map_or(&[][..], |device| &device.lower);
    let is_top = |id: &&DeviceId| !shown.iter().any(|upper| lower(upper).contains(id));
    let mut pending: Vec<(DeviceId, usize)> =
        shown.iter().filter(is_top).map(|id| (*id, 0)).collect();
    pending.sort_by_key(|(id, _)| Reverse(catalog.device_name(*id)));
    let (mut rows, mut listed) = (Vec::new(), BTreeSet::new());
    while let Some((id, depth)) = pending.pop() {
        if !listed.insert(id) {
            continue;
        }
        pending.extend(lower(&id).iter().rev().map(|lower| (*lower, depth + 1)));
        let subject = Subject::Device(id);
        // A path's transport or, if it cannot be used, why not.
        let route =
            catalog.devices.get(&id).filter(|device| device.is_over_fabric()).and_then(|device| {
                match device.nvme.as_ref()? {
                    facts if facts.is_usable() => device.transport.as_ref(),
                    facts => facts
                        .state
                        .as_ref()
                        .filter(|state| *state != "live")
                        .or(facts.ana_state.as_ref()),
                }
            });
        let route = route.map_or(String::new(), |route| format!(" {route}"));
        rows.push(Row {
            id: RowId::One(subject),
            group: None,
            label: format!(
                "{:>depth$}{}{route}",
                if depth == 0 { "" } else { "└" },
                catalog.device_name(id)
            ),
            subjects: vec![subject],
            gpus: series.gpus(subject),
            has_exited: false,
        });
    }
    rows
}

/// Each mount with its metadata below it, then each peer.
pub fn places(series: &Series) -> Vec<Row> {
    let Analysis { catalog, scope, totals, .. } = series.analysis;
    let mut rows = Vec::new();
    for &place in scope.places.keys().filter(|place| **place != Place::Disk(0)) {
        let metadata =
            Some((Subject::Metadata(place), "└metadata".to_owned())).filter(|(subject, _)| {
                scope.waits(&totals.counts, *subject, series.app.op).next().is_some()
            });
        for (subject, label) in
            [(Subject::Data(place), catalog.place_name(place))].into_iter().chain(metadata)
        {
            rows.push(Row {
                id: RowId::One(subject),
                group: None,
                label,
                subjects: vec![subject],
                gpus: series.gpus(subject),
                has_exited: false,
            });
        }
    }
    rows
}
