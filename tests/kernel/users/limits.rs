//! The agent's limits, and clients that are slow, dead or malformed.

use std::{fs::File, os::fd::AsFd, os::unix::fs::chown};

use rustix::process::Signal;
use serde_json::json;
use stallscope_tests::*;

use super::raw_client::{RawClient, open_path, request};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_user_and_the_node_have_their_limits_and_a_dead_client_frees_its_place() {
    let node = UserAgent::start("--user-max-traces 1 --user-max-total 2 --user-max-duration 20s");
    assert!(node.refusal(USER, "-d 21s").contains("at most 20s"));
    assert!(node.refusal(USER, "-i 50ms").contains("--interval from 100ms"));
    let mut own = node.trace("");
    assert!(node.refusal(USER, "").contains("allows each user: 1"));
    let _other = Tracer::spawn(&mut node.client(OTHER_USER, "trace"));
    assert!(node.refusal(OTHER_USER + 1, "").contains("--user-max-total"));
    own.process.signal(Signal::KILL);
    wait_until("its trace is gone", || node.sessions().len() == 1);
    // One after another, each finds the place free.
    (0..3).for_each(|_| _ = node.trace("-d 1ms").wait());

    let node = UserAgent::start("--user-max-duration 1s");
    let mut tracer = node.trace("");
    assert_close("its length", tracer.wait().number("duration_s"), 1.0, 0.5);
    assert!(tracer.messages().contains("ends a user's trace after 1s"), "{}", tracer.messages());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_malformed_or_silent_client_is_told_why_and_disturbs_no_other() {
    let (disk, node) = (LoopDevice::in_memory(8), UserAgent::start(""));
    chown(disk.path(), Some(USER), None).unwrap();
    let (mut tracer, mut silent) =
        (node.trace(&format!("--device {}", disk.name)), RawClient::connect(&node));
    silent.send_bytes(&[200, 0, 0, 0, b'{'], &[]);
    let (file, open) = (open_path("/dev/null"), File::open("/dev/null").unwrap());
    type Sending<'a> = &'a dyn Fn(&RawClient);
    let cases: [(&str, Sending); 9] = [
        ("nor O_PATH", &|client| client.send(&request(json!({})), &[open.as_fd()])),
        ("over 64 KiB", &|client| client.send_bytes(b"GET / HTTP/1.1\r\n\r\n", &[])),
        ("cannot read the request", &|client| client.send_bytes(b"\x02\0\0\0\xff\xfe", &[])),
        ("another protocol", &|client| client.send(&request(json!({"version": 99})), &[])),
        ("--interval from", &|client| client.send(&json!({"version": 1}), &[])),
        ("with a pidfd", &|client| client.send(&request(json!({"pids": [1]})), &[])),
        ("not yours", &|client| client.send(&request(json!({"pids": [1]})), &[file.as_fd()])),
        ("over 64 descriptors", &|client| client.send(&request(json!({})), &[file.as_fd(); 200])),
        ("at most 64 selectors", &|client| {
            client.send(&request(json!({"jobs": vec!["1"; 65]})), &[])
        }),
    ];
    for (reason, send) in cases {
        let mut client = RawClient::connect(&node);
        send(&client);
        let reply = client.reply();
        assert!(reply.text("Err").contains(reason), "{reason}: {reply:?}");
        _ = std::io::copy(&mut client.0, &mut std::io::sink());
    }
    assert!(silent.reply().text("Err").contains("cannot read the request"));
    wait_until("only the first trace is left", || node.sessions().len() == 1);
    let mut babbling = RawClient::connect(&node);
    babbling.send(&request(json!({})), &[]);
    babbling.reply().non_null("Ok");
    babbling.send(&json!({"watch": "nonsense"}), &[]);
    assert!(babbling.recording().lines().last().unwrap().contains("\"end\""));
    (0..500).for_each(|_| drop(RawClient::connect(&node)));

    run(node.as_user(USER, "sh").args(["-c", &disk.dd(0, 50)]));
    assert_eq!(tracer.stop().count("total/read/requests"), 50);
    node.agent.wait_for("ios_total", &[&format!("\"{}\"", disk.name)], |ios| ios == 50.0);
    node.trace("-d 1ms").wait();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stopped_client_holds_up_nobody_and_loses_no_count() {
    let (disk, node) = (LoopDevice::in_memory(8), UserAgent::start(""));
    chown(disk.path(), Some(USER), None).unwrap();
    let [mut stopped, mut other] =
        [(); 2].map(|()| node.trace(&format!("-i 100ms --device {}", disk.name)));
    stopped.process.signal(Signal::STOP);
    let before = disk.stats();
    // Enough processes to fill the socket's buffer several times over.
    run(node
        .as_user(USER, "sh")
        .args(["-c", &format!("for turn in $(seq 4000); do {}; done", disk.dd(0, 2))]));
    let reads = (disk.stats() - before).reads;
    assert_eq!(other.stop().count("total/read/requests"), reads);
    node.agent.wait_for("ios_total", &[&format!("\"{}\"", disk.name)], |ios| ios == reads as f64);
    stopped.process.signal(Signal::CONT);
    assert_eq!(stopped.stop().count("total/read/requests"), reads);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_keeps_what_it_has_when_the_agent_ends_or_its_trace_dies() {
    let mut node = UserAgent::start("");
    let mut tracer = node.trace("--record run");
    tracer.wait_for("an interval has come", |line| line["type"] == "interval");
    sh(&format!("kill -KILL {}", node.sessions()[0]));
    assert_eq!(tracer.exit_status().code(), Some(1));
    assert!(tracer.messages().contains("cut short"), "{}", tracer.messages());
    assert_eq!(tracer.lines().pop().unwrap()["type"], "summary");
    assert!(run(&mut node.client(USER, "report run")).contains("Traced your processes"));

    let mut tracer = node.trace("");
    let session = format!("/proc/{}/fd/0", node.sessions()[0]);
    node.agent.tracer.process.signal(Signal::KILL);
    tracer.wait();
    assert!(tracer.messages().contains("the node's agent is stopping"), "{}", tracer.messages());
    wait_until("no probe is left behind", || std::fs::read_link(&session).is_err());
}
