//! Prepares the tests of `tests/clusters`, which run Slurm and a kubelet in guests that they drive.

use std::{iter, process::Command};

use anyhow::Result;
use xshell::Shell;

use crate::{
    architecture::Architecture,
    guest,
    kernel::{DEBIAN_KERNELS, Kernel},
    tools, workspace,
};

/// Only unpacked, and laid over /usr in the guests. Installing them would start their servers here.
const GUEST_PACKAGES: [&str; 7] = [
    "slurmctld",
    "slurmd",
    "slurm-client",
    "munge",
    "containerd",
    "runc",
    "containernetworking-plugins",
];
const KUBERNETES: [&str; 4] =
    ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"];

pub fn run(sh: &Shell, names: &[String]) -> Result<()> {
    guest::install_tools(sh)?;
    tools::debian_packages(sh, &["buildah", "openssl"])?;
    // Count up when the lists change.
    let packages = tools::install_once(sh, "cluster-root-1", |root| {
        // The guests lay it over theirs.
        sh.create_dir(root.join("tmp"))?;
        guest::unpack_root(sh, &GUEST_PACKAGES, Architecture::X86_64, root)
    })?;
    let kubernetes = tools::conda(sh, "kubernetes-1", &KUBERNETES)?.join("bin");
    let (suite, folder) =
        (workspace::suite(sh, "clusters", Architecture::X86_64)?, sh.create_temp_dir()?);
    let script = format!(
        "exec '{}' '{}'",
        sh.current_dir().join("tests/clusters/serve-commands").display(),
        packages.display()
    );
    let boot = Command::from(Kernel::from_debian(sh, &DEBIAN_KERNELS[1])?.boot(
        sh,
        folder.path(),
        &script,
    )?);
    let words =
        iter::once(boot.get_program()).chain(boot.get_args()).map(|word| word.to_string_lossy());
    tools::as_root(sh, "env")
        .arg(format!("BOOT_GUEST={}", Vec::from_iter(words).join("\n")))
        .arg(format!("KUBERNETES_BIN={}", kubernetes.display()))
        .arg(suite)
        .args(["--test-threads=1", "--ignored", "--nocapture"])
        .args(names)
        .quiet()
        .run()?;
    Ok(())
}
