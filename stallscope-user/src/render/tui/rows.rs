//! Decides what the overview lists, so that it fits however many processes there are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    app::{Group, RowId},
    view::View,
};
use crate::model::{Device, DeviceId, OwnerId};
use crate::query::{AttributionKind, Sort, Subject};
use crate::render::units::{list, plural};

pub struct Row {
    pub id: RowId,
    pub group: Option<Group>,
    pub label: String,
    pub subjects: Vec<Subject>,
    pub gpus: BTreeSet<u32>,
    pub has_exited: bool,
}

impl Row {
    /// One that is in no group.
    fn alone(view: &View, subject: Subject, label: String) -> Self {
        let (id, gpus) = (RowId::One(subject), view.trace.gpus_of(subject));
        Self { id, group: None, label, subjects: vec![subject], gpus, has_exited: false }
    }

    pub fn is_heading(&self) -> bool {
        matches!(self.id, RowId::Heading(_))
    }
}

pub type Groups = BTreeMap<Group, Vec<OwnerId>>;

/// The owners with I/O on screen, by group. A GPU has a group even without any.
pub fn groups(view: &View) -> Groups {
    let mut groups: Groups =
        view.trace.shown_gpus().iter().map(|gpu| (Group::Gpu(*gpu), Vec::new())).collect();
    for id in view.active_owners() {
        let subject = Subject::Owner(id);
        let group = match Vec::from_iter(view.trace.gpus_of(subject))[..] {
            _ if !view.trace.is_selected(id) => Group::Neighbours,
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

pub fn processes(view: &View, groups: &Groups, lines: usize) -> Vec<Row> {
    let lines_with =
        |each: usize| groups.values().map(|members| 1 + members.len().min(each)).sum::<usize>();
    let allowance = (2..lines).take_while(|&each| lines_with(each) <= lines).last().unwrap_or(1);
    let mut rows = Vec::new();
    for (&group, members) in groups {
        let gpus = match group {
            Group::Gpu(gpu) => BTreeSet::from([gpu]),
            Group::Gpus => {
                members.iter().flat_map(|id| view.trace.gpus_of(Subject::Owner(*id))).collect()
            }
            Group::NoGpu | Group::Neighbours => BTreeSet::new(),
        };
        let together = |id, label, members: &[OwnerId]| Row {
            id,
            group: Some(group),
            label,
            subjects: members.iter().copied().map(Subject::Owner).collect(),
            gpus: gpus.clone(),
            has_exited: members.iter().all(|id| has_exited(view, *id)),
        };
        rows.push(together(RowId::Heading(group), heading(view, group, &gpus), members));
        let allowance = if view.app.expanded.contains(&group) { usize::MAX } else { allowance };
        let (shown, rest) = choose(view, members, allowance);
        rows.extend(shown.iter().map(|&id| Row {
            gpus: view.trace.gpus_of(Subject::Owner(id)),
            ..together(RowId::One(Subject::Owner(id)), owner_label(view, id), &[id])
        }));
        if !rest.is_empty() {
            let label = rest_label(view, &rest, shown.is_empty());
            rows.push(together(RowId::Rest(group), label, &rest));
        }
    }
    rows
}

/// Parts a group into those with a row each, in order, and the rest.
fn choose(view: &View, members: &[OwnerId], allowance: usize) -> (Vec<OwnerId>, Vec<OwnerId>) {
    let (mut shown, sort) = (members.to_vec(), view.app.sort);
    let mut rest = Vec::new();
    if shown.len() > allowance {
        // By octave, or equal workers would trade places at every frame.
        shown.sort_by_cached_key(|&id| {
            (has_exited(view, id), Reverse(view.weight(id, sort).checked_ilog2()), id)
        });
        rest = shown.split_off(allowance - 1);
    }
    match sort {
        Sort::Pid => shown.sort_by_key(|&id| (has_exited(view, id), id.pid())),
        _ => shown.sort_by_cached_key(|&id| Reverse(view.weight(id, sort))),
    }
    (shown, rest)
}

fn has_exited(view: &View, id: OwnerId) -> bool {
    let exited_ns = view.trace.process(id).and_then(|facts| facts.exited_ns);
    exited_ns.is_some_and(|at_ns| at_ns <= view.app.end_ns())
}

fn heading(view: &View, group: Group, gpus: &BTreeSet<u32>) -> String {
    match group {
        Group::Gpu(index) => {
            let name = view.trace.gpu(index).and_then(|gpu| gpu.name.as_deref());
            let (holder, is_shared) = view.trace.gpu_user(index);
            let shared = if is_shared { " (shared)" } else { "" };
            let identity = holder
                .map(|id| view.trace.identity(id).phrases().join(", "))
                .filter(|text| !text.is_empty());
            format!("GPU {index}{shared} {}", identity.as_deref().or(name).unwrap_or_default())
        }
        Group::Gpus => format!("GPUs {}", list(gpus)),
        Group::NoGpu => "Processes without a GPU".into(),
        Group::Neighbours => "Neighbours on these devices".into(),
    }
}

pub fn owner_label(view: &View, id: OwnerId) -> String {
    let name = view.trace.name(id);
    let Some(pid) = id.pid() else { return format!("[{name}]") };
    let mark = match view.trace.attribution(id) {
        _ if has_exited(view, id) => '†',
        Some(attribution) if attribution.kind == AttributionKind::Inferred => '~',
        _ => ' ',
    };
    format!("{pid}{mark}{name}")
}

fn rest_label(view: &View, rest: &[OwnerId], is_whole_group: bool) -> String {
    let live: Vec<OwnerId> = rest.iter().copied().filter(|id| !has_exited(view, *id)).collect();
    let names: BTreeSet<&str> = live.iter().map(|id| view.trace.name(*id)).collect();
    match (live.len(), rest.len() - live.len(), Vec::from_iter(names).as_slice()) {
        (0, exited, _) => format!("▸ {exited} exited"),
        (live, _, [name]) if is_whole_group => format!("▸ {live}×{name}"),
        (live, _, _) if is_whole_group => format!("▸ {}", plural(live as u64, "process")),
        (live, 0, _) => format!("▸ {live} more"),
        (live, exited, _) => format!("▸ {live} more, {exited} exited"),
    }
}

/// Each stack from the top down.
pub fn devices(view: &View) -> Vec<Row> {
    let (trace, shown) = (view.trace, view.trace.shown_devices());
    let lower = |id: &DeviceId| trace.device(*id).map_or(&[][..], |device| &device.lower);
    let is_top = |id: &&DeviceId| !shown.iter().any(|upper| lower(upper).contains(id));
    let mut pending: Vec<(DeviceId, usize)> =
        shown.iter().filter(is_top).map(|id| (*id, 0)).collect();
    pending.sort_by_key(|(id, _)| Reverse(trace.device_name(*id)));
    let (mut rows, mut listed) = (Vec::new(), BTreeSet::new());
    while let Some((id, depth)) = pending.pop() {
        if !listed.insert(id) {
            continue;
        }
        pending.extend(lower(&id).iter().rev().map(|lower| (*lower, depth + 1)));
        let route = trace.device(id).and_then(route).map_or(String::new(), |to| format!(" {to}"));
        let branch = if depth == 0 { "" } else { "└" };
        let label = format!("{branch:>depth$}{}{route}", trace.device_name(id));
        rows.push(Row::alone(view, Subject::Device(id), label));
    }
    rows
}

/// A path's transport or, if it cannot be used, why not.
fn route(device: &Device) -> Option<&String> {
    match device.nvme.as_ref().filter(|_| device.is_over_fabric())? {
        facts if facts.is_usable() => device.transport.as_ref(),
        facts => facts.state.as_ref().filter(|state| *state != "live").or(facts.ana_state.as_ref()),
    }
}

/// Each mount with its metadata below it, then each peer.
pub fn targets(view: &View) -> Vec<Row> {
    let mut rows = Vec::new();
    for target in view.wait_targets() {
        rows.push(Row::alone(view, Subject::Data(target), view.trace.target_name(target)));
        if view.has_any(Subject::Metadata(target)) {
            rows.push(Row::alone(view, Subject::Metadata(target), "└metadata".into()));
        }
    }
    rows
}
