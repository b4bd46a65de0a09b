//! Builds and starts the benchmarks.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    tools,
    workspace::{self, Profile},
};

/// With no arguments, all but those of the verdict and of recordings.
pub fn run(sh: &Shell, arguments: &[String]) -> Result<()> {
    let aggregator = || {
        cmd!(sh, "cargo run --locked --release --features internals --example aggregator-speed")
            .run()
    };
    if arguments == ["aggregator"] {
        return Ok(aggregator()?);
    }
    tools::debian_packages(sh, &["fio", "libbpf-tools", "bpftrace", "blktrace"])?;
    let bench = workspace::build(sh, Profile::Release)?.join("bench");
    let outcome = tools::with_python(sh, &tools::pytorch(sh)?, &bench).args(arguments).run();
    if arguments.is_empty() {
        aggregator()?;
    }
    Ok(outcome?)
}
