//! The unit of deploy/, under the guest's systemd.

use std::fs;

use serde_json::json;
use stallscope_tests::{guest::*, *};

/// The unit's default.
const PORT: u16 = 9843;
/// What the unit writes to or runs from, and the guest has read-only.
const DIRECTORIES: &str = "/tmp /var/tmp /var/lib /usr/local/bin";
const UNIT: &str = "/run/systemd/system/stallscope.service";

fn install(gpus: &SimulatedGpus) -> Undo {
    let (folder, unit) =
        (gpus.folder().display(), in_repository("deploy/systemd/stallscope.service"));
    // Copied first, since the checkout may be under one of those directories, or a hidden home.
    run(shell(format!(
        r#"cp "$0" {folder}/stallscope; cp "$1" {folder}/nvml.so; cp "$2" {UNIT}; mkdir {UNIT}.d"#
    ))
    .arg(stallscope("").get_program())
    .args([built("libnvml_double.so"), unit]));
    let additions = format!(
        "[Service]\nEnvironment=NVML_DOUBLE_DIR={folder} LD_LIBRARY_PATH=/usr/local/bin\nStandardOutput=append:{folder}/log\n"
    );
    fs::write(format!("{UNIT}.d/test.conf"), additions).unwrap();
    set_up(
        &format!(
            "for directory in {DIRECTORIES}; do mount -t tmpfs none $directory; done
            mv {folder}/stallscope /usr/local/bin; mv {folder}/nvml.so /usr/local/bin/libnvidia-ml.so.1
            systemctl daemon-reload"
        ),
        &format!("systemctl stop stallscope; rm -rf {UNIT} {UNIT}.d; umount {DIRECTORIES}"),
    )
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn the_hardened_service_sees_the_fabric_the_gpu_and_the_rank() {
    assert_in_guest();
    let (_fabric, gpus) = (Fabric::new("tcp", 0), SimulatedGpus::new(json!({"gpus": 1})));
    let _job =
        Running::start(shell(gpus.loader(&Fabric::namespace(), "--workers 1")).env("RANK", "5"));
    gpus.wait_for_first_step(0);
    let _installed = install(&gpus);
    sh("systemctl start stallscope");
    wait_until("the service judges the job", || {
        let log = fs::read_to_string(gpus.folder().join("log")).unwrap_or_default();
        assert_eq!(sh("systemctl show -P SubState stallscope"), "running", "{log}");
        get(PORT, "/metrics")
            .is_ok_and(|(_, page)| page.contains("\nstallscope_stall_seconds_total{"))
    });
    let (_, page) = get(PORT, "/metrics").unwrap();
    let paths = page
        .lines()
        .filter(|line| line.starts_with("stallscope_nvme_path_up{") && line.ends_with(" 1"));
    assert_eq!(paths.count(), 2, "{page}");
    let pid = sh("systemctl show -P MainPID stallscope").parse().unwrap();
    assert_ne!(procfs::process::Process::new(pid).unwrap().status().unwrap().euid, 0);
    assert_eq!(sh("systemctl stop stallscope; systemctl show -P Result stallscope"), "success");

    let report = Report::parse(&sh("/usr/local/bin/stallscope report -f json /var/lib/stallscope"));
    assert_eq!(report["jobs/0/ranks/0/rank"], 5, "{report:?}");
    assert_eq!(report["slowest/0/nqn"], NQN, "{report:?}");
    assert!(report.device("nvme0c0n1")["nvme/temperature_c"].is_null(), "the target has no sensor");
}
