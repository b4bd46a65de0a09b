//! The kernels that guests boot.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{apt::Apt, architecture::Architecture, tools};

/// A package that depends on the current kernel of a series.
pub struct DebianKernel {
    suite: &'static str,
    package: &'static str,
    architecture: Architecture,
}

/// The oldest comes first, since its verifier is the strictest.
pub const DEBIAN_KERNELS: [DebianKernel; 4] = [
    DebianKernel {
        suite: "bookworm",
        package: "linux-image-amd64",
        architecture: Architecture::X86_64,
    },
    DebianKernel {
        suite: "trixie",
        package: "linux-image-amd64",
        architecture: Architecture::X86_64,
    },
    DebianKernel {
        suite: "trixie-backports",
        package: "linux-image-amd64",
        architecture: Architecture::X86_64,
    },
    // Servers often have larger pages than 4 KiB.
    DebianKernel {
        suite: "trixie",
        package: "linux-image-arm64-16k",
        architecture: Architecture::Arm64,
    },
];

pub struct Kernel {
    pub version: String,
    pub architecture: Architecture,
    pub image: PathBuf,
    /// Holds `lib/modules`.
    pub root: PathBuf,
}

impl Kernel {
    pub fn from_debian(sh: &Shell, kernel: &DebianKernel) -> Result<Self> {
        let DebianKernel { suite, package, architecture } = *kernel;
        let root = tools::install_once(sh, &format!("{package}-{suite}"), |root| {
            let apt = Apt::of(sh, suite, architecture)?;
            // Newer kernels have their image and their modules in packages of their own.
            let mut packages = apt.dependencies(package)?;
            packages.retain(|name| name.starts_with("linux-image-"));
            let image = packages.first().context("apt knows no such kernel")?.clone();
            let is_part = |name: &String| name.ends_with(&image["linux-image".len()..]);
            packages.extend(apt.dependencies(&image)?.into_iter().filter(is_part));
            unpack(sh, &apt.download(&packages)?, root)
        })?;
        Ok(Self { architecture, ..Self::under(sh, &root)? })
    }

    /// Takes a Debian package, or a `boot/vmlinuz-VERSION` with `lib/modules/VERSION` beside it.
    pub fn at(sh: &Shell, path: &Path) -> Result<Self> {
        let path = path
            .canonicalize()
            .with_context(|| format!("cannot find --kernel {}", path.display()))?;
        if path.extension().is_some_and(|kind| kind == "deb") {
            let root =
                tools::dir(sh)?.join("other-kernels").join(path.file_stem().unwrap_or_default());
            sh.remove_path(&root)?;
            unpack(sh, &[path], &root)?;
            return Self::under(sh, &root);
        }
        let version = path.file_name().and_then(|name| name.to_str()?.strip_prefix("vmlinuz-"));
        let (version, root) = version
            .zip(path.ancestors().nth(2))
            .context("--kernel takes a .deb, or a file boot/vmlinuz-VERSION")?;
        let modules = root.join("lib/modules").join(version);
        ensure!(
            modules.join("modules.dep").exists(),
            "{} has no modules.dep: install the modules there, and run depmod",
            modules.display()
        );
        Ok(Self {
            version: version.to_owned(),
            architecture: Architecture::X86_64,
            root: root.to_owned(),
            image: path.clone(),
        })
    }

    fn under(sh: &Shell, root: &Path) -> Result<Self> {
        Self::at(sh, &image_under(sh, root)?)
    }
}

fn image_under(sh: &Shell, root: &Path) -> Result<PathBuf> {
    let is_image = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("vmlinuz-"))
    };
    sh.read_dir(root.join("boot"))?
        .into_iter()
        .find(is_image)
        .context("the package has no boot/vmlinuz-VERSION")
}

fn unpack(sh: &Shell, packages: &[PathBuf], root: &Path) -> Result<()> {
    sh.create_dir(root)?;
    for package in packages {
        cmd!(sh, "dpkg -x {package} {root}").run()?;
    }
    if !root.join("lib").exists() {
        std::os::unix::fs::symlink("usr/lib", root.join("lib"))?;
    }
    let modules =
        sh.read_dir(root.join("lib/modules"))?.pop().context("the package has no modules")?;
    let version = modules.file_name().unwrap_or_default().display().to_string();
    // Newer packages leave it to their scripts to copy the image there.
    if modules.join("vmlinuz").exists() {
        sh.copy_file(
            modules.join("vmlinuz"),
            sh.create_dir(root.join("boot"))?.join(format!("vmlinuz-{version}")),
        )?;
    }
    Ok(cmd!(sh, "/sbin/depmod -b {root} {version}").run()?)
}
