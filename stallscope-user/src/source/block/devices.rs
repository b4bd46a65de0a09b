//! Describes block devices from sysfs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use crate::model::{Device, DeviceId, DeviceKind, NvmeFacts, QueueSettings, controller_named};
use crate::source::{
    error::Error,
    sysfs::{attribute, children, file_name, number},
};

const ALL_DEVICES: &str = "/sys/class/block";
const CONTROLLERS: &str = "/sys/class/nvme";

fn directory(kernel_name: &str) -> PathBuf {
    Path::new(ALL_DEVICES).join(kernel_name.replace('/', "!"))
}

/// Every device that is present, with its sysfs directory.
fn present() -> impl Iterator<Item = (DeviceId, PathBuf)> {
    children(ALL_DEVICES).filter_map(|path| Some((id_of(&path)?, path)))
}

pub fn kernel_names() -> BTreeMap<DeviceId, String> {
    present().map(|(id, path)| (id, file_name(&path))).collect()
}

pub fn controllers() -> impl Iterator<Item = (DeviceId, PathBuf)> {
    children(CONTROLLERS).filter_map(|path| Some((controller_named(&file_name(&path))?, path)))
}

/// Every NVMe controller, namespace and path, with its name and directory.
pub fn nvme() -> Vec<(DeviceId, String, PathBuf)> {
    let disks = children("/sys/block").filter(|path| file_name(path).starts_with("nvme"));
    let disks = disks.filter_map(|path| Some((id_of(&path)?, path)));
    controllers().chain(disks).map(|(id, path)| (id, file_name(&path), path)).collect()
}

/// A multipath namespace has none of its own.
pub fn nvme_state(id: DeviceId, directory: &Path) -> Option<String> {
    attribute(directory, if id.controller_instance().is_some() { "state" } else { "device/state" })
}

/// Reading the address blocks while the controller connects.
pub fn live_address(controller: &Path) -> Option<String> {
    attribute(controller, "state").filter(|state| state == "live")?;
    attribute(controller, "address")
}

/// `parent` is a controller or, for a multipath namespace, a subsystem.
fn nvme_facts(own: &Path, parent: &Path) -> NvmeFacts {
    let state = attribute(parent, "state");
    let controller = fs::canonicalize(parent).ok().filter(|_| state.is_some());
    NvmeFacts {
        controller: controller.map(|path| file_name(&path)),
        controller_id: number(parent, "cntlid"),
        nsid: number(own, "nsid"),
        serial: attribute(parent, "serial"),
        firmware: attribute(parent, "firmware_rev"),
        nqn: attribute(parent, "subsysnqn"),
        host_nqn: attribute(parent, "hostnqn"),
        address: live_address(parent),
        state,
        ana_state: attribute(own, "ana_state"),
        io_policy: attribute(parent, "iopolicy"),
    }
}

fn describe_controller(name: &str) -> Device {
    let directory = Path::new(CONTROLLERS).join(name);
    Device {
        name: name.to_owned(),
        kernel_name: name.to_owned(),
        kind: DeviceKind::Controller,
        transport: attribute(&directory, "transport"),
        model: attribute(&directory, "model"),
        nvme: Some(nvme_facts(&directory, &directory)),
        ..Device::default()
    }
}

pub fn id_of(directory: &Path) -> Option<DeviceId> {
    match number::<u8>(directory, "partition") {
        Some(partition) => Some(DeviceId::new(number(directory, "../diskseq")?, partition)),
        None => Some(DeviceId::new(number(directory, "diskseq")?, 0)),
    }
}

/// Takes a name from lsblk or /proc/diskstats, or the path of a device node.
pub fn find(name: &str) -> Result<DeviceId, Error> {
    let node = fs::metadata(Path::new("/dev").join(name)).ok();
    let by_number = node.filter(|node| node.file_type().is_block_device()).and_then(|node| {
        let (major, minor) = (rustix::fs::major(node.rdev()), rustix::fs::minor(node.rdev()));
        id_of(Path::new(&format!("/sys/dev/block/{major}:{minor}")))
    });
    let present = Vec::from_iter(present().chain(controllers()));
    let by_name =
        present.iter().find(|(_, path)| file_name(path) == name || lsblk_name(path) == name);
    by_number.or(by_name.map(|(id, _)| *id)).ok_or_else(|| {
        let in_use = present.iter().filter(|(_, path)| number(path, "size") != Some(0u64));
        let known: Vec<String> = in_use.map(|(_, path)| lsblk_name(path)).collect();
        Error::NoDevice { name: name.to_owned(), known: known.join(", ") }
    })
}

fn lsblk_name(directory: &Path) -> String {
    attribute(directory, "dm/name").unwrap_or_else(|| file_name(directory))
}

/// Describes a device. `disk_name` is the kernel's name for its disk, which is all that is left
/// of one that is gone.
pub fn describe(id: DeviceId, disk_name: &str) -> Device {
    if id.controller_instance().is_some() {
        return describe_controller(disk_name);
    }
    let kernel_name = match id.partition() {
        0 => disk_name.to_owned(),
        number if disk_name.ends_with(|last: char| last.is_ascii_digit()) => {
            format!("{disk_name}p{number}")
        }
        number => format!("{disk_name}{number}"),
    };
    let disk = directory(disk_name);
    let mut device = Device {
        name: kernel_name.clone(),
        kernel_name,
        kind: kind(id, disk_name, &disk),
        transport: transport(disk_name, &disk),
        ..Device::default()
    };
    if device.kind == DeviceKind::Partition {
        device.lower.push(id.disk());
    } else if id_of(&disk) == Some(id) {
        device.name = lsblk_name(&disk);
        device.model = attribute(&disk, "device/model");
        device.settings = queue_settings(&disk.join("queue"));
        device.nvme =
            disk_name.starts_with("nvme").then(|| nvme_facts(&disk, &disk.join("device")));
        let below = match device.kind {
            DeviceKind::Namespace => paths(disk_name),
            _ => children(disk.join("slaves")).collect(),
        };
        device.lower = below.iter().filter_map(|path| id_of(path)).collect();
    }
    device
}

fn queue_settings(queue: &Path) -> QueueSettings {
    let chosen = |all: String| Some(all.split_once('[')?.1.split_once(']')?.0.to_owned());
    let stripe_bytes = number::<u64>(queue, "optimal_io_size");
    QueueSettings {
        scheduler: attribute(queue, "scheduler").and_then(chosen),
        read_ahead_bytes: number::<u64>(queue, "read_ahead_kb").map(|kibibytes| kibibytes << 10),
        chunk_bytes: number(queue, "minimum_io_size").filter(|&chunk| Some(chunk) < stripe_bytes),
        logical_block_bytes: number(queue, "logical_block_size"),
    }
}

fn kind(id: DeviceId, disk_name: &str, disk: &Path) -> DeviceKind {
    if id.partition() != 0 {
        DeviceKind::Partition
    } else if disk_name.starts_with("dm-") {
        DeviceKind::DeviceMapper
    } else if disk.join("md").exists() {
        DeviceKind::Raid
    } else if namespace_of_path(disk_name).is_some() {
        DeviceKind::Path
    } else if disk.join("device/iopolicy").exists() {
        DeviceKind::Namespace
    } else {
        DeviceKind::Disk
    }
}

/// `nvme1n2` for the path `nvme1c3n2`.
fn namespace_of_path(name: &str) -> Option<String> {
    let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}

fn paths(namespace: &str) -> Vec<PathBuf> {
    let is_its = |path: &PathBuf| namespace_of_path(&file_name(path)).as_deref() == Some(namespace);
    children("/sys/block").filter(is_its).collect()
}

fn transport(disk_name: &str, disk: &Path) -> Option<String> {
    if disk_name.starts_with("nvme") {
        let own_and_paths = paths(disk_name).into_iter().chain([disk.to_owned()]);
        let transports = own_and_paths.filter_map(|path| attribute(&path, "device/transport"));
        return BTreeSet::from_iter(transports).into_iter().reduce(|all, next| all + "+" + &next);
    }
    if disk_name.starts_with("loop") {
        return Some("loop".into());
    }
    let place = fs::canonicalize(disk).ok()?.to_string_lossy().into_owned();
    let buses = [
        ("/usb", "usb"),
        ("/ata", "sata"),
        ("/session", "iscsi"),
        ("/rport-", "fc"),
        ("/end_device-", "sas"),
        ("/virtio", "virtio"),
        ("/target", "scsi"),
    ];
    buses.iter().find(|(part, _)| place.contains(part)).map(|(_, bus)| (*bus).to_owned())
}
