//! Installs stallscope in each way that it is shipped, outside the checkout, and traces a job with it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    architecture::Architecture,
    dist::{self, OLDEST_GLIBC, VERSION},
    tools, wheel, workspace,
};

/// It traces a job on a slow disk, records it, and holds the report against the live result.
const TEST: &str = "recording::the_report_equals_what_the_live_run_printed";

pub fn run(sh: &Shell) -> Result<()> {
    let (suite, packages, scratch) = (
        workspace::suite(sh, "kernel", Architecture::X86_64)?,
        dist::build(sh, Architecture::X86_64)?,
        sh.create_temp_dir()?,
    );
    let place = |name: &str| sh.create_dir(scratch.path().join(name));
    let binaries = [
        from_deb(sh, &packages.deb, &place("deb")?)?,
        from_tarball_on_old_glibc(sh, &packages.tarball, &place("tarball")?)?,
        from_wheel(sh, &packages.wheel, &place("wheel")?)?,
        from_crates(sh, &place("crates")?)?,
        from_git(sh, &place("git")?)?,
    ];
    for binary in binaries {
        let output = tools::as_root(sh, "env")
            .arg(format!("STALLSCOPE={}", binary.display()))
            .arg(&suite)
            .args(["--ignored", "--exact", TEST])
            .read()?;
        ensure!(output.contains(" 1 passed"), "{} was not tested: {output}", binary.display());
        println!("{} traces a job", binary.display());
    }
    Ok(())
}

/// Into a root of its own, which has no libc to depend on.
fn from_deb(sh: &Shell, deb: &Path, root: &Path) -> Result<PathBuf> {
    sh.create_dir(root.join("var/lib/dpkg"))?;
    let path = format!("{}:/usr/sbin:/sbin", sh.var("PATH")?);
    cmd!(sh, "dpkg --root={root} --log=/dev/null --force-depends,not-root,script-chrootless --path-include=* --install {deb}").env("PATH", path).ignore_stderr().run()?;
    for file in [
        "share/man/man1/stallscope-trace.1.gz",
        "share/bash-completion/completions/stallscope",
        "share/doc/stallscope/THIRD-PARTY",
        "lib/systemd/system/stallscope.service",
    ] {
        ensure!(
            root.join("usr").join(file).metadata().is_ok_and(|found| found.len() > 0),
            "the .deb lacks {file}"
        );
    }
    Ok(root.join("usr/bin/stallscope"))
}

/// Returns a script that runs it with that glibc's own loader and libraries.
fn from_tarball_on_old_glibc(sh: &Shell, tarball: &Path, root: &Path) -> Result<PathBuf> {
    cmd!(sh, "tar --extract --strip-components=1 --file {tarball} -C {root}").run()?;
    let [major, minor] = OLDEST_GLIBC;
    let sysroot = tools::conda(
        sh,
        &format!("glibc-{major}.{minor}"),
        &[&format!("sysroot_linux-64={major}.{minor}"), "libgcc"],
    )?;
    let (libraries, script) =
        (sysroot.join("x86_64-conda-linux-gnu/sysroot/lib64"), root.join("on-old-glibc"));
    let [libraries, sysroot, root] = [&libraries, &sysroot, root].map(|path| path.display());
    sh.write_file(&script, format!("#!/bin/sh\nexec {libraries}/ld-linux-x86-64.so.2 --library-path \"{libraries}:{sysroot}/lib:$LD_LIBRARY_PATH\" {root}/bin/stallscope \"$@\"\n"))?;
    cmd!(sh, "chmod +x {script}").quiet().run()?;
    Ok(script)
}

/// Into a fresh virtual environment, by its name and from no index.
fn from_wheel(sh: &Shell, file: &Path, root: &Path) -> Result<PathBuf> {
    let (bin, _outside) = (wheel::tools(sh)?, sh.push_dir(root));
    let audit = cmd!(sh, "{bin}/auditwheel show {file}").read()?.replace('\n', " ");
    let fits = format!(
        "following platform tag: \"{}\"",
        wheel::platform(Architecture::X86_64, OLDEST_GLIBC)
    );
    ensure!(audit.contains(&fits), "the wheel does not keep to its tag: {audit}");
    cmd!(sh, "/usr/bin/python3 -m venv {root}").run()?;
    let (name, links) = (wheel::DISTRIBUTION, file.with_file_name(""));
    cmd!(sh, "{root}/bin/pip install --quiet --no-index --find-links {links} {name}").run()?;
    Ok(root.join("bin/stallscope"))
}

/// Unoptimised, and with one build directory for both, to save minutes.
fn cargo_install(sh: &Shell, root: &Path, source: &[&str]) -> Result<PathBuf> {
    let (build, _outside) = (tools::dir(sh)?.join("install-build"), sh.push_dir(root));
    let plain = ["--config=profile.dev.opt-level=0", "--config=profile.dev.debug=false"];
    cmd!(
        sh,
        "cargo install --quiet --debug {plain...} --root {root} --target-dir {build} {source...}"
    )
    .run()?;
    Ok(root.join("bin/stallscope"))
}

fn from_crates(sh: &Shell, root: &Path) -> Result<PathBuf> {
    cmd!(sh, "cargo package --quiet --workspace --no-verify --allow-dirty --target-dir {root}")
        .run()?;
    for name in ["stallscope", "stallscope-common"] {
        cmd!(sh, "tar --extract --touch --file {root}/package/{name}-{VERSION}.crate -C {root}")
            .run()?;
    }
    let patch = format!(
        "--config=patch.crates-io.stallscope-common.path='{}/stallscope-common-{VERSION}'",
        root.display()
    );
    cargo_install(sh, root, &[&patch, "--locked", "--path", &format!("stallscope-{VERSION}")])
}

/// From a repository of the working tree, so that it tests what is about to be committed.
fn from_git(sh: &Shell, root: &Path) -> Result<PathBuf> {
    let repository = root.join("repository");
    cmd!(sh, "git init --quiet --bare {repository}").run()?;
    let git = || {
        cmd!(
            sh,
            "git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false --git-dir {repository} --work-tree ."
        )
    };
    git().args(["add", "--all"]).run()?;
    git().args(["commit", "--quiet", "--no-verify", "--message", "Test"]).run()?;
    cargo_install(
        sh,
        root,
        &["--locked", "--git", &format!("file://{}", repository.display()), "stallscope"],
    )
}
