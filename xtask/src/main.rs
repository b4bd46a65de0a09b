//! Builds, tests, measures and demonstrates stallscope. Each task installs what it lacks.

mod apt;
mod architecture;
mod bench;
mod clusters;
mod dist;
mod ebpf;
mod gpu_check;
mod guest;
mod imports;
mod installs;
mod kernel;
mod layers;
mod licences;
mod lint;
mod test;
mod tools;
mod wheel;
mod workspace;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

use crate::{architecture::Architecture, workspace::Profile};

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Trace a sample job whose disk turns slow and recovers, beside a simulated GPU
    #[command(disable_help_flag = true)]
    Demo {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the linters and every test
    Test(test::Options),
    /// Rebuild the committed eBPF object
    Ebpf,
    /// Build a .deb, a tarball and a wheel, for x86_64 and for arm64
    Dist,
    /// Pack a kit that holds stallscope against a real GPU, on a machine with no network
    GpuCheck,
    /// Measure the cost of tracing, or the verdict's error
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check that totals stay exact and memory flat, through 100,000 processes and a long load
    Soak {
        #[arg(long, default_value_t = 20)]
        minutes: u32,
        /// Run only this part
        #[arg(long, value_parser = ["exits", "load", "churn"])]
        only: Option<String>,
    },
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match Task::parse() {
        Task::Demo { arguments } => {
            let demo = workspace::build(&sh, Profile::Dev)?.join("demo");
            // Unlike xshell, this leaves the terminal's keys to the child.
            let status =
                std::process::Command::from(tools::as_root(&sh, demo).args(arguments)).status()?;
            anyhow::ensure!(status.success(), "the demo failed");
            Ok(())
        }
        Task::Test(options) => test::run(&sh, &options),
        Task::Ebpf => ebpf::rebuild(&sh),
        Task::Dist => Architecture::ALL.into_iter().try_for_each(|architecture| {
            let made = dist::build(&sh, architecture)?;
            [made.deb, made.tarball, made.wheel]
                .iter()
                .for_each(|path| println!("{}", path.display()));
            Ok(())
        }),
        Task::GpuCheck => gpu_check::pack(&sh).map(|kit| {
            println!("{}\nUnpack it beside the GPU, and run: sudo python3 gpu-check", kit.display())
        }),
        Task::Bench { arguments } => bench::run(&sh, &arguments),
        Task::Soak { minutes, only } => {
            tools::debian_packages(&sh, &["fio"])?;
            let soak = workspace::build(&sh, Profile::Release)?.join("soak");
            Ok(tools::as_root(&sh, soak).arg(minutes.to_string()).args(only).run()?)
        }
    }
}
