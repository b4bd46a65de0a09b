//! A manylinux wheel of the binary, for people who have pip and no root.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{architecture::Architecture, tools};

/// What pip calls it. An unrelated project has the name `stallscope` on PyPI.
pub const DISTRIBUTION: &str = "stallscope-ebpf";
const NOTICES: [&str; 5] =
    ["copyright", "LICENSE-MIT", "LICENSE-APACHE", "LICENSE-GPL-2.0", "THIRD-PARTY"];

/// The `bin` of PyPA's tools that pack a wheel and check one.
pub fn tools(sh: &Shell) -> Result<PathBuf> {
    tools::python_packages(sh, "wheel-1", &["wheel==0.45.1", "auditwheel==6.4.2"])
}

pub fn platform(architecture: Architecture, [major, minor]: [u32; 2]) -> String {
    format!("manylinux_{major}_{minor}_{}", architecture.name())
}

/// `prefix` has the files of the .deb, so that all packages hold the very same binary.
pub fn pack(sh: &Shell, prefix: &Path, platform: &str, folder: &Path) -> Result<PathBuf> {
    let (version, tag) = (env!("CARGO_PKG_VERSION"), format!("py3-none-{platform}"));
    let (name, staging) =
        (format!("{}-{version}", DISTRIBUTION.replace('-', "_")), sh.create_temp_dir()?);
    let (root, bin) = (staging.path(), tools(sh)?);
    cmd!(sh, "install -D {prefix}/bin/stallscope {root}/{name}.data/scripts/stallscope").run()?;
    let info = root.join(format!("{name}.dist-info"));
    let mut metadata = format!(
        "Metadata-Version: 2.4
Name: {DISTRIBUTION}
Version: {version}
Summary: Says how much GPU time storage costs, why, and what to do about it
License-Expression: MIT OR Apache-2.0
Classifier: Operating System :: POSIX :: Linux
Description-Content-Type: text/markdown
"
    );
    for notice in NOTICES {
        sh.copy_file(
            prefix.join("share/doc/stallscope").join(notice),
            sh.create_dir(info.join("licenses"))?,
        )?;
        metadata += &format!("License-File: {notice}\n");
    }
    sh.write_file(info.join("METADATA"), metadata + "\n" + &sh.read_file("README.md")?)?;
    let wheel = format!(
        "Wheel-Version: 1.0\nGenerator: cargo xtask dist\nRoot-Is-Purelib: false\nTag: {tag}\n"
    );
    sh.write_file(info.join("WHEEL"), wheel)?;
    cmd!(sh, "{bin}/wheel pack --dest-dir {folder} {root}").run()?;
    Ok(folder.join(format!("{name}-{tag}.whl")))
}
