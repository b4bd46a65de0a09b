//! Real recordings of several nodes, which are all this one under other names.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::json;
use stallscope_tests::*;

/// Slurm's commands, ssh and sudo, for nodes whose GPUs are the folders of their names.
const STAND_INS: [(&str, &str); 4] = [
    ("squeue", "echo 4711 'node[0-2]'"),
    ("scontrol", "printf 'node0\\nnode1\\nnode2\\n'"),
    ("sudo", "shift; exec \"$@\""),
    // The nodes start apart, and each sees only its own part of the job.
    (
        "ssh",
        r#"node=$4; shift 4; sleep "${node#node}"; export STALLSCOPE_HOST=$node NVML_DOUBLE_DIR=$PWD/$node LD_LIBRARY_PATH=$PWD/$node
        exec sh -c "$(echo "$@" | sed "s,--job 4711,--pid $(cat $node.pid),")""#,
    ),
];

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_slurm_recipe_gives_one_report_that_names_the_slow_node() {
    let (recordings, root) = (Recordings::default(), Cgroup::create());
    let job_cgroup = root.descendants("job_4711");
    let nodes = [0, 1, 2].map(|index| {
        let (disk, gpus) = (
            SlowDisk::parallel(ms(if index == 1 { 15 } else { 0 })),
            SimulatedGpus::new(json!({"gpus": 1})),
        );
        let job = Running::start(
            job_cgroup[0]
                .shell(&gpus.loader(&disk, "--batch 4"))
                .envs([("RANK", index.to_string()), ("WORLD_SIZE", "3".into())]),
        );
        gpus.wait_for_first_step(0);
        std::os::unix::fs::symlink(gpus.folder(), recordings.path(&format!("node{index}")))
            .unwrap();
        fs::write(recordings.path(&format!("node{index}.pid")), job.pid().to_string()).unwrap();
        (job, disk, gpus)
    });
    for (name, script) in STAND_INS {
        fs::write(recordings.path(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(recordings.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    std::os::unix::fs::symlink(stallscope("").get_program(), recordings.path("stallscope"))
        .unwrap();
    let (mut recipe, from_ns) =
        (Command::new(in_repository("deploy/slurm/trace-job")), monotonic_ns());
    recipe
        .args(["4711", "15s", "out"])
        .current_dir(recordings.path(""))
        .env("PATH", format!("{}:/usr/bin:/bin", recordings.path("").display()));
    let text = run(recipe.env_remove("SUDO_UID"));
    assert!(
        text.contains("all ranks wait for rank 1")
            && text.contains("Only 1 of 3 nodes waits for data"),
        "{text}"
    );

    let report = recordings.json("report out");
    assert_eq!(
        (report.rows("jobs").len(), &report["verdict/partial"], &report["cluster/pattern"]),
        (1, &json!(false), &json!("nodes"))
    );
    assert_eq!(report.row("cluster/stragglers", "host", "node1")["rank"], 1);
    assert_close(
        "the stall",
        report.number("verdict/storage_stall"),
        1.0 - nodes[1].2.busy_share(0, from_ns..monotonic_ns()),
        0.2,
    );
    let alone = [0, 1, 2].map(|index| recordings.json(&format!("report out --host node{index}")));
    assert_eq!(
        report.count("total/read/ios"),
        alone.iter().map(|own| own.count("total/read/ios")).sum::<u64>()
    );
    let started = |report: &Report| humantime::parse_rfc3339(report.text("started_at")).unwrap();
    let apart = started(&alone[2]).duration_since(started(&report)).unwrap().as_secs_f64();
    assert!(
        alone[0]["verdict/partial"] == true
            && (report.number("cluster/nodes/2/offset_s") - apart).abs() < 0.002
            && apart > 1.0
    );
    for (limits, status) in [
        ("out --max-stall 10%", 3),
        ("out --max-p99 5ms", 3),
        ("out --max-stall 95% --max-p99 1s", 0),
        ("out --host node0,node2 --max-stall 95%", 1),
    ] {
        let found = recordings.outcome(&format!("check {limits}"));
        assert_eq!(found.0, status, "{limits}: {}", found.1);
    }
    assert!(
        recordings.python("page.py", &["out/report.html"])["dark/text"]
            .to_string()
            .contains("Straggling ranks")
    );
}
