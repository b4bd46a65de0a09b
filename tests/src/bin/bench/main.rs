//! The benchmarks. Each says whether it met its targets.

mod advice;
mod bystanders;
mod cases;
mod cost;
mod cuda;
mod floor;
mod footprint;
mod generate;
mod harm;
mod loaders;
mod python;
mod recordings;
mod score;
mod truth;
mod verdict;

use std::{fmt, process::ExitCode};

use clap::{Parser, Subcommand};

/// With no command, it runs all but `stacks`, `verdict`, `advice` and `recordings`. `aggregator` times the aggregation of records.
#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Arguments {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// The CPU time of tracing a request, beside other tracers'
    Cost(cost::Options),
    /// How much a trace slows a job, and the processes beside it
    Harm,
    /// How much a trace of all processes slows those that only switch context
    Bystanders,
    /// As `cost`, on NVMe multipath and on RAID 0, in a guest
    Stacks,
    /// The tracer's start, and its own CPU time and memory
    Footprint,
    /// What sampling Python's stacks costs
    Python,
    /// The verdict's prediction, beside the result of running each job again
    Verdict(verdict::Options),
    /// What each piece of advice promises, beside what following it brings
    Advice(verdict::Options),
    /// A recording's size, and the time and memory of a report on a day, and on 192 nodes
    Recordings(recordings::Options),
}

struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        Self { least: values[0], median: values[values.len() / 2], most: values[values.len() - 1] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (Self { least, median, most }, places) = (self, formatter.precision().unwrap_or(0));
        write!(formatter, "{median:.places$} ({least:.places$} to {most:.places$})")
    }
}

fn main() -> ExitCode {
    let has_met_targets = match Arguments::parse().benchmark {
        None => {
            cost::run(&cost::Options::default())
                & harm::run()
                & bystanders::run()
                & footprint::run()
                & python::run()
        }
        Some(Benchmark::Cost(options)) => cost::run(&options),
        Some(Benchmark::Harm) => harm::run(),
        Some(Benchmark::Bystanders) => bystanders::run(),
        Some(Benchmark::Stacks) => cost::run_on_stacks(),
        Some(Benchmark::Footprint) => footprint::run(),
        Some(Benchmark::Python) => python::run(),
        Some(Benchmark::Verdict(options)) => verdict::run(&options),
        Some(Benchmark::Advice(options)) => advice::run(&options),
        Some(Benchmark::Recordings(options)) => recordings::run(&options),
    };
    if has_met_targets { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
