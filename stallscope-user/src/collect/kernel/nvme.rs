//! Attaches the NVMe probes, whenever their modules turn up.

use std::{
    path::Path,
    sync::{Mutex, Weak},
};

use anyhow::Context;
use aya::{Ebpf, Pod, maps::Array, programs::RawTracePoint};

use super::{btf::Btf, layout};

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Host,
    Target,
}

impl Driver {
    pub fn module(self) -> &'static str {
        ["nvme_core", "nvmet"][self as usize]
    }

    /// What is not seen without its probes.
    pub fn cost(self) -> &'static str {
        ["NVMe status, queues, admin commands and events", "an NVMe target's service times"]
            [self as usize]
    }

    /// Ends come first, as with the block probes.
    fn tracepoints(self) -> &'static [&'static str] {
        match self {
            Self::Host => &["nvme_complete_rq", "nvme_setup_cmd", "nvme_async_event"],
            Self::Target => &["nvmet_req_complete", "nvmet_req_init"],
        }
    }

    pub fn is_loaded(self) -> bool {
        let module = Path::new("/sys/module").join(self.module());
        // A driver that is built in has no state.
        module.exists()
            && crate::collect::sysfs::attribute(&module, "initstate")
                .is_none_or(|state| state == "live")
    }

    /// The kernel's types with this driver's.
    fn btf(self) -> Result<Btf, String> {
        let kernel = Btf::kernel().map_err(|error| error.to_string())?;
        if kernel.has_tracepoint(self.tracepoints()[0]) {
            return Ok(kernel);
        }
        kernel
            .with_module(self.module())
            .map_err(|_| format!("the module {} has no BTF", self.module()))
    }

    /// Whether its probes could be attached, which takes no privileges to say.
    pub fn check(self) -> Result<(), String> {
        let btf = self.btf()?;
        match self {
            Self::Host => layout::nvme_host(&btf).map(drop),
            Self::Target => layout::nvme_target(&btf).map(drop),
        }
    }
}

pub struct NvmeProbes {
    /// Weak, so that a thread that is stuck in sysfs keeps nothing attached.
    ebpf: Weak<Mutex<Ebpf>>,
    waiting: Vec<Driver>,
}

impl NvmeProbes {
    pub(super) fn new(ebpf: Weak<Mutex<Ebpf>>) -> Self {
        Self { ebpf, waiting: vec![Driver::Host, Driver::Target] }
    }

    /// Attaches to the drivers that have appeared. Returns a note for each that cannot be had.
    pub fn attach_new(&mut self) -> Vec<String> {
        let appeared: Vec<Driver> =
            self.waiting.extract_if(.., |driver| driver.is_loaded()).collect();
        let note = |driver: Driver| {
            self.attach(driver)
                .err()
                .map(|reason| format!("{} are unknown: {reason}", driver.cost()))
        };
        appeared.into_iter().filter_map(note).collect()
    }

    /// One line for the modules that are not loaded.
    pub fn note_waiting(&self) -> Option<String> {
        let modules: Vec<&str> = self.waiting.iter().map(|driver| driver.module()).collect();
        (!modules.is_empty()).then(|| {
            format!("the probes for {} are off until the module is loaded", modules.join(" and "))
        })
    }

    fn attach(&self, driver: Driver) -> Result<(), String> {
        let btf = driver.btf()?;
        let attached = match driver {
            Driver::Host => self.attach_with(driver, "NVME_HOST_LAYOUT", layout::nvme_host(&btf)?),
            Driver::Target => {
                self.attach_with(driver, "NVME_TARGET_LAYOUT", layout::nvme_target(&btf)?)
            }
        };
        attached.map_err(|error| {
            log::error!("{error:#}");
            format!("cannot attach to {} ({}); -v says more", driver.module(), error.root_cause())
        })
    }

    fn attach_with<L: Pod>(&self, driver: Driver, map: &str, layout: L) -> anyhow::Result<()> {
        let ebpf = self.ebpf.upgrade().context("the trace has ended")?;
        let mut ebpf = ebpf.lock().expect("no holder of the lock panics");
        Array::<_, L>::try_from(ebpf.map_mut(map).expect("the object has this map"))?
            .set(0, layout, 0)?;
        for name in driver.tracepoints() {
            let program: &mut RawTracePoint =
                ebpf.program_mut(name).expect("the object has this program").try_into()?;
            program.load()?;
            program.attach(name)?;
            log::debug!("attached to {name}");
        }
        Ok(())
    }
}
