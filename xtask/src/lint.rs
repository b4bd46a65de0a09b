//! The formatters and linters, with warnings denied.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ebpf, gpu_check::SCRIPTS, layers, tools};

const RUFF_VERSION: &str = "0.14.0";
const MYPY_VERSION: &str = "1.18.2";
const TYPESCRIPT_VERSION: &str = "5.9.3";
const ACTIONLINT_VERSION: &str = "1.7.12";
const BIOME_VERSION: &str = "2.2.4";

/// The checks that take only seconds.
pub fn layout(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    layers::check(sh)
}

pub fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    ebpf::lint(sh)?;

    tools::debian_packages(sh, &["shellcheck"])?;
    cmd!(sh, "shellcheck .ci/run tests/guest/init tests/clusters/serve-commands tests/clusters/start-slurm tests/clusters/start-kubelet deploy/slurm/trace-job deploy/debian/postinst deploy/debian/prerm").run()?;
    let bin = tools::python_packages(
        sh,
        &format!("ruff-{RUFF_VERSION}-mypy-{MYPY_VERSION}"),
        &[&format!("ruff=={RUFF_VERSION}"), &format!("mypy=={MYPY_VERSION}")],
    )?;
    cmd!(sh, "{bin}/ruff check --no-cache tests {SCRIPTS}").run()?;
    cmd!(sh, "{bin}/ruff format --no-cache --check tests {SCRIPTS}").run()?;
    cmd!(sh, "{bin}/mypy --strict --ignore-missing-imports --cache-dir=/dev/null {SCRIPTS}")
        .run()?;
    let actionlint = format!("actionlint={ACTIONLINT_VERSION}");
    let root = tools::conda(sh, &actionlint.replace('=', "-"), &[&actionlint])?;
    cmd!(sh, "{root}/bin/actionlint .github/workflows/ci.yml").run()?;
    page(sh)
}

/// The report's scripts and style sheet.
fn page(sh: &Shell) -> Result<()> {
    if !tools::exists(sh, "npm") {
        tools::debian_packages(sh, &["npm"])?;
    }
    let root = tools::install_once(
        sh,
        &format!("typescript-{TYPESCRIPT_VERSION}-biome-{BIOME_VERSION}"),
        |root| {
            Ok(cmd!(sh, "npm install --silent --prefix {root} typescript@{TYPESCRIPT_VERSION} @biomejs/biome@{BIOME_VERSION}").run()?)
        },
    )?;
    let bin = root.join("node_modules/.bin");
    let [charts, flame, style] = ["charts.js", "flame.js", "style.css"]
        .map(|name| format!("stallscope-user/templates/{name}"));
    cmd!(sh, "{bin}/tsc --allowJs --checkJs --strict --noEmit --target es2022 --moduleDetection force {charts} {flame}").run()?;
    Ok(cmd!(
        sh,
        "{bin}/biome ci --colors=off --error-on-warnings --indent-style=space --line-width=100 {charts} {flame} {style}"
    )
    .run()?)
}
