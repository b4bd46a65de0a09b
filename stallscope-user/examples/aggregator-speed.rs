//! `cargo xtask bench aggregator`.

use std::process::ExitCode;

const TARGET: f64 = 10e6;

fn main() -> ExitCode {
    let mut rates: Vec<f64> = (0..7).map(|_| stallscope::records_per_second()).collect();
    rates.sort_by(f64::total_cmp);
    let [least, median, most] = [0, 3, 6].map(|round| rates[round] / 1e6);
    println!(
        "Records of 1,000 processes on one core: {median:.1} million a second (from {least:.1} to {most:.1}); the target is 10"
    );
    if rates[3] >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
