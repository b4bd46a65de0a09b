//! The `stallscope` command. Its interfaces are its command line and its output, which the manual
//! describes; this library only holds the code.
//!
//! Data flows one way: `collect` makes the intervals of `model`, `analysis` draws conclusions
//! from them, and `view` shows those.

mod analysis;
mod cli;
mod collect;
mod doctor;
mod model;
mod readers;
mod recording;
mod serve;
mod signals;
#[cfg(test)]
mod testing;
mod trace;
mod units;
mod view;

use std::process::ExitCode;

use crate::cli::{Cli, Command};
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use crate::collect::records_per_second;

/// For the manual pages and the completions.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the command line of this process.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let cli = Cli::parse_with_tips();
    if cli.verbose {
        env_logger::Builder::new().filter_level(log::LevelFilter::Debug).init();
    }
    let result = match cli.command {
        Command::Trace(arguments) => trace::run(arguments),
        Command::Replay(arguments) => readers::replay::run(arguments),
        Command::Report(arguments) => readers::report::run(arguments),
        Command::Compare(arguments) => readers::compare::run(arguments),
        Command::Check(arguments) => readers::check::run(arguments),
        Command::Export(arguments) => readers::export::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
    };
    result.unwrap_or_else(|error| {
        view::message(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
