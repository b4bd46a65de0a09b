//! The pages in Chromium, on stored recordings that are edited to stand for other setups.
//!
//! page.py fails any page that overflows a window of 360 pixels, or that uses the network.

#[path = "../../src/bin/bench/generate.rs"]
mod generate;

use std::fs;

use serde_json::{Value, json};
use stallscope_tests::*;

const POD_UID: &str = "0f5a3c1e-7b2d-4e69-a8c4-91d0e6b7f253";
const NQN: &str = "nqn.2026-01.com.example:subsystem-with-the-training-data-of-a-large-model";

fn page(recordings: &Recordings, command: &str, uses: &[&str]) -> Report {
    recordings.text(&format!("{command} --output page.html"));
    recordings.python("page.py", &[&["page.html"], uses].concat())
}

fn texts(seen: &Report, list: &str) -> Vec<String> {
    serde_json::from_value(seen.non_null(list).clone()).unwrap()
}

#[track_caller]
fn assert_shows(seen: &Report, expected: &[&str]) {
    let text = seen.text("dark/text");
    expected.iter().for_each(|words| assert!(text.contains(words), "{words} in {text}"));
}

/// The values of a map, or the items of a list, if the line has one there.
fn members<'a>(line: &'a mut Value, pointer: &str) -> Vec<&'a mut Value> {
    match line.pointer_mut(pointer) {
        Some(Value::Object(map)) => map.values_mut().collect(),
        Some(Value::Array(list)) => list.iter_mut().collect(),
        _ => Vec::new(),
    }
}

#[test]
#[ignore = "needs Chromium: run `cargo xtask test`"]
fn a_long_recording_zooms_by_touch_and_each_pixel_says_what_it_shows() {
    let recordings = Recordings::default();
    let template =
        generate::Template::read(&in_repository("tests/stored/rare-500-ms-reads.jsonl.zst"));
    template.write(&recordings.path("run"), 0, 1, 900_000_000_000);
    let seen = page(&recordings, "report run", &["hover", "touch"]);

    let [coloured, blank] = ["hover/coloured", "hover/blank"].map(|list| texts(&seen, list));
    assert!(coloured.len() > 900 && blank.len() > 900, "{} {}", coloured.len(), blank.len());
    for tip in coloured {
        let (count, rest) = tip.split_once(' ').unwrap();
        assert!(
            count.parse().is_ok_and(|count: u32| count > 0) && rest.starts_with("read"),
            "{tip}"
        );
    }
    blank.iter().for_each(|tip| assert!(tip.starts_with("no reads took"), "{tip}"));

    let [all, tapped, dragged, spread, pinched] = ["all", "tapped", "dragged", "spread", "pinched"]
        .map(|gesture| seen.number(&format!("touch/{gesture}")));
    assert!(tapped == all && seen.text("touch/tip").contains("took"), "{}", seen["touch"]);
    assert_close("after a drag across half", dragged, all / 2.0, 0.05);
    assert_close("after the fingers part", spread, dragged / 2.0, 0.05);
    assert_close("after they close again", pinched, dragged, 0.05);
}

#[test]
#[ignore = "needs Chromium: run `cargo xtask test`"]
fn a_checkpoint_to_nfs_from_a_pod_shows_its_writes() {
    let recordings = Recordings::default();
    recordings.of_stored("run", "v2/save-torch-stalled", |line| {
        for mount in members(line, "/interval/mounts") {
            if mount["filesystem"] == "fuse" {
                *mount = json!({"path": "/mnt/checkpoints", "filesystem": "nfs4", "source": "filer.example:/ml"});
            }
        }
        if let Some(names) = line.pointer_mut("/interval/workload_names") {
            names[POD_UID] = json!("research/pretraining-of-a-large-model-worker-0");
        }
        for owner in members(line, "/owners/facts") {
            if let Some(cgroup) = owner.pointer_mut("/process/cgroup") {
                *cgroup = json!(format!("/kubepods/pod{POD_UID}/{}", "ab".repeat(32)));
            }
        }
    });
    let seen = page(&recordings, "report run", &["stall"]);
    assert_shows(
        &seen,
        &["p99 wait for writes on /mnt/checkpoints", "research/pretraining", "nfs4"],
    );
    let tips = texts(&seen, "stall/Waits for writes");
    assert!(tips.len() > 100 && tips.iter().all(|tip| tip.contains(" wait")), "{tips:?}");

    let redacted = recordings.text("report run --redact --format html");
    assert!(redacted.contains("namespace-1/pod-1") && redacted.contains("What a vendor needs"));
    assert!(["research", "filer", "/mnt", POD_UID].iter().all(|name| !redacted.contains(name)));
}

#[test]
#[ignore = "needs Chromium: run `cargo xtask test`"]
fn a_cut_recording_over_nvme_of_warns_first_and_keeps_its_nqn_when_redacted() {
    let recordings = Recordings::default();
    recordings.of_stored("run", "v2/slow-disk-many-workers", |line| {
        for device in members(line, "/interval/devices") {
            device["transport"] = json!("tcp");
            device["nvme"] = json!({
                "controller": "nvme0", "nsid": 1, "serial": "S6EWNX0R", "nqn": NQN, "state": "live",
                "address": "traddr=192.0.2.7,trsvcid=4420",
            });
        }
    });
    let whole = fs::read(recordings.path("run")).unwrap();
    fs::write(recordings.path("cut"), &whole[..whole.len() * 3 / 4]).unwrap();
    let seen = page(&recordings, "report cut --redact", &[]);
    assert!(seen.text("light/text").starts_with("Warning: the recording was cut short"));
    assert_shows(&seen, &[NQN, "Slowest commands", "on host-1", "What a vendor needs"]);
    assert!(!seen.text("light/text").contains("192.0.2.7"));
    assert!(recordings.text("report cut --format html").contains("192.0.2.7"));
}

#[test]
#[ignore = "needs Chromium: run `cargo xtask test`"]
fn many_nodes_whose_names_differ_only_at_the_front_have_their_own_labels() {
    let recordings = Recordings::default();
    let hosts = Vec::from_iter((0..12).map(|node| format!("gpu{node:02}.rack-7.cluster.example")));
    for (node, host) in hosts.iter().enumerate() {
        let stored = if node == 5 { "slow-disk" } else { "hidden-by-prefetching" };
        recordings.of_stored(&format!("{node}.jsonl"), stored, |line| {
            if let Some(header) = line.get_mut("header") {
                header["host"] = json!(host);
                header["started_unix_ns"] = json!(1_800_000_000_000_000_000_u64);
            }
        });
    }
    let seen = page(&recordings, "report .", &[]);
    let drawn = texts(&seen, "light/drawn");
    assert!(hosts.iter().all(|host| drawn.contains(host)), "{drawn:?}");
    assert_shows(&seen, &[&format!("{}: Read latency", hosts[5])]);
}

/// The section is a unit test's snapshot, so that its shares are known.
#[test]
#[ignore = "needs Chromium: run `cargo xtask test`"]
fn the_flame_graph_gives_details_and_zooms() {
    let recordings = Recordings::default();
    recordings.of_stored("run", "slow-disk", |_| ());
    let snapshot =
        "stallscope-user/src/render/html/snapshots/stallscope__render__html__tests__code.snap";
    let snapshot = fs::read_to_string(in_repository(snapshot)).unwrap();
    let code = &snapshot[snapshot.find("<section").unwrap()..];
    let page = recordings.text("report run --format html");
    fs::write(recordings.path("page.html"), page.replace("</header>", &format!("</header>{code}")))
        .unwrap();
    let seen = recordings.python("page.py", &["page.html", "flame"]);

    assert_eq!(
        seen.text("flame/details"),
        "recv_into, /usr/lib/python3.12/socket.py:49: 10% of the job's time (10% network)"
    );
    for (taps, share) in [1.0 / 6.0, 1.0, 1.0 / 6.0].into_iter().enumerate() {
        assert_close("the box's width", seen.number(&format!("flame/widths/{taps}")), share, 0.03);
    }
    let legend = texts(&seen, "flame/fills");
    let is_used =
        Vec::from_iter(legend.iter().map(|colour| seen.text("flame/fill").contains(colour)));
    assert_eq!(is_used, [false, false, true, false, false], "{}", seen["flame"]);
    assert_shows(&seen, &["running storage network lock sleeping", "<img src=x>"]);
    assert_eq!(seen["light/injected"], 0);
}
