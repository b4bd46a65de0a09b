//! Installs what a fresh machine lacks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Cmd, Shell, cmd};

/// Paths end up in the eBPF object's symbols, so the tools live at the same one everywhere.
const TOOLS_DIR: &str = "/opt/stallscope-tools";

pub const RUST_VERSION: &str = "1.95.0";
pub const LINKER_VERSION: &str = "0.13.0";
pub const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";

/// A command that runs as root, through sudo where needed.
pub fn as_root<'a>(sh: &'a Shell, program: impl AsRef<Path>) -> Cmd<'a> {
    let program = program.as_ref();
    if rustix::process::geteuid().is_root() { sh.cmd(program) } else { cmd!(sh, "sudo {program}") }
}

pub fn exists(sh: &Shell, program: &str) -> bool {
    cmd!(sh, "sh -c 'command -v $0' {program}").quiet().ignore_stdout().run().is_ok()
}

/// The tools' folder, which belongs to the user who runs the tasks.
pub fn dir(sh: &Shell) -> Result<PathBuf> {
    if rustix::fs::access(TOOLS_DIR, rustix::fs::Access::WRITE_OK).is_err() {
        let user = rustix::process::geteuid().as_raw().to_string();
        as_root(sh, "install").args(["-d", "-o", &user, TOOLS_DIR]).run()?;
    }
    Ok(TOOLS_DIR.into())
}

pub fn debian_packages(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${db:Status-Status}";
    let is_installed = |package: &str| {
        let status = cmd!(sh, "dpkg-query -W -f {format} {package}").quiet().ignore_stderr().read();
        status.is_ok_and(|status| status == "installed")
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if !exists(sh, "apt-get") {
        bail!("this task installs Debian packages; run it on Debian 12 (it needs {missing:?})");
    }
    update_package_lists(sh)?;
    as_root(sh, "env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "-qq"])
        .arg("--no-install-recommends")
        .args(missing)
        .run()?;
    Ok(())
}

pub fn update_package_lists(sh: &Shell) -> Result<()> {
    Ok(as_root(sh, "apt-get").args(["update", "-qq"]).run()?)
}

/// Makes `name` in the tools' folder unless an earlier run finished making it.
pub fn install_once(
    sh: &Shell,
    name: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let path = dir(sh)?.join(name);
    let finished = path.join(".installed");
    if !finished.exists() {
        sh.remove_path(&path)?;
        install(&path).with_context(|| format!("cannot install {name}"))?;
        sh.write_file(finished, "")?;
    }
    Ok(path)
}

pub fn rust_version(sh: &Shell) -> Result<String> {
    let line = cmd!(sh, "rustc --version").quiet().read()?;
    Ok(line.split(' ').nth(1).context("rustc printed no version")?.to_owned())
}

/// The `library` folder of the source that matches the compiler.
pub fn rust_source(sh: &Shell) -> Result<PathBuf> {
    const SOURCE: &str = "lib/rustlib/src/rust";
    let version = rust_version(sh)?;
    let root = install_once(sh, &format!("rust-src-{version}"), |root| {
        if cmd!(sh, "rustup component add rust-src").ignore_stderr().run().is_ok() {
            let sysroot = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
            let (from, to) = (sysroot.join(SOURCE), sh.create_dir(root.join(SOURCE))?);
            cmd!(sh, "cp -rT {from} {to}").run()?;
        } else {
            cmd!(sh, "micromamba create -qy -p {root} -c conda-forge --no-deps rust-src={version}")
                .run()
                .context("rustup cannot add rust-src, so it has to come from micromamba")?;
        }
        Ok(())
    })?;
    Ok(root.join(SOURCE).join("library"))
}

pub fn bpf_linker(sh: &Shell) -> Result<PathBuf> {
    debian_packages(sh, &["llvm-22-dev", "libpolly-22-dev", "libzstd-dev"])?;
    let root = install_once(sh, &format!("bpf-linker-{LINKER_VERSION}"), |root| {
        cmd!(sh, "cargo install bpf-linker@{LINKER_VERSION} --locked --root {root}")
            .args(["--no-default-features", "--features", "llvm-22"])
            .env("PATH", format!("{LLVM_BIN}:{}", sh.var("PATH")?))
            .run()?;
        Ok(())
    })?;
    Ok(root.join("bin/bpf-linker"))
}

/// A Python with PyTorch for the CPU: conda-forge's current one, or else Debian's.
pub fn pytorch(sh: &Shell) -> Result<PathBuf> {
    if !exists(sh, "micromamba") {
        debian_packages(sh, &["python3-torch"])?;
        return Ok("/usr/bin/python3".into());
    }
    Ok(conda(sh, "pytorch", &["python=3.12", "pytorch-cpu", "numpy"])?.join("bin/python"))
}

/// The environment of the loaders that the verdict is held against, with their S3 server.
pub fn loaders(sh: &Shell) -> Result<PathBuf> {
    const FROM_CONDA: &str = "python=3.11 pip pytorch-cpu=2.13.0 torchvision=0.28.0=cpu* \
        numpy=2.4.6 mpi4py=4.1.1 mpich=5.0.2 rclone=1.73.3";
    const FROM_PYPI: &str = "webdataset==1.0.2 datasets==5.2.0 pyarrow==27.0.0 boto3==1.43.117 \
        s3fs==2026.9.0 s3torchconnector==1.5.0 safetensors==0.8.0 tensorflow-cpu==2.21.0 \
        grain==0.2.18 transformers==5.27.1 brotli==1.2.1 catalogue==2.0.10 python-snappy==0.7.3 \
        zstd==1.5.7.2 hydra-core==1.3.8 psutil==7.2.2 pydftracer==1.0.2";
    // They ask for CUDA and for every cloud's client. What they import is above.
    const WITHOUT_DEPENDENCIES: &str = "dlio_benchmark==2.0.0 mosaicml-streaming==0.13.0";

    debian_packages(sh, &["curl", "gcc", "iproute2", "libc6-dev", "openssl"])?;
    // Count up when the lists change.
    install_once(sh, "loaders-1", |root| {
        create_conda(sh, root, &Vec::from_iter(FROM_CONDA.split_whitespace()))?;
        let pip = || cmd!(sh, "{root}/bin/pip install --quiet");
        pip().args(FROM_PYPI.split_whitespace()).run()?;
        Ok(pip().arg("--no-deps").args(WITHOUT_DEPENDENCIES.split_whitespace()).run()?)
    })
}

/// NVIDIA's real libraries and headers, which load without a GPU.
pub fn nvidia(sh: &Shell) -> Result<PathBuf> {
    const PACKAGES: &str = "--no-deps cuda-compat-impl=595.45.04 cuda-nvml-dev=13.2 \
        cuda-cudart-dev_linux-64=13.2 libcufile=1.17 libcufile-dev=1.17 nccl=2.29 libstdcxx libgcc";
    conda(sh, "nvidia-1", &Vec::from_iter(PACKAGES.split_whitespace()))
}

/// Debian's, but only unpacked: installing it would start a server on every address.
pub fn prometheus(sh: &Shell) -> Result<PathBuf> {
    let root = install_once(sh, "prometheus", |root| {
        update_package_lists(sh)?;
        let _within = sh.push_dir(sh.create_dir(root)?);
        cmd!(sh, "apt-get download -qq prometheus").run()?;
        Ok(cmd!(sh, "sh -c 'dpkg-deb --extract prometheus_*.deb .'").run()?)
    })?;
    Ok(root.join("usr/bin"))
}

pub fn conda(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    install_once(sh, name, |root| create_conda(sh, root, packages))
}

fn create_conda(sh: &Shell, root: &Path, packages: &[&str]) -> Result<()> {
    cmd!(sh, "micromamba create -qy -p {root} -c conda-forge {packages...}")
        .run()
        .context("it comes from conda-forge, which takes micromamba")
}

/// Returns the `bin` of a virtual environment.
pub fn python_packages(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    debian_packages(sh, &["python3-venv"])?;
    let root = install_once(sh, name, |root| {
        cmd!(sh, "/usr/bin/python3 -m venv {root}").run()?;
        Ok(cmd!(sh, "{root}/bin/pip install --quiet {packages...}").run()?)
    })?;
    Ok(root.join("bin"))
}

/// A command that runs as root, and finds PyTorch in `python`.
pub fn with_python<'a>(sh: &'a Shell, python: &Path, program: &Path) -> Cmd<'a> {
    as_root(sh, "env").arg(format!("PYTORCH_PYTHON={}", python.display())).arg(program)
}
