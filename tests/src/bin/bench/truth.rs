//! What the experiments on a job showed.

use std::{fs, path::Path, time::Duration};

use procfs::{CurrentSI, KernelStats};
use serde_json::json;

pub const TRACED: Duration = Duration::from_secs(6);
/// Within this of a threshold, the cause on either side passes.
const MARGIN: f64 = 0.05;

pub struct Truth {
    pub idle: f64,
    pub data_stall: f64,
    /// `storage` or `network`.
    pub waits_on: &'static str,
    pub causes: Vec<&'static str>,
    pub steps_per_s: f64,
}

impl Truth {
    pub fn write(&self, path: &Path) {
        let truth = json!({
            "causes": self.causes,
            "data_stall": self.data_stall,
            format!("{}_stall", self.waits_on): self.data_stall,
            "steps_per_s": self.steps_per_s,
        });
        fs::write(path, format!("{truth}\n")).unwrap();
    }
}

pub fn true_causes(idle: f64, savings: &[(&'static str, f64)]) -> Vec<&'static str> {
    let mut causes = Vec::from_iter((idle < 0.1 + MARGIN).then_some("compute"));
    if idle >= 0.1 - MARGIN {
        let excess = |saving: f64| saving - idle * 2.0 / 3.0;
        // However little the GPU idles, what saves nothing is not to blame.
        let explaining =
            savings.iter().filter(|(_, saving)| *saving >= MARGIN && excess(*saving) >= -MARGIN);
        causes.extend(explaining.map(|(cause, _)| cause));
        causes
            .extend(savings.iter().all(|(_, saving)| excess(*saving) < MARGIN).then_some("mixed"));
    }
    causes
}

/// The first eight counts of /proc/stat, of which the last is the time that the host took.
pub struct CpuTicks {
    stolen: u64,
    all: u64,
}

impl CpuTicks {
    pub fn now() -> Self {
        let ticks = KernelStats::current().unwrap().total;
        let others: u64 =
            [ticks.iowait, ticks.irq, ticks.softirq, ticks.steal].iter().flatten().sum();
        let all = ticks.user + ticks.nice + ticks.system + ticks.idle + others;
        Self { stolen: ticks.steal.unwrap_or(0), all }
    }

    /// As a share of the CPUs' time. It slows a job and its rerun unequally, and so blurs the truth.
    pub fn stolen_since(&self) -> f64 {
        let now = Self::now();
        (now.stolen - self.stolen) as f64 / (now.all - self.all) as f64
    }
}
