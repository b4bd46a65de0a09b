//! `compare`, on real jobs.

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
        pair.rows("differences").iter().all(|row| row["change/uncertainty"].is_number()),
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

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_sweep_finds_the_knee_of_a_disk_and_other_work_gets_a_warning() {
    let (disk, recordings) = (SlowDisk::serial(ms(10)), Recordings::default());
    // Each job keeps the disk a quarter busy, or a little more.
    for jobs in [1, 2, 4, 8] {
        recordings.of_script(
            &jobs.to_string(),
            &Fio::new(&disk, &format!("--numjobs={jobs} --rate_iops=26 --time_based --runtime=4"))
                .script,
        );
    }
    let found = recordings.json(&format!("compare 8 1 2 4 --device {}", disk.name));
    assert_eq!(
        Vec::from_iter(found.rows("sweep/points").iter().map(|point| point.count("concurrency"))),
        [1, 2, 4, 8]
    );
    assert_eq!(found["sweep/knee"], 4, "{found:?}");
    assert!(recordings.text("compare 1 2 4 8").contains("← knee"));
    recordings.text("compare 1 2 4 8 --output sweep.html");
    assert!(
        recordings.python("page.py", &["sweep.html"])["dark/text"]
            .to_string()
            .contains("The knee is at 4 reading threads")
    );

    recordings.of_script("large", &Fio::new(&disk, "--bs=64k --number_ios=100").script);
    assert!(
        recordings.json("compare 1 large")["comparisons/0/warnings"]
            .to_string()
            .contains("the mean reads differ")
    );
}
