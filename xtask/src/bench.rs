//! Builds and starts the benchmarks.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    guest,
    kernel::{DEBIAN_KERNELS, Kernel},
    tools,
    workspace::{self, Profile},
};

/// With no arguments, all but those of the verdict, the advice and recordings.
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
    if arguments == ["stacks"] {
        guest::install_tools(sh)?;
        return Kernel::from_debian(sh, &DEBIAN_KERNELS[1])?
            .run(sh, &format!("'{}' stacks", bench.display()));
    }
    // sudo drops the environment.
    let mut variables =
        Vec::from_iter(sh.var("STALLSCOPE").map(|path| format!("STALLSCOPE={path}")));
    if arguments.first().is_some_and(|benchmark| benchmark == "verdict") {
        variables.push(format!("LOADERS_ENV={}", tools::loaders(sh)?.display()));
    }
    let with_python = tools::with_python(sh, &tools::pytorch(sh)?, Path::new("env"));
    let outcome = with_python.args(variables).arg(bench).args(arguments).run();
    if arguments.is_empty() {
        aggregator()?;
    }
    Ok(outcome?)
}
