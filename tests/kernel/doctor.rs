//! `stallscope doctor`.

use serde_json::json;
use stallscope_tests::*;

fn status_of(node: &Report, check: &str) -> serde_json::Value {
    node.row("checks", "name", check)["status"].clone()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn maps_a_mount_to_its_device_and_tries_the_probes() {
    let disk = LoopDevice::in_memory(16);
    let mount = Mount::ext4(&disk);
    let node = Report::parse(&run(&mut stallscope("doctor --format json --nvml-lib /no/such.so")));
    assert_eq!(
        node.row("mounts", "path", mount.0.path().to_str().unwrap())["device/name"],
        disk.name
    );
    assert_eq!(
        json!(["Kernel", "Probes", "GPUs"].map(|check| status_of(&node, check))),
        json!(["ok", "ok", "missing"])
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn throttle_time_is_null_exactly_where_the_probe_is_refused() {
    let node = Report::parse(&run(&mut stallscope("doctor --format json")));
    let disk = LoopDevice::in_memory(8);
    let report = Tracer::around(&format!("--device {}", disk.name), &disk.dd(0, 10));
    let expected = if status_of(&node, "Throttling") == "ok" { json!(0) } else { json!(null) };
    assert_eq!(report["total/read/layers_us/throttle"], expected);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_privileges_reports_the_rest() {
    let doctor = format!("{} doctor --format json", stallscope("").get_program().display());
    let node = Report::parse(&sh(&format!("setpriv --bounding-set=-all --inh-caps=-all {doctor}")));
    assert_eq!(
        json!(["Kernel", "Probes"].map(|check| status_of(&node, check))),
        json!(["ok", "unknown"])
    );
    assert!(
        node.row("checks", "name", "Probes")["fix"].to_string().contains("sudo")
            && !node.rows("mounts").is_empty()
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fails_where_tracing_would() {
    let output = shell(format!(
        "unshare --pid --fork --mount-proc {} doctor",
        stallscope("").get_program().display()
    ))
    .output()
    .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.code() == Some(1)
            && text.contains("FAILED   PID namespace")
            && text.contains("Fix: Run it on the host"),
        "{text}"
    );
}
