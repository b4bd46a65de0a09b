//! `report`, `replay` and `check` on real recordings.

mod pages;

use std::{fs, os::unix::fs::PermissionsExt, thread};

use serde_json::json;
use stallscope_tests::*;

/// Nine seconds of a job whose disk is slow in the middle three.
fn with_a_stall() -> (Recordings, SlowDisk) {
    let (disk, recordings) = (SlowDisk::parallel(ms(0)), Recordings::default());
    recordings.of_loader("run", &disk, "", 9, || {
        for delay in [10, 0] {
            thread::sleep(ms(3000));
            disk.set_delay(ms(delay));
        }
    });
    (recordings, disk)
}

#[track_caller]
fn assert_outcome(recordings: &Recordings, arguments: &str, status: i32, texts: &[&str]) {
    let found = recordings.outcome(arguments);
    assert!(
        found.0 == status && texts.iter().all(|text| found.1.contains(text)),
        "{arguments}: {found:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn times_cut_a_recording_into_parts_that_add_up_and_check_judges_each() {
    let (recordings, disk) = with_a_stall();
    let parts = ["--to +3s", "--from +3s --to -3s", "--from -3s"]
        .map(|span| recordings.json(&format!("report run {span}")));
    assert_eq!(
        parts.each_ref().map(|part| part["verdict/cause"].clone()),
        ["compute", "storage", "compute"]
    );
    let whole = recordings.json("report run");
    assert_eq!(
        parts.iter().map(|part| part.count("total/read/ios")).sum::<u64>(),
        whole.count("total/read/ios")
    );
    let by_date = recordings.json(&format!("report run --from {}", parts[2].text("started_at")));
    assert_eq!(by_date.0, parts[2].0);
    assert_outcome(
        &recordings,
        "report run --from +1h",
        1,
        &["no interval between", "it covers 20"],
    );

    assert_outcome(&recordings, "check run --max-p99 1s --max-stall 90%", 0, &["ok"]);
    assert_outcome(
        &recordings,
        "check run --max-p99 5ms --max-stall 5%",
        3,
        &["EXCEEDED    --max-p99", &disk.name, "EXCEEDED    --max-stall"],
    );
    assert_outcome(&recordings, "check run --baseline run", 0, &["the baseline has"]);
    assert_outcome(&recordings, "check run", 2, &["--max-p99"]);
    assert_outcome(
        &recordings,
        "check run --max-p99 1s --to +1h",
        1,
        &["UNANSWERED", "covers only"],
    );
    recordings.of_loader("fast", &disk, "", 3, || ());
    assert_outcome(
        &recordings,
        "check run --baseline fast",
        3,
        &["EXCEEDED    --baseline: the read p99", "EXCEEDED    --baseline: the stall"],
    );
    assert_outcome(&recordings, "check fast --baseline run", 0, &[]);
    recordings.of_script("no-gpu", &disk.dd(0, 9));
    assert_outcome(
        &recordings,
        "check no-gpu --max-p99 1s --max-stall 100%",
        1,
        &["ok  ", "UNANSWERED  --max-stall"],
    );
    assert_outcome(
        &recordings,
        "check no-gpu --baseline run --tolerance 1000%",
        1,
        &["UNANSWERED  --baseline: the stall"],
    );
    let file = fs::read(recordings.path("run")).unwrap();
    fs::write(recordings.path("cut"), &file[..file.len() * 3 / 4]).unwrap();
    assert_outcome(&recordings, "check cut --max-stall 100%", 1, &["UNANSWERED", "cut short"]);
    assert_outcome(&recordings, "check cut --max-stall 100% --to +4s", 0, &[]);

    // The remedy that the message gives has to work.
    let (mut flipped, middle) = (file.clone(), file.len() / 2);
    let frame = middle
        + file[middle..].windows(4).position(|bytes| bytes == [0x28, 0xb5, 0x2f, 0xfd]).unwrap();
    flipped[frame + 200] ^= 4;
    fs::write(recordings.path("flipped"), flipped).unwrap();
    let (status, message) = recordings.outcome("report flipped");
    assert!(status == 1 && message.contains("flipped is damaged"), "{message}");
    assert!(
        recordings
            .json(&format!("report flipped {}", &message[message.find("--to").unwrap()..]))
            .number("duration_s")
            > 3.0
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn selectors_narrow_a_recording_and_it_opens_without_root() {
    let ([one, other], recordings, cgroup) =
        ([(); 2].map(|()| LoopDevice::in_memory(8)), Recordings::default(), Cgroup::create());
    let inside = format!(
        "sh -ec 'echo $$ > {}/cgroup.procs; exec sh -ec \"{}; sleep 0.6\"'",
        cgroup.directory.display(),
        other.dd(0, 7)
    );
    let live = recordings.of_script("run", &format!("{}; {inside}", one.dd(0, 5)));
    let reads = |selector: &str| {
        let report = recordings.json(&format!("report run {selector}"));
        report
            .rows_with("processes", "comm", "dd")
            .iter()
            .map(|row| row.count("read/requests"))
            .collect::<Vec<_>>()
    };
    let first = &live.rows_with("processes", "comm", "dd")[0];
    let only = |disk: &Disk| format!("--device {}", disk.path());
    assert_eq!(reads(&format!("{} {}", only(&one), only(&other))), [5, 7]);
    assert_eq!(reads(&format!("--pid {} {}", first["ppid"], only(&other))), [7]);
    assert_eq!(reads(&format!("--pid {} {} {}", first["pid"], only(&one), only(&other))), [5]);
    assert_eq!(
        reads(&format!("--cgroup {} {} {}", cgroup.directory.display(), only(&one), only(&other))),
        [7]
    );
    for (selector, named) in [
        ("--pid 1999999", "PID 1999999"),
        ("--gpu 3", "GPU 3"),
        ("--job 7", "job 7"),
        ("--pod a/b", "pod a/b"),
        ("--device sdz", "device sdz"),
        ("--host elsewhere", "elsewhere"),
    ] {
        assert_outcome(&recordings, &format!("report run {selector}"), 1, &[named]);
    }

    fs::set_permissions(recordings.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(stallscope("").get_program(), recordings.path("stallscope")).unwrap();
    let bare = "unshare -m sh -ec 'mount -t tmpfs none /sys; exec setpriv --reuid=65534 --regid=65534 --clear-groups ./stallscope report run -f json'";
    assert_eq!(Report::parse(&run(shell(bare).current_dir(recordings.path("")))).0, live.0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_selected_process_is_reported_over_its_own_life() {
    let (disk, recordings) = (SlowDisk::parallel(ms(10)), Recordings::default());
    let live = recordings.of_script("run", &format!("sleep 2; {}; sleep 2", disk.dd(0, 100)));
    let report = recordings
        .json(&format!("report run --pid {}", live.row("processes", "comm", "dd")["pid"]));
    assert_eq!(report.device(&disk.name).count("read/requests"), 100);
    assert!(report.number("duration_s") < live.number("duration_s") - 3.0, "{report:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn replay_seeks_zooms_and_goes_to_the_stall() {
    let (recordings, _disk) = with_a_stall();
    assert_outcome(&recordings, "replay run", 2, &["needs a terminal"]);
    let terminal = Terminal::run(&format!(
        "{} replay {}",
        stallscope("").get_program().display(),
        recordings.path("run").display()
    ));
    terminal.wait_for("next stall");
    terminal.press("n", "stall 1 of");
    terminal.wait_for("Storage costs job");
    for (key, text) in [
        ("3", "The GPU limits job"),
        ("Right", "0:05/0:09"),
        ("End", "0:09/0:09"),
        ("-", "per 500ms"),
        ("+", "per 250ms"),
        ("Space", "playing"),
    ] {
        terminal.press(key, text);
    }
    terminal.wait_for("0:02/0:09");
    terminal.press("?", "previous stall");
    terminal.press_until("x", "the help is closed", |screen| {
        !screen.contains("previous stall") && screen.contains("data_worker")
    });
    terminal.tmux(&["send-keys", "q"]);
    terminal.wait_for("status 0\n icanon");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_page_works_in_chromium_light_and_dark() {
    let (recordings, disk) = with_a_stall();
    recordings.text("report run --gpu-cost 2.50EUR --output page.html");
    let (seen, summary) = (
        recordings.python("page.py", &["page.html"]),
        recordings.json("report run --gpu-cost 2.50EUR"),
    );
    assert_ne!(seen["light/background"], seen["dark/background"]);
    assert_close(
        "a day's cost",
        summary.number("cost/stalled_per_day"),
        24.0 * 2.5 * summary.number("verdict/storage_stall"),
        0.01,
    );
    for scheme in ["light", "dark"] {
        let (seen, slowest) = (Report(seen[scheme].clone()), Report(summary["slowest/0"].clone()));
        assert_eq!(
            seen["sections"],
            json!([
                "verdict",
                "step",
                "chain",
                "advice",
                "timeline",
                "stalls",
                "loader",
                "devices",
                "files",
                "unmeasured",
                "processes"
            ])
        );
        let expected = [
            summary.text("verdict/sentence"),
            "EUR a day",
            &disk.name,
            &slowest.count("lba").to_string(),
            &slowest.text("ended_at")[11..23],
        ];
        assert!(
            expected.iter().all(|text| seen.text("text").contains(text)),
            "{expected:?} in {seen:?}"
        );
        let [all, dragged, reset, stall] =
            [0, 1, 2, 3].map(|step| seen.number(&format!("lengths/{step}")));
        assert!(
            all == 9.0
                && dragged < 3.5
                && reset == all
                && stall < all
                && seen.count("colours/0") > 20,
            "{seen:?}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn names_stay_text_and_redact_hides_them() {
    let (disk, recordings, gpus) =
        (SlowDisk::parallel(ms(0)), Recordings::default(), SimulatedGpus::new(json!({"gpus": 1})));
    let (mount_point, cgroup) =
        (tempfile::Builder::new().prefix("secret<img src=x>").tempdir().unwrap(), Cgroup::create());
    let job_cgroup = cgroup.descendants("secret/job_987654321");
    disk.set_delay(ms(10));
    let script = r#"mount --bind "$0" "$1"; umount "$0"; printf 'secret</script>' > /proc/$$/comm
        while :; do dd if="$1/disk" of=/dev/null bs=4k count=40 status=none; done"#;
    let _reader = Running::start(
        std::process::Command::new("unshare")
            .args(["-m", "sh", "-ec", script])
            .arg(disk.backing.path())
            .arg(mount_point.path()),
    );
    let _job = Running::start(&mut job_cgroup[0].shell(&gpus.loader(&disk, "")));
    gpus.wait_for_first_step(0);
    Tracer::spawn(gpus.tracer("trace -f json -d 2s --record").arg(recordings.path("run"))).wait();

    recordings.text("report run --output page.html");
    let seen = recordings.python("page.py", &["page.html"]);
    assert!(seen["light/injected"] == 0 && seen.text("light/text").contains("secret<img src=x>"));
    for format in ["text", "json", "html"] {
        let [open, hidden] = ["", "--redact --job 987654321 --cgroup /"]
            .map(|option| recordings.text(&format!("report run --format {format} {option}")));
        for name in ["secret", "987654321", "data_worker"] {
            assert!(open.contains(name) && !hidden.contains(name), "{name} in {hidden}");
        }
    }
    let [open, hidden] =
        ["", "--redact"].map(|option| recordings.json(&format!("report run {option}")));
    assert!(
        ["total", "verdict/storage_stall", "files/0/blocked_s", "slowest/0/lba"]
            .iter()
            .all(|field| open.non_null(field) == &hidden[field])
    );
}
