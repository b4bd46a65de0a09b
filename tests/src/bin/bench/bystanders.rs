//! How much a tracer that watches every thread slows those that do no I/O.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use stallscope_tests::*;

use crate::{
    Spread,
    harm::{switching, timed},
};

const ROUNDS: usize = 9;
const TARGET_RATIO: f64 = 1.05;
const STEPS: u32 = 20_000;

/// Two threads that send each other a byte in turn.
fn over_tcp(steps: u32) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    (&client).write_all(&[0]).unwrap();
    let play = |mut stream: &TcpStream| {
        stream.set_nodelay(true).unwrap();
        for _ in 0..steps / 2 {
            stream.read_exact(&mut [0]).and_then(|()| stream.write_all(&[0])).unwrap();
        }
    };
    thread::scope(|threads| {
        threads.spawn(|| play(&server));
        play(&client);
    });
}

pub fn run() -> bool {
    let bystanders =
        [("pipes", (|steps| switching(steps, 0)) as fn(u32)), ("loopback TCP", over_tcp)];
    // The fastest of several, since anything else on the CPU only adds.
    let times = || bystanders.map(|(_, play)| Spread::of((0..9).map(|_| timed(STEPS, play))).least);
    let sleeper = Running::start(&mut shell("exec sleep 1h"));
    let tracers = [
        // Its programs only find that the thread is not watched, which is the floor.
        ("trace --pid", format!("trace --pid {}", sleeper.pid())),
        ("trace", "trace".into()),
        ("serve", "serve --interval 1s --listen 127.0.0.1:0".into()),
    ];
    let mut has_met_target = true;
    for (name, arguments) in tracers {
        let mut before = times();
        let round = |_| {
            let tracer = Tracer::spawn(&mut stallscope(&arguments));
            // At first it follows every wake-up.
            thread::sleep(ms(1500));
            let slowed = times();
            drop(tracer);
            thread::sleep(ms(300));
            let earlier = std::mem::replace(&mut before, times());
            [0, 1].map(|index| slowed[index] / earlier[index].midpoint(before[index]))
        };
        let rounds = Vec::from_iter((0..ROUNDS).map(round));
        for (index, (way, _)) in bystanders.into_iter().enumerate() {
            let (ratio, step_us) = (
                Spread::of(rounds.iter().map(|round| round[index])),
                1e6 * before[index] / f64::from(STEPS),
            );
            println!(
                "A switch every {step_us:.1} µs through {way}, beside `{name}`: {ratio:.3} times as slow; the target is {TARGET_RATIO}"
            );
            has_met_target &= ratio.median <= TARGET_RATIO;
        }
    }
    has_met_target
}
