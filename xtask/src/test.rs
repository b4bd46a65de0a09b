//! Everything that has to pass.

use std::{
    path::{Path, PathBuf},
    thread,
};

use anyhow::Result;
use clap::{Args, ValueEnum};
use xshell::{Shell, cmd};

use crate::{
    ebpf,
    guest::{self, Kernel},
    installs, lint, tools,
    workspace::{self, Profile},
};

const PACKAGES: [&str; 6] = ["fio", "tmux", "e2fsprogs", "procps", "util-linux", "bsdutils"];
const HOST_PACKAGES: [&str; 6] =
    ["chromium", "fonts-dejavu-core", "systemd", "curl", "openssl", "git"];
/// They read what stallscope writes.
const PYTHON_PACKAGES: [&str; 5] = [
    "pandas==3.1.2",
    "duckdb==2.0.1",
    "zstandard==0.26.0",
    "playwright==1.66.1",
    "perfetto==0.59.1",
];
const REAL_GPU_TEST: &str = "pytorch::real_gpu";
/// The parts of the `kernel` suite that every guest runs too.
const ON_EVERY_KERNEL: &str = "attribution:: waits::";

#[derive(Args)]
pub struct Options {
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Run only the kernel tests whose names contain one of these
    #[arg(long)]
    name: Vec<String>,
    /// Run the guests' tests on this kernel alone: a .deb, or a boot/vmlinuz-VERSION
    #[arg(long, value_name = "PATH", conflicts_with = "only")]
    kernel: Option<PathBuf>,
    /// Also run the test on a real GPU, with this Python, which has a CUDA build of torch
    #[arg(long, value_name = "PYTHON")]
    real_gpu: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The eBPF object's freshness, the formatters and the linters
    Lint,
    Unit,
    /// On the running kernel
    Host,
    /// On Debian's kernels, in QEMU
    Guests,
    /// The .deb, the tarball, the crates and a git URL
    Installs,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let wants = |part| {
        if options.kernel.is_some() {
            part == Part::Guests
        } else {
            options.only.is_empty() || options.only.contains(&part)
        }
    };
    tools::debian_packages(sh, &PACKAGES)?;
    if wants(Part::Lint) {
        ebpf::check(sh)?;
        lint::run(sh)?;
    }
    if wants(Part::Unit) {
        cmd!(sh, "cargo test --locked --workspace --lib").run()?;
    }
    if wants(Part::Host) {
        on_host(sh, options)?;
    }
    if wants(Part::Installs) && options.name.is_empty() {
        installs::run(sh)?;
    }
    if wants(Part::Guests) {
        in_guests(sh, options)?;
    }
    Ok(())
}

fn on_host(sh: &Shell, options: &Options) -> Result<()> {
    workspace::build(sh, Profile::Dev)?;
    let suite = workspace::suite(sh, "kernel")?;
    tools::debian_packages(sh, &HOST_PACKAGES)?;
    let readers = tools::python_packages(sh, "readers", &PYTHON_PACKAGES)?.join("python");
    let kubernetes = tools::conda(sh, "kubernetes", &["kubernetes-server", "etcd"])?.join("bin");
    let places = [
        format!("READERS_PYTHON={}", readers.display()),
        format!("KUBERNETES_BIN={}", kubernetes.display()),
        format!("PROMETHEUS_BIN={}", tools::prometheus(sh)?.display()),
    ];
    // One at a time: the tests hold latencies against each other, on few cores.
    let with_python = |python: &Path| {
        tools::with_python(sh, python, Path::new("env"))
            .args(&places)
            .arg(&suite)
            .arg("--test-threads=1")
    };
    with_python(&tools::pytorch(sh)?)
        .args(["--ignored", "--skip", REAL_GPU_TEST])
        .args(&options.name)
        .run()?;
    match &options.real_gpu {
        Some(python) => with_python(python).args(["--ignored", REAL_GPU_TEST]).run()?,
        // Counts it as ignored, with its reason.
        None => cmd!(sh, "{suite} {REAL_GPU_TEST}").run()?,
    }
    Ok(())
}

fn in_guests(sh: &Shell, options: &Options) -> Result<()> {
    guest::install_tools(sh)?;
    let kernels = match &options.kernel {
        Some(path) => vec![Kernel::at(sh, &std::env::current_dir()?.join(path))?],
        None => Kernel::debians(sh)?,
    };
    workspace::build(sh, Profile::Dev)?;
    let names = options.name.join(" ");
    let run = |suite, default_names| -> Result<String> {
        let names = if names.is_empty() { default_names } else { names.as_str() };
        Ok(format!(
            "'{}' --ignored --test-threads=1 --color=never --nocapture {names} || failed=1",
            workspace::suite(sh, suite)?.display()
        ))
    };
    let script = format!(
        "export PROMETHEUS_BIN='{}'; failed=0; {}; {}; exit $failed",
        tools::prometheus(sh)?.display(),
        run("kernel", ON_EVERY_KERNEL)?,
        run("guest", "")?
    );

    let outcomes = thread::scope(|threads| {
        let boot = |kernel| {
            let (sh, script) = (sh.clone(), &script);
            threads.spawn(move || Kernel::run(kernel, &sh, script))
        };
        Vec::from_iter(kernels.iter().map(boot))
            .into_iter()
            .map(|guest| guest.join().expect("a guest's thread does not panic"))
            .collect::<Vec<_>>()
    });
    outcomes.into_iter().collect()
}
