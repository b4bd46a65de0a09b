//! Runs tests on another kernel, in QEMU, with the host's files.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

/// Debian's packages that depend on its current 6.1 and 6.12 kernels. The oldest comes first, since
/// its verifier is the strictest.
pub const DEBIAN_KERNELS: [&str; 2] = ["linux-image-amd64", "linux-image-6.12-amd64"];
const PACKAGES: [&str; 14] = [
    "qemu-system-x86",
    "systemd",
    "busybox-static",
    "kmod",
    "cpio",
    "xz-utils",
    "binutils",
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
    "console=ttyS0 quiet panic_on_warn=1 oops=panic panic=-1 mitigations=off init_on_alloc=0";

pub struct Kernel {
    pub version: String,
    image: PathBuf,
    /// Holds `lib/modules`.
    root: PathBuf,
}

pub fn install_tools(sh: &Shell) -> Result<()> {
    tools::debian_packages(sh, &PACKAGES)
}

/// All at once, since each guest takes one core.
pub fn run_on_each(sh: &Shell, kernels: &[Kernel], script: &str) -> Result<()> {
    thread::scope(|threads| {
        let guests = Vec::from_iter(kernels.iter().map(|kernel| {
            let sh = sh.clone();
            threads.spawn(move || kernel.run(&sh, script))
        }));
        guests
            .into_iter()
            .try_for_each(|guest| guest.join().expect("a guest's thread does not panic"))
    })
}

impl Kernel {
    pub fn from_debian(sh: &Shell, name: &str) -> Result<Self> {
        let root = tools::install_once(sh, name, |root| {
            tools::update_package_lists(sh)?;
            let needs = cmd!(sh, "apt-cache depends {name}").read()?;
            let package = needs
                .lines()
                .find_map(|line| line.trim().strip_prefix("Depends: "))
                .context("apt knows no such kernel")?;
            let download = sh.create_temp_dir()?;
            let _in_download = sh.push_dir(download.path());
            cmd!(sh, "apt-get download -qq {package}").run()?;
            unpack(sh, &sh.read_dir(".")?[0], root)
        })?;
        Self::under(sh, &root)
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
            unpack(sh, &path, &root)?;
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
        Ok(Self { version: version.to_owned(), root: root.to_owned(), image: path.clone() })
    }

    fn under(sh: &Shell, root: &Path) -> Result<Self> {
        Self::at(sh, &image_under(sh, root)?)
    }

    /// Boots it and runs `script`, passing the console on.
    pub fn run(&self, sh: &Shell, script: &str) -> Result<()> {
        let folder = sh.create_temp_dir()?;
        let (initramfs, disk, image) = (
            self.initramfs(sh, folder.path(), script)?,
            folder.path().join("nvme.img"),
            &self.image,
        );
        fs::File::create(&disk)?.set_len(256 << 20)?;
        let qemu = cmd!(
            sh,
            "timeout {TIME_LIMIT_S} qemu-system-x86_64 -accel {EMULATION} -cpu max -smp 2 -m 2048"
        )
        .args([
            "-nic",
            "none",
            "-display",
            "none",
            "-monitor",
            "none",
            "-serial",
            "stdio",
            "-no-reboot",
        ])
        .args(["-append", KERNEL_ARGUMENTS])
        .args([
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        ])
        .args([
            "-drive",
            &format!("file={},if=none,id=disk,format=raw,cache=unsafe", disk.display()),
        ])
        .args(["-device", "nvme,drive=disk,serial=TESTDISK"])
        .arg("-kernel")
        .arg(image)
        .arg("-initrd")
        .arg(initramfs);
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

    fn initramfs(&self, sh: &Shell, folder: &Path, script: &str) -> Result<PathBuf> {
        let (tree, Self { version, root, .. }) = (folder.join("tree"), self);
        for name in ["bin", "host", "modules"] {
            sh.create_dir(tree.join(name))?;
        }
        sh.copy_file("/bin/busybox", tree.join("bin"))?;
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

fn image_under(sh: &Shell, root: &Path) -> Result<PathBuf> {
    let is_image = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("vmlinuz-"))
    };
    sh.read_dir(root.join("boot"))?
        .into_iter()
        .find(is_image)
        .context("the package has no boot/vmlinuz-VERSION")
}

fn unpack(sh: &Shell, package: &Path, root: &Path) -> Result<()> {
    sh.create_dir(root)?;
    cmd!(sh, "dpkg -x {package} {root}").run()?;
    if !root.join("lib").exists() {
        std::os::unix::fs::symlink("usr/lib", root.join("lib"))?;
    }
    let image = image_under(sh, root)?;
    let version =
        image.file_name().unwrap_or_default().to_string_lossy().replacen("vmlinuz-", "", 1);
    Ok(cmd!(sh, "/sbin/depmod -b {root} {version}").run()?)
}
