//! `compare`, on runs of fio.

use stallscope_tests::*;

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
