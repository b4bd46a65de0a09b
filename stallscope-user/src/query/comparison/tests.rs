use super::{
    conclusion::Finding,
    estimate::Estimate,
    pairs::{Comparison, Pair},
    run::{ComparedRun, Measure},
};
use crate::query::cost::Price;
use crate::render;
use crate::testing::{DISK, Scene, assert_says};

/// A job whose workers are blocked for this share of the time, and each read so often.
fn run(
    name: &str,
    ticks: u32,
    workers: u32,
    blocked: impl Fn(u32) -> f64,
    reads: usize,
    latency_ns: u64,
) -> ComparedRun {
    let pids = Vec::from_iter(200..200 + workers);
    let mut scene = Scene::with_workers(&pids);
    for tick in 0..ticks {
        scene.hold(100, 0, 30_000);
        scene.step(100, &pids, 0, blocked(tick));
        pids.iter().for_each(|pid| scene.read(*pid, &[DISK], reads, latency_ns));
        scene.close();
    }
    let price = Price { amount: 2.0, currency: "$".into() };
    ComparedRun::new(name.into(), &scene.trace, Some(&price), None)
}

fn pair(baseline: ComparedRun, other: ComparedRun) -> Pair {
    Comparison::new(vec![baseline, other]).comparisons.remove(0)
}

#[test]
fn a_starved_job_is_faster_on_faster_storage_and_that_saves_money() {
    let slow = run("slow", 60, 2, |_| 0.95, 20, 12_000_000);
    let found = pair(slow, run("fast", 60, 2, |_| 0.1, 56, 300_000));
    assert_eq!((found.finding, found.warnings.len()), (Finding::Faster, 0));
    assert!((found.speedup.unwrap().value - 98.0 / 35.0).abs() < 0.01);
    assert_says(&found.conclusion, "was the limit");
    assert!((found.saved_per_day.unwrap().value - 48.0 * (1.0 - 35.0 / 98.0)).abs() < 0.1);
}

#[test]
fn a_stall_that_rose_does_not_explain_a_speed_up() {
    let stalled = || run("slow", 60, 2, |_| 0.95, 20, 12_000_000);
    let mut faster = run("fast", 60, 2, |_| 0.1, 56, 300_000);
    let stall = stalled().get(Measure::Stall).unwrap().value + 0.1;
    faster.estimates[Measure::Stall as usize] = Some(Estimate::exact(stall));
    let found = pair(stalled(), faster);
    assert_eq!(found.finding, Finding::Faster);
    assert_says(&found.conclusion, "The stall does not show why");
}

#[test]
fn a_change_in_a_share_is_in_points() {
    let runs = [(0.95, 12_000_000), (0.1, 300_000)];
    let runs = runs.map(|(blocked, latency_ns)| run("", 60, 2, |_| blocked, 20, latency_ns));
    let comparison = Comparison::new(runs.into());
    for write in [render::comparison::write_text, render::write_comparison] {
        let mut output = Vec::new();
        write(&mut output, &comparison).unwrap();
        let output = String::from_utf8(output).unwrap();
        assert_says(&output, "35.0% ±0.5 points");
        assert_says(&output, "+63.0 points ±0.7 points");
    }
}

#[test]
fn faster_reads_that_the_job_does_not_feel_buy_nothing() {
    let found =
        pair(run("slow", 60, 2, |_| 0.5, 56, 2_000_000), run("fast", 60, 2, |_| 0.1, 56, 300_000));
    assert_eq!(found.finding, Finding::Same);
    assert_says(&found.conclusion, "buys nothing");
}

#[test]
fn alike_runs_that_both_stall_do_not_clear_storage() {
    let stalling =
        || run("some", 60, 2, |tick| if tick % 12 == 0 { 0.95 } else { 0.1 }, 20, 300_000);
    let found = pair(stalling(), stalling());
    assert!(!found.conclusion.to_string().contains("buys nothing"), "{}", found.conclusion);
    assert_says(&found.conclusion, "would save");
}

#[test]
fn uneven_or_brief_runs_give_no_conclusion_and_other_work_a_warning() {
    let uneven = |slow: u32| {
        run("uneven", 60, 2, move |tick| if tick < slow { 0.95 } else { 0.1 }, 20, 300_000)
    };
    assert_eq!(pair(uneven(24), uneven(30)).finding, Finding::Inconclusive);
    let brief =
        pair(run("brief", 8, 2, |_| 0.95, 20, 300_000), run("long", 60, 2, |_| 0.1, 20, 300_000));
    assert_eq!(brief.finding, Finding::Inconclusive);
    let warnings = Vec::from_iter(brief.warnings.iter().map(|text| text.0.to_string()));
    for warning in ["covers only 2.0 s", "the work or the page cache differs"] {
        assert!(warnings.iter().any(|text| text.contains(warning)), "{warning}");
    }
}

#[test]
fn the_knee_is_the_fewest_workers_that_come_near_the_best() {
    let knee = |points: &[(u32, usize)]| {
        let runs =
            points.iter().map(|&(workers, reads)| run("", 16, workers, |_| 0.95, reads, 1_000_000));
        Comparison::new(runs.collect()).sweep.map(|sweep| sweep.knee)
    };
    assert_eq!(knee(&[(8, 25), (1, 50), (2, 50), (4, 48), (16, 12)]), Some(Some(4)));
    assert_eq!(knee(&[(1, 50), (2, 50), (4, 50)]), Some(None));
    assert_eq!(knee(&[(2, 50), (2, 60), (4, 50)]), None);
}

#[test]
fn the_interval_holds_the_true_mean_19_times_in_20() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut misses = |blocks: usize| {
        let is_miss = |_: &u32| {
            let block = |_| (0..12).map(|_| random.f64()).sum::<f64>();
            let values = Vec::from_iter((0..blocks).map(block));
            let mean = values.iter().sum::<f64>() / blocks as f64;
            Estimate::of(mean, &values).differs_from(6.0).unwrap()
        };
        (0..4000).filter(is_miss).count()
    };
    assert!([3, 6, 10].into_iter().all(|blocks| (150..250).contains(&misses(blocks))));
}
