//! The `stallscope` command. Its interfaces are its command line and its output, which the manual
//! describes; this library only holds the code. docs/architecture.md explains its folders.

mod commands;
mod diagnose;
mod model;
mod query;
mod recording;
mod render;
mod source;
mod store;
#[cfg(test)]
mod testing;

#[doc(hidden)]
pub use crate::commands::main;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use crate::source::records_per_second;

/// For the manual pages and the completions.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub fn command() -> clap::Command {
    <commands::cli::Cli as clap::CommandFactory>::command()
}
