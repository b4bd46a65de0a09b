//! Looks the node over for `doctor`. Only the trial attach needs privileges.

use std::{path::PathBuf, sync::mpsc, thread, time::Duration};

use procfs::{Current, IoPressure, process::MountInfos};

use super::{
    block::devices,
    bpf::{btf::Btf, needs::Needs, preflight},
    cuda::feed::try_attaching,
    error::Error,
    gpu::library,
    nvme::drivers::Driver,
    probes::Probes,
    python,
    sched::mounts,
    sources::{KERNEL_SOURCES, SourcesOff},
    sysfs::{self, host_and_kernel},
    user::client::socket_path,
};
use crate::model::{Check, CheckStatus, DeviceId, Examination, Mount, Source};

const NVML_PATIENCE: Duration = Duration::from_secs(10);

pub fn examine(nvml_library: Option<PathBuf>) -> Result<Examination, Error> {
    let (sender, gpus) = mpsc::channel();
    thread::spawn(move || sender.send(library::count(nvml_library.as_deref())));
    let (mut checks, off) = tracing_checks();
    checks.extend(off.iter().flat_map(|off| KERNEL_SOURCES.map(|needs| source_check(needs, off))));
    let silence = "NVML does not answer. Try `nvidia-smi`";
    let gpus = gpus.recv_timeout(NVML_PATIENCE).unwrap_or(Err(silence.into()));
    let gpus = gpus.map(|count| format!("NVML sees {count}"));
    checks.push(optional("GPUs", gpus, "GPU activity, and which GPU a process feeds"));
    let pressure = match IoPressure::current() {
        Ok(_) => Ok("/proc/pressure/io is readable".into()),
        Err(_) => Err("PSI is off. Boot with `psi=1`".into()),
    };
    checks.push(optional("I/O pressure", pressure, "I/O pressure"));

    let names = devices::kernel_names();
    let describe = |id: &DeviceId| Some((*id, devices::describe(*id, names.get(&id.disk())?)));
    let devices = names.keys().filter_map(describe).collect();
    let infos = sysfs::of_process::<MountInfos>("self", "mountinfo")?;
    let mut mounts: Vec<Mount> = infos.iter().map(mounts::describe).collect();
    mounts.retain(|mount| mount.device.is_some() || mount.is_remote());
    let (host, kernel) = host_and_kernel();
    Ok(Examination { host, kernel, checks, mounts, devices })
}

fn passed(name: &'static str, finding: impl Into<String>) -> Check {
    Check { name, status: CheckStatus::Ok, finding: finding.into(), cost: None, fix: None }
}

/// `message` is a cause, then a fix in a sentence of its own, as every error here is.
fn explained(name: &'static str, status: CheckStatus, message: &str, cost: &'static str) -> Check {
    let (finding, fix) = message.split_once(". ").unzip();
    let (finding, fix) = (finding.unwrap_or(message).to_owned(), fix.map(str::to_owned));
    Check { name, status, finding, cost: Some(cost), fix }
}

/// Of something that tracing works without.
fn optional(name: &'static str, finding: Result<String, String>, cost: &'static str) -> Check {
    match finding {
        Ok(finding) => passed(name, finding),
        Err(problem) => explained(name, CheckStatus::Missing, &problem, cost),
    }
}

/// Also gives the sources that are off, unless the kernel cannot be traced at all.
fn tracing_checks() -> (Vec<Check>, Option<SourcesOff>) {
    let required = |name, error: Option<&Error>, finding: &str| match error {
        None => passed(name, finding),
        Some(error) => explained(name, CheckStatus::Failed, &error.to_string(), "all tracing"),
    };
    let by_btf = Btf::kernel().and_then(|btf| SourcesOff::by_btf(&btf));
    let (namespace, lockdown) = (preflight::pid_namespace().err(), preflight::lockdown().err());
    let mut checks = vec![
        required("Kernel", by_btf.as_ref().err(), "has BTF, and all that tracking processes needs"),
        required("PID namespace", namespace.as_ref(), "the host's"),
        required("Lockdown", lockdown.as_ref(), "no confidentiality lockdown is in sight"),
    ];
    let mut off = by_btf.ok().map(|(off, _)| off);
    if preflight::privileges().is_err() && socket_path().exists() {
        // The agent's PID namespace is the one that matters.
        checks.retain(|check| check.name != "PID namespace");
        checks
            .push(passed("Probes", "the node's agent has a socket for tracing your own processes"));
    } else if let Err(error) = preflight::privileges() {
        let cost = "nothing, if `trace` is run with them";
        checks.push(explained("Probes", CheckStatus::Unknown, &error.to_string(), cost));
    } else if checks.iter().all(|check| check.status == CheckStatus::Ok) {
        let attached = Probes::attach(&[], false, None).map(|mut probes| {
            let mut uprobes = probes.cuda.take().map(try_attaching);
            probes.off.try_each(|needs| {
                uprobes.take_if(|_| needs.source == Source::Cuda).unwrap_or(Ok(()))
            });
            probes.off
        });
        checks.push(required("Probes", attached.as_ref().err(), "attached, and removed again"));
        off = attached.ok().or(off);
    }
    (checks, off)
}

fn source_check(needs: &Needs, off: &SourcesOff) -> Check {
    let driver = Driver::ALL.into_iter().find(|driver| driver.needs().source == needs.source);
    let finding = match (off.reason(needs.source), driver) {
        (Some(reason), _) => Err(reason.to_owned()),
        (None, Some(driver)) => driver_finding(driver),
        (None, None) if needs.source == Source::Python => python::needs::finding(),
        (None, None) => Ok(format!("the kernel has all that the {} source needs", needs.source)),
    };
    optional(needs.title, finding, needs.cost)
}

fn driver_finding(driver: Driver) -> Result<String, String> {
    const REBUILD: &str = "Use the distribution's driver, or build this one with CONFIG_DEBUG_INFO_BTF_MODULES and pahole";
    const UNUSED: &str = "None needed unless this node uses it: its probes attach when it appears";
    let module = driver.module();
    if !driver.is_loaded() {
        return Err(format!("{module} is not loaded. {UNUSED}"));
    }
    driver.check().map_err(|reason| format!("{reason}. {REBUILD}"))?;
    Ok(format!("{module} is loaded, with BTF"))
}
