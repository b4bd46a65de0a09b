//! `trace --record`.

use std::fs;

use rustix::process::Signal;
use stallscope_tests::*;

fn notes(report: &Report) -> String {
    report["quality/notes"].to_string()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_report_equals_what_the_live_run_printed() {
    let (disk, recordings) = (SlowDisk::parallel(ms(10)), Recordings::default());
    let live = recordings.of_loader("run", &disk, "--steps-per-epoch 10", 3, || ());
    assert!(
        live["verdict/cause"] == "storage"
            && live.rows("processes").len() > 4
            && live.rows("slowest").len() == 20,
        "{live:?}"
    );
    assert_eq!(recordings.json("report run").0, live.0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nothing_is_overwritten_unasked() {
    let recordings = Recordings::default();
    recordings.of_script("run", "true");
    run(shell("gzip --keep run").current_dir(recordings.path("")));
    let (first, now) =
        (fs::read(recordings.path("run")).unwrap(), || fs::read(recordings.path("run")).unwrap());
    for (arguments, status, text) in [
        ("trace -d 1ms --record run", 1, "pass --overwrite"),
        ("trace -d 1ms --output run", 1, "is a recording"),
        ("report run --output ./run", 1, "is a recording"),
        ("trace -d 1ms --output run.gz", 1, "may be a recording"),
        ("report run --output run.gz", 1, "may be a recording"),
        ("trace --record run --overwrite -- /no/such/program", 127, "cannot run"),
        ("trace --record new -- /no/such/program", 127, "cannot run"),
        ("trace --record new --pid 2147483647", 1, "no such process"),
        ("trace --record new --output ./new", 1, "a file each"),
    ] {
        let found = recordings.outcome(arguments);
        assert!(found.0 == status && found.1.contains(text), "{arguments}: {found:?}");
        assert!(now() == first && !recordings.path("new").exists(), "{arguments}");
    }
    let live = recordings.json("trace -d 100ms --record run --overwrite");
    assert_eq!(recordings.json("report run").0, live.0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn after_kill_9_all_but_the_last_second_opens() {
    let recordings = Recordings::default();
    let mut tracer = Tracer::spawn(&mut recordings.command("trace --format jsonl --record run"));
    tracer.wait_for("three seconds have passed", |_| tracer.lines().len() >= 12);
    assert!(notes(&recordings.json("report run")).contains("still being written"));
    let (status, message) = recordings.outcome("trace -d 1ms --record run --overwrite");
    assert!(status == 1 && message.contains("another trace"), "{message}");
    tracer.process.signal(Signal::KILL);
    assert_eq!(tracer.exit_status().code(), None, "it had ended before the signal");
    let traced_s: f64 = tracer.lines().iter().map(|line| line.number("duration_s")).sum();
    let report = recordings.json("report run");
    assert!(
        report.number("duration_s") > traced_s - 0.75 && notes(&report).contains("cut short"),
        "{traced_s}: {report:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_ends_the_recording_but_not_the_trace() {
    let (disk, recordings) = (LoopDevice::in_memory(8), Recordings::default());
    let mount = Mount::ext4(&disk);
    let (folder, load) = (mount.0.path().display(), LoopDevice::in_memory(8));
    let _reader = Running::start(
        &mut Fio::new(&load, "--thread --numjobs=4 --rate_iops=500 --time_based --runtime=60")
            .command(),
    );
    let mut tracer = Tracer::start(&format!("--format jsonl --record {folder}/run"));
    tracer.wait_for("a second has passed", |_| tracer.lines().len() >= 5);
    _ = shell(format!("dd if=/dev/zero of={folder}/filler bs=1k")).output();
    let filled_s = 0.25 * tracer.lines().len() as f64;
    let told = tracer.wait_for("the recording fails", |line| notes(line).contains("No space left"));
    tracer.wait_for("tracing goes on", |line| line.text("started_at") > told.text("started_at"));
    tracer.process.signal(Signal::INT);
    assert_eq!(
        (tracer.exit_status().code(), &tracer.lines().last().unwrap()["type"]),
        (Some(1), &"summary".into())
    );
    let report = recordings.json(&format!("report {folder}/run"));
    assert!(
        report.number("duration_s") > filled_s - 1.0 && notes(&report).contains("cut short"),
        "{report:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn its_own_writes_stay_out_of_the_figures() {
    let disk = LoopDevice::in_memory(32);
    let (mount, cgroup) = (Mount::ext4(&disk), Cgroup::create());
    let (folder, program) = (mount.0.path().display(), stallscope("").get_program().to_owned());
    for selector in [String::new(), format!("--cgroup {}", cgroup.directory.display())] {
        let script = format!(
            "exec {} trace -f jsonl {selector} --device {} --overwrite --record {folder}/run",
            program.display(),
            disk.name
        );
        let (mut tracer, before) = (Tracer::spawn(&mut cgroup.shell(&script)), disk.stats());
        tracer.wait_for("a second has passed", |_| tracer.lines().len() >= 5);
        wait_until("some frames are on the disk", || (disk.stats() - before).writes >= 5);
        let report = tracer.stop();
        let own = report.row("neighbours", "comm", "stallscope-file");
        assert!(
            own.count("write/ios") >= 2
                && report.rows_with("processes", "pid", own.count("pid")).is_empty(),
            "{report:?}"
        );
        assert!(report.rows_with("kernel_io", "kind", "writeback").is_empty(), "{report:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_files_of_a_trace_of_all_processes_are_only_for_their_owner() {
    let (recordings, program) = (Recordings::default(), stallscope("").get_program().to_owned());
    let modes = |name: &str, selector: &str| {
        let path = recordings.path(name);
        let (program, path) = (program.display(), path.display());
        let trace =
            format!("{program} trace -d 1ms --overwrite --record {path} --output {path}.txt");
        sh(&format!("umask 022; {trace} {selector}; stat -c %a {path} {path}.txt"))
    };
    assert_eq!([modes("all", ""), modes("own", "-- true")], ["600\n600", "644\n644"]);
    assert!(modes("own", "").starts_with("600"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_recording_that_was_packed_anew_opens_or_the_message_says_how_to_unpack_it() {
    let recordings = Recordings::default();
    let live = recordings.of_script("run", "true");
    let run = recordings.path("run").display().to_string();
    let repack = |packer: &str| {
        sh(&format!("zstd -dc < {run} | {packer} > {run}.packed"));
        recordings.outcome("report run.packed --format json")
    };
    assert_eq!(Report::parse(&repack("pzstd -q").1).0, live.0);
    for (packer, unpacker) in
        [("gzip", "`gunzip`"), ("xz", "`unxz`"), ("zstd --long=31", "`unzstd --long=31`")]
    {
        let (status, message) = repack(packer);
        assert!(status == 1 && message.contains(unpacker), "{packer}: {message}");
    }
}
