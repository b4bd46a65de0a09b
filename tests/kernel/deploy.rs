//! The systemd unit of deploy/.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::json;
use stallscope_tests::*;
use tempfile::TempDir;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn systemd_verifies_the_unit_and_its_capabilities_are_enough() {
    let (unit, folder) =
        (in_repository("deploy/systemd/stallscope.service"), TempDir::new().unwrap());
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(stallscope("").get_program(), folder.path().join("stallscope")).unwrap();
    let verify =
        r#"mount --bind "$0" /usr/local/bin; exec systemd-analyze verify --man=no "$1" 2>&1"#;
    assert_eq!(
        run(Command::new("unshare")
            .args(["-m", "sh", "-ec", verify])
            .arg(folder.path())
            .arg(&unit)),
        ""
    );

    let (disk, gpus, unit) = (
        SlowDisk::parallel(ms(10)),
        SimulatedGpus::new(json!({"gpus": 1})),
        fs::read_to_string(unit).unwrap(),
    );
    let _job = Running::start(shell(gpus.loader(&disk, "")).env("RANK", "5"));
    gpus.wait_for_first_step(0);
    let granted = unit
        .lines()
        .find_map(|line| line.strip_prefix("AmbientCapabilities="))
        .unwrap()
        .to_lowercase()
        .replace("cap_", "+")
        .replace(' ', ",");
    let limits = format!(
        "--reuid=65534 --regid=65534 --clear-groups --no-new-privs --inh-caps=-all,{granted} --ambient-caps={granted} --bounding-set=-all,{granted}"
    );
    let mut command = Command::new("setpriv");
    command
        .args(limits.split(' '))
        .args(["./stallscope", "serve", "-i", "1s", "--record-dir", "box", "--nvml-lib"])
        .arg(gpus.folder().join("libnvidia-ml.so.1"));
    command.env("NVML_DOUBLE_DIR", gpus.folder()).current_dir(&folder);
    let agent = Agent::start(command);
    agent.wait_for("stall_seconds_total", &["storage"], |stalled_s| stalled_s > 0.5);
    agent.stop();
    let report = Report::parse(&run(stallscope("report -f json").arg(folder.path().join("box"))));
    assert_eq!(
        (&report["verdict/cause"], &report["jobs/0/ranks/0/rank"]),
        (&json!("storage"), &json!(5))
    );
}
