//! Attaches the NVMe probes, whenever their modules turn up.

use std::{
    path::Path,
    sync::{Mutex, Weak},
};

use aya::{Ebpf, Pod, maps::Array};

use super::needs::{NVME, NVME_TARGET, host_layout, target_layout};
use crate::source::{
    bpf::{
        btf::Btf,
        needs::{Needs, attach_all},
    },
    error::Error,
    sysfs,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Host,
    Target,
}

impl Driver {
    pub const ALL: [Self; 2] = [Self::Host, Self::Target];

    pub fn module(self) -> &'static str {
        ["nvme_core", "nvmet"][self as usize]
    }

    pub fn needs(self) -> &'static Needs {
        [&NVME, &NVME_TARGET][self as usize]
    }

    pub fn is_loaded(self) -> bool {
        let module = Path::new("/sys/module").join(self.module());
        // A driver that is built in has no state.
        module.exists()
            && sysfs::attribute(&module, "initstate").is_none_or(|state| state == "live")
    }

    /// The kernel's types with this driver's.
    fn btf(self) -> Result<Btf, String> {
        let kernel = Btf::kernel().map_err(|error| error.to_string())?;
        if kernel.has_tracepoint(self.needs().probes[0].name()) {
            return Ok(kernel);
        }
        let module = self.module();
        kernel.with_module(module).map_err(|_| format!("the module {module} has no BTF"))
    }

    /// Whether its probes could be attached, which takes no privileges to say.
    pub fn check(self) -> Result<(), String> {
        let btf = self.btf()?;
        match self {
            Self::Host => host_layout(&btf).map(drop),
            Self::Target => target_layout(&btf).map(drop),
        }
        .map_err(|missing| format!("the driver lacks {missing}"))
    }
}

pub struct NvmeProbes {
    /// Weak, so that a thread that is stuck in sysfs keeps nothing attached.
    pub ebpf: Weak<Mutex<Ebpf>>,
    /// Those that are on, and have not been attached to.
    pub waiting: Vec<Driver>,
}

impl NvmeProbes {
    /// Attaches to the drivers that have appeared. Returns those that cannot be had, and why.
    pub fn attach_new(&mut self) -> Vec<(&'static Needs, String)> {
        let appeared: Vec<Driver> =
            self.waiting.extract_if(.., |driver| driver.is_loaded()).collect();
        let failure = |driver: Driver| Some((driver.needs(), self.attach(driver).err()?));
        appeared.into_iter().filter_map(failure).collect()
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
        match driver {
            Driver::Host => self.attach_with(driver, &btf, "NVME_HOST_LAYOUT", host_layout),
            Driver::Target => self.attach_with(driver, &btf, "NVME_TARGET_LAYOUT", target_layout),
        }
    }

    fn attach_with<L: Pod + Default>(
        &self,
        driver: Driver,
        btf: &Btf,
        map: &str,
        layout: fn(&Btf) -> Result<L, String>,
    ) -> Result<(), String> {
        let layout = layout(btf).map_err(|missing| format!("the driver lacks {missing}"))?;
        let ebpf = self.ebpf.upgrade().ok_or("the trace has ended")?;
        let mut ebpf = ebpf.lock().expect("no holder of the lock panics");
        let set_layout = |ebpf: &mut Ebpf, layout: L| {
            let map = Array::try_from(ebpf.map_mut(map).expect("the object has this map"));
            map.and_then(|mut map| map.set(0, layout, 0)).map_err(Error::bpf("set an NVMe layout"))
        };
        // Raw tracepoints use none of aya's BTF.
        let attached = set_layout(&mut ebpf, layout)
            .and_then(|()| attach_all(&mut ebpf, driver.needs().probes, btf, &aya::Btf::new()));
        // The block probes take a layout to mean that these are attached.
        attached
            .inspect_err(|_| _ = set_layout(&mut ebpf, L::default()))
            .map_err(|error| error.to_string())
    }
}
