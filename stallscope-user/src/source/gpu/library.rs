//! Loads NVML, and gives each GPU a thread, so that one that hangs leaves the others seen.

use std::{
    path::{Path, PathBuf},
    sync::mpsc::SyncSender,
    thread,
};

use nvml_wrapper::{Nvml, error::NvmlError};

use super::{
    lease::{Driver, Lease},
    report::{Reading, Report, explain},
    sampler,
};
use crate::model::{Gpu, Source};
use crate::source::{
    bpf::needs::check_enabled,
    helpers::{Question, ask},
};

const NAME: &str = "libnvidia-ml.so.1";

/// After the ordinary search: where the GPU Operator and GKE keep the driver.
const OTHER_PLACES: [&str; 4] = [
    "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
    "/run/nvidia/driver/usr/lib/aarch64-linux-gnu",
    "/run/nvidia/driver/usr/lib64",
    "/home/kubernetes/bin/nvidia/lib64",
];

pub fn run(chosen: Option<&Path>, releases: bool, reports: &SyncSender<Report>) {
    read_first(chosen);
    let mut driver = Driver::default();
    loop {
        let outcome = match start(chosen) {
            Ok((count, nvml)) => {
                sample(&nvml, count, &Lease::new(releases, count), reports);
                if !releases {
                    // Shutting NVML down could race with the exit of the process, which does it anyway.
                    return std::mem::forget(nvml);
                }
                // This also unloads the library, so the next one matches a new driver.
                drop(nvml);
                Report::Released
            }
            Err(reason) => Report::Unavailable(reason),
        };
        if reports.send(outcome).is_err() || !releases {
            return;
        }
        driver.wait_for_a_user();
    }
}

/// Returns when every GPU's thread has.
fn sample(nvml: &Nvml, count: u32, lease: &Lease, reports: &SyncSender<Report>) {
    let describe = |index: u32| {
        let Ok(device) = nvml.device_by_index(index) else { return Gpu::default() };
        Gpu { uuid: device.uuid().ok(), name: device.name().ok(), problem: None }
    };
    _ = reports.send(Report::Inventory((0..count).map(|index| (index, describe(index))).collect()));
    thread::scope(|threads| {
        for index in 0..count {
            threads.spawn(move || {
                if let Err(error) = sampler::run(nvml, index, lease, reports) {
                    let problem = Some(explain(&error));
                    let last = Reading { problem, is_last: true, ..Reading::default() };
                    _ = reports.send(Report::Reading(index, last));
                }
                lease.leave(index);
            });
        }
    });
}

/// The number of GPUs, or why NVML cannot say.
pub fn count(chosen: Option<&Path>) -> Result<u32, String> {
    read_first(chosen);
    start(chosen).map(|(count, _)| count)
}

/// If its storage hangs, a helper is stuck there and not this process. Loading it reports any error.
fn read_first(chosen: Option<&Path>) {
    chosen.into_iter().for_each(|path| _ = ask::<u64>(Question::Read, path, None));
}

fn start(chosen: Option<&Path>) -> Result<(u32, Nvml), String> {
    check_enabled(Source::Gpu.into())?;
    let nvml = load(chosen)?;
    Ok((nvml.device_count().map_err(|error| explain(&error))?, nvml))
}

fn load(chosen: Option<&Path>) -> Result<Nvml, String> {
    let open = |path: &Path| Nvml::builder().lib_path(path.as_os_str()).init();
    if let Some(path) = chosen {
        // A bare file name would otherwise be searched for, not opened.
        let path = if path.exists() { Path::new(".").join(path) } else { path.to_owned() };
        return open(&path).map_err(|error| match error {
            NvmlError::LibloadingError(error) => {
                format!("cannot load --nvml-lib ({:#})", anyhow::Error::new(error))
            }
            error => explain(&error),
        });
    }
    let elsewhere = OTHER_PLACES.iter().map(|place| Path::new(place).join(NAME));
    for path in [PathBuf::from(NAME)].into_iter().chain(elsewhere) {
        match open(&path) {
            Err(NvmlError::LibloadingError(error)) => log::debug!("{}: {error}", path.display()),
            opened => return opened.map_err(|error| explain(&error)),
        }
    }
    Err(format!("{NAME} was not found. If this node has NVIDIA's driver, pass --nvml-lib"))
}
