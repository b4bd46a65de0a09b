//! Packs the kit that holds stallscope against a real GPU. docs/cuda.md says how to run it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    dist, tools,
    workspace::{self, Profile},
};

pub const SCRIPTS: &str = "xtask/gpu-check";
/// It has to travel to machines that have no network.
const MOST_BYTES: u64 = 40 << 20;

pub fn pack(sh: &Shell) -> Result<PathBuf> {
    tools::debian_packages(sh, &["binutils"])?;
    let (built, staging) = (workspace::build(sh, Profile::Release)?, sh.create_temp_dir()?);
    let kit = sh.create_dir(staging.path().join("gpu-check"))?;
    for program in ["stallscope", "slow-fs"] {
        cmd!(sh, "install -s {built}/{program} {kit}").run()?;
        dist::ensure_old_glibc(sh, &kit.join(program))?;
    }
    cmd!(sh, "sh -c 'install -m644 $0/*.py $1' {SCRIPTS} {kit}").run()?;
    let (path, folder) = (built.with_file_name("gpu-check.tar.gz"), staging.path());
    cmd!(sh, "tar --create --gzip --owner=0 --group=0 --file {path} -C {folder} gpu-check")
        .run()?;
    let bytes = path.metadata()?.len();
    ensure!(bytes <= MOST_BYTES, "the kit has grown to {bytes} bytes");
    Ok(path)
}
