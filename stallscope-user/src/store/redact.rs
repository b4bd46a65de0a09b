//! The allow-list of `--redact`, and the aliases of all other text.
//!
//! A field goes by its type and its name in a recording, such as `Mount.path`. An alias keeps
//! whatever part of a name's form a conclusion depends on.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use super::jobs::is_known_launcher;
use crate::model::Workload;

/// What a vendor needs, and words that only the kernel or stallscope chooses.
const KEPT: [&str; 28] = [
    "Counts.rpc",
    "Device.kernel_name",
    "Device.model",
    "Device.transport",
    "EventKind.ana_state.from",
    "EventKind.ana_state.to",
    "EventKind.state.from",
    "EventKind.state.to",
    "Gpu.name",
    "Header.kernel",
    "Header.probes",
    "Header.release",
    "Header.sources_off",
    "Line.type",
    "Interval.sources_off",
    "Mount.filesystem",
    "NvmeFacts.ana_state",
    "NvmeFacts.controller",
    "NvmeFacts.firmware",
    "NvmeFacts.host_nqn",
    "NvmeFacts.io_policy",
    "NvmeFacts.nqn",
    "NvmeFacts.serial",
    "NvmeFacts.state",
    "QueueSettings.scheduler",
    "Signal.rdma_counter.1",
    "TargetController.host_nqn",
    "TargetController.nqn",
];

/// A note that starts with one of these keeps that much.
const NOTE_OPENINGS: [&str; 14] = [
    "a rank's CUDA calls are not seen",
    "no GPU data",
    "no code is shown",
    "no process can be attributed to a GPU",
    "recording has stopped",
    "the block source is off",
    "the cuda source is off",
    "the nvme source is off",
    "the probes for nvme_core and nvmet are off until the module is loaded",
    "the python source is off",
    "the recording has kinds of rows that this release does not know",
    "the sched source is off",
    "the throttle source is off",
    "the trace ended before its duration",
];

/// Above any PID, since a job without a scheduler goes by one.
const FIRST_JOB: usize = 9_000_000;
/// Reserved, so that an alias is no one's address.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 0);

/// Equal names get equal aliases. They are numbered in order, since a hash could be guessed.
#[derive(Default)]
pub struct Aliases(BTreeMap<String, BTreeMap<String, usize>>);

impl Aliases {
    pub fn keeps(field: &str) -> bool {
        KEPT.contains(&field)
    }

    /// What a redacted output may show of `text`.
    pub fn of(&mut self, field: &str, text: &str) -> String {
        match field {
            // A FUSE daemon names its own subtype.
            "Mount.filesystem" => text.split('.').next().unwrap_or_default().into(),
            _ if Self::keeps(field) || text.is_empty() => text.into(),
            "ProcessFacts.comm" if is_known_launcher(text) => text.into(),
            "ProcessFacts.comm" => self.named("process", text),
            "Device.name" => self.named("device", text),
            "FilePath.mounted" | "FilePath.within.1" => self.named("path", text),
            "Mount.path" => self.named("mount", text),
            "Mount.source" => match text.split_once(':') {
                Some((server, export)) => {
                    format!("{}:{}", self.named("server", server), self.named("export", export))
                }
                None => self.named("source", text),
            },
            "Signal.link.0" | "Signal.rdma_counter.0" => self.named("link", text),
            "Interval.notes" | "Gpu.problem" => note(text),
            "Interval.rendezvous" => self.rendezvous(text),
            "Interval.workload_names.key" => self.workload_id(text),
            "Interval.workload_names" => self.workload_name(text),
            _ if field.contains("cgroup") => self.cgroup(text),
            _ => self.address(text).unwrap_or_else(|| {
                let is_word = |part: &&str| *part != "key" && part.parse::<u8>().is_err();
                self.named(field.rsplit('.').find(is_word).unwrap_or("name"), text)
            }),
        }
    }

    fn number(&mut self, kind: &str, text: &str) -> usize {
        let known = self.0.entry(kind.to_owned()).or_default();
        let next = known.len() + 1;
        *known.entry(text.to_owned()).or_insert(next)
    }

    fn named(&mut self, kind: &str, text: &str) -> String {
        format!("{kind}-{}", self.number(kind, text))
    }

    /// The port and loopback tell another rank from a store.
    fn address(&mut self, text: &str) -> Option<String> {
        let socket = text.parse::<SocketAddr>().ok();
        let mut ip = socket.map(|socket| socket.ip()).or(text.parse().ok())?;
        if !ip.is_loopback() {
            let number = self.number("ip", &ip.to_string()) as u32;
            ip = IpAddr::V4(Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number));
        }
        Some(socket.map_or(ip.to_string(), |real| SocketAddr::new(ip, real.port()).to_string()))
    }

    fn rendezvous(&mut self, text: &str) -> String {
        match text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
            Some((host, port)) => format!("{}:{port}", self.named("rendezvous", host)),
            None => self.named("rendezvous", text),
        }
    }

    /// A path in which `Workload::of` finds aliases of what it found in the real one.
    fn cgroup(&mut self, path: &str) -> String {
        let Workload { slurm_job, slurm_step, pod_uid, container_id } = Workload::of(path);
        let mut parts = vec![self.named("cgroup", path)];
        parts.extend(slurm_job.map(|id| format!("job_{}", self.workload_id(id))));
        parts.extend(slurm_step.map(|step| match step.parse::<u32>() {
            Ok(_) => format!("step_{step}"),
            Err(_) => format!("step_{}", self.named("step", step)),
        }));
        parts.extend(pod_uid.map(|uid| format!("kubepods/pod{}", self.workload_id(&uid))));
        parts.extend(container_id.map(|id| self.workload_id(id)));
        format!("/{}", parts.join("/"))
    }

    /// Of a container, a pod or a Slurm job, which differ in length.
    fn workload_id(&mut self, id: &str) -> String {
        match id.len() {
            64 => format!("{:012}{:052}", self.number("container id", id), 0),
            32..=36 => format!("{:08}-0000-0000-0000-000000000000", self.number("pod uid", id)),
            _ => (FIRST_JOB + self.number("job", id)).to_string(),
        }
    }

    fn workload_name(&mut self, name: &str) -> String {
        match name.split_once('/') {
            Some((namespace, pod)) => {
                format!("{}/{}", self.named("namespace", namespace), self.named("pod", pod))
            }
            None if name.parse::<u32>().is_ok() => self.workload_id(name),
            None => self.named("container", name),
        }
    }
}

fn note(text: &str) -> String {
    match NOTE_OPENINGS.into_iter().find(|opening| text.starts_with(opening)) {
        Some(opening) if opening == text => opening.into(),
        Some(opening) => format!("{opening} (the rest is redacted)"),
        None => "a remark is redacted, since it could hold a name".into(),
    }
}
