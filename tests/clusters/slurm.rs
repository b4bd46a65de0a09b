//! An ordinary user's job on Debian's Slurm, on two nodes that share no filesystem.

use std::thread;

use serde_json::json;
use stallscope_tests::*;
use tempfile::TempDir;

use crate::guest::Guest;

/// Starts Slurm, and the agent by its own unit. Each read of /dev/mapper/data takes `delay_ms`.
fn set_up(node: &mut Guest, number: u8, delay_ms: u32) {
    node.logs = "tail -n 30 /var/log/slurm*.log /run/agent.log /tmp/slurm-*.out";
    let [start, unit, loader, nvml] = [
        in_repository("tests/clusters/start-slurm"),
        in_repository("deploy/systemd/stallscope.service"),
        built("sample-loader"),
        built("libnvml_double.so"),
    ]
    .map(|path| path.display().to_string());
    let program = stallscope("").get_program().display().to_string();
    node.sh(&format!(
        r#"cp '{program}' /usr/local/bin/stallscope; cp '{loader}' /usr/local/bin; cp '{nvml}' /usr/lib/libnvidia-ml.so.1
        mkdir -m 777 /run/gpus; echo '{{"gpus": 1}}' > /run/gpus/scenario.json
        modprobe dm-delay; truncate -s 64M /run/data
        DM_DISABLE_UDEV=1 dmsetup create data --table "0 131072 delay $(losetup --find --show /run/data) 0 {delay_ms}"
        chmod a+r /dev/mapper/data
        cd /run/systemd/system; cp '{unit}' .; mkdir stallscope.service.d
        printf '[Service]\nEnvironment=STALLSCOPE_OPTIONS=--user-socket NVML_DOUBLE_DIR=/run/gpus\nStandardOutput=append:/run/agent.log\n' > stallscope.service.d/test.conf
        '{start}' {number}; systemctl start stallscope"#
    ));
    node.wait_for("cat /run/agent.log", |log| log.contains("tracing all processes"));
}

fn as_user(script: &str) -> String {
    format!(
        "cd /tmp; exec {} env -i PATH=/usr/local/bin:/usr/bin:/bin NVML_DOUBLE_DIR=/run/gpus sh -ec '{script}'",
        setpriv(USER)
    )
}

#[test]
#[ignore = "needs guests: run `cargo xtask test --long`"]
fn one_command_by_the_jobs_owner_names_the_slow_node_and_any_that_fails_or_hangs() {
    let folder = TempDir::new().unwrap();
    let cable = folder.path().join("cable");
    let end = |is_server| {
        format!("stream,server={is_server},addr.type=unix,addr.path={}", cable.display())
    };
    let mut first = Guest::boot(1, &end("on"));
    wait_until("the first guest listens", || cable.exists());
    let mut second = Guest::boot(2, &end("off"));
    thread::scope(|threads| {
        threads.spawn(|| set_up(&mut first, 1, 0));
        set_up(&mut second, 2, 200);
    });
    first.wait_for("sinfo --noheader --format='%D %t'", |nodes| nodes == "2 idle");
    // It takes every CPU of both nodes.
    let job = first.sh(&as_user(
        "sbatch --parsable --nodes=2 --exclusive --wrap \"srun --ntasks=2 sample-loader --data /dev/mapper/data --batch 4 --step 200ms\"",
    ));
    for node in [&mut first, &mut second] {
        node.wait_for("wc -l < /run/gpus/busy-0", |steps| {
            steps.parse().is_ok_and(|steps: u32| steps > 1)
        });
    }

    let trace =
        |options: &str| as_user(&format!("stallscope trace --job {job} --all-nodes {options}"));
    let text = first.sh(&trace("-d 20s -i 1s --record run"));
    println!("{text}");
    assert!(text.contains("all ranks wait for rank 1") && text.contains("node2"), "{text}");
    let report = Report::parse(&first.sh(&as_user("stallscope report run --format json")));
    assert_eq!(
        json!([
            report["verdict/cause"],
            report["verdict/partial"],
            report["verdict/host"],
            report["jobs/0/id"]
        ]),
        json!(["storage", false, "node2", job])
    );
    assert_eq!(report.row("cluster/stragglers", "host", "node2")["rank"], 1);
    // Two workers each take 800 ms for a batch, and a step takes 200 ms.
    assert_close("the stall", report.number("verdict/storage_stall"), 0.5, 0.16);
    assert_eq!(second.sh("ls /tmp/run 2>/dev/null || echo none"), "none");

    // Ctrl-C ends it early, with a whole recording of each node.
    let text = first.sh(&format!(
        "({}) > /run/early 2>&1 & until grep -q 'tracing every node' /run/early; do sleep 1; kill -0 $!; done
        sleep 3; kill -INT $!; wait $! || echo failed; cat /run/early",
        trace("-d 30m -i 1s").replace("-ec 'stallscope", "-ec 'exec stallscope")
    ));
    assert!(
        text.contains("2 nodes")
            && !["failed", "left out", "cut short"].iter().any(|word| text.contains(word)),
        "{text}"
    );

    for (fault, reason) in [
        ("systemctl stop stallscope", "serve --user-socket"),
        ("kill -STOP $(systemctl show -P MainPID slurmd)", "its trace"),
    ] {
        second.sh(fault);
        let (status, text) = first.outcome(&trace("-d 5s -i 1s"));
        let line = text.lines().find(|line| line.contains("node2 is left out")).unwrap_or_default();
        println!("{line}");
        assert!(status == 1 && line.contains(reason) && text.contains("Traced job"), "{text}");
    }
    assert_eq!(first.sh(&format!("squeue --noheader --jobs={job} --format=%T")), "RUNNING");
}
