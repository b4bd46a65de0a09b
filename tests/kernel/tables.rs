//! `export --format parquet|csv`, read by DuckDB and pandas and held against `report`.

use std::{collections::BTreeSet, fs};

use serde_json::json;
use stallscope_tests::*;

/// In both formats.
fn export(folder: &Recordings, arguments: &str) -> Report {
    for format in ["parquet", "csv"] {
        folder.text(&format!("export {arguments} --format {format} --output tables"));
    }
    folder.python("tables.py", &[])
}

fn sum(rows: &[Report], of: impl Fn(&Report) -> f64) -> f64 {
    rows.iter().map(of).sum()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_tables_add_up_to_the_report_and_the_manuals_queries_find_the_same() {
    let (folder, disk) = (Recordings::default(), SlowDisk::parallel(ms(0)));
    let report = folder.of_loader("run", &disk, "", 16, || {
        for delay_ms in [10, 0, 15] {
            std::thread::sleep(ms(4000));
            disk.set_delay(ms(delay_ms));
        }
    });
    let (tables, path) = (export(&folder, "run"), in_repository("docs/tables.md"));
    let manual = fs::read_to_string(&path).unwrap();
    assert_eq!(tables.0.as_object().unwrap().len(), 6);
    for (name, table) in tables.0.as_object().unwrap() {
        let section =
            manual.split(&format!("### {name}\n")).nth(1).unwrap().split("\n#").next().unwrap();
        for column in &table["columns"].as_array().unwrap()[3..] {
            assert!(
                section.contains(&format!("`{}`", column.as_str().unwrap())),
                "{name}.{column}"
            );
        }
    }

    let buckets = tables.rows_with("latency_buckets/rows", "kind", "block");
    assert_eq!(
        sum(&buckets, |row| row.number("count")),
        report.number("total/read/ios") - report.number("quality/untimed_requests")
    );
    let windows = tables.rows("steps/rows");
    assert_eq!(windows.len(), 3, "{windows:?}");
    assert_close(
        "the time",
        sum(&windows, |row| row.number("duration_s")),
        report.number("duration_s"),
        0.001,
    );
    let steps = sum(&windows, |row| row.number("steps_per_s") * row.number("duration_s"));
    assert_close("the steps", steps, report.number("jobs/0/steps/count"), 0.05);
    let (stalls, episodes) = (tables.nonempty_rows("stalls/rows"), report.rows("jobs/0/episodes"));
    let brief = |row: &Report| json!([row["cause"], row["storage_stall"], row["pid"]]);
    assert_eq!(
        Vec::from_iter(stalls.iter().map(brief)),
        Vec::from_iter(episodes.iter().map(brief))
    );
    let samples = tables.rows_with("gpu_samples/rows", "signal", "utilization");
    let busy_s = sum(&samples, |row| row.number("value") * row.number("duration_s"));
    assert_close(
        "the GPU",
        busy_s / sum(&samples, |row| row.number("duration_s")),
        report.number("gpus/0/utilization"),
        0.01,
    );

    let found = folder.python("queries.py", &[path.to_str().unwrap()]);
    for row in found.nonempty_rows("0") {
        let process = report.row("processes", "pid", row.count("pid"));
        assert_close("a p99", row.number("p99_us"), process.number("read/latency_us/p99"), 0.04);
    }
    assert!(
        (found.number("1/0/data_stall") - report.number("verdict/data_stall")).abs() < 0.03,
        "{found:?}"
    );
    assert_eq!(
        found.row("2", "device", &*disk.name).number("bytes"),
        report.device(&disk.name).number("read/bytes")
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn many_nodes_share_the_tables_and_names_stay_text() {
    let (folder, job) = (Recordings::default(), PythonJob::start("fork decode"));
    for host in ["=1+1", "b,\"2\""] {
        let mut command = job.tracer("--duration 2s --record");
        Tracer::spawn(
            command
                .arg(folder.path(&format!("{}.jsonl.zst", host.len())))
                .env("STALLSCOPE_HOST", host),
        )
        .wait();
    }
    let tables = export(&folder, ".");
    let hosts = |table: &str| {
        BTreeSet::from_iter(
            tables.nonempty_rows(table).iter().map(|row| row.text("host").to_owned()),
        )
    };
    for table in ["steps/rows", "code/rows", "gpu_samples/rows"] {
        assert_eq!(hosts(table), ["=1+1".into(), "b,\"2\"".into()].into());
    }
    assert_eq!(tables["code/rows/0/function"], "decode");
    let steps = fs::read_to_string(folder.path("tables/steps.csv")).unwrap();
    assert!(steps.contains("\n'=1+1,") && steps.contains("\n\"b,\"\"2\"\"\","), "{steps}");

    // A failure leaves the earlier tables alone, and nothing beside them.
    for (arguments, status, reason) in [
        ("export . -f csv -o tables --job 1", 1, "no traced process of job 1"),
        ("export . -f csv -o 4.jsonl.zst", 1, "cannot write the tables to the folder"),
        ("export . -f csv", 2, "--output FOLDER"),
        ("export 4.jsonl.zst 5.jsonl.zst -f fio", 2, "several recordings"),
    ] {
        let found = folder.outcome(arguments);
        assert!(found.0 == status && found.1.contains(reason), "{arguments}: {found:?}");
    }
    assert_eq!(fs::read_to_string(folder.path("tables/steps.csv")).unwrap(), steps);
    assert_eq!(fs::read_dir(folder.path("tables")).unwrap().count(), 12);

    let redacted = export(&folder, ". --redact").0.to_string();
    assert!(
        redacted.contains("host-2") && !redacted.contains("=1+1") && !redacted.contains("decode")
    );
}
