//! The report's GPUs.

use serde::Serialize;

use crate::model::{GpuSignal, OwnerId};
use crate::query::{figures::rounded, verdict::Verdict};
use crate::store::{Store, Totals};

#[derive(Serialize)]
pub struct GpuRow {
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub host: String,
    pub utilization: Option<f64>,
    pub memory_activity: Option<f64>,
    pub sm_activity: Option<f64>,
    pub pcie_rx_bytes_per_s: Option<u64>,
    pub pcie_tx_bytes_per_s: Option<u64>,
    pub pids: Vec<u32>,
    pub shared: bool,
    pub problem: Option<String>,
    /// That of the traced job that works on it.
    pub verdict: Option<Verdict>,
}

pub fn rows(store: &Store, totals: &Totals) -> Vec<GpuRow> {
    let attribution = &store.scope().attribution;
    let row = |&index: &u32| {
        let gpu = store.catalog().gpus.get(&index)?;
        let share = |signal| totals.gpu_mean(index, signal).share().map(rounded);
        let rate = |signal| totals.gpu_mean(index, signal).value().map(|rate| rate.round() as u64);
        Some(GpuRow {
            index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            host: store.header().host.clone(),
            utilization: share(GpuSignal::Utilization),
            memory_activity: share(GpuSignal::MemoryActivity),
            sm_activity: share(GpuSignal::SmActivity),
            pcie_rx_bytes_per_s: rate(GpuSignal::PcieRx),
            pcie_tx_bytes_per_s: rate(GpuSignal::PcieTx),
            pids: attribution
                .ranks_on(index)
                .filter_map(OwnerId::pid)
                .filter(|pid| *pid != 0)
                .collect(),
            shared: attribution.shared_gpus.contains(&index),
            problem: gpu.problem.clone(),
            verdict: None,
        })
    };
    store.scope().gpus.iter().filter_map(row).collect()
}
