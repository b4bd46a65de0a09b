//! Finds where a process sees a filesystem. It never touches a mount, whose server may be dead.

use std::{collections::BTreeMap, hash::BuildHasher, iter, path::Path, sync::Arc};

use procfs::process::{MountInfo, MountInfos};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::model::{
    FilePath, FilesystemId, Interval, Mount, NAMED_FOR_NS, Owner, OwnerId, Recent, Transfers,
    WaitCell, WaitStats, WaitTarget, at_any_path, at_path, device_number, rekey,
};
use crate::source::{
    block::devices,
    sysfs::{self, of_process, still_has_pid},
};

/// Stands for the host, which alone has mounted the layers of a container's root.
const HOST: OwnerId = OwnerId::UNKNOWN;

/// Each directory of a filesystem that is mounted, and where. The widest comes first.
type View = Arc<[(String, Mount)]>;

#[derive(Default)]
pub struct Mounts {
    /// A client of the agent stands for the host, so it learns of no mount that it cannot see itself.
    client: Option<OwnerId>,
    /// Each with when it was last needed.
    views: FxHashMap<(OwnerId, FilesystemId), (View, u64)>,
    announced: Recent<FilesystemId>,
}

impl Mounts {
    pub fn new(client: Option<OwnerId>) -> Self {
        Self { client, ..Self::default() }
    }

    /// Puts each wait under the path that its own process has for the filesystem, lists the mounts
    /// that are new in `interval`, and gives its files their full paths.
    pub fn describe(&mut self, interval: &mut Interval) {
        self.views.retain(|_, (_, used_ns)| *used_ns + NAMED_FOR_NS >= interval.start_ns);
        self.announced.forget_stale(interval);
        let Interval { owners, mounts, counts, stretches, blocked, files, end_ns, .. } = interval;
        let mut lookup = Lookup { known: self, owners, mounts, now_ns: *end_ns };
        lookup.move_cells(&mut counts.waits, WaitStats::merge);
        lookup.move_cells(&mut counts.transfers, Transfers::merge);
        for stretch in stretches {
            if let Some((target, _)) = &mut stretch.storage {
                *target = lookup.target(stretch.thread.owner, *target);
            }
        }
        for blocked in blocked.iter_mut().flatten() {
            let WaitCell { owner, target, .. } = blocked.cell;
            blocked.path = blocked.path.take().map(|path| lookup.path(owner, target, path));
            blocked.cell.target = lookup.target(owner, target);
        }
        for (mut key, cost) in std::mem::take(files) {
            key.path = lookup.path(key.owner, key.target, key.path);
            key.target = lookup.target(key.owner, key.target);
            files.entry(key).or_default().merge(&cost);
        }
    }
}

/// For one interval.
struct Lookup<'a> {
    known: &'a mut Mounts,
    owners: &'a BTreeMap<OwnerId, Owner>,
    mounts: &'a mut BTreeMap<FilesystemId, Mount>,
    now_ns: u64,
}

impl Lookup<'_> {
    fn move_cells<V: Default>(&mut self, cells: &mut BTreeMap<WaitCell, V>, add: fn(&mut V, &V)) {
        let moved = |cell: &WaitCell| {
            let target = self.target(cell.owner, cell.target);
            (target != cell.target).then_some(WaitCell { target, ..*cell })
        };
        rekey(cells, moved, add);
    }

    fn target(&mut self, owner: OwnerId, target: WaitTarget) -> WaitTarget {
        let Some(id) = target.filesystem() else { return target };
        let view = self.view(owner, id);
        let Some((_, mount)) = view.first() else { return target };
        let id = at_path(id, FxBuildHasher.hash_one((&mount.path, &mount.source)));
        if self.known.announced.note_use(id, self.now_ns) {
            self.mounts.insert(id, mount.clone());
        }
        target.with_filesystem(id)
    }

    fn path(&mut self, owner: OwnerId, target: WaitTarget, path: FilePath) -> FilePath {
        let FilePath::Within(number, within) = &path else { return path };
        let own = target.filesystem().filter(|id| device_number(*id) == device_number(*number));
        let view = self.view(owner, at_any_path(own.unwrap_or(*number)));
        let mounted = view.iter().find_map(|(root, mount)| {
            let below = Path::new(within).strip_prefix(root).ok()?;
            let whole = Path::new(&mount.path).components().chain(below.components());
            Some(whole.collect::<std::path::PathBuf>().to_string_lossy().into_owned())
        });
        mounted.map_or(path, FilePath::Mounted)
    }

    /// A process that exited too soon has its nearest ancestor's, and never a stranger's.
    fn view(&mut self, owner: OwnerId, id: FilesystemId) -> View {
        let facts = |owner: &OwnerId| self.owners.get(owner)?.process();
        let lineage = iter::successors(Some(owner), |owner| Some(facts(owner)?.parent));
        let (mut asked, mut found) = (Vec::new(), None);
        for next in lineage.take(1024).chain([HOST]) {
            asked.push(next);
            let of = |owner: OwnerId| view_of(owner.pid()?, id).filter(|_| still_has_pid(owner));
            let read = || match (next.pid(), self.known.client) {
                (None, Some(client)) => of(client),
                (None, None) => view_of(1, id).or_else(|| view_of(std::process::id(), id)),
                _ if facts(&next).is_some_and(|facts| facts.exited_ns.is_some()) => None,
                _ => of(next),
            };
            found = self.known.views.get(&(next, id)).map(|(view, _)| view.clone()).or_else(read);
            if found.is_some() {
                break;
            }
        }
        let view = found.unwrap_or_default();
        let entries = asked.into_iter().map(|owner| ((owner, id), (view.clone(), self.now_ns)));
        self.known.views.extend(entries);
        view
    }
}

fn view_of(pid: u32, id: FilesystemId) -> Option<View> {
    let infos = of_process::<MountInfos>(pid, "mountinfo").ok()?;
    let is_its = |info: &&MountInfo| number(info) == Some(device_number(id)) && !is_runtimes(info);
    let mounts = infos.iter().filter(is_its);
    let mut view = Vec::from_iter(mounts.map(|info| (unescape(&info.root), describe(info))));
    view.sort_by_key(|(root, _)| root.len());
    (!view.is_empty()).then(|| view.into())
}

/// A container's runtime binds single files of the host's disk, such as /etc/hosts and nvidia-smi.
fn is_runtimes(info: &MountInfo) -> bool {
    const SYSTEM: [&str; 6] = ["/dev/", "/etc/", "/lib/", "/run/", "/usr/bin/", "/usr/lib"];
    let path = info.mount_point.to_string_lossy();
    info.root != "/" && SYSTEM.iter().any(|system| path.starts_with(system))
}

pub fn number(info: &MountInfo) -> Option<u32> {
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
