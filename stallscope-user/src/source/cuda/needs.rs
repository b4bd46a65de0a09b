//! What the CUDA probes need of the kernel, and where a return probe is unsafe.

use std::fs;

use procfs::KernelVersion;
use stallscope_common::CudaLayout;

use super::functions::Family;
use crate::model::Source;
use crate::source::bpf::{
    btf::Btf,
    needs::{Needs, check_enabled},
};

/// Ways of attaching that `STALLSCOPE_DISABLE` can name.
pub const UPROBE_MULTI: &str = "uprobe_multi";
const URETPROBE: &str = "uretprobe";

pub const CUDA: Needs = Needs {
    source: Source::Cuda,
    title: "CUDA calls",
    cost: "the copies, launches, collectives and cuFile calls of each rank",
    extends: None,
    fields: |btf, _| registers(btf).map(drop),
    probes: &[],
};

pub fn can_be_disabled(name: &str) -> bool {
    Family::ALL.map(<&str>::from).contains(&name) || [UPROBE_MULTI, URETPROBE].contains(&name)
}

/// What is known of the kernel once its BTF has been dropped.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub registers: CudaLayout,
    /// Its return probes make a system call, which a seccomp filter can answer by killing. Even one
    /// for a process without a filter reaches those that another tracer probes at the same place.
    filters_returns: bool,
}

impl Kernel {
    pub fn new(btf: &Btf) -> Result<Self, String> {
        let is_mended = KernelVersion::current().is_ok_and(exempts_returns);
        let filters_returns = btf.has_function("__x64_sys_uretprobe") && !is_mended;
        Ok(Self { registers: registers(btf)?, filters_returns })
    }

    pub fn allows_return_probes(&self, pid: u32) -> bool {
        let status = fs::read(format!("/proc/{pid}/status"));
        check_enabled(URETPROBE).is_ok()
            && status.is_ok_and(|text| self.survives_them(&String::from_utf8_lossy(&text)))
    }

    /// A return probe also changes the return address, which a shadow stack takes for an attack.
    fn survives_them(&self, status: &str) -> bool {
        let features = status.lines().find_map(|line| line.strip_prefix("x86_Thread_features:"));
        let has_shadow_stack = features.is_some_and(|all| !all.trim().is_empty());
        !(has_shadow_stack || self.filters_returns)
    }
}

/// BTF does not show this fix, so only the version can.
fn exempts_returns(KernelVersion { major, minor, patch }: KernelVersion) -> bool {
    (major, minor, patch) >= (6, 13, 3) || (major, minor) == (6, 12) && patch >= 14
}

fn registers(btf: &Btf) -> Result<CudaLayout, String> {
    let offset = |name: &str| btf.field(&format!("pt_regs.{name}")).map(|offset| offset as u16);
    let (arguments, return_register, returns_by_stack) = if cfg!(target_arch = "aarch64") {
        let first = offset("regs")?;
        ([0, 1, 2, 3].map(|index| first + 8 * index), first + 8 * 30, 0)
    } else {
        ([offset("di")?, offset("si")?, offset("dx")?, offset("cx")?], offset("sp")?, 1)
    };
    Ok(CudaLayout { arguments, return_register, returns_by_stack, ..CudaLayout::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn return_probes_are_kept_from_the_processes_that_they_would_kill() {
        let versions = [(6, 11, 9), (6, 12, 13), (6, 12, 14), (6, 13, 2), (6, 13, 3), (7, 0, 0)];
        let mended = versions.map(|(a, b, c)| exempts_returns(KernelVersion::new(a, b, c)));
        assert_eq!(mended, [false, false, true, false, true, true]);
        for (filters_returns, status, survives) in [
            (true, "Seccomp:\t2\n", false),
            (true, "Seccomp:\t0\nx86_Thread_features:\t\n", false),
            (false, "Name:\tx86_Thread_features: x\nx86_Thread_features:\t\n", true),
            (false, "Seccomp:\t2\n", true),
            (false, "Seccomp:\t0\nx86_Thread_features:\tshstk \n", false),
        ] {
            let kernel = Kernel { registers: CudaLayout::default(), filters_returns };
            assert_eq!(kernel.survives_them(status), survives, "{status}");
        }
    }
}
