//! The formatters and linters, with warnings denied.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ebpf, tools};

const RUFF_VERSION: &str = "0.14.0";

pub fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    ebpf::lint(sh)?;

    tools::debian_packages(sh, &["shellcheck", "python3-venv"])?;
    cmd!(sh, "shellcheck .ci/run tests/guest/init").run()?;
    let environment = tools::install_once(sh, &format!("ruff-{RUFF_VERSION}"), |root| {
        cmd!(sh, "/usr/bin/python3 -m venv {root}").run()?;
        Ok(cmd!(sh, "{root}/bin/pip install --quiet ruff=={RUFF_VERSION}").run()?)
    })?;
    cmd!(sh, "{environment}/bin/ruff check --no-cache tests").run()?;
    Ok(cmd!(sh, "{environment}/bin/ruff format --no-cache --check tests").run()?)
}
