//! Devices of the real drivers. Each removes itself, and its modules, when dropped.

use std::{fs, ops::Deref, path::Path, sync::LazyLock};

use crate::*;

/// Keeps `cargo test -- --ignored` away from a real machine's modules, devices and clock.
#[track_caller]
pub fn assert_in_guest() {
    static ROOT_FILESYSTEM: LazyLock<String> = LazyLock::new(|| sh("findmnt -no FSTYPE /"));
    assert_eq!(*ROOT_FILESYSTEM, "9p", "this is not a guest of `cargo xtask test`");
}

/// Runs a script when dropped.
pub struct Undo(pub String);

impl Drop for Undo {
    fn drop(&mut self) {
        // A tracer's reference to a module is dropped a moment after it exits.
        let script = format!(
            "set +e; for try in 1 2 3 4 5 6 7 8 9 10; do ({}) && exit; sleep 0.5; done; exit 1",
            self.0
        );
        let output = shell(script).output().unwrap();
        assert!(output.status.success() || std::thread::panicking(), "{}: {output:?}", self.0);
    }
}

pub fn set_up(script: &str, undo: &str) -> Undo {
    // In case a test forgets to.
    assert_in_guest();
    let undo = Undo(undo.to_owned());
    sh(script);
    undo
}

/// A disk, and how to remove it.
pub struct Device(Disk, #[expect(dead_code, reason = "held for its drop")] Undo);

impl Deref for Device {
    type Target = Disk;

    fn deref(&self) -> &Disk {
        &self.0
    }
}

impl Device {
    pub fn new(name: &str, script: &str, undo: &str) -> Self {
        let device = Self(Disk::named(name), set_up(script, undo));
        wait_until(&format!("{name} exists"), || Path::new(&device.path()).exists());
        device
    }

    /// QEMU's PCIe drive.
    pub fn nvme() -> Self {
        let device = Self::new("nvme0n1", "modprobe nvme poll_queues=1", "modprobe -r nvme");
        wait_for_partition_scan();
        device
    }

    /// `nullb0`, and `nullb1` if there are two. Each request takes `delay_ms`.
    pub fn null(count: u32, delay_ms: u32) -> Self {
        let timing = if delay_ms == 0 {
            "irqmode=1".into()
        } else {
            format!("irqmode=2 completion_nsec={delay_ms}000000")
        };
        Self::new(
            "nullb0",
            &format!("modprobe null_blk nr_devices={count} gb=1 {timing}"),
            "modprobe -r null_blk",
        )
    }

    /// `/dev/mapper/NAME`, of 128 MiB.
    pub fn mapped(name: &str, target: &str) -> Self {
        let create = format!(
            "modprobe dm_mod; dmsetup create --noudevsync {name} --table '0 262144 {target}'; dmsetup mknodes"
        );
        Self::new(
            &format!("mapper/{name}"),
            &create,
            &format!("dmsetup remove --noudevsync {name}"),
        )
    }

    /// One SCSI disk with the given options.
    pub fn scsi(options: &str) -> Self {
        let load = format!("modprobe -a sd_mod; modprobe scsi_debug dev_size_mb=16 {options}");
        let device = Self::new("sda", &load, "modprobe -r scsi_debug");
        wait_for_partition_scan();
        device
    }
}

/// The kernel reads a new disk's partition table in the background.
pub fn wait_for_partition_scan() {
    let mut before = String::new();
    wait_until("the disks are quiet", || {
        std::thread::sleep(ms(300));
        let now = fs::read_to_string("/proc/diskstats").unwrap();
        std::mem::replace(&mut before, now.clone()) == now
    });
}

pub const NQN: &str = "nqn.2026-01.test:data";
pub const HOST_NQN: &str = "nqn.2026-01.test:host";
/// From the range for documentation, on a dummy interface inside the guest.
const RDMA_ADDRESS: &str = "192.0.2.1";
pub const CONFIG: &str = "/sys/kernel/config/nvmet";

/// A target that exports `nullb0` on port 1, over TCP, and on port 2, over TCP or software RDMA.
/// The host's controllers are `nvme0` and `nvme1`, and their namespace is `nvme0n1`.
pub struct Fabric {
    // Undone in this order.
    _connections: Undo,
    _target: Undo,
    _link: Option<Undo>,
    _modules: Undo,
    _backing: Device,
}

impl Fabric {
    pub fn new(second_transport: &str, disk_delay_ms: u32) -> Self {
        let backing = Device::null(1, disk_delay_ms);
        let modules = Undo("modprobe -r nvme_fabrics nvmet; modprobe -r nvme_core".into());
        let is_rdma = second_transport == "rdma";
        let link = is_rdma.then(|| {
            let up = format!("modprobe -a dummy rdma_rxe nvmet_rdma nvme_rdma; ip link add fabric0 type dummy; ip addr add {RDMA_ADDRESS}/24 dev fabric0; ip link set fabric0 up");
            set_up(&format!("{up}; rdma link add rxe0 type rxe netdev fabric0"), "rdma link delete rxe0; ip link delete fabric0; modprobe -r nvme_rdma nvmet_rdma")
        });
        let ports = [
            (1, "tcp", "127.0.0.1"),
            (2, second_transport, if is_rdma { RDMA_ADDRESS } else { "127.0.0.1" }),
        ];
        let mut export = format!(
            "modprobe -a nvmet_tcp nvme_tcp; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
            cd {CONFIG}; mkdir subsystems/{NQN} subsystems/{NQN}/namespaces/1; cd subsystems/{NQN}
            echo 1 > attr_allow_any_host; echo -n /dev/nullb0 > namespaces/1/device_path; echo 1 > namespaces/1/enable\n"
        );
        let mut connect = String::new();
        for (port, transport, address) in ports {
            export += &format!(
                "mkdir {CONFIG}/ports/{port}; cd {CONFIG}/ports/{port}; echo ipv4 > addr_adrfam; echo {transport} > addr_trtype
                echo {address} > addr_traddr; echo 442{port} > addr_trsvcid; ln -s {CONFIG}/subsystems/{NQN} subsystems/\n"
            );
            let host = format!(
                "hostnqn={HOST_NQN},hostid=00000000-0000-4000-8000-000000000001,reconnect_delay=1,keep_alive_tmo=600"
            );
            connect += &format!(
                "echo transport={transport},traddr={address},trsvcid=442{port},nqn={NQN},{host} > /dev/nvme-fabrics\n"
            );
        }
        let unexport = format!(
            "cd {CONFIG}; rm -f ports/*/subsystems/*; rmdir ports/* subsystems/*/namespaces/1 subsystems/*; cd /; modprobe -r nvme_tcp nvmet_tcp"
        );
        let target = set_up(&export, &unexport);
        let connections = set_up(&connect, &format!("nvme disconnect -n {NQN}"));
        wait_until("both paths are there", || {
            ["/dev/nvme0n1", "/sys/block/nvme0c1n1"].iter().all(|path| Path::new(path).exists())
        });
        sh("echo round-robin > /sys/block/nvme0n1/device/iopolicy");
        wait_for_partition_scan();
        Self {
            _connections: connections,
            _target: target,
            _link: link,
            _modules: modules,
            _backing: backing,
        }
    }

    pub fn namespace() -> Disk {
        Disk::named("nvme0n1")
    }

    pub fn path(controller: u32) -> Disk {
        Disk::named(format!("nvme0c{controller}n1"))
    }

    /// Taking a port away drops its connections, and refuses new ones.
    pub fn set_port(&self, port: u32, is_up: bool) {
        let link = format!("{CONFIG}/ports/{port}/subsystems/{NQN}");
        sh(&if is_up {
            format!("ln -s {CONFIG}/subsystems/{NQN} {link}")
        } else {
            format!("rm {link}")
        });
    }
}

/// Runs a reader as a process of its own, and returns its PID.
#[track_caller]
pub fn finish(command: &mut std::process::Command) -> u32 {
    let mut reader = Running::start(command);
    assert!(reader.wait().success(), "{command:?}");
    reader.pid()
}

/// A process that makes `count` direct reads of 4 KiB.
#[track_caller]
pub fn read(disk: &Disk, count: u64) -> u32 {
    finish(&mut shell(format!("exec {}", disk.dd(0, count))))
}
