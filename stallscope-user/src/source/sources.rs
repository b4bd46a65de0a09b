//! Which sources can run on this kernel, and why each of the others is off.

use std::collections::{BTreeMap, BTreeSet};

use stallscope_common::Layout;

use super::{
    block::needs::{BLOCK, THROTTLE},
    bpf::{
        btf::Btf,
        needs::{Needs, check_enabled, check_tracepoints, disabled_names},
    },
    cuda::needs::{CUDA, can_be_disabled},
    error::{Error, NEWER_KERNEL},
    nvme::needs::{NVME, NVME_TARGET},
    process::needs::{PROCESS_PROBES, process_fields},
    python::needs::PYTHON,
    sched::needs::{IO_URING, SCHED},
};
use crate::model::{Source, some_of};

const NODE: Needs = Needs {
    source: Source::Node,
    title: "Node",
    cost: "the load of the CPUs and links, and the NFS client's calls",
    extends: None,
    fields: |_, _| Ok(()),
    probes: &[],
};

/// Each comes after the one that it extends. The GPU source needs only NVML.
pub const KERNEL_SOURCES: [&Needs; 9] =
    [&BLOCK, &THROTTLE, &SCHED, &IO_URING, &NVME, &NVME_TARGET, &NODE, &CUDA, &PYTHON];

/// Each reason is a cause, and may have a fix as its second sentence.
#[derive(Clone, Default)]
pub struct SourcesOff(BTreeMap<Source, String>);

impl SourcesOff {
    /// Also gives the layout for the sources that remain. It takes no privileges.
    pub fn by_btf(btf: &Btf) -> Result<(Self, Layout), Error> {
        check_disabled_names(btf)?;
        let (mut off, mut layout) = (Self::default(), Layout::default());
        check_tracepoints(PROCESS_PROBES, btf)
            .and_then(|()| process_fields(btf, &mut layout))
            .map_err(Error::MissingFeature)?;
        off.try_each(|needs| {
            check_enabled(needs.source.into())?;
            let found = check_tracepoints(needs.probes, btf);
            let found = found.and_then(|()| (needs.fields)(btf, &mut layout));
            found.map_err(|missing| format!("this kernel lacks {missing}. {NEWER_KERNEL}"))
        });
        Ok((off, layout))
    }

    /// Turns off each source for which `start` fails, and those that extend it.
    pub fn try_each(&mut self, mut start: impl FnMut(&Needs) -> Result<(), String>) {
        for needs in KERNEL_SOURCES {
            let started = match needs.extends.filter(|base| self.has(*base)) {
                _ if self.has(needs.source) => continue,
                Some(base) => Err(format!("it needs the {base} source")),
                None => start(needs),
            };
            self.0.extend(started.err().map(|reason| (needs.source, reason)));
        }
    }

    pub fn add(&mut self, source: Source, reason: String) {
        self.0.insert(source, reason);
    }

    pub fn has(&self, source: Source) -> bool {
        self.0.contains_key(&source)
    }

    pub fn reason(&self, source: Source) -> Option<&str> {
        self.0.get(&source).map(String::as_str)
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.0.keys().map(Source::to_string).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |needs: &Needs| Some(needs.note_off(self.reason(needs.source)?));
        KERNEL_SOURCES.into_iter().filter_map(note).collect()
    }
}

/// A mistyped name would otherwise leave its source running.
fn check_disabled_names(btf: &Btf) -> Result<(), Error> {
    let sources = || KERNEL_SOURCES.iter().map(|needs| needs.source).chain([Source::Gpu]);
    let probes = || KERNEL_SOURCES.iter().flat_map(|needs| needs.probes).chain(PROCESS_PROBES);
    let is_known = |name: &String| {
        sources().any(|source| source.to_string() == *name)
            || probes().any(|probe| probe.name() == name)
            || name.starts_with("nvme") && name.contains('.')
            || can_be_disabled(name)
            || btf.offset(name).is_some()
    };
    let unknown = disabled_names().into_iter().find(|name| !is_known(name));
    unknown.map_or(Ok(()), |name| Err(Error::NoSource { name, known: some_of(sources()) }))
}
