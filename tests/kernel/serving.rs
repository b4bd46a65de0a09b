//! An inference server, from its start to its first requests.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use serde_json::json;
use stallscope_tests::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_server_loads_its_weights_then_idles_then_reads_beside_a_busy_gpu() {
    let (filesystem, gpus) = (SlowFs::mount(ms(15)), SimulatedGpus::new(json!({"gpus": 1})));
    let mut whole = Tracer::spawn(&mut gpus.tracer("trace --format json"));
    let mut command = Command::new(built("sample-server"));
    command
        .arg(filesystem.file("cached"))
        .arg("32")
        .arg(filesystem.file("disk"))
        .env("NVML_DOUBLE_DIR", gpus.folder());
    let mut server = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let loading_s: f64 = BufReader::new(server.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .parse()
        .unwrap();
    let trace = || {
        Tracer::spawn(
            &mut gpus.tracer(&format!("trace --format json --duration 2s --pid {}", server.pid())),
        )
        .wait()
    };

    let idle = trace();
    assert_eq!(
        (&idle["verdict/cause"], idle.number("verdict/gpu_idle"), idle.rows("jobs/0/advice").len()),
        (&json!("unknown"), 1.0, 0)
    );

    writeln!(server.0.stdin.as_ref().unwrap()).unwrap();
    let serving = trace();
    let sentence = serving["verdict/sentence"].to_string();
    assert!(
        sentence.contains(&format!("for reads from {}", filesystem.path().display())),
        "{sentence}"
    );
    assert_eq!(
        (&serving["verdict/cause"], serving.rows("jobs/0/advice").len()),
        (&json!("compute"), 0)
    );

    let whole = whole.stop();
    let startup = whole.row("jobs/0/phases", "kind", "startup");
    assert!((startup.number("loading_s") - loading_s).abs() < 0.5, "{loading_s} s: {startup:?}");
    assert_close(
        "throughput",
        startup.number("fetched_bytes_per_s"),
        f64::from(32 << 20) / loading_s,
        0.25,
    );
}
