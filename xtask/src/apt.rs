//! Downloads Debian's packages for another release or architecture, and installs nothing.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, TempDir, cmd};

use crate::{architecture::Architecture, tools};

/// With package lists and a cache of its own, and as if nothing were installed.
pub struct Apt<'a> {
    sh: &'a Shell,
    state: TempDir,
    architecture: Architecture,
}

impl<'a> Apt<'a> {
    /// From the mirror that this machine uses.
    pub fn of(sh: &'a Shell, suite: &str, architecture: Architecture) -> Result<Self> {
        tools::update_package_lists(sh)?;
        let (format, wanted) = ("$(REPO_URI)", "Label: Debian");
        let mirrors = cmd!(sh, "apt-get indextargets --format {format} {wanted}").quiet().read()?;
        let mirror = mirrors.lines().next().context("apt has no mirror of Debian")?;
        let apt = Self { sh, state: sh.create_temp_dir()?, architecture };
        let (state, keyring) = (apt.state.path(), "/usr/share/keyrings/debian-archive-keyring.gpg");
        sh.write_file(
            state.join("sources.list"),
            format!("deb [signed-by={keyring}] {mirror} {suite} main\n"),
        )?;
        sh.write_file(state.join("status"), "")?;
        for folder in ["lists/partial", "archives/partial", "none"] {
            sh.create_dir(state.join(folder))?;
        }
        apt.command("apt-get").args(["update", "-qq"]).run()?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Cmd<'a> {
        let (state, architecture) = (self.state.path().display(), self.architecture.debian_name());
        let settings = [
            format!("Dir::State={state}"),
            format!("Dir::State::Status={state}/status"),
            format!("Dir::Cache={state}"),
            format!("Dir::Etc::SourceList={state}/sources.list"),
            format!("Dir::Etc::SourceParts={state}/none"),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures::={architecture}"),
            "APT::Sandbox::User=root".into(),
        ];
        self.sh.cmd(program).args(settings.iter().flat_map(|setting| ["-o", setting])).quiet()
    }

    /// The packages that `name` directly depends on, such as the image and the modules of a kernel.
    pub fn dependencies(&self, name: &str) -> Result<Vec<String>> {
        let needs = self.command("apt-cache").args(["depends", name]).read()?;
        let names = needs.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    /// The files last as long as this does.
    pub fn download(&self, packages: &[String]) -> Result<Vec<PathBuf>> {
        let _in_archives = self.sh.push_dir(self.state.path().join("archives"));
        self.command("apt-get").args(["download", "-qq"]).args(packages).run()?;
        self.downloaded()
    }

    pub fn download_with_dependencies(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        let options = ["install", "--download-only", "--no-install-recommends", "-y", "-qq"];
        self.command("apt-get").args(options).args(packages).run()?;
        self.downloaded()
    }

    fn downloaded(&self) -> Result<Vec<PathBuf>> {
        let mut files = self.sh.read_dir(self.state.path().join("archives"))?;
        files.retain(|path| path.extension().is_some_and(|kind| kind == "deb"));
        Ok(files)
    }
}
