//! Runs tests on another kernel, in QEMU, with the host's files. An arm64 guest has a root of its
//! own, and of the host's files only the repository and the tools.

use std::{
    fs,
    io::{BufRead, BufReader},
    iter,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
    thread,
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{apt::Apt, architecture::Architecture, kernel::Kernel, tools};

const HOST_PACKAGES: [&str; 2] = ["qemu-system-x86", "cpio"];
/// What runs in a guest.
const PACKAGES: [&str; 12] = [
    "xz-utils",
    "binutils",
    "systemd",
    "busybox-static",
    "kmod",
    "nvme-cli",
    "dmsetup",
    "lvm2",
    "mdadm",
    "iproute2",
    "fdisk",
    "e2fsprogs",
];
const BOOT_MODULES: [&str; 3] = ["virtio_pci", "9pnet_virtio", "9p"];
/// With a thread for each CPU, QEMU can run a stale copy of code that the kernel has patched, and
/// attaching a probe under load then ends in `Oops: int3`.
const EMULATION: &str = "tcg,thread=single";
const TIME_LIMIT_S: &str = "2400";
const VERDICT: &str = "guest verdict:";

/// A warning panics the guest, which then never gives its verdict.
const KERNEL_ARGUMENTS: &str =
    "quiet panic_on_warn=1 oops=panic panic=-1 mitigations=off init_on_alloc=0";

pub fn install_tools(sh: &Shell) -> Result<()> {
    tools::debian_packages(sh, &[&HOST_PACKAGES[..], &PACKAGES].concat())
}

/// Unpacks Debian's packages with all that they need. No package's scripts run.
pub fn unpack_root(
    sh: &Shell,
    packages: &[&str],
    architecture: Architecture,
    root: &Path,
) -> Result<()> {
    for folder in ["bin", "sbin", "lib"] {
        sh.create_dir(root.join("usr").join(folder))?;
        std::os::unix::fs::symlink(format!("usr/{folder}"), root.join(folder))?;
    }
    let apt = Apt::of(sh, "bookworm", architecture)?;
    for package in apt.download_with_dependencies(packages)? {
        let unpack =
            "dpkg --fsys-tarfile \"$0\" | tar --extract --keep-directory-symlink -C \"$1\"";
        cmd!(sh, "sh -c {unpack} {package} {root}").quiet().run()?;
    }
    Ok(())
}

/// The root of an arm64 guest, which cannot run the host's programs.
fn arm64_root(sh: &Shell) -> Result<PathBuf> {
    const BASE: &str = "base-files base-passwd bash coreutils dash findutils fio fuse3 grep libc-bin libgcc-s1 mount procps python3 sed util-linux";
    tools::debian_packages(sh, &["qemu-system-arm"])?;
    // Count up when the lists change.
    tools::install_once(sh, "arm64-root-1", |root| {
        unpack_root(
            sh,
            &Vec::from_iter(BASE.split(' ').chain(PACKAGES)),
            Architecture::Arm64,
            root,
        )?;
        for name in ["passwd", "group"] {
            sh.copy_file(
                root.join(format!("usr/share/base-passwd/{name}.master")),
                root.join("etc").join(name),
            )?;
        }
        sh.create_dir(root.join("usr/local/bin"))?;
        sh.write_file(root.join("etc/machine-id"), "")?;
        Ok(())
    })
}

/// As many at once as there are cores, since each guest takes one.
pub fn run_on_each(sh: &Shell, guests: &[(Kernel, String)]) -> Result<()> {
    let (waiting, cores) = (Mutex::new(guests.iter()), thread::available_parallelism()?.get());
    let next = || waiting.lock().expect("no holder panics").next();
    thread::scope(|threads| {
        let runners = Vec::from_iter((0..cores).map(|_| {
            let sh = sh.clone();
            threads.spawn(move || {
                Vec::from_iter(iter::from_fn(next).map(|(kernel, script)| kernel.run(&sh, script)))
            })
        }));
        runners
            .into_iter()
            .flat_map(|runner| runner.join().expect("a guest's thread does not panic"))
            .collect()
    })
}

impl Kernel {
    /// The command that boots it and runs `script`. It still lacks a serial port for the console.
    pub fn boot<'a>(&self, sh: &'a Shell, folder: &Path, script: &str) -> Result<Cmd<'a>> {
        let (root, machine, console): (_, &[&str], _) = match self.architecture {
            Architecture::X86_64 => (PathBuf::from("/"), &["-cpu", "max"], "ttyS0"),
            Architecture::Arm64 => {
                (arm64_root(sh)?, &["-machine", "virt", "-cpu", "neoverse-n1"], "ttyAMA0")
            }
        };
        let (emulator, arguments) = (
            format!("qemu-system-{}", self.architecture.name()),
            format!("console={console} {KERNEL_ARGUMENTS}"),
        );
        let shared = |path: &Path, tag| {
            let options = "security_model=none,readonly=on,multidevs=remap";
            [
                "-virtfs".to_owned(),
                format!("local,path={},mount_tag={tag},{options}", path.display()),
            ]
        };
        let (initramfs, image) = (self.initramfs(sh, folder, &root, script)?, &self.image);
        let qemu = cmd!(
            sh,
            "timeout {TIME_LIMIT_S} {emulator} -accel {EMULATION} {machine...} -smp 2 -m 2048"
        )
        .args(["-nic", "none", "-display", "none", "-monitor", "none", "-no-reboot"])
        .args(["-append", &arguments])
        .args(shared(&root, "root"))
        .args(shared(Path::new("/"), "host"))
        .arg("-kernel")
        .arg(image)
        .arg("-initrd")
        .arg(initramfs);
        Ok(qemu)
    }

    /// Boots it and runs `script`, passing the console on.
    pub fn run(&self, sh: &Shell, script: &str) -> Result<()> {
        let folder = sh.create_temp_dir()?;
        let disk = folder.path().join("nvme.img");
        fs::File::create(&disk)?.set_len(256 << 20)?;
        let drive = format!("file={},if=none,id=disk,format=raw,cache=unsafe", disk.display());
        let qemu = self.boot(sh, folder.path(), script)?.args([
            "-serial",
            "stdio",
            "-drive",
            &drive,
            "-device",
            "nvme,drive=disk,serial=TESTDISK",
        ]);
        let mut qemu = Command::from(qemu).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let (mut verdict, mut panicked) = (None, false);
        for line in BufReader::new(qemu.stdout.take().expect("it is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            println!("[{}] {line}", self.version);
            verdict = line
                .strip_prefix(VERDICT)
                .map(|status| {
                    status.trim().split(|c: char| !c.is_ascii_digit()).next() == Some("0")
                })
                .or(verdict);
            panicked |= line.contains("Kernel panic");
        }
        qemu.wait()?;
        let version = &self.version;
        ensure!(!panicked, "Linux {version} warned or panicked");
        let passed = verdict
            .with_context(|| format!("Linux {version} gave no verdict within {TIME_LIMIT_S} s"))?;
        ensure!(passed, "tests failed on Linux {version}");
        Ok(())
    }

    fn initramfs(
        &self,
        sh: &Shell,
        folder: &Path,
        guest_root: &Path,
        script: &str,
    ) -> Result<PathBuf> {
        let (tree, Self { version, root, .. }) = (folder.join("tree"), self);
        for name in ["bin", "host", "modules", "root"] {
            sh.create_dir(tree.join(name))?;
        }
        sh.copy_file(guest_root.join("bin/busybox"), tree.join("bin"))?;
        let mut bound = String::new();
        if self.architecture == Architecture::Arm64 {
            for path in [sh.current_dir().canonicalize()?, tools::dir(sh)?] {
                sh.create_dir(guest_root.join(path.strip_prefix("/")?))?;
                bound += &format!("{}\n", path.display());
            }
        }
        sh.write_file(tree.join("bound"), bound)?;
        sh.copy_file("tests/guest/init", &tree)?;
        fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
        sh.write_file(
            tree.join("modprobe"),
            format!("#!/bin/sh\nexec /sbin/modprobe -d '{}' \"$@\"\n", root.display()),
        )?;
        // The fabrics drivers ask for these checksums by an alias that nothing else resolves.
        let prepare = "modprobe -qa crc32c_generic crc32_generic loop fuse ext4";
        // The kernel shares the console: it is quietened first, and the line is given time to drain.
        let finish = format!("status=$?; dmesg -n 1; echo; echo \"{VERDICT} $status\"; sleep 1");
        let power_off = "echo o > /proc/sysrq-trigger; while :; do :; done";
        sh.write_file(
            tree.join("command"),
            format!("{prepare}\n({script})\n{finish}\n{power_off}\n"),
        )?;

        let needed =
            cmd!(sh, "/sbin/modprobe -d {root} -S {version} --show-depends -a {BOOT_MODULES...}")
                .quiet()
                .read()?;
        let mut modules: Vec<&str> = Vec::new();
        for module in needed.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim)
        {
            if !modules.contains(&module) {
                // busybox's insmod unpacks xz by itself.
                sh.copy_file(module, tree.join(format!("modules/{:02}.ko", modules.len())))?;
                modules.push(module);
            }
        }
        let _in_tree = sh.push_dir(&tree);
        cmd!(sh, "sh -c 'find . | cpio --quiet -o -H newc > ../initramfs'").quiet().run()?;
        Ok(folder.join("initramfs"))
    }
}
