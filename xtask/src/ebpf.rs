//! Builds the committed eBPF object, and checks that it is current.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;
use xshell::{Cmd, Shell, cmd};

use crate::tools::{self, LINKER_VERSION, LLVM_BIN, RUST_VERSION};

const OBJECT: &str = "stallscope-user/ebpf/stallscope.bpf.o";
const STAMP: &str = "stallscope-user/ebpf/stamp.json";
const SOURCE_CRATES: [&str; 2] = ["stallscope-common", "stallscope-ebpf"];
const STALE: &str = "run `cargo xtask ebpf` and commit the result";

/// aya-ebpf wants an architecture. The programs read no registers, so the object serves any.
/// Left to its default, the linker turns each copy of a struct into a loop over its bytes.
const RUSTFLAGS: [&str; 4] = [
    "--cfg=bpf_target_arch=\"x86_64\"",
    "-Ctarget-cpu=v3",
    "-Clink-arg=--btf",
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

/// What the committed object was built from.
#[derive(Serialize, Deserialize)]
struct Stamp {
    sources_sha256: String,
    object_sha256: String,
    tools: String,
}

pub fn rebuild(sh: &Shell) -> Result<()> {
    ensure!(
        tools::rust_version(sh)? == RUST_VERSION,
        "the object is built with Rust {RUST_VERSION}: run `cargo +{RUST_VERSION} xtask ebpf`"
    );
    let object = build(sh)?;
    let stamp = Stamp {
        sources_sha256: sources_sha256(sh)?,
        object_sha256: sha256(&object),
        tools: tool_versions(sh)?,
    };
    sh.write_file(OBJECT, object)?;
    Ok(sh.write_file(STAMP, serde_json::to_string_pretty(&stamp)? + "\n")?)
}

/// It needs no linker.
pub fn check_stamp(sh: &Shell) -> Result<()> {
    let stamp: Stamp = serde_json::from_str(&sh.read_file(STAMP)?)?;
    let committed = sh.read_binary_file(OBJECT)?;
    ensure!(
        stamp.sources_sha256 == sources_sha256(sh)?,
        "{OBJECT} is older than its sources: {STALE}"
    );
    ensure!(stamp.object_sha256 == sha256(&committed), "{OBJECT} is not the stamped one: {STALE}");
    Ok(())
}

pub fn check_bytes(sh: &Shell) -> Result<()> {
    let stamp: Stamp = serde_json::from_str(&sh.read_file(STAMP)?)?;
    let (committed, tools) = (sh.read_binary_file(OBJECT)?, tool_versions(sh)?);
    if tools == stamp.tools {
        ensure!(build(sh)? == committed, "the sources do not build to {OBJECT}: {STALE}");
        println!("The eBPF object matches its sources, byte for byte.");
    } else {
        println!("The eBPF object's source hash matches. Its bytes were not compared:");
        println!("it was built with {}, and this machine has {tools}.", stamp.tools);
    }
    Ok(())
}

pub fn lint(sh: &Shell) -> Result<()> {
    let _in_crate = sh.push_dir("stallscope-ebpf");
    cmd!(sh, "cargo fmt --check").run()?;
    Ok(cargo(sh, "clippy", &[])?.args(["--", "-D", "warnings"]).run()?)
}

fn build(sh: &Shell) -> Result<Vec<u8>> {
    let linker = tools::bpf_linker(sh)?;
    // Cargo hashes a crate's path into its symbols, so build a copy at a fixed one.
    let stage = tools::dir(sh)?.join("ebpf-build");
    for name in SOURCE_CRATES {
        sh.remove_path(stage.join(name))?;
    }
    for source in sources(sh)? {
        sh.write_file(stage.join(&source), sh.read_binary_file(&source)?)?;
    }
    let _in_crate = sh.push_dir(stage.join("stallscope-ebpf"));
    let flags = [
        format!("-Clinker={}", linker.display()),
        format!("--remap-path-prefix={}=crates", dependency_dir(sh)?.display()),
    ];
    let target = stage.join("target");
    cargo(sh, "build", &flags)?.env("CARGO_TARGET_DIR", &target).run()?;
    let (built, stripped) =
        (target.join("bpfel-unknown-none/release/stallscope-ebpf"), stage.join("stripped.o"));
    cmd!(sh, "{LLVM_BIN}/llvm-objcopy --strip-debug {built} {stripped}").run()?;
    Ok(sh.read_binary_file(stripped)?)
}

fn cargo<'a>(sh: &'a Shell, action: &str, extra_flags: &[String]) -> Result<Cmd<'a>> {
    let flags: Vec<&str> =
        RUSTFLAGS.into_iter().chain(extra_flags.iter().map(String::as_str)).collect();
    Ok(cmd!(sh, "cargo {action} --locked --release --target bpfel-unknown-none -Z build-std=core")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", tools::rust_source(sh)?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// Where Cargo unpacks downloaded crates, which differs from user to user.
fn dependency_dir(sh: &Shell) -> Result<PathBuf> {
    let metadata = cmd!(sh, "cargo metadata --locked --format-version 1").quiet().read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let aya = packages.find(|package| package["name"] == "aya-ebpf");
    aya.and_then(|aya| Path::new(aya["manifest_path"].as_str()?).ancestors().nth(2))
        .map(Path::to_owned)
        .context("cargo metadata does not list aya-ebpf")
}

fn sources(sh: &Shell) -> Result<Vec<PathBuf>> {
    let root = sh.current_dir();
    let mut files = Vec::new();
    for name in SOURCE_CRATES {
        let tree = WalkDir::new(root.join(name)).sort_by_file_name().into_iter();
        for entry in tree.filter_entry(|entry| entry.file_name() != "target") {
            let path = entry?.into_path();
            if path.extension().is_some_and(|kind| kind == "rs" || kind == "toml" || kind == "lock")
            {
                files.push(path.strip_prefix(&root)?.to_owned());
            }
        }
    }
    Ok(files)
}

fn sources_sha256(sh: &Shell) -> Result<String> {
    let mut listing = RUSTFLAGS.join(" ");
    for source in sources(sh)? {
        listing += &format!("\n{} {}", sha256(&sh.read_binary_file(&source)?), source.display());
    }
    Ok(sha256(listing.as_bytes()))
}

fn tool_versions(sh: &Shell) -> Result<String> {
    tools::bpf_linker(sh)?;
    let llvm = cmd!(sh, "{LLVM_BIN}/llvm-config --version").quiet().read()?;
    let (rust, host) = (tools::rust_version(sh)?, std::env::consts::ARCH);
    Ok(format!("Rust {rust} on {host}, bpf-linker {LINKER_VERSION}, LLVM {llvm}"))
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
