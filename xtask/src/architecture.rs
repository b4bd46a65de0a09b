//! The machines that stallscope is built for. The tasks themselves run on x86_64.

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

const ARM64_TARGET: &str = "aarch64-unknown-linux-gnu";

#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Arm64];

    /// As `uname -m` prints it.
    pub fn name(self) -> &'static str {
        ["x86_64", "aarch64"][self as usize]
    }

    pub fn debian_name(self) -> &'static str {
        ["amd64", "arm64"][self as usize]
    }

    /// Such as `strip`.
    pub fn binutil(self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.name())
    }

    pub fn cargo_build(self, sh: &Shell) -> Result<Cmd<'_>> {
        if self == Self::X86_64 {
            return Ok(cmd!(sh, "cargo build"));
        }
        tools::debian_packages(sh, &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
        cmd!(sh, "rustup --quiet target add {ARM64_TARGET}")
            .quiet()
            .run()
            .with_context(|| format!("building for arm64 needs Rust's target {ARM64_TARGET}"))?;
        Ok(cmd!(sh, "cargo build --target {ARM64_TARGET}")
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", self.binutil("gcc")))
    }
}
