//! The notices that the licences of the crates in the binary ask for.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use serde::Deserialize;
use walkdir::WalkDir;
use xshell::{Shell, cmd};

const FILE_PREFIXES: [&str; 4] = ["LICENSE", "LICENCE", "COPYING", "NOTICE"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    manifest_path: PathBuf,
}

/// Each crate with its terms, then each distinct text once.
pub fn notices(sh: &Shell) -> Result<String> {
    let linked =
        cmd!(sh, "cargo tree --locked -p stallscope -e normal,no-proc-macro --prefix none")
            .quiet()
            .read()?;
    let metadata =
        cmd!(sh, "cargo metadata --locked --format-version 1 --filter-platform host-tuple")
            .quiet()
            .read()?;
    let (mut notices, mut texts) = (String::new(), BTreeMap::<String, Vec<String>>::new());
    for package in serde_json::from_str::<Metadata>(&metadata)?.packages {
        let name = format!("{} v{}", package.name, package.version);
        // The workspace's own crates have their path after the version.
        if !linked.lines().any(|line| line == name) {
            continue;
        }
        notices += &format!("{name}: {}\n", package.license.as_deref().unwrap_or("see below"));
        // One level down too, for a bundled C library.
        for entry in WalkDir::new(package.manifest_path.with_file_name("")).max_depth(2) {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().to_uppercase();
            if entry.path().is_file() && FILE_PREFIXES.iter().any(|start| file.starts_with(start)) {
                texts.entry(sh.read_file(entry.path())?).or_default().push(name.clone());
            }
        }
    }
    for (text, names) in texts {
        notices += &format!("\n==== {}\n\n{text}", names.join(", "));
    }
    Ok(notices)
}
