//! Builds the workspace, and finds what was built.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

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
    let mut binary =
        executable(cmd!(sh, "cargo build --locked --workspace {flags...}"), "stallscope")?;
    binary.pop();
    Ok(binary)
}

/// Builds one of the suites in `tests`.
pub fn suite(sh: &Shell, name: &str) -> Result<PathBuf> {
    executable(cmd!(sh, "cargo test --locked --workspace --no-run --test {name}"), name)
}

pub fn executable(cargo: Cmd, target: &str) -> Result<PathBuf> {
    let messages = cargo.arg("--message-format=json-render-diagnostics").read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut paths = messages
        .filter(|message| message["target"]["name"] == target)
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    paths.next().with_context(|| format!("cargo did not build {target}"))
}
