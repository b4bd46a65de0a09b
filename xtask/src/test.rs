//! Everything that has to pass.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use xshell::{Shell, cmd};

use crate::{
    ebpf, lint, tools,
    workspace::{self, Profile},
};

const PACKAGES: [&str; 6] = ["fio", "tmux", "e2fsprogs", "procps", "util-linux", "bsdutils"];
const REAL_GPU_TEST: &str = "pytorch::real_gpu";

#[derive(Args)]
pub struct Options {
    /// Run only the kernel tests whose names contain one of these
    filters: Vec<String>,
    /// Also run the test on a real GPU, with this Python, which has a CUDA build of torch
    #[arg(long, value_name = "PYTHON")]
    real_gpu: Option<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    tools::debian_packages(sh, &PACKAGES)?;
    if options.filters.is_empty() {
        ebpf::check(sh)?;
        lint::run(sh)?;
        cmd!(sh, "cargo test --locked --workspace --lib").run()?;
    }
    workspace::build(sh, Profile::Dev)?;
    let suite = workspace::suite(sh, "kernel")?;
    let with_python = |python: &PathBuf| {
        // One at a time: the tests hold latencies against each other, on few cores.
        tools::as_root(sh, "env")
            .arg(format!("PYTORCH_PYTHON={}", python.display()))
            .arg(&suite)
            .arg("--test-threads=1")
    };
    with_python(&pytorch(sh)?)
        .args(["--ignored", "--skip", REAL_GPU_TEST])
        .args(&options.filters)
        .run()?;
    match &options.real_gpu {
        Some(python) => with_python(python).args(["--ignored", REAL_GPU_TEST]).run()?,
        // Counts it as ignored, with its reason.
        None => cmd!(sh, "{suite} {REAL_GPU_TEST}").run()?,
    }
    Ok(())
}

/// A Python with PyTorch for the CPU: conda-forge's current one, or else Debian's.
fn pytorch(sh: &Shell) -> Result<PathBuf> {
    if !tools::exists(sh, "micromamba") {
        tools::debian_packages(sh, &["python3-torch"])?;
        return Ok("/usr/bin/python3".into());
    }
    let root = tools::install_once(sh, "pytorch", |root| {
        Ok(cmd!(sh, "micromamba create -qy -p {root} -c conda-forge python=3.12 pytorch-cpu numpy")
            .run()?)
    })?;
    Ok(root.join("bin/python"))
}
