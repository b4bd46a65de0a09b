//! What `serve` and a recording say of real NVMe paths.

use serde_json::json;
use stallscope_tests::{guest::*, *};

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_lost_path_fires_its_alert_and_shows_on_the_dashboard() {
    assert_in_guest();
    let (fabric, agent) = (Fabric::new("tcp", 0), Agent::start(stallscope("serve --interval 1s")));
    let prometheus = Prometheus::scraping(&agent);
    read(&Fabric::namespace(), 50);
    prometheus.wait_for("count(stallscope_nvme_path_up == 1) == 2");
    let reads = r#"stallscope_device_latency_seconds_count{device=~"nvme0c.n1",op="read"}"#;
    prometheus.wait_for(&format!("count({reads} >= 20) == 2"));
    prometheus.wait_for_dashboard(|query| query.contains("nvme"));
    fabric.set_port(2, false);
    prometheus
        .wait_for(r#"ALERTS{alertname="NvmePathDown",alertstate="firing",device="nvme0c1n1"}"#);
    assert_eq!(agent.sum("nvme_path_up", &["nvme0c0n1"]), 1.0);
    assert!(agent.sum("nvme_events_total", &[]) >= 1.0);
    fabric.set_port(2, true);
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_recording_names_the_slowest_commands_as_the_target_would() {
    assert_in_guest();
    let (_fabric, recordings) = (Fabric::new("tcp", 0), Recordings::default());
    let block_bytes: u64 = sh("cat /sys/block/nvme0n1/queue/logical_block_size").parse().unwrap();
    let mut tracer =
        Tracer::spawn(&mut recordings.command("trace -f json --device nvme0n1 --record run"));
    let reader = finish(&mut shell(format!("exec {}", Fabric::namespace().dd(300, 1))));
    let live = tracer.stop();
    assert_eq!(recordings.json("report run").0, live.0);
    let slowest = live.row("slowest", "pid", reader);
    let found = ["nqn", "nsid", "lba", "status"].map(|field| slowest[field].clone());
    assert_eq!(found, [json!(NQN), json!(1), json!(300 * 4096 / block_bytes), json!("success")]);
}
