//! The owner and the time of submission survive whatever lies between a process and its disk.

use serde_json::json;
use stallscope_tests::{guest::*, *};

/// `layer` holds the injected delay, within 10%, and no other layer has a fifth as much.
#[track_caller]
pub fn assert_delay_in(reads: &Report, layer: &str, delay_us: f64) {
    assert_close(layer, reads.number(&format!("read/layers_us/{layer}")), delay_us, 0.1);
    for other in
        ["throttle", "stacked", "scheduler", "device"].into_iter().filter(|other| *other != layer)
    {
        assert!(
            reads.number(&format!("read/layers_us/{other}")) < delay_us / 5.0,
            "{other} in {reads:?}"
        );
    }
}

/// For a delay of 10 ms. fio also times the system call and the wake-up, which lie outside the
/// block layer and take an emulated guest a millisecond or two.
#[track_caller]
fn assert_inside_fios(reads: &Report, fio: &Fio, at_least_us: f64) {
    let (ours, fios) = (reads.number("read/latency_us/mean"), fio.read_latency_us("mean"));
    assert!((at_least_us..=fios).contains(&ours), "{ours} beside fio's {fios}");
}

/// Reads and writes through `top`, small and large, and returns the worker and its fio.
fn exercise(top: &Disk) -> (u32, Fio) {
    let fio = Fio::new(
        top,
        "--thread --ioengine=libaio --iodepth=4 --rw=randrw --bssplit=4k/70:300k/30 --number_ios=60 --size=64M",
    );
    (finish(&mut fio.command()), fio)
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_delay_in_device_mapper_is_the_readers_and_lies_above_the_disk() {
    assert_in_guest();
    let disk = Device::nvme();
    let [short, long] = [("short", 10), ("long", 200)]
        .map(|(name, ms)| Device::mapped(name, &format!("delay {} 0 {ms}", disk.path())));
    let mut tracer = Tracer::start("");
    let fio = Fio::new(&short, "--thread --number_ios=200");
    let readers = [finish(&mut fio.command()), read(&long, 10)];
    let report = tracer.stop();
    report.assert_all_attributed();
    let [short, long] = readers.map(|pid| report.row("processes", "pid", pid));
    assert_eq!((short.count("read/requests"), &short["devices"]), (200, &json!(["short"])));
    assert_inside_fios(&short, &fio, 8000.0);
    assert!(
        short.count("read/layers_us/stacked") > 8000.max(3 * short.count("read/layers_us/device")),
        "{short:?}"
    );
    assert_delay_in(&long, "stacked", 200_000.0);
    assert_eq!(report.device("nvme0n1").count("read/requests"), 210);
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_cgroup_limit_shows_as_throttling_of_the_reader() {
    assert_in_guest();
    let disk = Device::null(1, 0);
    let volume = Device::mapped("volume", &format!("linear {} 0", disk.path()));
    let mut tracer = Tracer::start("");
    // The limit on the disk itself, and on the disk below a volume.
    let runs =
        [(&disk, 100, 200), (&disk, 10, 20), (&volume, 10, 20)].map(|(top, limit, count)| {
            let cgroup = Cgroup::create();
            cgroup.limit_reads_per_second(&disk, limit);
            let fio = Fio::new(top, &format!("--thread --number_ios={count}"));
            (finish(&mut cgroup.shell(&fio.script)), fio, count)
        });
    let report = tracer.stop();
    report.assert_all_attributed();
    for (pid, fio, count) in &runs {
        let reader = report.row("processes", "pid", *pid);
        assert_eq!(reader.count("read/requests"), *count);
        if *count == 200 {
            assert_inside_fios(&reader, fio, 6000.0);
            assert!(
                reader.number("read/layers_us/throttle")
                    > 0.8 * reader.number("read/latency_us/mean"),
                "{reader:?}"
            );
        } else {
            assert_delay_in(&reader, "throttle", fio.read_latency_us("mean"));
        }
    }
    assert!(report.rows("kernel_io").is_empty(), "{report:?}");
}

/// On Linux 5.15, every bio takes this way.
#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_limit_that_is_not_reached_adds_no_throttling() {
    assert_in_guest();
    let (disk, cgroup) = (Device::null(1, 0), Cgroup::create());
    cgroup.limit_reads_per_second(&disk, 10_000_000);
    let mut tracer = Tracer::start("");
    let pid = finish(&mut cgroup.shell(&format!("exec {}", disk.dd(0, 200))));
    let reader = tracer.stop().row("processes", "pid", pid);
    assert_eq!(
        (reader.count("read/requests"), reader.number("read/layers_us/throttle")),
        (200, 0.0)
    );
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn every_kind_of_stack_keeps_the_submitter_and_counts_its_bytes_once() {
    assert_in_guest();
    let disks = [(); 2].map(|()| LoopDevice::in_memory(1000));
    for disk in &disks {
        sh(&format!(
            "printf 'label: gpt\\n,150M\\n,150M\\n,150M\\n,150M\\n,150M\\n,150M\\n' | sfdisk -q --no-tell-kernel {0}; partx -a {0}",
            disk.path()
        ));
    }
    let pair = |number: u32| disks.each_ref().map(|disk| format!("{}p{number}", disk.path()));
    let raid = |name: &str, options: &str, number| {
        let create = format!(
            "modprobe -a raid0 raid1; MDADM_NO_UDEV=1 mdadm -q --create /dev/{name} --run --assume-clean -n 2 {options} {}",
            pair(number).join(" ")
        );
        Device::new(name, &create, &format!("mdadm -q --stop /dev/{name}"))
    };
    let key = "0123456789abcdef".repeat(2) + &"fedcba9876543210".repeat(2);
    let striped = Device::mapped("striped", &format!("striped 2 128 {} 0", pair(1).join(" 0 ")));
    let crypt =
        Device::mapped("secret", &format!("crypt aes-xts-plain64 {key} 0 {} 0", pair(2)[0]));
    let (raid0, raid1, base) =
        (raid("md0", "-l 0 -c 64", 3), raid("md1", "-l 1", 4), raid("md2", "-l 0 -c 64", 5));
    // The usual stack of a GPU node: LVM on dm-crypt on RAID 0.
    let middle =
        Device::mapped("middle", &format!("crypt aes-xts-plain64 {key} 0 {} 0", base.path()));
    let lvm = "DM_DISABLE_UDEV=1 LVM_SYSTEM_DIR=/run/lvm lvm";
    let create = format!(
        "{lvm} vgcreate -q vg {}; {lvm} lvcreate -qy -Zn -L 100M -n data vg; dmsetup mknodes",
        middle.path()
    );
    let volume = Device::new("mapper/vg-data", &create, "dmsetup remove --noudevsync vg-data");
    let partition = Disk::named(format!("{}p6", disks[1].name));

    let mut tracer = Tracer::start("");
    let runs = [&*striped, &crypt, &raid0, &raid1, &volume, &partition].map(|top| {
        let before = disks.each_ref().map(|disk| disk.stats());
        let (pid, fio) = exercise(top);
        (
            sh(&format!("lsblk -dno NAME {}", top.path())),
            pid,
            fio,
            [0, 1].map(|index| disks[index].stats() - before[index]),
        )
    });
    let report = tracer.stop();
    report.assert_all_attributed();
    for (name, pid, fio, kernel) in &runs {
        let (worker, bytes) = (
            report.row("processes", "pid", *pid),
            ["read/io_bytes", "write/io_bytes"].map(|field| fio.total(field)),
        );
        assert_eq!(worker["devices"], json!([name]), "{worker:?}");
        assert_eq!(["read/bytes", "write/bytes"].map(|field| worker.count(field)), bytes, "{name}");
        assert_eq!(
            ["read/bytes", "write/bytes"].map(|field| report.device(name).count(field)),
            bytes,
            "{name}"
        );
        assert_eq!(worker.count("read/requests"), kernel[0].reads + kernel[1].reads, "{name}");
        // Every byte that reached a disk is in one of the worker's requests; a mirror has two.
        let written = worker.number("write/request_bytes/mean") * worker.number("write/requests");
        assert_close(name, written, (bytes[1] * if name == "md1" { 2 } else { 1 }) as f64, 0.001);
        assert!(
            !worker["read/layers_us"].is_null() && !worker["write/layers_us"].is_null(),
            "{worker:?}"
        );
    }
    assert_eq!(
        (&report.device("vg-data")["lower"], &report.device("middle")["lower"]),
        (&json!(["middle"]), &json!(["md2"]))
    );
    assert!(
        report.nonempty_rows("devices").iter().all(|device| device.count("in_flight") == 0),
        "{report:?}"
    );
    assert!(
        report.rows("kernel_io").iter().all(|work| work.count("read/requests") == 0),
        "{report:?}"
    );

    let mount = Mount::ext4(&volume);
    let node = Report::parse(&run(&mut stallscope("doctor --format json")));
    let stack = node.row("mounts", "path", mount.0.path().to_str().unwrap());
    let names = [
        "device/name",
        "device/lower/0/name",
        "device/lower/0/lower/0/name",
        "device/lower/0/lower/0/lower/1/lower/0/name",
    ];
    assert_eq!(names.map(|path| stack.text(path)), ["vg-data", "middle", "md2", &disks[1].name]);
}

/// With direct I/O, the loop device's worker reads into the very pages of the read that it serves.
#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn reads_below_a_loop_device_are_its_own_even_between_two_volumes() {
    assert_in_guest();
    let disk = Device::null(1, 0);
    let lower = Device::mapped("lower", &format!("linear {} 0", disk.path()));
    let image = LoopDevice::over(lower.path().as_ref(), &["--direct-io=on"]);
    let upper = Device::mapped("upper", &format!("linear {} 0", image.path()));
    let mut tracer = Tracer::start("");
    let pid = read(&upper, 50);
    let report = tracer.stop();
    let rows =
        [report.row("processes", "pid", pid), report.row("kernel_io", "kind", "loop_backing")];
    assert_eq!(rows.each_ref().map(|row| row.count("read/requests")), [50, 50], "{report:?}");
    assert!(rows.iter().all(|row| !row["read/layers_us"].is_null()), "{rows:?}");
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn dm_multipath_counts_a_request_once_and_shows_each_path() {
    assert_in_guest();
    let _paths = Device::null(2, 0);
    sh("modprobe -a dm_multipath dm_round_robin");
    let top =
        Device::mapped("lun", "multipath 0 0 1 1 round-robin 0 2 1 /dev/nullb0 1 /dev/nullb1 1");
    let report = Tracer::around("--device lun", &top.dd(0, 200));
    report.assert_all_attributed();
    assert_eq!(
        (report.count("total/read/requests"), report.count("total/read/bytes")),
        (200, 200 * 4096)
    );
    assert_eq!(
        ["lun", "nullb0", "nullb1"].map(|name| report.device(name).count("read/requests")),
        [200, 100, 100]
    );
}
