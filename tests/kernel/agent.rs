//! `serve`: its metrics in a real Prometheus, its clients, NVML, and the flight recorder.

use std::{
    fs,
    io::Write,
    net::TcpStream,
    process::Stdio,
    thread,
    time::{Instant, SystemTime},
};

use serde_json::json;
use stallscope_tests::*;

use crate::identity::NodeFiles;

fn on(disk: &Disk) -> String {
    format!("device=\"{}\"", disk.name)
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn prometheus_counts_what_fio_does_and_a_stall_fires_the_alert() {
    let (gpus, root, files) =
        (SimulatedGpus::new(json!({"gpus": 1})), Cgroup::create(), NodeFiles::new());
    let (disk, slow) = (LoopDevice::in_memory(64), SlowDisk::parallel(ms(0)));
    // Slurm within a pod, so that the job has every label.
    let pod = files.pod(&root, "trainer-0", 1, "/job_4711");
    let _job = Running::start(&mut pod[0].shell(&gpus.loader(&slow, "")));
    gpus.wait_for_first_step(0);
    let agent = Agent::start(files.around(gpus.tracer("serve --interval 1s")));
    let prometheus = Prometheus::scraping(&agent);
    prometheus.wait_for("rate(stallscope_judged_seconds_total[1m]) > 0");
    assert!(prometheus.query(r#"ALERTS{alertname="GpusStalledOnData"}"#).is_empty());

    let load = "--ioengine=libaio --iodepth=8 --rw=randrw --bsrange=4k-32k --number_ios=20000";
    let fio = Fio::new(&disk, &format!("{load} --io_size=1g")).run();
    for op in ["read", "write"] {
        let (labels, ios) =
            (format!("{{{},op=\"{op}\"}}", on(&disk)), fio.total(&format!("{op}/total_ios")));
        prometheus.wait_for(&format!("sum(stallscope_ios_total{labels}) == {ios}"));
        assert_eq!(
            prometheus.query(&format!("sum(stallscope_io_bytes_total{labels})")),
            [fio.total(&format!("{op}/io_bytes")) as f64]
        );
        assert_close(
            "timed",
            prometheus.query(&format!("sum(stallscope_io_latency_seconds_count{labels})"))[0],
            ios as f64,
            0.001,
        );
    }

    slow.set_delay(ms(15));
    let job = r#"hpc_job="4711",namespace="ml",pod="trainer-0""#;
    prometheus
        .wait_for(&format!(r#"ALERTS{{alertname="GpusStalledOnData",alertstate="firing",{job}}}"#));
    let (from_ns, stalled) = (
        monotonic_ns(),
        r#"rate(stallscope_stall_seconds_total{cause="storage",gpu="0",UUID=~"GPU-.+"}[8s])"#,
    );
    thread::sleep(ms(9000));
    let share = prometheus
        .query(&format!("{stalled} / ignoring (cause) rate(stallscope_judged_seconds_total[8s])"))
        [0];
    assert_close("the stall", share, 1.0 - gpus.busy_share(0, from_ns..monotonic_ns()), 0.1);
    // A guest runs the others, on real NVMe paths.
    prometheus.wait_for_dashboard(|query| !query.contains("nvme"));
    let mut lint = Running::start(promtool().args(["check", "metrics"]).stdin(Stdio::piped()));
    lint.0.stdin.take().unwrap().write_all(agent.metrics().as_bytes()).unwrap();
    assert!(lint.wait().success() && !agent.metrics().contains("pid="));
    run(promtool().args(["check", "rules"]).arg(in_repository("deploy/prometheus/alerts.yml")));
    agent.stop();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn idle_and_slow_clients_do_not_disturb_tracing_and_series_expire() {
    let (disk, agent) =
        (LoopDevice::in_memory(64), Agent::start(stallscope("serve --interval 250ms --expire 3s")));
    let clients = Vec::from_iter((0..500).map(|index| {
        let mut stream = TcpStream::connect(("127.0.0.1", agent.port)).unwrap();
        stream
            .write_all(["", "GET /met", "GET /metrics HTTP/1.1\r\n\r\n"][index % 3].as_bytes())
            .unwrap();
        stream
    }));
    Fio::new(&disk, "--number_ios=10000").run();
    agent.wait_for("ios_total", &[&on(&disk)], |ios| ios == 10_000.0);
    assert_eq!(
        [get(agent.port, "/healthz").unwrap().0, get(agent.port, "/").unwrap().0],
        [200, 404]
    );
    assert_eq!(agent.sum("lost_total", &["requests"]), 0.0);
    drop(clients);
    wait_until("the series expire", || !agent.metrics().contains(&on(&disk)));
    let (status, message) =
        Recordings::default().outcome(&format!("serve --listen 127.0.0.1:{}", agent.port));
    assert!(status == 1 && message.contains("--listen"), "{message}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nvml_is_released_while_unused_and_found_again_after_a_reload() {
    const DRIVER_NOT_LOADED: u32 = 9;
    let (disk, gpus) = (SlowDisk::parallel(ms(10)), SimulatedGpus::new(json!({"gpus": 1})));
    let (started, agent) = (Instant::now(), Agent::start(gpus.tracer("serve --interval 250ms")));
    let is_closed = || gpus.handles().last().is_some_and(|state| state == "closed");
    let maps = format!("/proc/{}/maps", agent.tracer.process.pid());
    let is_loaded = || fs::read_to_string(&maps).unwrap().contains("nvml_double");
    wait_until("the first poll ends", is_closed);
    for gpu in [0, 1] {
        let job = Running::start(&mut shell(gpus.loader(&disk, &format!("--gpu {gpu}"))));
        let labels = ["storage", &format!("gpu=\"{gpu}\"")];
        agent.wait_for("stall_seconds_total", &labels, |stalled_s| stalled_s > 0.5);
        let opens_and_closes = gpus.handles().len();
        agent.wait_for("stall_seconds_total", &labels, |stalled_s| stalled_s > 2.5);
        assert!(is_loaded() && !is_closed() && gpus.handles().len() == opens_and_closes);
        drop(job);
        wait_until("NVML is closed and unloaded", || is_closed() && !is_loaded());
        if gpu == 0 {
            gpus.set(json!({"init_error": DRIVER_NOT_LOADED}));
            wait_until("the driver is missed", || {
                agent.tracer.messages().contains("driver is not loaded")
            });
            gpus.set(json!({"gpus": 2}));
        }
    }
    // Each new handle is given the driver's whole buffer of samples.
    let measured_s = agent.sum("gpu_measured_seconds_total", &["gpu=\"0\""]);
    assert!((2.5..=started.elapsed().as_secs_f64()).contains(&measured_s), "{measured_s}");
    agent.stop();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_flight_recorder_keeps_a_past_stall_under_its_cap_and_removes_only_its_own() {
    const CAP: u64 = 256 << 10;
    let (disk, gpus, root, recordings) = (
        SlowDisk::parallel(ms(10)),
        SimulatedGpus::new(json!({"gpus": 1})),
        Cgroup::create(),
        Recordings::default(),
    );
    let (folder, job_cgroup) = (recordings.path("box"), root.descendants("job_4711"));
    let strangers = [
        "notes.txt",
        "stallscope-other-20200101T000000.000Z.jsonl.zst",
        "stallscope-node-20200101T000000.000Z-kept.jsonl.zst",
    ];
    fs::create_dir(&folder).unwrap();
    strangers.iter().for_each(|name| fs::write(folder.join(name), "").unwrap());
    let own = || {
        let files = fs::read_dir(&folder)
            .unwrap()
            .flatten()
            .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len())));
        std::collections::BTreeMap::from_iter(files.filter(|(_, bytes)| *bytes != 0))
    };
    let serve = || {
        let mut command = gpus.tracer(&format!(
            "serve --interval 250ms --record-size {CAP} --record-dir {}",
            folder.display()
        ));
        command.env("STALLSCOPE_HOST", "node");
        command
    };
    let job = Running::start(&mut job_cgroup[0].shell(&gpus.loader(&disk, "")));
    gpus.wait_for_first_step(0);
    let agent = Agent::start(serve());
    let second = serve().args(["--listen", "127.0.0.1:0"]).output().unwrap();
    let message = String::from_utf8_lossy(&second.stderr);
    assert!(
        second.status.code() == Some(1) && message.contains("another `stallscope serve`"),
        "{second:?}"
    );
    // The file with the job's first mention has to be left behind.
    wait_until("a second file begins", || own().len() > 1);
    let (from, before) = (now(), disk.stats());
    thread::sleep(ms(4000));
    let (to, reads) = (now(), (disk.stats() - before).reads);
    drop(job);
    thread::sleep(ms(1000));
    let past = || recordings.json(&format!("report box --job 4711 --from {from} --to {to}"));
    let report = past();
    assert_eq!(
        (&report["verdict/cause"], &report["verdict/job"]),
        (&json!("storage"), &json!("4711")),
        "{report:?}"
    );
    assert_close("reads", report.number("total/read/requests"), reads as f64, 0.1);
    assert!(
        recordings.json("report box")["quality/notes"].to_string().contains("still being written")
    );

    agent.stop();
    let _agent = Agent::start(serve());
    wait_until("the new run is read", || {
        recordings.outcome("report box").1.contains("latest run of tracing")
    });
    assert_eq!(past().0, report.0);
    let (oldest, load) = (own().pop_first().unwrap().0, LoopDevice::in_memory(8));
    let _load = Running::start(
        &mut Fio::new(&load, "--thread --numjobs=64 --rate_iops=50 --time_based --runtime=60")
            .command(),
    );
    wait_until("the oldest file is removed", || {
        assert!(own().values().sum::<u64>() <= CAP);
        !oldest.exists()
    });
    assert!(strangers.iter().all(|name| folder.join(name).exists()));
}
