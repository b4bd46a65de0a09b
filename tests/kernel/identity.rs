//! Slurm jobs, pods and containers, in cgroups and log directories named as theirs are.

use std::{fs, process::Command};

use serde_json::json;
use stallscope_tests::*;
use tempfile::TempDir;

/// Stands in for /var, in the tracer's own mount namespace.
pub struct NodeFiles(TempDir);

impl NodeFiles {
    pub fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        ["log/pods", "log/containers"]
            .iter()
            .for_each(|path| fs::create_dir_all(files.0.path().join(path)).unwrap());
        files
    }

    /// The pod `ml/NAME` with the container `main`, below `parent`. `number` makes its UID and id.
    pub fn pod(&self, parent: &Cgroup, name: &str, number: u8, inside: &str) -> Vec<Cgroup> {
        let (uid, id) =
            (format!("0f5a3c1e-7b2d-4e69-a8c4-{number:012}"), format!("{number:02x}").repeat(32));
        fs::create_dir(self.0.path().join(format!("log/pods/ml_{name}_{uid}"))).unwrap();
        fs::write(self.0.path().join(format!("log/containers/{name}_ml_main-{id}.log")), "")
            .unwrap();
        parent.descendants(&format!(
            "kubepods-pod{}.slice/cri-containerd-{id}.scope{inside}",
            uid.replace('-', "_")
        ))
    }

    pub fn around(&self, inner: Command) -> Command {
        let mut command = Command::new("unshare");
        command
            .args(["-m", "sh", "-ec", r#"mount --bind "$0" /var; exec "$@""#])
            .arg(self.0.path())
            .arg(inner.get_program())
            .args(inner.get_args());
        command
            .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .env_remove("SUDO_UID");
        command
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_slurm_job_is_selected_with_its_step_and_ranks() {
    let (disk, gpus, root) =
        (SlowDisk::parallel(ms(5)), SimulatedGpus::new(json!({"gpus": 2})), Cgroup::create());
    let (own, other) = (root.descendants("job_4711/step_3"), root.descendants("job_47110/step_0"));
    let _neighbour = Running::start(&mut other[0].shell(&format!("exec {}", disk.dd(0, 9999))));
    let _job = Running::start(&mut own[0].shell(&gpus.loader(&disk, "--ranks 2 --first-rank 6")));
    gpus.wait_for_first_step(1);
    let report = Tracer::spawn(&mut gpus.tracer("trace -f json -d 2s --job 4711")).wait();
    let workers = report.rows_with("processes", "comm", "data_worker");
    assert!(
        workers.len() == 4
            && workers.iter().all(|row| row["slurm_job"] == "4711"
                && row["slurm_step"] == "3"
                && row.count("rank") == 6 + row.count("gpus/0")),
        "{report:?}"
    );
    assert_eq!(
        (&report["verdict/job"], &report.row("neighbours", "comm", "dd")["slurm_job"]),
        (&json!("4711"), &json!("47110"))
    );
    assert!(run(&mut gpus.tracer("trace -d 1s --job 4711")).contains("rank 7, Slurm job 4711.3"));
    let (status, message) = Recordings::default().outcome("trace --job 471");
    assert!(status == 1 && message.contains("4711, 47110"), "{message}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_slurm_job_whose_cgroup_goes_by_its_sluid_is_found_by_its_number() {
    let (disk, gpus, root) =
        (SlowDisk::parallel(ms(10)), SimulatedGpus::new(json!({"gpus": 1})), Cgroup::create());
    let own = root.descendants("slurmstepd.scope/sEKNKTV3WPV500/step_0");
    let _neighbour = Running::start(&mut shell(format!("exec {}", disk.dd(0, 9999))));
    let _job = Running::start(own[0].shell(&gpus.loader(&disk, "")).env("SLURM_JOB_ID", "4711"));
    gpus.wait_for_first_step(0);
    for name in ["4711", "sEKNKTV3WPV500"] {
        let report =
            Tracer::spawn(&mut gpus.tracer(&format!("trace -f json -d 4s --job {name}"))).wait();
        assert!(
            report.rows_with("processes", "slurm_job", "4711").len() == 3
                && report.rows("processes").len() == 3,
            "{report:?}"
        );
        assert!(
            report.text("verdict/sentence").starts_with("Storage costs job 4711"),
            "{report:?}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn from_within_a_cgroup_namespace_paths_are_the_hosts() {
    let (disk, own, other) = (SlowDisk::parallel(ms(5)), Cgroup::create(), Cgroup::create());
    let (inner, job) = (own.descendants("agent/container"), other.descendants("job_1"));
    let reader = Running::start(&mut job[0].shell(&format!("exec {}", disk.dd(0, 9999))));
    wait_until("it reads", || disk.stats().reads > 20);
    let script = format!(
        "exec unshare --cgroup {} trace -f json -d 500ms --job 1",
        stallscope("").get_program().display()
    );
    let report = Tracer::spawn(&mut inner[0].shell(&script)).wait();
    assert_eq!(report.row("processes", "pid", reader.pid())["cgroup"], job[0].path);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pod_is_waited_for_and_followed_through_a_restart() {
    let (disk, gpus, root, files) = (
        SlowDisk::parallel(ms(10)),
        SimulatedGpus::new(json!({"gpus": 1})),
        Cgroup::create(),
        NodeFiles::new(),
    );
    let (recordings, mut command) =
        (Recordings::default(), gpus.tracer("trace -f jsonl --pod ml/trainer-0 --record"));
    command.arg(recordings.path("run"));
    let mut tracer = Tracer::spawn(&mut files.around(command));
    let other = files.pod(&root, "trainer-01", 9, "");
    let _neighbour = Running::start(&mut other[0].shell(&format!("exec {}", disk.dd(0, 9999))));
    for number in [1, 2] {
        let pod = files.pod(&root, "trainer-0", number, "");
        let job = Running::start(&mut pod[0].shell(&gpus.loader(&disk, "")));
        let is_judged = |job_row: &Report| {
            job_row["pids"] == json!([job.pid()]) && job_row["verdict/cause"] == "storage"
        };
        tracer.wait_for("the pod's job is judged", |line| line.rows("jobs").iter().any(is_judged));
    }
    let report = tracer.stop();
    assert!(
        report
            .nonempty_rows("processes")
            .iter()
            .all(|row| row["pod"] == "ml/trainer-0" && row["container"] == "main"),
        "{report:?}"
    );
    assert_eq!(
        (
            report.rows_with("jobs", "name", "ml/trainer-0").len(),
            &report.row("neighbours", "comm", "dd")["pod"]
        ),
        (2, &json!("ml/trainer-01"))
    );
    assert!(report["verdict/sentence"].to_string().contains("job ml/trainer-0"));
    let second = recordings.json("report run --container containerd://020202");
    assert_eq!(
        (second.rows("jobs").len(), second.rows_with("processes", "comm", "data_worker").len()),
        (1, 2)
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_docker_container_is_selected_by_its_name_or_the_start_of_its_id() {
    let (disk, root, files, id) =
        (SlowDisk::parallel(ms(5)), Cgroup::create(), NodeFiles::new(), "c0ffee12".repeat(8));
    let (container, state) = (
        root.descendants(&format!("docker/{id}")),
        files.0.path().join("lib/docker/containers").join(&id),
    );
    fs::create_dir_all(&state).unwrap();
    fs::write(
        state.join("config.v2.json"),
        json!({"Name": "/loader", "Config": {"Env": ["TOKEN=secret"]}}).to_string(),
    )
    .unwrap();
    let reader = Running::start(&mut container[0].shell(&format!("exec {}", disk.dd(0, 9999))));
    wait_until("it reads", || disk.stats().reads > 20);
    for name in ["loader", "c0ffee12c0ff"] {
        let report = Tracer::spawn(
            &mut files.around(stallscope(&format!("trace -f json -d 500ms --container {name}"))),
        )
        .wait();
        let row = report.row("processes", "pid", reader.pid());
        assert!(
            row["container"] == "loader"
                && row["container_id"] == id
                && !report.0.to_string().contains("secret"),
            "{report:?}"
        );
    }
}
