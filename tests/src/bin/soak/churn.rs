//! `serve --record-dir` on a node where everything comes and goes.

use std::{
    fs::File,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::OpenOptionsExt,
    thread,
    time::{Duration, Instant},
};

use stallscope_tests::*;

use crate::{assert_flat, odd_reader};

/// With the BPF maps.
const MOST_MIB: f64 = 150.0;

#[repr(align(4096))]
struct Block([u8; 4096]);

fn read_block(path: impl AsRef<std::path::Path>) {
    let mut file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path).unwrap();
    file.read_exact(&mut Block([0; 4096]).0).unwrap();
}

fn download() {
    let server = SlowServer::start(ms(1));
    let mut stream = TcpStream::connect(server.address).unwrap();
    for _ in 0..2 {
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        stream.read_exact(&mut vec![0; SlowServer::answer().len()]).unwrap();
    }
}

/// Runs each of `churns` in a loop of its own, and holds the agent's memory and recording to account.
fn under(length: Duration, churns: &[(&str, &(dyn Fn(u64) + Sync))]) {
    let (recordings, until) = (Recordings::default(), Instant::now() + length);
    let agent = Agent::start(recordings.command("serve --record-dir box --record-size 64MiB"));
    let mut mebibytes = Vec::new();
    let what = thread::scope(|threads| {
        let loops = Vec::from_iter(churns.iter().map(|(name, churn)| {
            threads.spawn(move || {
                let turns =
                    (0..).take_while(|_| Instant::now() < until).inspect(|turn| churn(*turn));
                format!("{} {name}", turns.count())
            })
        }));
        while loops.iter().any(|one| !one.is_finished()) {
            mebibytes.push(memory_mib(agent.tracer.process.pid()));
            thread::sleep(length / 120);
        }
        Vec::from_iter(loops.into_iter().map(|one| one.join().unwrap())).join(", ")
    });
    assert_eq!(agent.sum("recording_errors_total", &[]), 0.0);
    agent.stop();
    assert!(recordings.json("report box").count("total/read/requests") > 0);
    assert_flat(&format!("serve, through {what} in {} s", length.as_secs()), &mebibytes);
    assert!(mebibytes.iter().all(|found| *found < MOST_MIB), "{mebibytes:.0?}");
}

pub fn run(length: Duration) {
    let (disk, filesystem, root) =
        (LoopDevice::in_memory(64), SlowFs::mount(ms(0)), Cgroup::create());
    let processes = |_| assert!(odd_reader("ten-thousand-in-turn", &disk).wait().success());
    under(length / 3, &[("times 10,000 processes", &processes)]);
    let job = |turn| {
        _ = stallscope_tests::run(&mut root.child(&format!("job_{turn}")).shell(&disk.dd(0, 1)))
    };
    under(
        length,
        &[
            ("devices", &|_| read_block(LoopDevice::in_memory(1).path())),
            ("mounts", &|_| read_block(SlowFs::mount(ms(0)).file("disk"))),
            ("files", &|turn| {
                read_block(filesystem.file(&(turn % 1_000_000).to_string()));
                thread::sleep(ms(1));
            }),
            ("peers", &|_| download()),
            ("jobs' cgroups", &job),
        ],
    );
}
