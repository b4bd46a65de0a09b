//! `compare`, on real PyTorch jobs.

use stallscope_tests::*;

/// The same PyTorch job on a disk of 10 ms, then of 1 ms. Also gives its true speed-up.
fn on_slow_and_fast_storage(job: Job) -> (Report, f64) {
    let (disk, recordings, mut pytorch) =
        (SlowDisk::parallel(ms(0)), Recordings::default(), PyTorch::start());
    let job = Job { source: Source::Direct(disk.path().into()), ..job };
    let [slow, fast] = [("slow", 10), ("fast", 1)].map(|(name, delay)| {
        disk.set_delay(ms(delay));
        pytorch.run(&job).trace(ms(6000), Some(&recordings.path(name))).1
    });
    (
        Report(recordings.json("compare slow fast --gpu-cost 2")["comparisons/0"].clone()),
        fast / slow,
    )
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_storage_bound_job_is_found_faster_by_what_it_truly_gains() {
    let (pair, truth) = on_slow_and_fast_storage(Job::default());
    assert!(
        pair["finding"] == "faster"
            && pair["conclusion"].to_string().contains("Waiting for data was the limit"),
        "{pair:?}"
    );
    assert_close("speed-up", pair.number("speedup/value"), truth, 0.05);
    assert_close("saving", pair.number("saved_per_day/value"), 48.0 * (1.0 - 1.0 / truth), 0.1);
    assert!(
        pair.nonempty_rows("differences").iter().all(|row| row["change/uncertainty"].is_number()),
        "{pair:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_compute_bound_job_gains_nothing_from_faster_reads() {
    let (pair, _) = on_slow_and_fast_storage(Job { step_ms: 120.0, ..Job::default() });
    assert!(
        pair["finding"] == "same"
            && pair["conclusion"].to_string().contains("faster storage buys nothing"),
        "{pair:?}"
    );
    assert_eq!(pair.row("differences", "measure", "read_p50_us")["significant"], true);
}
