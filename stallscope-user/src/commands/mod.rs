//! One module for each command: arguments in, exit status out.

mod check;
pub mod cli;
mod compare;
mod doctor;
mod export;
mod export_tables;
mod file_process;
mod output;
mod reading;
mod replay;
mod report;
mod serve;
mod signals;
mod trace;

use std::process::ExitCode;

use self::cli::{Cli, Command};
use crate::render::message;
use crate::source::help_if_asked;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    if let Some(status) = help_if_asked() {
        return status;
    }
    serve::user_trace::run_if_asked().unwrap_or_else(run_command).unwrap_or_else(|error| {
        message(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run_command() -> anyhow::Result<ExitCode> {
    let cli = Cli::parse_with_tips();
    if cli.verbose {
        env_logger::Builder::new().filter_level(log::LevelFilter::Debug).init();
    }
    match cli.command {
        Command::Trace(arguments) => trace::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
    }
}
