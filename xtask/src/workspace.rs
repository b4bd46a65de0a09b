//! Builds the workspace, and finds what was built.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::architecture::Architecture;

#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

/// Returns the folder with the binary and the tests' helpers.
pub fn build(sh: &Shell, profile: Profile) -> Result<PathBuf> {
    let flags: &[&str] = match profile {
        Profile::Dev => &[],
        Profile::Release => &["--release"],
    };
    let mut binary = executable(cmd!(sh, "cargo build {PACKAGES...} {flags...}"), "stallscope")?;
    binary.pop();
    Ok(binary)
}

/// xtask is running, and is built with other features of its dependencies.
const PACKAGES: [&str; 4] = ["--locked", "--workspace", "--exclude", "xtask"];

/// Builds all that the kernel tests need. In one command, Cargo builds each dependency only once.
pub fn build_suites(sh: &Shell) -> Result<()> {
    Ok(all_suites(sh, Architecture::X86_64)?.run()?)
}

fn all_suites(sh: &Shell, architecture: Architecture) -> Result<Cmd<'_>> {
    let targets = ["--lib", "--bins", "--test", "kernel", "--test", "guest", "--test", "clusters"];
    Ok(architecture.cargo_build(sh)?.args(PACKAGES).args(targets))
}

/// Builds one of the suites in `tests`, and the binaries that it runs.
pub fn suite(sh: &Shell, name: &str, architecture: Architecture) -> Result<PathBuf> {
    executable(all_suites(sh, architecture)?, name)
}

pub fn unit_tests(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo test {PACKAGES...} --lib").run()?;
    Ok(cmd!(sh, "cargo test --locked --package xtask").run()?)
}

pub fn executable(cargo: Cmd, target: &str) -> Result<PathBuf> {
    let messages = cargo.arg("--message-format=json-render-diagnostics").read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut paths = messages
        .filter(|message| message["target"]["name"] == target)
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    paths.next().with_context(|| format!("cargo did not build {target}"))
}
