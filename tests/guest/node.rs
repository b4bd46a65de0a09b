//! What no test may do to a real node.

use rustix::process::Signal;
use stallscope_tests::{guest::*, *};

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_cpu_goes_offline_and_the_wall_clock_steps() {
    assert_in_guest();
    let disk = Device::null(1, 20);
    let (mut tracer, started) = (Tracer::start("--device nullb0"), std::time::Instant::now());
    let fio = Fio::new(
        &disk,
        "--ioengine=libaio --iodepth=4 --number_ios=2000 --clocksource=clock_gettime",
    );
    let (before, mut load) = (disk.stats(), Running::start(&mut fio.command()));
    wait_until("it reads", || (disk.stats() - before).reads > 50);
    {
        let _offline = set_up(
            "echo 0 > /sys/devices/system/cpu/cpu1/online",
            "echo 1 > /sys/devices/system/cpu/cpu1/online",
        );
        let _earlier = set_up("date -s '-1 hour'", "date -s '+1 hour'");
        std::thread::sleep(ms(2000));
    }
    assert!(load.wait().success());
    let (report, taken_s) = (tracer.stop(), started.elapsed().as_secs_f64());
    let device = report.device("nullb0");
    assert_eq!(
        (device.count("read/bytes"), device.count("read/requests")),
        (fio.total("read/io_bytes"), (disk.stats() - before).reads)
    );
    assert!(
        device.number("read/latency_us/max") <= 1.02 * fio.read_latency_us("max")
            && report.number("duration_s") <= taken_s + 1.0,
        "{report:?}"
    );
    report.assert_all_attributed();
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn kill_9_leaves_no_reference_to_a_module() {
    assert_in_guest();
    let disk = Device::nvme();
    let references = || sh("cat /sys/module/nvme_core/refcnt").parse::<u32>().unwrap();
    let (before, mut tracer) = (references(), Tracer::start(""));
    read(&disk, 10);
    assert!(references() > before);
    tracer.process.signal(Signal::KILL);
    wait_until("the module is released", || references() <= before);
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn pid_1_selects_all_its_descendants() {
    assert_in_guest();
    let disk = Device::null(1, 0);
    let mut tracer = Tracer::start("--pid 1 --device nullb0");
    Fio::new(&disk, "--ioengine=psync --number_ios=50").run();
    assert_eq!(tracer.stop().row("processes", "comm", "fio").count("read/ios"), 50);
}
