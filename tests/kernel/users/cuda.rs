//! The CUDA probes in a user's trace.

use std::{
    fs,
    net::Shutdown,
    os::{fd::AsFd, unix::fs::chown},
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::json;
use stallscope_tests::*;

use super::raw_client::{RawClient, open_path, request};
use crate::cuda::{assert_known_calls_are_counted_by, has_changed_code, wait_until_probed};

/// `cuda-job` of `user`, on copies of the doubles that belong to `owner`.
fn cuda_job(node: &UserAgent, user: u32, owner: u32, options: &str) -> Command {
    let folder = node.path(&format!("libraries-{owner}"));
    if !folder.exists() {
        sh(&format!(
            "mkdir {0}; cp {CUDA_DOUBLES}/lib*.so* {0}; chown -R {owner} {0}",
            folder.display()
        ));
    }
    let mut command = node.as_user(user, node.shared(built("cuda-job")));
    command
        .args(options.split_whitespace())
        .env("LD_LIBRARY_PATH", folder)
        .current_dir(node.gpus.folder());
    command
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_call_is_counted_in_a_users_own_library_and_in_the_systems() {
    let node = UserAgent::start("--user-cuda");
    for owner in [USER, 0] {
        let trace = |pid, options: &str| node.trace(&format!("--pid {pid} {options}"));
        assert_known_calls_are_counted_by(
            &node.gpus,
            &mut cuda_job(&node, USER, owner, "--known-calls"),
            trace,
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_probes_take_the_operators_consent_and_reach_no_other_process() {
    for options in ["", "--user-cuda"] {
        let node = UserAgent::start(options);
        let job = Running::start(&mut cuda_job(&node, USER, 0, ""));
        node.gpus.wait_for_first_step(0);
        let mut other = cuda_job(&node, OTHER_USER, 0, "--known-calls");
        let other = Running::start(other.stdin(Stdio::piped()).stdout(Stdio::null()));
        let mut tracer = node.trace(&format!("--pid {}", job.pid()));
        if options.is_empty() {
            wait_until("it says what to ask for", || tracer.messages().contains("add --user-cuda"));
            assert!(!has_changed_code(job.pid()));
        } else {
            wait_until_probed(&tracer);
            wait_until("its code has the probes", || has_changed_code(job.pid()));
        }
        assert!(!has_changed_code(other.pid()));
        tracer.stop();
    }
    let program = stallscope("").get_program().to_owned();
    let serve = format!(
        "setpriv --bounding-set=-sys_admin {} serve --listen 127.0.0.1:0 --user-cuda --user-socket /dev/null",
        program.display()
    );
    assert!(
        String::from_utf8_lossy(&shell(serve).output().unwrap().stderr)
            .contains("needs CAP_SYS_ADMIN")
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_offer_counts_only_for_a_cuda_library_that_the_callers_own_rank_has_mapped() {
    let node = UserAgent::start("--user-cuda");
    // The raw client is root, so to it `USER` is the stranger and the library is the system's.
    let jobs = [0, USER].map(|user| {
        let mut job = cuda_job(&node, user, OTHER_USER, "--known-calls");
        let job = Running::start(job.stdin(Stdio::piped()).stdout(Stdio::null()));
        let maps = format!("/proc/{}/maps", job.pid());
        wait_until("it has its libraries", || {
            fs::read_to_string(&maps).unwrap().contains("libcufile")
        });
        fs::write(node.gpus.folder().join(format!("context-0-{}", job.pid())), "30000000000")
            .unwrap();
        job
    });
    run(node.gpus.tracer("trace -d 1500ms --cuda off --record").arg(node.path("root")));
    let lines = Vec::from_iter(node.recorded("root").lines().map(Report::parse));
    let ids = lines
        .iter()
        .filter(|line| line["type"] == "owners")
        .flat_map(|line| line.rows("owners/owner"));
    let ids = Vec::from_iter(ids.filter_map(|id| id.0.as_u64()));
    let [own, stranger] = jobs
        .each_ref()
        .map(|job| *ids.iter().find(|id| *id % (1 << 22) == u64::from(job.pid())).unwrap());

    let library = node.path(&format!("libraries-{OTHER_USER}/libcuda.so.1"));
    fs::copy(&library, node.path("libcuda.so.1")).unwrap();
    chown(node.path("libcuda.so.1"), Some(0), None).unwrap();
    let mut client = RawClient::connect(&node);
    let pidfd = pidfd_open(Pid::from_child(&jobs[0].0), PidfdFlags::empty()).unwrap();
    client.send(&request(json!({"pids": [1], "has_command": false})), &[pidfd.as_fd()]);
    client.reply().non_null("Ok");
    let ranks = json!({own.to_string(): true, stranger.to_string(): true});
    client.send(&json!({"watch": {"processes": [stranger], "ranks": ranks}}), &[]);
    let offer = |rank: u64, path: &Path| {
        // Within the file's header, where no function is.
        let entries = json!([{"function": "cuLaunchKernel", "offset": 1, "is_stepped": true}]);
        client.send(
            &json!({"library": {"rank": rank, "entries": entries}}),
            &[open_path(path).as_fd()],
        );
    };
    offer(stranger, &library);
    offer(own, &node.path("libcuda.so.1"));
    offer(own, &node.shared(built("cuda-job")));
    offer(own, "/dev/null".as_ref());
    offer(own, &library);
    // So the agent has read the offsets itself.
    wait_until("the last offer is taken", || has_changed_code(jobs[0].pid()));
    assert!(!has_changed_code(jobs[1].pid()));
    client.0.shutdown(Shutdown::Write).unwrap();
    let recorded = client.recording();
    assert!(
        recorded.contains("has not mapped it as a CUDA library")
            && recorded.contains("no regular file")
    );
    assert!(!recorded.contains(&stranger.to_string()));
}
