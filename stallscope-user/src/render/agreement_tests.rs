//! Every output gives the same figures for a recording. The JSON is the reference.

use serde_json::{Value, to_value};

use super::{Charts, Metrics, html, text, tui, units};
use crate::model::{Interval, Usage};
use crate::query::{
    ComparedRun, Comparison, Limit, Measure, Measurements, Quantity, SETTLED_AFTER_NS, Trace,
};
use crate::testing::{STORED_V1, STORED_V2, joined, stored_names, stored_recording};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// The values of the series that start with `name` and have all of `labels`.
fn series(page: &str, name: &str, labels: &[&str]) -> Vec<f64> {
    let lines = page.lines().filter(|line| line.starts_with(&format!("stallscope_{name}{{")));
    let lines = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

/// Text, HTML and the live view have the verdict, the GPU's idle time and the latency in words.
fn assert_words_agree(trace: &Trace, whole: &Interval, json: &Value) {
    let verdict = &json["verdict"];
    let mut phrases = vec![verdict["sentence"].as_str().unwrap().to_owned()];
    let utilization =
        json["gpus"].as_array().unwrap().iter().map(|gpu| number(&gpu["utilization"]));
    let idle = utilization.reduce(f64::min).map(|busy| units::percent(1.0 - busy));
    phrases.extend(idle.map(|idle| format!(" idle {idle}")));
    if verdict["waits_on"]["kind"] == "device" && verdict["waits_on"]["access"] == "read" {
        let at = |rank| units::time_us(number(&json["total"]["read"]["latency_us"][rank]) as u64);
        phrases.push(format!("read latency p50 {}, p99 {}", at("p50"), at("p99")));
    }
    let page = |out: &mut Vec<u8>| {
        html::report::write_report(out, &trace.summary(), &[Charts::new(trace)])
    };
    // A replay that is zoomed out joins the intervals in the same way.
    let live = tui::tests::wide_screen(trace, whole);
    for output in [written(|out| text::write_summary(out, trace)), written(page), live] {
        phrases.iter().for_each(|phrase| assert!(output.contains(phrase), "{phrase}\n{output}"));
    }
}

fn assert_metrics_agree(trace: &Trace, whole: &Interval, json: &Value) {
    // They judge a time once its GPU samples have come.
    let settled = Interval { end_ns: whole.end_ns + SETTLED_AFTER_NS, ..whole.clone() };
    let page = Metrics::new(10_000, u64::MAX / 2).update(
        trace,
        &settled,
        Usage::default(),
        Default::default(),
    );
    let gpu = json["verdict"]["gpu"].as_u64().unwrap();
    let on_gpu = format!("gpu=\"{gpu}\"");
    let assert_share = |part: &str, label: &str, whole: &str, expected: f64| {
        let share = series(&page, part, &[&on_gpu, label])[0] / series(&page, whole, &[&on_gpu])[0];
        assert!((share - expected).abs() <= 1e-4, "{label} {share}, not {expected}\n{page}");
    };
    for cause in ["storage", "network", "cpu"] {
        let expected = number(&json["verdict"][format!("{cause}_stall")]);
        let label = format!("cause=\"{cause}\"");
        assert_share("stall_seconds_total", &label, "judged_seconds_total", expected);
    }
    let row = json["gpus"].as_array().unwrap().iter().find(|row| row["index"] == gpu).unwrap();
    let idle = 1.0 - number(&row["utilization"]);
    assert_share("gpu_idle_seconds_total", "", "gpu_measured_seconds_total", idle);
    for device in json["devices"].as_array().unwrap() {
        let labels = [&format!("device={}", device["name"]), "op=\"read\""];
        let bytes: f64 = series(&page, "io_bytes_total", &labels).iter().sum();
        assert_eq!(bytes, number(&device["read"]["bytes"]));
    }
}

fn assert_check_and_compare_agree(trace: &Trace, json: &Value) {
    let verdict = &json["verdict"];
    let stall = number(&verdict["data_stall"]);
    let limit = |quantity| Limit { quantity, bound: 0.0, option: "", baseline: None };
    let limits = [Quantity::Stall, Quantity::ReadBytesPerS].map(limit);
    let checked = Measurements::new(trace, None).check(&limits).limits;
    let run = || ComparedRun::new("run".into(), trace, None, None);
    let compared = |measure| run().get(measure).unwrap().value;
    for found in [checked[0].value.unwrap(), compared(Measure::Stall)] {
        assert!((found - stall).abs() < 1e-9, "{found}, not {stall}");
    }
    if let Some(idle) = verdict["gpu_idle"].as_f64() {
        assert!((compared(Measure::GpuBusy) + idle - 1.0).abs() < 1e-9);
    }
    let rate = trace.progress(trace.store().totals()).read_bytes_per_s.map(f64::round);
    let compared_rate = run().get(Measure::ReadBytesPerS).map(|rate| rate.value.round());
    assert_eq!(checked[1].value, rate);
    // `compare` covers the job's own time, and a job without a GPU is found a moment late.
    if verdict["gpu"].is_u64() {
        assert_eq!(compared_rate, rate);
    }
    if verdict["waits_on"]["kind"] == "device" {
        let bytes_per_s = number(&json["total"]["read"]["bytes_per_s"]);
        assert!((rate.unwrap() - bytes_per_s).abs() <= 1.0, "{rate:?}, not {bytes_per_s}");
    }
    let comparison = to_value(Comparison::new(vec![run(), run()])).unwrap();
    assert_eq!(&comparison["runs"][0]["verdict"], verdict);
}

#[test]
fn all_outputs_agree_on_every_stored_recording() {
    for name in [STORED_V1, STORED_V2].into_iter().flat_map(stored_names) {
        println!("{name}");
        let (header, intervals) = stored_recording(&name);
        let mut trace = Trace::new(header);
        intervals.iter().for_each(|interval| trace.absorb(interval));
        let (whole, json) = (joined(&intervals), to_value(trace.summary()).unwrap());
        assert_words_agree(&trace, &whole, &json);
        // The agent selects no process, so it has no verdict without a GPU.
        if json["verdict"]["gpu"].is_u64() {
            assert_metrics_agree(&trace, &whole, &json);
        }
        assert_check_and_compare_agree(&trace, &json);
    }
}

/// The metrics and the text of a stalled job's recording, after `spoil` has had each interval.
fn spoilt(spoil: impl Fn(&mut Interval)) -> (String, String) {
    let (header, mut intervals) = stored_recording("v2/imagefolder-stalled");
    intervals.iter_mut().for_each(spoil);
    let (mut trace, whole) = (Trace::new(header), joined(&intervals));
    intervals.iter().for_each(|interval| trace.absorb(interval));
    let settled = Interval { end_ns: whole.end_ns + SETTLED_AFTER_NS, ..whole };
    let page = Metrics::new(10_000, u64::MAX / 2).update(
        &trace,
        &settled,
        Usage::default(),
        Default::default(),
    );
    (page, written(|out| text::write_summary(out, &trace)))
}

#[test]
fn time_whose_cause_is_unknown_is_not_judged() {
    let (page, _) = spoilt(|interval| (interval.threads, interval.stretches) = Default::default());
    assert_eq!(series(&page, "judged_seconds_total", &[]).iter().sum::<f64>(), 0.0, "{page}");
    assert!(series(&page, "unexplained_seconds_total", &[])[0] > 1.0, "{page}");
}

#[test]
fn processes_that_the_kernel_side_has_lost_are_reported() {
    let (page, text) =
        spoilt(|interval| interval.counts.losses.processes = u64::from(interval.start_ns == 0) * 7);
    assert_eq!(series(&page, "lost_total", &["processes"]), [7.0]);
    assert!(text.contains("some processes found no room"), "{text}");
}
