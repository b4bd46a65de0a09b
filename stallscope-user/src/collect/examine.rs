//! Looks the node over for `doctor`. Only the trial attach needs privileges.

use std::{path::PathBuf, sync::mpsc, thread, time::Duration};

use procfs::{Current, IoPressure, process::MountInfos};

use super::{
    Error, devices, gpu,
    kernel::{self, Driver, Probes, preflight},
    mounts,
};
use crate::model::{Check, CheckStatus, Examination};

const NVML_PATIENCE: Duration = Duration::from_secs(10);

pub fn examine(nvml_library: Option<PathBuf>) -> Result<Examination, Error> {
    let (sender, gpus) = mpsc::channel();
    thread::spawn(move || sender.send(gpu::count(nvml_library.as_deref())));
    let mut checks = tracing_checks();
    checks.extend([Driver::Host, Driver::Target].map(driver_check));
    let gpus = gpus
        .recv_timeout(NVML_PATIENCE)
        .unwrap_or(Err("NVML does not answer. Try `nvidia-smi`".into()));
    checks.push(match gpus {
        Ok(count) => passed("GPUs", format!("NVML sees {count}")),
        Err(reason) => explained(
            "GPUs",
            CheckStatus::Missing,
            &reason,
            "GPU activity, and which GPU a process feeds",
        ),
    });
    checks.push(match IoPressure::current() {
        Ok(_) => passed("I/O pressure", "/proc/pressure/io is readable"),
        Err(_) => explained(
            "I/O pressure",
            CheckStatus::Missing,
            "PSI is off. Boot with `psi=1`",
            "I/O pressure",
        ),
    });

    let names = devices::kernel_names();
    let devices = names
        .keys()
        .filter_map(|id| Some((*id, devices::describe(*id, names.get(&id.disk())?))))
        .collect();
    let mounts = super::sysfs::of_process::<MountInfos>("self", "mountinfo")?
        .into_iter()
        .map(|info| mounts::describe(&info));
    let (host, kernel) = super::host_and_kernel();
    Ok(Examination {
        host,
        kernel,
        checks,
        mounts: mounts.filter(|mount| mount.device.is_some() || mount.is_remote()).collect(),
        devices,
    })
}

fn passed(name: &'static str, finding: impl Into<String>) -> Check {
    Check { name, status: CheckStatus::Ok, finding: finding.into(), cost: None, fix: None }
}

/// `message` is a cause, then a fix in a sentence of its own, as every error here is.
fn explained(name: &'static str, status: CheckStatus, message: &str, cost: &'static str) -> Check {
    let (finding, fix) = message
        .split_once(". ")
        .map_or((message, None), |(finding, fix)| (finding, Some(fix.to_owned())));
    Check { name, status, finding: finding.to_owned(), cost: Some(cost), fix }
}

fn tracing_checks() -> Vec<Check> {
    let required = |name, result: Result<(), Error>, finding: &str| match result {
        Ok(()) => passed(name, finding),
        Err(error) => explained(name, CheckStatus::Failed, &error.to_string(), "all tracing"),
    };
    let mut checks = vec![
        required(
            "Kernel",
            kernel::check_features(),
            "has BTF, and every tracepoint and field that is needed",
        ),
        required("PID namespace", preflight::pid_namespace(), "the host's"),
        required("Lockdown", preflight::lockdown(), "no confidentiality lockdown is in sight"),
    ];
    const THROTTLING: &str = "the process and the delay of I/O that a cgroup limit holds back";
    if let Err(error) = preflight::privileges() {
        checks.push(explained(
            "Probes",
            CheckStatus::Unknown,
            &error.to_string(),
            "nothing, if `trace` is run with them",
        ));
    } else if checks.iter().all(|check| check.status == CheckStatus::Ok) {
        let probes = Probes::attach(&[], false).map(|probes| probes.sees_throttling);
        let refused = "the kernel refuses an fentry probe. Use one that allows them: CONFIG_FUNCTION_TRACER, and Linux 6.0 or later on arm64";
        let throttling = match probes {
            Ok(true) => Some(passed("Throttling", "I/O keeps its process under a cgroup limit")),
            Ok(false) => Some(explained("Throttling", CheckStatus::Missing, refused, THROTTLING)),
            Err(_) => None,
        };
        checks.push(required("Probes", probes.map(drop), "attached, and removed again"));
        checks.extend(throttling);
    }
    checks
}

fn driver_check(driver: Driver) -> Check {
    let (name, module) =
        (if driver == Driver::Host { "NVMe host" } else { "NVMe target" }, driver.module());
    let problem = if driver.is_loaded() {
        driver.check().err().map(|reason| format!("{reason}. Use the distribution's driver, or build this one with CONFIG_DEBUG_INFO_BTF_MODULES and pahole"))
    } else {
        Some(format!(
            "{module} is not loaded. None needed unless this node uses it: its probes attach when it appears"
        ))
    };
    match problem {
        None => passed(name, format!("{module} is loaded, with BTF")),
        Some(problem) => explained(name, CheckStatus::Missing, &problem, driver.cost()),
    }
}
