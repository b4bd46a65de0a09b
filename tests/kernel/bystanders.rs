//! Other processes on a node where every thread is watched.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use stallscope_tests::*;

fn odd_reader(mode: &str, source: &str) -> Running {
    Running::start(Command::new(built("odd-reader")).args([mode, source]))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nine_thousand_idle_threads_leave_room_for_a_job() {
    let (disk, gpus) = (SlowDisk::parallel(ms(15)), SimulatedGpus::new(json!({"gpus": 1})));
    let crowd = odd_reader("idle-threads", "9000");
    let threads = || procfs::process::Process::new(crowd.pid() as i32).unwrap().stat().unwrap();
    wait_until("the threads are there", || threads().num_threads > 9000);
    let agent = Agent::start(gpus.tracer("serve --interval 500ms"));
    let _job = Running::start(&mut shell(gpus.loader(&disk, "")));
    gpus.wait_for_first_step(0);
    let from_ns = monotonic_ns();
    agent.wait_for("judged_seconds_total", &[], |judged_s| judged_s > 6.0);
    let share = agent.sum("data_stall_seconds_total", &[]) / agent.sum("judged_seconds_total", &[]);
    assert_close("the stall", share, 1.0 - gpus.busy_share(0, from_ns..monotonic_ns()), 0.2);
    assert!(agent.sum("lost_total", &["switches"]) > 0.0, "the table did not fill");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_thread_that_switches_fast_keeps_its_running_time_and_each_of_its_waits() {
    let filesystem = SlowFs::mount(ms(2));
    let mut tracer = Tracer::start("--format jsonl");
    // Until then, all are followed.
    tracer.wait_for("two seconds have passed", |_| tracer.lines().len() >= 8);
    let mut player = odd_reader("ping-pong-and-read", filesystem.file("disk").to_str().unwrap());
    let stat = || procfs::process::Process::new(player.pid() as i32).unwrap().stat().unwrap();
    wait_until("it has stopped itself", || stat().state == 'T');
    let ran_s = (stat().utime + stat().stime) as f64 / procfs::ticks_per_second() as f64;
    let report = tracer.stop();
    let row = report.row("processes", "pid", player.pid());
    assert_close("running", row.number("time/running_s"), ran_s, 0.1);
    let mount = report.row("mounts", "path", filesystem.path().to_str().unwrap());
    assert_eq!(mount.count("read/waits"), 20);
    player.signal(Signal::KILL);
}
