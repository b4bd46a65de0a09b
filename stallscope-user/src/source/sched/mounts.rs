//! Finds where a process sees a filesystem. It never touches a mount, whose server may be dead.

use std::{collections::BTreeSet, path::Path};

use procfs::process::{MountInfo, MountInfos};
use rustc_hash::FxHashMap;

use crate::model::{FilePath, FilesystemId, Interval, Mount, OwnerId};
use crate::source::{
    block::devices,
    sysfs::{self, of_process},
};

const VIEWS_KEPT: usize = 8192;

/// A directory of a filesystem, and where it is mounted.
type View = Vec<(String, Mount)>;

#[derive(Default)]
pub struct Mounts {
    views: FxHashMap<(OwnerId, FilesystemId), View>,
    /// The last process's that could be asked, for those that exit too soon.
    latest: FxHashMap<FilesystemId, View>,
    /// The root and the source of each one's last announcement, and its paths under that source.
    announced: FxHashMap<FilesystemId, (String, String, BTreeSet<String>)>,
}

impl Mounts {
    /// Lists the filesystems that are new in `interval`, and gives its files their full paths.
    pub fn describe(&mut self, interval: &mut Interval) {
        if self.views.len() > VIEWS_KEPT {
            *self = Self::default();
        }
        let blocked = interval.blocked.iter().flatten().map(|blocked| &blocked.cell);
        for cell in interval.counts.waits.keys().chain(blocked) {
            let Some(id) = cell.target.filesystem() else { continue };
            let Some((root, mount)) = self.view(cell.owner, id).first().cloned() else { continue };
            let (widest, source, paths) = self.announced.entry(id).or_default();
            // The number of an unmounted filesystem is given to the next.
            if *source != mount.source || paths.is_empty() {
                (*widest, *source, *paths) = (root.clone(), mount.source.clone(), BTreeSet::new());
            }
            if root.len() <= widest.len() && paths.insert(mount.path.clone()) {
                *widest = root;
                interval.mounts.insert(id, mount);
            }
        }
        for blocked in interval.blocked.iter_mut().flatten() {
            blocked.path = blocked.path.take().map(|path| self.locate(blocked.cell.owner, path));
        }
        for (mut key, cost) in std::mem::take(&mut interval.files) {
            key.path = self.locate(key.owner, key.path);
            interval.files.entry(key).or_default().merge(&cost);
        }
    }

    fn locate(&mut self, owner: OwnerId, path: FilePath) -> FilePath {
        let FilePath::Within(id, within) = &path else { return path };
        let mounted = self.view(owner, *id).iter().find_map(|(root, mount)| {
            let below = Path::new(within).strip_prefix(root).ok()?;
            let whole = Path::new(&mount.path).components().chain(below.components());
            Some(whole.collect::<std::path::PathBuf>().to_string_lossy().into_owned())
        });
        mounted.map_or(path, FilePath::Mounted)
    }

    fn view(&mut self, owner: OwnerId, id: FilesystemId) -> &View {
        self.views.entry((owner, id)).or_insert_with(|| {
            let own = owner.pid().and_then(|pid| view_of(pid, id));
            self.latest.extend(own.map(|view| (id, view)));
            // The layers of a container's root are mounted only on the host.
            let on_host = || view_of(1, id).or_else(|| view_of(std::process::id(), id));
            self.latest.get(&id).cloned().or_else(on_host).unwrap_or_default()
        })
    }
}

/// The mount of the widest part comes first.
fn view_of(pid: u32, id: FilesystemId) -> Option<View> {
    let infos = of_process::<MountInfos>(pid, "mountinfo").ok()?;
    let mounts = infos.iter().filter(|info| number(info) == Some(id) && !is_runtimes(info));
    let mut view: View = mounts.map(|info| (unescape(&info.root), describe(info))).collect();
    view.sort_by_key(|(root, _)| root.len());
    Some(view).filter(|view| !view.is_empty())
}

/// A container's runtime binds single files of the host's disk, such as /etc/hosts and nvidia-smi.
fn is_runtimes(info: &MountInfo) -> bool {
    const SYSTEM: [&str; 6] = ["/dev/", "/etc/", "/lib/", "/run/", "/usr/bin/", "/usr/lib"];
    let path = info.mount_point.to_string_lossy();
    info.root != "/" && SYSTEM.iter().any(|system| path.starts_with(system))
}

pub fn number(info: &MountInfo) -> Option<FilesystemId> {
    let (major, minor) = info.majmin.split_once(':')?;
    Some(major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?)
}

pub fn describe(info: &MountInfo) -> Mount {
    let source = unescape(info.mount_source.as_deref().unwrap_or_default());
    // btrfs has device numbers of its own. A FUSE daemon can claim any source.
    let by_source = || (info.fs_type == "btrfs").then(|| devices::find(&source).ok()).flatten();
    let disk = Path::new("/sys/dev/block").join(&info.majmin);
    // A partition has its disk's.
    let settings = [Path::new("/sys/class/bdi").join(&info.majmin), disk.join("../bdi")];
    let read_ahead = settings.iter().find_map(|bdi| sysfs::number::<u64>(bdi, "read_ahead_kb"));
    Mount {
        read_ahead_bytes: read_ahead.map(|kibibytes| kibibytes << 10),
        path: unescape(&info.mount_point.to_string_lossy()),
        filesystem: info.fs_type.clone(),
        device: devices::id_of(&disk).or_else(by_source),
        source,
    }
}

/// The four characters that /proc/PID/mountinfo writes in octal.
fn unescape(text: &str) -> String {
    text.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}
