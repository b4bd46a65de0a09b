//! Finds each process's interpreter, and has py-spy read it.
//!
//! Parsing a binary takes as long as a hundred samples, so each is parsed for one process only.

use std::{
    collections::hash_map::Entry,
    fs,
    path::{Path, PathBuf},
};

use procfs::{
    ProcError,
    process::{MMapPath, MemoryMaps, Stat},
};
use py_spy::{
    Config, Pid, PythonSpy,
    config::LockingStrategy,
    python_process_info::{PythonProcessInfo, PythonProcessLayout, is_python_lib},
};
use rustc_hash::FxHashMap;
use rustix::time::ClockId;

use super::{
    protocol::{Failure, Stacks},
    threads::ThreadIds,
};
use crate::source::{
    clock::read_ns,
    sysfs::{file_name, of_process},
};

const RUNTIME_SYMBOL: &str = "_PyRuntime";
/// Past so many, all are forgotten, and those in use are found again.
const BUILDS_KEPT: usize = 64;
const PROCESSES_KEPT: usize = 8192;

/// Where a program's code and stack lie. A fork keeps them, and an exec draws new ones.
type Image = [u64; 3];
/// The device and the inode of the program, and of its libpython.
type BuildId = [Option<((i32, i32), u64)>; 2];

#[derive(Default)]
pub struct Interpreters {
    builds: FxHashMap<BuildId, Build>,
    images: FxHashMap<Image, (BuildId, PythonProcessLayout)>,
    threads: FxHashMap<u32, ThreadIds>,
}

/// One build of Python. Its `spy` is pointed at each of its processes in turn.
struct Build {
    spy: PythonSpy,
    info: PythonProcessInfo,
    /// Which of the two files has the runtime's state, and how far from its start.
    runtime: Option<(usize, u64)>,
}

/// The program and its libpython, in one process.
#[derive(Default)]
struct Binaries {
    id: BuildId,
    starts: [u64; 2],
    /// py-spy opens one of these.
    libraries: Vec<PathBuf>,
}

impl From<ProcError> for Failure {
    fn from(error: ProcError) -> Self {
        match error {
            ProcError::PermissionDenied(_) => Self::Denied,
            _ => Self::Unreadable,
        }
    }
}

impl Interpreters {
    pub fn read(&mut self, pid: u32) -> Result<Stacks, Failure> {
        let stat = of_process::<Stat>(format!("{pid}/task/{pid}"), "stat");
        let stat = stat.ok().filter(|stat| stat.state != 'Z').ok_or(Failure::Gone)?;
        if self.builds.len() > BUILDS_KEPT
            || self.images.len().max(self.threads.len()) > PROCESSES_KEPT
        {
            *self = Self::default();
        }
        let image = [stat.startcode, stat.endcode, stat.startstack];
        // It is put back only if it works, since an interpreter can end and begin again.
        let (id, layout) = self.images.remove(&image).map_or_else(|| self.locate(pid), Ok)?;
        let spy = &mut self.builds.get_mut(&id).ok_or(Failure::Unreadable)?.spy;
        (spy.pid, spy.process.pid, spy.addresses) = (pid as Pid, pid as Pid, layout.clone());
        // A thread that returns from a function meanwhile can spoil one try.
        let traces = spy.get_stack_traces().or_else(|_| spy.get_stack_traces());
        let (traces, monotonic_ns) =
            (traces.map_err(|_| Failure::Unreadable)?, read_ns(ClockId::Monotonic));
        self.images.insert(image, (id, layout));
        let lacks_ids = traces.len() > 1 && traces[0].os_thread_id.is_none();
        let threads = self.threads.entry(pid).or_default().describe(pid, &traces);
        Ok(Stacks { monotonic_ns, threads, lacks_ids })
    }

    fn locate(&mut self, pid: u32) -> Result<(BuildId, PythonProcessLayout), Failure> {
        let binaries = Binaries::of(pid)?;
        let layout = match self.builds.entry(binaries.id) {
            Entry::Occupied(known) if known.get().runtime.is_some() => {
                known.into_mut().layout(pid, &binaries)
            }
            entry => Build::parse(pid, &binaries)
                .map(|build| entry.insert_entry(build).get().spy.addresses.clone()),
        };
        Ok((binaries.id, layout.ok_or(Failure::Unreadable)?))
    }
}

impl Binaries {
    fn of(pid: u32) -> Result<Self, Failure> {
        let program = fs::read_link(format!("/proc/{pid}/exe")).map_err(ProcError::from)?;
        let mut found = Self::default();
        for map in of_process::<MemoryMaps>(pid, "maps")? {
            let MMapPath::Path(path) = map.pathname else { continue };
            let is_library = is_python_lib(&path.to_string_lossy());
            let index = usize::from(path != program);
            if (is_library || path == program) && found.id[index].is_none() {
                (found.id[index], found.starts[index]) =
                    (Some((map.dev, map.inode)), map.address.0);
            }
            found.libraries.extend(is_library.then_some(path));
        }
        let is_python = !found.libraries.is_empty() || file_name(&program).contains("python");
        is_python.then_some(found).ok_or(Failure::NotPython)
    }
}

impl Build {
    fn parse(pid: u32, binaries: &Binaries) -> Option<Self> {
        // The process could have put a device or a pipe in a library's place.
        let is_file =
            |path: &PathBuf| Path::new(&format!("/proc/{pid}/root{}", path.display())).is_file();
        if !binaries.libraries.iter().all(is_file) {
            return None;
        }
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            // To shorten a name, py-spy looks at paths that the process chose.
            full_filenames: true,
            collect_thread_names: false,
            ..Config::default()
        };
        let spy = PythonSpy::new(pid as Pid, &config).ok()?;
        let mut info = PythonProcessInfo::new(&spy.process).ok()?;
        let mut runtime = None;
        for (index, binary) in
            [&mut info.python_binary, &mut info.libpython_binary].into_iter().enumerate()
        {
            let Some(binary) = binary else { continue };
            let address = std::mem::take(&mut binary.symbols).remove(RUNTIME_SYMBOL);
            runtime =
                runtime.or(address.map(|at| (index, at.wrapping_sub(binaries.starts[index]))));
            // py-spy would search these, which lie elsewhere in the next process.
            (binary.bss_size, binary.pyruntime_size) = (0, 0);
        }
        Some(Self { spy, info, runtime })
    }

    /// For another process of this build.
    fn layout(&mut self, pid: u32, binaries: &Binaries) -> Option<PythonProcessLayout> {
        let Self { spy, info, runtime } = self;
        let (index, offset) = (*runtime)?;
        let binary = info.python_binary.as_mut().or(info.libpython_binary.as_mut())?;
        binary.symbols.insert(RUNTIME_SYMBOL.into(), binaries.starts[index].wrapping_add(offset));
        spy.process.pid = pid as Pid;
        PythonProcessLayout::new(info, &spy.process, &spy.version, &spy.config).ok()
    }
}
