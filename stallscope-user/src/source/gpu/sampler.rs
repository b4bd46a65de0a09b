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
};
use procfs::process::Stat;

use super::{
    lease::Lease,
    report::{Reading, Report, explain},
    series::{Series, place},
};
use crate::model::{GpuContext, GpuSample, GpuSignal, OwnerId};
use crate::source::{clock::Clock, sysfs::of_process};

/// Shorter than the driver's shortest sampling period, and longer than GPM's.
const POLL_EVERY: Duration = Duration::from_millis(125);
/// Contexts and PCIe are read on every so many polls, since each call takes a lock of the driver.
const SLOW_POLL: u64 = 4;
const NO_MIG_MONITOR: &str = "no process can be attributed to a GPU, since NVML refuses to list \
    them. Under MIG that takes root or NVIDIA's mig-monitor capability, and in a container \
    CAP_SYS_ADMIN and NVIDIA_MIG_MONITOR_DEVICES=all";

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
            if !sampler.has_pcie_means {
                sampler.read_pcie(&mut reading.samples);
            }
            reading.throttle_reasons =
                sampler.device.current_throttle_reasons().ok().map(|reasons| reasons.bits());
        }
        match sampler.read_utilization(&mut reading.samples) {
            Err(NvmlError::GpuLost) => return Err(NvmlError::GpuLost),
            Err(error) => reading.problem = Some(explain(&error)),
            Ok(()) => {}
        }
        if sampler.has_gpm {
            sampler.read_gpm(&mut reading.samples);
        }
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
    /// Received, and sent.
    pcie: [Series; 2],
    has_pcie_means: bool,
}

impl<'nvml> Sampler<'nvml> {
    fn new(device: Device<'nvml>, index: u32) -> Self {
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
            pcie: [GpuSignal::PcieRx, GpuSignal::PcieTx].map(|signal| Series::new(index, signal)),
            has_pcie_means: false,
        }
    }

    fn read_utilization(&mut self, samples: &mut Vec<GpuSample>) -> Result<(), NvmlError> {
        let fresh = read_buffer(&self.device, (&mut self.utilization, Sampling::GpuUtilization));
        if !fresh.is_empty() {
            self.buffered_at_ns = Some(self.utilization.covered_until_ns);
            // The driver samples both together.
            let memory = (&mut self.memory, Sampling::MemoryUtilization);
            samples.extend(read_buffer(&self.device, memory));
        }
        samples.extend(fresh);
        let now_ns = Clock::now().monotonic_ns;
        // When the buffer falls silent, as it can on an idle GPU, the current rate is polled.
        let patience_ns = self.utilization.period_ns * 3 / 2;
        if self.buffered_at_ns.is_none_or(|at_ns| now_ns - at_ns > patience_ns) {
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
        let mut holders = match holders {
            Ok(holders) => holders,
            Err(NvmlError::GpuLost) => return,
            Err(NvmlError::NoPermission) => return reading.notes.push(NO_MIG_MONITOR.into()),
            Err(error) => {
                let note = format!("no process can be attributed to a GPU: {}", explain(&error));
                return reading.notes.push(note);
            }
        };
        // Under MPS, that list may have only the server.
        holders.extend(self.device.mps_running_compute_processes().unwrap_or_default());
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
                cpu_ms: cpu_ms(holder.pid),
            };
            (holder.pid, context)
        }));
    }

    /// This measures for only 20 ms. The driver's byte counters are no better: they are 32 bits wide,
    /// so at full speed they wrap several times between two polls.
    fn read_pcie(&mut self, samples: &mut Vec<GpuSample>) {
        let counters = [PcieUtilCounter::Receive, PcieUtilCounter::Send];
        for (series, counter) in self.pcie.iter_mut().zip(counters) {
            let rate = self.device.pcie_throughput(counter).map(|rate| u64::from(rate) * 1024);
            samples.extend(rate.ok().and_then(|rate| series.add(Clock::now().monotonic_ns, rate)));
        }
    }

    /// SM activity and PCIe throughput, as means since the last call. Under MIG they are the mean and
    /// the sum of the instances in use.
    fn read_gpm(&mut self, samples: &mut Vec<GpuSample>) {
        let latest: BTreeMap<_, _> = if self.mig_instances.is_empty() {
            self.device.gpm_sample().map(|sample| (None, sample)).into_iter().collect()
        } else {
            let sample = |&id: &u32| Some((Some(id), self.device.gpm_mig_sample(id).ok()?));
            self.mig_instances.iter().filter_map(sample).collect()
        };
        let wanted = [GpmMetricId::SmUtil, GpmMetricId::PcieRxPerSec, GpmMetricId::PcieTxPerSec];
        let metrics = |(instance, sample)| {
            let before = self.gpm_samples.get(instance)?;
            let metrics = gpm_metrics_get(self.device.nvml(), before, sample, &wanted).ok()?;
            Some(Vec::from_iter(metrics.into_iter().map(|metric| Some(metric.ok()?.value))))
        };
        let instances = Vec::from_iter(latest.iter().filter_map(metrics));
        let [sm_percent, received_mib, sent_mib] = [0, 1, 2].map(|index| {
            let values = instances.iter().map(|metrics| *metrics.get(index)?);
            values.sum::<Option<f64>>().filter(|_| !instances.is_empty())
        });
        let now_ns = Clock::now().monotonic_ns;
        let mean = sm_percent.map(|sum| sum / instances.len() as f64);
        samples.extend(mean.and_then(|mean| self.sm_activity.add_percent(now_ns, mean)));
        self.sm_activity.covered_until_ns = now_ns;
        for (series, mebibytes) in self.pcie.iter_mut().zip([received_mib, sent_mib]) {
            let rate = mebibytes.map(|rate| (rate * f64::from(1 << 20)) as u64);
            samples.extend(rate.and_then(|rate| series.add(now_ns, rate)));
        }
        self.has_pcie_means = received_mib.is_some();
        self.gpm_samples = latest;
    }
}

fn read_buffer(device: &Device, (series, kind): (&mut Series, Sampling)) -> Vec<GpuSample> {
    // The whole buffer each time: one junk timestamp given back would hide all the rest.
    let buffer = device.samples(kind, None).unwrap_or_default();
    let buffer = buffer.iter().map(|sample| (sample.timestamp, as_float(&sample.value)));
    series.add_buffered(buffer, Clock::now())
}

fn cpu_ms(pid: u32) -> Option<u64> {
    let stat: Stat = of_process(pid, "stat").ok()?;
    Some((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second())
}

fn as_float(value: &SampleValue) -> f64 {
    match *value {
        SampleValue::F64(value) => value,
        SampleValue::U32(value) => value.into(),
        SampleValue::U64(value) => value as f64,
        SampleValue::I64(value) => value as f64,
    }
}
