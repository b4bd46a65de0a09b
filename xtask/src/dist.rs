//! The .deb, the tarball and the wheel.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{architecture::Architecture, licences, tools, wheel, workspace};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// RHEL 9's.
pub const OLDEST_GLIBC: [u32; 2] = [2, 34];

pub struct Packages {
    pub deb: PathBuf,
    pub tarball: PathBuf,
    pub wheel: PathBuf,
}

pub fn build(sh: &Shell, architecture: Architecture) -> Result<Packages> {
    tools::debian_packages(sh, &["binutils"])?;
    let built = workspace::executable(
        architecture.cargo_build(sh)?.args(["--locked", "--release", "--package", "stallscope"]),
        "stallscope",
    )?;
    // A cross build lies one level deeper.
    let target = built.ancestors().nth(2 + usize::from(architecture == Architecture::Arm64));
    let folder = target.context("the binary is in no target directory")?.join("dist");
    let staging = sh.create_temp_dir()?;
    let prefix = staging.path().join("deb/usr");
    lay_out(sh, &built, architecture, &prefix)?;
    ensure_old_glibc(sh, &prefix.join("bin/stallscope"))?;
    sh.create_dir(&folder)?;
    Ok(Packages {
        deb: deb(sh, &staging.path().join("deb"), architecture, &folder)?,
        tarball: tarball(sh, &prefix, architecture, &folder)?,
        wheel: wheel::pack(sh, &prefix, &wheel::platform(architecture, OLDEST_GLIBC), &folder)?,
    })
}

fn lay_out(sh: &Shell, binary: &Path, architecture: Architecture, prefix: &Path) -> Result<()> {
    let strip = architecture.binutil("strip");
    cmd!(sh, "install -Ds --strip-program={strip} {binary} {prefix}/bin/stallscope").run()?;
    cmd!(sh, "cargo run --quiet --locked --features internals --example manuals {prefix}/share")
        .run()?;
    cmd!(sh, "gzip -9nr {prefix}/share/man").run()?;
    cmd!(sh, "install -Dm644 -t {prefix}/lib/systemd/system deploy/systemd/stallscope.service")
        .run()?;
    let documents = sh.create_dir(prefix.join("share/doc/stallscope"))?;
    cmd!(sh, "cp -r README.md docs deploy LICENSE-MIT LICENSE-APACHE LICENSE-GPL-2.0 {documents}")
        .run()?;
    let terms = "stallscope is under LICENSE-MIT or LICENSE-APACHE, at your choice.\nIts kernel programs are under LICENSE-MIT or LICENSE-GPL-2.0.\nThe crates that it is built from are under the terms in THIRD-PARTY.\n";
    sh.write_file(documents.join("copyright"), terms)?;
    sh.write_file(documents.join("THIRD-PARTY"), licences::notices(sh)?)?;
    Ok(cmd!(sh, "chmod -R u=rwX,go=rX {prefix}/..").run()?)
}

/// The linker takes each symbol's newest version, so a newer system can spoil the binary.
pub fn ensure_old_glibc(sh: &Shell, binary: &Path) -> Result<()> {
    let symbols = cmd!(sh, "objdump --private-headers {binary}").quiet().read()?;
    let version = |word: &str| -> Option<Vec<u32>> {
        word.strip_prefix("GLIBC_")?.split('.').map(|part| part.parse().ok()).collect()
    };
    let needed = symbols
        .split_whitespace()
        .filter_map(version)
        .max()
        .context("objdump lists no version of glibc")?;
    ensure!(
        needed[..] <= OLDEST_GLIBC[..],
        "the binary needs glibc {needed:?}, not {OLDEST_GLIBC:?}; objdump -T names the functions to avoid, or build it on Debian 12"
    );
    Ok(())
}

fn deb(sh: &Shell, root: &Path, architecture: Architecture, folder: &Path) -> Result<PathBuf> {
    let (architecture, [major, minor]) = (architecture.debian_name(), OLDEST_GLIBC);
    let size = cmd!(sh, "du -sk {root}").quiet().read()?;
    let kibibytes = size.split('\t').next().unwrap_or_default();
    let control = format!(
        "Package: stallscope
Version: {VERSION}
Architecture: {architecture}
Maintainer: The stallscope project
Installed-Size: {kibibytes}
Depends: libc6 (>= {major}.{minor}), libgcc-s1
Section: admin
Priority: optional
Description: says how much GPU time storage costs
 It attaches to a running GPU job with eBPF, follows each block request and each
 wait on a filesystem or a peer, and says what to do about a stall. The service
 for Prometheus is installed, but not enabled.
"
    );
    sh.write_file(root.join("DEBIAN/control"), control)?;
    cmd!(sh, "install -m755 -t {root}/DEBIAN deploy/debian/postinst deploy/debian/prerm").run()?;
    cmd!(sh, "chmod 755 {root}/DEBIAN").quiet().run()?;
    let path = folder.join(format!("stallscope_{VERSION}_{architecture}.deb"));
    cmd!(sh, "dpkg-deb --root-owner-group -Zxz --build {root} {path}").run()?;
    Ok(path)
}

/// For /usr/local, where zsh looks in another directory.
fn tarball(
    sh: &Shell,
    prefix: &Path,
    architecture: Architecture,
    folder: &Path,
) -> Result<PathBuf> {
    let name = format!("stallscope-{VERSION}-{}-linux", architecture.name());
    let (path, renaming) = (
        folder.join(format!("{name}.tar.gz")),
        format!("s,^\\.,{name},;s,zsh/vendor-completions,zsh/site-functions,"),
    );
    cmd!(sh, "tar --create --gzip --sort=name --owner=0 --group=0 --transform {renaming} --file {path} -C {prefix} .").run()?;
    Ok(path)
}
