//! The benchmarks. Each says whether it met its targets.

mod cases;
mod cost;
mod verdict;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Arguments {
    /// [default: cost]
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// The CPU time of tracing a request, beside other tracers'
    Cost,
    /// The verdict's prediction, beside the result of running each job again
    Verdict(verdict::Options),
}

fn main() -> ExitCode {
    let has_met_targets = match Arguments::parse().benchmark {
        None | Some(Benchmark::Cost) => cost::run(),
        Some(Benchmark::Verdict(options)) => verdict::run(&options),
    };
    if has_met_targets { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
