use std::{cell::RefCell, collections::BTreeSet, fs, net::SocketAddr};

use clap::{Args, Command};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Redaction, replace_in_interval,
    specimen::{MARKED_IP, MARKER, Specimen},
    walk::replace_text,
};
use crate::commands::{compare, export, report};
use crate::model::{Header, Interval, Selection};
use crate::recording::{Line, Writer, joined};
use crate::store::Aliases;
use crate::testing::{DISK, STORED_V2, Scene, id, stored_names, stored_recording};

type Recording = (Header, Vec<Interval>);

const POD_UID: &str = "0f5a3c1e-7b2d-4e69-a8c4-91d0e6b7f253";

struct Folder(TempDir);

impl Folder {
    /// The files go by their place in the list.
    fn with(recordings: &[Recording]) -> Self {
        let folder = tempfile::Builder::new().prefix(MARKER).tempdir().unwrap();
        for (place, (header, intervals)) in recordings.iter().enumerate() {
            let mut writer = Writer::start(Vec::new(), header, 0).unwrap();
            intervals.iter().for_each(|interval| writer.write(interval).unwrap());
            fs::write(folder.path().join(place.to_string()), writer.finish().unwrap()).unwrap();
        }
        Self(folder)
    }

    /// `@` stands for the folder.
    fn output(&self, line: &str) -> String {
        fn parse<T: Args>(words: &[&str]) -> T {
            let matches = T::augment_args(Command::new("test")).try_get_matches_from(words);
            T::from_arg_matches(&matches.unwrap()).unwrap()
        }
        let folder = format!("{}/", self.0.path().display());
        let line = format!("{line} --output @out").replace('@', &folder);
        let words = Vec::from_iter(line.split_whitespace());
        let outcome = match words[0] {
            "report" => report::run(parse(&words)),
            "compare" => compare::run(parse(&words)),
            _ => export::run(parse(&words)),
        };
        outcome.unwrap_or_else(|error| panic!("{line}: {error:#}"));
        String::from_utf8_lossy(&fs::read(folder + "out").unwrap()).into_owned()
    }

    /// Returns the redacted report.
    #[track_caller]
    fn assert_same_findings(&self, arguments: &str) -> Value {
        let [real, redacted] = ["", "--redact"].map(|option| {
            let text = self.output(&format!("report {arguments} --format json {option}"));
            serde_json::from_str::<Value>(&text).unwrap()
        });
        let [expected, found] = [&real, &redacted].map(|report| findings("", report));
        let differences = Vec::from_iter(expected.symmetric_difference(&found).take(10));
        assert!(expected.len() > 100 && differences.is_empty(), "{arguments}: {differences:#?}");
        redacted
    }
}

/// Every figure and conclusion of a report, with its path.
fn findings(path: &str, value: &Value) -> BTreeSet<String> {
    let is_conclusion = ["/cause", "/kind", "/pattern", "/access", "/role", "/state"]
        .iter()
        .any(|field| path.ends_with(field))
        || path.contains("/advice/") && path.ends_with("/id");
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, own)| findings(&format!("{path}/{name}"), own)).collect()
        }
        Value::Array(_) if path == "/quality/notes" => BTreeSet::new(),
        Value::Array(items) => {
            (0..).zip(items).flat_map(|(at, own)| findings(&format!("{path}/{at}"), own)).collect()
        }
        Value::String(_) if !is_conclusion => [path.to_owned()].into(),
        _ => [format!("{path} {value}")].into(),
    }
}

fn of_scene(scene: Scene) -> Recording {
    (scene.trace.header().clone(), scene.closed)
}

/// A rank of a Slurm job on a logical volume, and a rank in a pod. Both jobs span two nodes.
fn tenants(node: u32) -> Recording {
    let selection = Selection { every_process: true, ..Selection::default() };
    let mut scene = Scene::on(&format!("node{node}"), selection);
    scene.open.devices.get_mut(&DISK).unwrap().name = "team-data".into();
    let container = "ab".repeat(32);
    let cgroups = ["/slurm/job_4711/step_0".into(), format!("/kubepods/pod{POD_UID}/{container}")];
    let names = [(POD_UID.into(), format!("team/trainer-{node}")), (container, "torch".into())];
    scene.open.workload_names.extend(names);
    for (pid, cgroup) in [100, 200].into_iter().zip(cgroups) {
        scene.process(pid, 1, "python").cgroup = Some(cgroup);
        scene.process(pid + 1, pid, "worker");
        scene.open.ranks.insert(id(pid), node);
        scene.open.world_sizes.insert(id(pid), 2);
        scene.open.rendezvous.insert(id(pid), format!("head-{pid}:29500"));
    }
    for _ in 0..24 {
        for (gpu, pid) in [(0, 100), (1, 200)] {
            scene.hold(pid, gpu, 30_000);
            scene.step(pid, &[pid + 1], gpu, if gpu == node { 0.95 } else { 0.1 });
            scene.read(pid + 1, &[DISK], 20, 12_000_000);
        }
        scene.close();
    }
    of_scene(scene)
}

/// With the marker in all text that is not on the list.
fn marked((header, intervals): Recording) -> Recording {
    let mark = |field: &str, text: &str| match text.parse::<SocketAddr>() {
        _ if Aliases::keeps(field) => text.to_owned(),
        Ok(address) => format!("{MARKED_IP}:{}", address.port()),
        Err(_) if field.ends_with(".key") => text.to_owned(),
        Err(_) => format!("{text}/{MARKER}"),
    };
    let intervals = intervals.iter().map(|interval| replace_in_interval(interval, &mark).unwrap());
    (replace_text(json!(header), &mark).unwrap(), intervals.collect())
}

fn has_marker(text: &str) -> bool {
    text.contains(MARKER) || text.contains(MARKED_IP)
}

/// The check reads `Debug`, which shows all text whether or not serde does.
#[test]
fn no_text_field_of_the_model_gets_through_unless_it_is_on_the_list() {
    let (redaction, hidden) = (Redaction::default(), RefCell::new(BTreeSet::new()));
    let clear_listed = |field: &str, text: &str| {
        if Aliases::keeps(field) {
            return "listed".into();
        }
        hidden.borrow_mut().insert(field.to_owned());
        text.to_owned()
    };
    // Enough for each variant of an enum within each variant of another.
    for specimen in (0..128).map(Specimen) {
        let (mut line, mut tables) = (Line::deserialize(specimen).unwrap(), Interval::default());
        line.add_rows(&mut tables, &mut |_| ()).unwrap();
        let interval = joined(tables, *line.interval.unwrap());
        let interval = replace_in_interval(&interval, &clear_listed).unwrap();
        let header = json!(Header::deserialize(specimen).unwrap());
        let header: Header = replace_text(header, &clear_listed).unwrap();
        assert!(has_marker(&format!("{header:?}")) && has_marker(&format!("{interval:?}")));
        let redacted = (redaction.header(&header).unwrap(), redaction.interval(&interval).unwrap());
        assert!(!has_marker(&format!("{redacted:?}")), "{redacted:#?}");
    }
    for field in ["Header.host", "WaitTarget.peer", "CpuPool.quota.cgroup", "FilePath.within.1"] {
        assert!(hidden.borrow().contains(field), "{field} is not in {hidden:?}");
    }
}

#[test]
fn no_output_has_a_marker() {
    let [store, ranks] =
        ["v2/boto3-stalled", "v2/torchrun-slow-rank-stalled"].map(stored_recording);
    let recordings = [store, ranks, of_scene(Scene::fabric()), tenants(0), tenants(1)];
    let folder = Folder::with(&recordings.map(marked));
    let mut lines = vec!["export @2 --format fio".to_owned(), "export @3 --format fio".into()];
    lines.extend((0..4).map(|file| format!("export @{file} --format perfetto")));
    for command in
        ["report @0", "report @1", "report @2", "report @3", "report @3 @4", "compare @0 @3"]
    {
        lines.extend(["text", "json", "html"].map(|format| format!("{command} --format {format}")));
    }
    for line in lines {
        assert!(has_marker(&folder.output(&line)), "{line}");
        let redacted = folder.output(&format!("{line} --redact"));
        assert!(!has_marker(&redacted) && !redacted.contains(POD_UID), "{line}: {redacted}");
        assert!(line.starts_with("export") || redacted.contains("What a vendor needs"), "{line}");
    }
}

#[test]
fn what_a_vendor_needs_is_kept() {
    let (header, mut intervals) = of_scene(Scene::fabric());
    intervals[0].devices.values_mut().for_each(|device| device.kernel_name = device.name.clone());
    let report = Folder::with(&[(header, intervals)]).assert_same_findings("@0").to_string();
    for kept in ["nqn.2026-01.test:data", "nqn.2026-01.test:host", "\"S1\"", "nvme0c1n1"] {
        assert!(report.contains(kept), "{kept}");
    }
    assert!(!report.contains("192.0.2."));
}

#[test]
fn real_jobs_keep_their_figures_and_their_advice() {
    for name in stored_names(STORED_V2).iter().filter(|name| !name.ends_with("-mild")) {
        println!("{name}");
        Folder::with(&[stored_recording(name)]).assert_same_findings("@0");
    }
}

#[test]
fn jobs_are_grouped_as_before_and_an_alias_is_the_same_on_every_node() {
    let folder = Folder::with(&[tenants(0), tenants(1)]);
    let report = folder.assert_same_findings("@0 @1");
    let jobs = report["jobs"].as_array().unwrap();
    assert!(jobs.len() == 2 && jobs.iter().all(|job| job["hosts"] == json!(["host-1", "host-2"])));
    assert_eq!(report["mounts"][0]["path"], report["mounts"][1]["path"]);
    assert_eq!(report, folder.assert_same_findings("@1 @0"));
}

#[test]
fn selectors_take_real_names() {
    let folder = Folder::with(&[tenants(0)]);
    for (selector, pid) in [
        ("--job 4711", 100),
        ("--cgroup /slurm --device team-data", 100),
        ("--pod team/trainer-0 --from +2s", 200),
        ("--container abab", 200),
    ] {
        let report = folder.assert_same_findings(&format!("@0 {selector}"));
        let pids =
            Vec::from_iter(report["jobs"].as_array().unwrap().iter().map(|job| &job["pids"]));
        assert_eq!(pids, [&json!([pid])], "{selector}");
        let page = folder.output(&format!("report @0 {selector} --redact --format html"));
        assert!(["team", "job 4711", "abab", "slurm"].iter().all(|name| !page.contains(name)));
    }
}
