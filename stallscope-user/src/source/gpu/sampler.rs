//! Polls one GPU.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc::SyncSender,
    thread,
    time::Duration,
};

use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{PcieUtilCounter, Sampling},
    enums::{
        device::{SampleValue, UsedGpuMemory},
        gpm::GpmMetricId,
    },
    error::NvmlError,
    gpm::{GpmSample, gpm_metrics_get},
    structs::device::FieldId,
    sys_exports::field_id::{NVML_FI_DEV_PCIE_COUNT_RX_BYTES, NVML_FI_DEV_PCIE_COUNT_TX_BYTES},
};

use super::{
    lease::Lease,
    report::{Reading, Report, explain},
    series::{Series, place},
};
use crate::model::{GpuContext, GpuSample, GpuSignal, OwnerId, SECOND_NS};
use crate::source::clock::Clock;

/// Shorter than the driver's shortest sampling period, and longer than GPM's.
const POLL_EVERY: Duration = Duration::from_millis(125);
/// Contexts and PCIe are read on every so many polls.
const SLOW_POLL: u64 = 4;
/// After this long without a buffered sample, as on an idle GPU, the current rate is polled.
const BUFFER_PATIENCE_NS: u64 = 3 * SECOND_NS / 2;

/// Runs until nobody listens, the lease ends, or the GPU is lost.
pub fn run(
    nvml: &Nvml,
    index: u32,
    lease: &Lease,
    reports: &SyncSender<Report>,
) -> Result<(), NvmlError> {
    let mut sampler = Sampler::new(nvml.device_by_index(index)?, index);
    for poll in 0.. {
        let mut reading = Reading::default();
        if poll % SLOW_POLL == 0 {
            sampler.read_contexts(&mut reading);
            lease.note_look(index, !reading.contexts.is_empty());
            sampler.read_pcie(&mut reading.samples);
            reading.throttle_reasons =
                sampler.device.current_throttle_reasons().ok().map(|reasons| reasons.bits());
        }
        match sampler.read_utilization(&mut reading.samples) {
            Err(NvmlError::GpuLost) => return Err(NvmlError::GpuLost),
            Err(error) => reading.problem = Some(explain(&error)),
            Ok(()) => {}
        }
        sampler.read_sm_activity(&mut reading.samples);
        if reports.send(Report::Reading(index, reading)).is_err() || lease.has_ended() {
            break;
        }
        thread::sleep(POLL_EVERY);
    }
    Ok(())
}

struct Sampler<'nvml> {
    device: Device<'nvml>,
    index: u32,
    utilization: Series,
    memory: Series,
    buffered_at_ns: Option<u64>,
    sm_activity: Series,
    has_gpm: bool,
    /// The latest GPM sample of the whole GPU, or of each MIG instance in use.
    gpm_samples: BTreeMap<Option<u32>, GpmSample<'nvml>>,
    mig_instances: BTreeSet<u32>,
    pcie: [PcieDirection; 2],
}

struct PcieDirection {
    series: Series,
    field: u32,
    counter: PcieUtilCounter,
    /// The time and value of the last reading of the cumulative field.
    last: Option<(u64, u64)>,
}

impl<'nvml> Sampler<'nvml> {
    fn new(device: Device<'nvml>, index: u32) -> Self {
        let pcie = |signal, field, counter| PcieDirection {
            series: Series::new(index, signal),
            field,
            counter,
            last: None,
        };
        Self {
            has_gpm: device.gpm_support().unwrap_or(false),
            device,
            index,
            utilization: Series::new(index, GpuSignal::Utilization),
            memory: Series::new(index, GpuSignal::MemoryActivity),
            buffered_at_ns: None,
            sm_activity: Series::new(index, GpuSignal::SmActivity),
            gpm_samples: BTreeMap::new(),
            mig_instances: BTreeSet::new(),
            pcie: [
                pcie(GpuSignal::PcieRx, NVML_FI_DEV_PCIE_COUNT_RX_BYTES, PcieUtilCounter::Receive),
                pcie(GpuSignal::PcieTx, NVML_FI_DEV_PCIE_COUNT_TX_BYTES, PcieUtilCounter::Send),
            ],
        }
    }

    fn read_utilization(&mut self, samples: &mut Vec<GpuSample>) -> Result<(), NvmlError> {
        let kinds = [Sampling::GpuUtilization, Sampling::MemoryUtilization];
        for (kind, series) in kinds.into_iter().zip([&mut self.utilization, &mut self.memory]) {
            // The whole buffer each time: one junk timestamp given back would hide all the rest.
            let buffer = self.device.samples(kind, None).unwrap_or_default();
            let buffer = buffer.iter().map(|sample| (sample.timestamp, as_float(&sample.value)));
            let fresh = series.add_buffered(buffer, Clock::now());
            if kind == Sampling::GpuUtilization && !fresh.is_empty() {
                self.buffered_at_ns = Some(series.covered_until_ns);
            }
            samples.extend(fresh);
        }
        let now_ns = Clock::now().monotonic_ns;
        if self.buffered_at_ns.is_none_or(|at_ns| now_ns - at_ns > BUFFER_PATIENCE_NS) {
            let rates = self.device.utilization_rates()?;
            // Dated back by a poll, to leave room for the buffer's next sample.
            let end_ns = now_ns - POLL_EVERY.as_nanos() as u64;
            samples.extend(self.utilization.add_percent(end_ns, rates.gpu.into()));
            samples.extend(self.memory.add_percent(end_ns, rates.memory.into()));
        }
        Ok(())
    }

    fn read_contexts(&mut self, reading: &mut Reading) {
        let holders = match self.device.running_compute_processes() {
            // Drivers before 510.
            Err(NvmlError::FailedToLoadSymbol(_)) => self.device.running_compute_processes_v2(),
            holders => holders,
        };
        let holders = match holders {
            Ok(holders) => holders,
            Err(NvmlError::GpuLost) => return,
            Err(error) => {
                let note = format!("no process can be attributed to a GPU: {}", explain(&error));
                return reading.notes.push(note);
            }
        };
        let hints = self.device.process_utilization_stats(None).unwrap_or_default();
        let now = Clock::now();
        let is_working = |pid: u32| {
            let mut own = hints.iter().filter(|hint| hint.pid == pid);
            own.any(|hint| {
                (5..=100).contains(&hint.sm_util) && place(hint.timestamp, now).is_some()
            })
        };
        self.mig_instances = holders.iter().filter_map(|holder| holder.gpu_instance_id).collect();
        reading.contexts.extend(holders.iter().map(|holder| {
            let context = GpuContext {
                gpu: self.index,
                owner: OwnerId::UNKNOWN,
                seen_ns: now.monotonic_ns,
                mig_instance: holder.gpu_instance_id,
                memory_bytes: match holder.used_gpu_memory {
                    UsedGpuMemory::Used(bytes) => Some(bytes),
                    UsedGpuMemory::Unavailable => None,
                },
                seen_working: is_working(holder.pid),
            };
            (holder.pid, context)
        }));
    }

    fn read_pcie(&mut self, samples: &mut Vec<GpuSample>) {
        for direction in &mut self.pcie {
            let field = self.device.field_values_for(&[FieldId(direction.field)]).ok();
            let total = field.and_then(|mut values| values.pop()?.ok()?.value.ok());
            let now_ns = Clock::now().monotonic_ns;
            let bytes_per_second = if let Some(SampleValue::U64(total)) = total {
                direction.last.replace((now_ns, total)).and_then(|(then_ns, before)| {
                    let bytes = total.checked_sub(before)?;
                    Some((bytes as f64 * 1e9 / (now_ns - then_ns) as f64) as u64)
                })
            } else {
                // A narrower counter would wrap between polls. This call measures for 20 ms.
                let kilobytes = self.device.pcie_throughput(direction.counter).ok();
                kilobytes.map(|kilobytes| u64::from(kilobytes) * 1024)
            };
            samples.extend(bytes_per_second.and_then(|rate| direction.series.add(now_ns, rate)));
        }
    }

    /// Under MIG, the mean of the instances in use.
    fn read_sm_activity(&mut self, samples: &mut Vec<GpuSample>) {
        if !self.has_gpm {
            return;
        }
        let latest: BTreeMap<_, _> = if self.mig_instances.is_empty() {
            self.device.gpm_sample().map(|sample| (None, sample)).into_iter().collect()
        } else {
            let sample = |&id: &u32| Some((Some(id), self.device.gpm_mig_sample(id).ok()?));
            self.mig_instances.iter().filter_map(sample).collect()
        };
        let percent = |(instance, sample)| {
            let before = self.gpm_samples.get(instance)?;
            let mut metrics =
                gpm_metrics_get(self.device.nvml(), before, sample, &[GpmMetricId::SmUtil]).ok()?;
            Some(metrics.pop()?.ok()?.value)
        };
        let percents: Vec<f64> = latest.iter().filter_map(percent).collect();
        let now_ns = Clock::now().monotonic_ns;
        if !percents.is_empty() {
            let mean = percents.iter().sum::<f64>() / percents.len() as f64;
            samples.extend(self.sm_activity.add_percent(now_ns, mean));
        }
        self.sm_activity.covered_until_ns = now_ns;
        self.gpm_samples = latest;
    }
}

fn as_float(value: &SampleValue) -> f64 {
    match *value {
        SampleValue::F64(value) => value,
        SampleValue::U32(value) => value.into(),
        SampleValue::U64(value) => value as f64,
        SampleValue::I64(value) => value as f64,
    }
}
