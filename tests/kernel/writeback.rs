//! Dirty-page throttling, which the oldest guest kernel cannot provoke on one disk alone.

use std::{fs, path::Path};

use stallscope_tests::*;

use crate::waits::python_waits;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_writer_that_is_held_back_for_dirtying_pages_waits_on_its_disk() {
    let disk = SlowDisk::serial(ms(100));
    let limits = Path::new("/sys/class/block").join(&disk.name).join("bdi");
    let limit = |strictly: &str, ratio: &str| {
        fs::write(limits.join("strict_limit"), strictly)
            .expect("a disk has a limit from Linux 6.2");
        fs::write(limits.join("max_ratio_fine"), ratio).unwrap();
    };
    // The last to close a disk flushes it, and that must not be the writer.
    let _open = fs::File::open(disk.path()).unwrap();
    limit("1", "1000");
    let (report, slept_s) = python_waits("dirty_pages", "-".as_ref(), disk.path().as_ref());
    disk.set_delay(ms(0));
    limit("0", "1000000");
    let writer = report.row("processes", "comm", "python3");
    assert!(slept_s > 0.5, "{slept_s}");
    assert_close("held back", writer.number("time/device_s"), slept_s, 0.15);
}
