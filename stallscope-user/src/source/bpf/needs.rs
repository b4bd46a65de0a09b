//! How a source declares what it needs of the kernel, and how its probes are attached.

use std::env;

use aya::{
    Ebpf,
    programs::{BtfTracePoint, FEntry, Iter, Program, ProgramError, RawTracePoint},
};
use stallscope_common::Layout;

use super::btf::Btf;
use crate::{model::Source, source::error::Error};

/// Lists sources, kernel fields and probes to treat as unavailable, with commas between them.
pub const DISABLE_VARIABLE: &str = "STALLSCOPE_DISABLE";

pub struct Needs {
    pub source: Source,
    /// Its name in `doctor`.
    pub title: &'static str,
    /// What a trace lacks without it.
    pub cost: &'static str,
    /// It adds to what that source sees, so it is off whenever that one is.
    pub extends: Option<Source>,
    /// Fills in its part of the layout. The error names what the kernel lacks.
    pub fields: fn(&Btf, &mut Layout) -> Result<(), String>,
    /// In the order of attaching. Ends come before beginnings, so that nothing is left in a map.
    pub probes: &'static [Probe],
}

/// Each program has the name that comes first.
#[derive(Clone, Copy)]
pub enum Probe {
    Tracepoint(&'static str),
    /// A kernel without it has nothing to report there.
    TracepointIfPresent(&'static str),
    /// A second program on a tracepoint, where the first can be preempted.
    Spare {
        name: &'static str,
        of: &'static str,
    },
    /// aya can attach to a module's tracepoint only as a raw one.
    ModuleTracepoint(&'static str),
    /// The entry of the first of these functions that the kernel has, if it has any.
    Function(&'static str, &'static [&'static str]),
    /// The entry of a function, where the kernel lacks a tracepoint and allows that.
    FunctionInstead {
        name: &'static str,
        of: &'static str,
    },
    /// Runs over all tasks when asked to.
    TaskIterator(&'static str),
    /// Attached to nothing: the reader runs it.
    OnDemand(&'static str),
}

pub fn disabled_names() -> Vec<String> {
    let names = env::var(DISABLE_VARIABLE).unwrap_or_default();
    names.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

pub fn check_enabled(name: &str) -> Result<(), String> {
    if disabled_names().iter().any(|disabled| disabled == name) {
        return Err(format!("{DISABLE_VARIABLE} names {name}"));
    }
    Ok(())
}

impl Btf {
    pub fn field(&self, path: &str) -> Result<u32, String> {
        self.offset(path).filter(|_| check_enabled(path).is_ok()).ok_or(format!("the field {path}"))
    }

    pub fn constant(&self, name: &str) -> Result<u32, String> {
        self.enumerator(name).ok_or(format!("the constant {name}"))
    }
}

impl Needs {
    pub fn note_off(&self, reason: &str) -> String {
        format!("the {} source is off, so this trace lacks {}: {reason}", self.source, self.cost)
    }
}

pub fn check_tracepoints(probes: &[Probe], btf: &Btf) -> Result<(), String> {
    let is_missing =
        |probe: &&Probe| matches!(probe, Probe::Tracepoint(name) if !btf.has_tracepoint(name));
    let missing = probes.iter().find(is_missing);
    missing.map_or(Ok(()), |probe| Err(format!("the tracepoint {}", probe.name())))
}

impl Probe {
    pub fn name(self) -> &'static str {
        let (Self::Tracepoint(name)
        | Self::TracepointIfPresent(name)
        | Self::Spare { name, .. }
        | Self::ModuleTracepoint(name)
        | Self::Function(name, _)
        | Self::FunctionInstead { name, .. }
        | Self::TaskIterator(name)
        | Self::OnDemand(name)) = self;
        name
    }

    fn attach(
        self,
        program: &mut Program,
        btf: &Btf,
        aya_btf: &aya::Btf,
    ) -> Result<(), ProgramError> {
        match self {
            Self::TracepointIfPresent(name) if !btf.has_tracepoint(name) => Ok(()),
            Self::Spare { .. } if !are_programs_preemptible() => Ok(()),
            Self::Tracepoint(name)
            | Self::TracepointIfPresent(name)
            | Self::Spare { of: name, .. } => {
                let program: &mut BtfTracePoint = program.try_into()?;
                program.load(name, aya_btf)?;
                program.attach().map(drop)
            }
            Self::ModuleTracepoint(name) => {
                let program: &mut RawTracePoint = program.try_into()?;
                program.load()?;
                program.attach(name).map(drop)
            }
            Self::Function(_, names) => {
                let Some(name) = names.iter().find(|name| btf.has_function(name)) else {
                    return Ok(());
                };
                let program: &mut FEntry = program.try_into()?;
                program.load(name, aya_btf)?;
                program.attach().map(drop)
            }
            Self::FunctionInstead { of, .. } if btf.has_tracepoint(of) => Ok(()),
            Self::FunctionInstead { name, .. } => {
                let program: &mut FEntry = program.try_into()?;
                if let Err(error) = program.load(name, aya_btf).and_then(|()| program.attach()) {
                    log::debug!("cannot attach to {name}: {error}");
                    _ = program.unload();
                }
                Ok(())
            }
            Self::TaskIterator(_) => <&mut Iter>::try_from(program)?.load("task", aya_btf),
            Self::OnDemand(_) => <&mut RawTracePoint>::try_from(program)?.load(),
        }
    }
}

/// Nothing in BTF tells.
fn are_programs_preemptible() -> bool {
    procfs::KernelVersion::current().is_ok_and(|version| version.major >= 7)
}

pub fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut Program {
    ebpf.program_mut(name).expect("the object has this program")
}

/// Attaches all of `probes` or none, since half of them would count wrongly.
pub fn attach_all(
    ebpf: &mut Ebpf,
    probes: &[Probe],
    btf: &Btf,
    aya_btf: &aya::Btf,
) -> Result<(), Error> {
    let attached = probes.iter().try_for_each(|probe| {
        let (name, action) = (probe.name(), format!("attach to {}", probe.name()));
        check_enabled(name).map_err(Error::bpf(&action))?;
        probe.attach(program(ebpf, name), btf, aya_btf).map_err(Error::bpf(&action))?;
        log::debug!("attached to {name}");
        Ok(())
    });
    for probe in probes.iter().rev().filter(|_| attached.is_err()) {
        // It fails for those that were never loaded.
        _ = match program(ebpf, probe.name()) {
            Program::BtfTracePoint(program) => program.unload(),
            Program::RawTracePoint(program) => program.unload(),
            Program::FEntry(program) => program.unload(),
            Program::Iter(program) => program.unload(),
            _ => Ok(()),
        };
    }
    attached
}
