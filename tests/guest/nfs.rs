//! The real NFS client, on the kernel's own server.

use std::fs;

use serde_json::json;
use stallscope_tests::{guest::*, *};

const MOUNT: &str = "/run/nfs";

/// A hard mount of a tmpfs with one file, `data`. The server's caches are filled as mountd would.
fn mount() -> [Undo; 2] {
    let server = set_up(
        r"modprobe -a nfsd nfsv4 sch_netem; mkdir -p /run/export; mount -t tmpfs export /run/export
        truncate -s 1G /run/export/data; mount -t nfsd nfsd /proc/fs/nfsd; cd /proc/fs/nfsd
        echo '-3 +4' > versions; echo 10 > nfsv4gracetime; echo 'tcp 2049' > portlist; echo 4 > threads
        cd /proc/net/rpc; end=2147483647
        echo nfsd 127.0.0.1 $end client > auth.unix.ip/channel
        echo client /run/export $end $((0x2402)) 0 0 0 > nfsd.export/channel
        printf 'client 1 \\x00000000 %s /run/export\n' $end > nfsd.fh/channel",
        "echo 0 > /proc/fs/nfsd/threads; umount /proc/fs/nfsd; umount /run/export",
    );
    let client = set_up(
        &format!(
            "mkdir -p {MOUNT}; mount -i -t nfs4 -o hard,vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ {MOUNT}"
        ),
        &format!("umount {MOUNT}"),
    );
    [client, server]
}

fn impair(how: &str) -> Undo {
    set_up(&format!("tc qdisc add dev lo root netem {how}"), "tc qdisc delete dev lo root")
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_slow_mount_is_storage_with_its_calls() {
    assert_in_guest();
    let (_mount, gpus) = (mount(), SimulatedGpus::new(json!({"gpus": 1})));
    let _slow = impair("delay 50ms");
    let loader =
        gpus.loader(&Disk::named("null"), &format!("--data {MOUNT}/data --batch 4 --step 50ms"));
    let job = Running::start(&mut shell(loader));
    gpus.wait_for_first_step(0);
    let report = Tracer::spawn(
        &mut gpus.tracer(&format!("trace --format json --duration 5s --pid {}", job.pid())),
    )
    .wait();
    assert_eq!(
        (&report["verdict/cause"], &report["verdict/waits_on/name"]),
        (&json!("storage"), &json!(MOUNT)),
        "{}",
        report["verdict"]
    );
    let read = report
        .row("mounts", "path", MOUNT)
        .rows("rpc")
        .into_iter()
        .max_by_key(|row| row.count("calls"))
        .unwrap();
    assert!(
        read["op"].to_string().contains("READ") && read.count("round_trip_us") >= 100_000,
        "{read:?}"
    );
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_server_that_died_before_the_attach_hangs_only_its_readers() {
    assert_in_guest();
    let _mount = mount();
    fs::metadata(format!("{MOUNT}/data")).unwrap();
    let _dead = impair("loss 100%");
    let reader = Running::start(&mut shell(format!("exec cat {MOUNT}/data")));
    wait_until("it hangs", || {
        fs::read_to_string(format!("/proc/{}/stack", reader.pid())).unwrap().contains("nfs")
    });
    for selector in [format!("--pid {}", reader.pid()), String::new()] {
        let report = Tracer::start(&format!("--duration 2s {selector}")).wait();
        assert_eq!(report.row("blocked", "pid", reader.pid())["mount"], MOUNT);
    }
    assert!(run(&mut stallscope("doctor")).contains(MOUNT));
}
