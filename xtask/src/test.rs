//! Everything that has to pass. What is slow and rarely breaks runs only with `--long`.

use std::{path::PathBuf, thread, time::Instant};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use xshell::{Shell, cmd};

use crate::{
    architecture::Architecture,
    clusters, ebpf, guest, installs,
    kernel::{DEBIAN_KERNELS, Kernel},
    lint, tools, workspace,
};

const PACKAGES: [&str; 6] = ["fio", "tmux", "e2fsprogs", "procps", "util-linux", "bsdutils"];
const HOST_PACKAGES: [&str; 8] =
    ["chromium", "fonts-dejavu-core", "systemd", "curl", "openssl", "git", "xz-utils", "zstd"];
/// They read what stallscope writes.
const PYTHON_PACKAGES: [&str; 5] = [
    "pandas==3.1.2",
    "duckdb==2.0.1",
    "zstandard==0.26.0",
    "playwright==1.66.1",
    "perfetto==0.59.1",
];
const REAL_GPU_TEST: &str = "pytorch::real_gpu";
/// The tests of the `kernel` suite that run a real framework or scheduler, or that mostly wait.
const LONG_TESTS: [&str; 8] = [
    "python::every_version",
    "pytorch::",
    "nvidia::",
    "indirect::",
    "exports::fio_repeats",
    "comparing::a_sweep",
    "agent::nvml_is_released",
    "mounts::the_flight_recorder_forgets",
];
/// The parts of the `kernel` suite that each guest runs too, with `--long` or `--kernel`.
const ON_EVERY_KERNEL: &str =
    "attribution:: waits:: cuda::each_call cuda::without_return users::credentials";
/// Prometheus is the host's, and Debian builds scsi_debug only for x86. With an agent running too, the
/// emulated probes are too slow to count every CUDA call.
const NOT_ON_ARM64: &str =
    "--skip agent::a_lost_path --skip faults::a_medium_error --skip users::cuda";

#[derive(Args)]
pub struct Options {
    /// Also run PyTorch, Slurm, Kubernetes, every guest kernel, each way of installing, and the eBPF build
    #[arg(long)]
    long: bool,
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Run only the kernel tests whose names contain one of these
    #[arg(long)]
    name: Vec<String>,
    /// Run only the guests whose kernel's version contains this, such as arm64
    #[arg(long, default_value = "", hide_default_value = true)]
    guest: String,
    /// Run the guests' tests on this kernel alone: a .deb, or a boot/vmlinuz-VERSION
    #[arg(long, value_name = "PATH", conflicts_with = "only")]
    kernel: Option<PathBuf>,
    /// Also run the test on a real GPU, with this Python, which has a CUDA build of torch
    #[arg(long, value_name = "PYTHON")]
    real_gpu: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// The eBPF object's freshness, the formatters and the linters
    Lint,
    Unit,
    /// On the running kernel
    Host,
    /// On Debian's kernels, in QEMU
    Guests,
    /// Slurm and a kubelet, in QEMU
    Clusters,
    /// The .deb, the tarball, the wheel, the crates and a git URL
    Installs,
}

impl Options {
    fn wants(&self, part: Part) -> bool {
        if self.kernel.is_some() {
            part == Part::Guests
        } else if self.only.is_empty() {
            ![Part::Clusters, Part::Installs].contains(&part) || self.long && self.name.is_empty()
        } else {
            self.only.contains(&part)
        }
    }

    /// Runs `task` if its part is wanted, and says how long it took.
    fn run(&self, part: Part, task: impl FnOnce() -> Result<()>) -> Result<()> {
        let started = Instant::now();
        if self.wants(part) {
            task()?;
            println!("{part:?} passed in {} s", started.elapsed().as_secs());
        }
        Ok(())
    }
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    if options.wants(Part::Lint) {
        ebpf::check_stamp(sh)?;
        lint::layout(sh)?;
    }
    let is_built = [Part::Unit, Part::Host, Part::Guests, Part::Clusters, Part::Installs]
        .map(|part| options.wants(part));
    // Downloads leave the cores to the compiler.
    side_by_side(
        sh,
        |sh| download(sh, options),
        |sh| if is_built.contains(&true) { workspace::build_suites(sh) } else { Ok(()) },
    )?;
    // Alone and one at a time: these tests hold latencies against each other, on few cores.
    options.run(Part::Host, || on_host(sh, options))?;
    let on_the_other_core = |sh: &Shell| {
        options.run(Part::Unit, || workspace::unit_tests(sh))?;
        options.run(Part::Lint, || {
            lint::run(sh)?;
            if options.long { ebpf::check_bytes(sh) } else { Ok(()) }
        })?;
        Ok(())
    };
    if options.wants(Part::Guests) {
        let with_script = |kernel: Kernel| {
            guest_script(sh, options, kernel.architecture).map(|script| (kernel, script))
        };
        let guests =
            kernels(sh, options)?.into_iter().map(with_script).collect::<Result<Vec<_>>>()?;
        let in_guests = |sh: &Shell| options.run(Part::Guests, || guest::run_on_each(sh, &guests));
        side_by_side(sh, in_guests, on_the_other_core)?;
    } else {
        on_the_other_core(sh)?;
    }
    options.run(Part::Clusters, || clusters::run(sh, &options.name))?;
    options.run(Part::Installs, || installs::run(sh))
}

/// Runs both to their end. The second yields the CPU to the first.
fn side_by_side(
    sh: &Shell,
    first: impl FnOnce(&Shell) -> Result<()>,
    second: impl FnOnce(&Shell) -> Result<()> + Send,
) -> Result<()> {
    let own = sh.clone();
    thread::scope(|threads| {
        let second = threads.spawn(move || {
            // On Linux this holds for the thread, and for the processes that it starts.
            rustix::process::nice(19)?;
            second(&own)
        });
        first(sh).and(second.join().expect("a task does not panic"))
    })
}

/// The parts would fetch these anyway, but one after another.
fn download(sh: &Shell, options: &Options) -> Result<()> {
    tools::debian_packages(sh, &PACKAGES)?;
    if options.wants(Part::Host) {
        host_tools(sh, options)?;
    }
    if options.wants(Part::Guests) {
        kernels(sh, options)?;
    }
    Ok(())
}

/// Returns the environment variables through which the tests find them.
fn host_tools(sh: &Shell, options: &Options) -> Result<Vec<String>> {
    tools::debian_packages(sh, &HOST_PACKAGES)?;
    let mut paths = vec![
        ("READERS_PYTHON", tools::python_packages(sh, "readers", &PYTHON_PACKAGES)?.join("python")),
        ("PROMETHEUS_BIN", tools::prometheus(sh)?),
    ];
    if options.long {
        tools::debian_packages(sh, &["iproute2"])?;
        paths.extend([
            ("NVIDIA_ROOT", tools::nvidia(sh)?),
            ("PYTORCH_PYTHON", tools::pytorch(sh)?),
            ("PYTHON_VERSIONS", python_versions(sh)?),
        ]);
    }
    Ok(paths.iter().map(|(name, path)| format!("{name}={}", path.display())).collect())
}

/// Each CPython whose stacks can be read, with colons between them.
fn python_versions(sh: &Shell) -> Result<PathBuf> {
    let install = |minor| {
        let root = tools::conda(sh, &format!("python-3.{minor}"), &[&format!("python=3.{minor}")])?;
        Ok(root.join("bin/python"))
    };
    Ok(std::env::join_paths((9..=14).map(install).collect::<Result<Vec<_>>>()?)?.into())
}

fn on_host(sh: &Shell, options: &Options) -> Result<()> {
    let (suite, variables) =
        (workspace::suite(sh, "kernel", Architecture::X86_64)?, host_tools(sh, options)?);
    let skipped: &[&str] = if options.long { &[REAL_GPU_TEST] } else { &LONG_TESTS };
    tools::as_root(sh, "env")
        .args(&variables)
        .arg(&suite)
        .args(["--test-threads=1", "--ignored"])
        .args(skipped.iter().flat_map(|name| ["--skip", name]))
        .args(&options.name)
        .run()?;
    match &options.real_gpu {
        Some(python) => {
            tools::with_python(sh, python, &suite).args(["--ignored", REAL_GPU_TEST]).run()?
        }
        // Counts it as ignored, with its reason.
        None => cmd!(sh, "{suite} {REAL_GPU_TEST}").run()?,
    }
    Ok(())
}

fn kernels(sh: &Shell, options: &Options) -> Result<Vec<Kernel>> {
    guest::install_tools(sh)?;
    if let Some(path) = &options.kernel {
        return Ok(vec![Kernel::at(sh, &std::env::current_dir()?.join(path))?]);
    }
    let packages = if options.long { &DEBIAN_KERNELS[..] } else { &DEBIAN_KERNELS[..1] };
    let mut kernels = packages
        .iter()
        .map(|package| Kernel::from_debian(sh, package))
        .collect::<Result<Vec<_>>>()?;
    kernels.retain(|kernel| kernel.version.contains(&options.guest));
    ensure!(!kernels.is_empty(), "--guest fits no kernel; only --long has more than 6.1");
    Ok(kernels)
}

fn guest_script(sh: &Shell, options: &Options, architecture: Architecture) -> Result<String> {
    let names = options.name.join(" ");
    let run = |suite, default_names: String| -> Result<String> {
        let names = if names.is_empty() { &default_names } else { &names };
        Ok(format!(
            "'{}' --ignored --test-threads=1 --color=never --nocapture {names} || failed=1",
            workspace::suite(sh, suite, architecture)?.display()
        ))
    };
    let skipped = if architecture == Architecture::Arm64 { NOT_ON_ARM64 } else { "" };
    let mut suites = vec![run("guest", skipped.to_owned())?];
    if options.long || options.kernel.is_some() || !names.is_empty() {
        suites.push(run("kernel", format!("{ON_EVERY_KERNEL} {skipped}"))?);
    }
    let (prometheus, suites) = (tools::prometheus(sh)?, suites.join("; "));
    Ok(format!(
        "export PROMETHEUS_BIN='{}'; failed=0; {suites}; exit $failed",
        prometheus.display()
    ))
}
