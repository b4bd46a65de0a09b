//! Watches what the probes cannot see. A read of sysfs can block for as long as a controller
//! takes to reset, so each survey has a thread that nothing waits for.

mod health;
mod nfs;
mod paths;
mod round_trips;
mod stuck;
mod world;

use std::{
    collections::BTreeSet,
    sync::mpsc::{Receiver, Sender, SyncSender, sync_channel},
    thread,
    time::Duration,
};

use self::{health::Health, nfs::Nfs, paths::PathWatcher};
use super::{clock::Clock, devices, kernel::NvmeProbes, sysfs};
use crate::model::{Interval, OwnerId, SECOND_NS, Sample, Signal};

pub struct Surveys {
    /// Each is a part of an interval.
    findings: Receiver<Interval>,
    new_holders: Sender<OwnerId>,
    holders: BTreeSet<OwnerId>,
}

impl Surveys {
    pub fn start(mut nvme: NvmeProbes, clock: Clock) -> Self {
        let (sender, findings) = sync_channel(1024);
        every(Duration::from_millis(250), &sender, move |found| found.notes = nvme.attach_new());
        let mut paths = PathWatcher::default();
        every(Duration::from_millis(200), &sender, move |found| paths.look(found, clock));
        let mut health = Health::default();
        every(Duration::from_secs(1), &sender, move |found| health.look(found, clock));
        let mut nfs = Nfs::default();
        every(Duration::from_secs(1), &sender, move |found| nfs.look(found));
        let new_holders = world::start(sender.clone());
        // Each reading is a command to the drive.
        every(Duration::from_secs(10), &sender, move |found| read_temperatures(found, clock));
        thread::spawn(move || {
            sender
                .send(Interval { notes: stuck::since_before_the_attach(), ..Interval::default() })
                .ok()
        });
        Self { findings, new_holders, holders: BTreeSet::new() }
    }

    pub fn collect(&mut self, interval: &mut Interval) {
        for context in &interval.gpu_contexts {
            if self.holders.insert(context.owner) {
                _ = self.new_holders.send(context.owner);
            }
        }
        for (id, owner) in &interval.owners {
            if owner.process().is_some_and(|facts| facts.exited_ns.is_some()) {
                self.holders.remove(id);
            }
        }
        for found in self.findings.try_iter() {
            interval.merge(Interval {
                end_ns: interval.end_ns,
                clock_step_ms: interval.clock_step_ms,
                ..found
            });
        }
        interval.events.sort_by_key(|event| event.at_ns);
    }
}

fn every(
    period: Duration,
    findings: &SyncSender<Interval>,
    mut survey: impl FnMut(&mut Interval) + Send + 'static,
) {
    let findings = findings.clone();
    thread::spawn(move || {
        loop {
            let mut found = Interval::default();
            survey(&mut found);
            if findings.send(found).is_err() {
                return;
            }
            thread::sleep(period);
        }
    });
}

fn gauge(signal: Signal, value: u64, clock: Clock) -> Sample {
    let end_ns = clock.elapsed_ns();
    Sample { signal, start_ns: end_ns.saturating_sub(SECOND_NS), end_ns, value }
}

fn read_temperatures(found: &mut Interval, clock: Clock) {
    const FREEZING_MILLIKELVIN: i64 = 273_150;
    for (id, controller) in devices::controllers() {
        let monitors = sysfs::children(&controller)
            .into_iter()
            .filter(|path| sysfs::file_name(path).starts_with("hwmon"));
        let mut live =
            monitors.filter(|_| sysfs::attribute(&controller, "state").as_deref() == Some("live"));
        if let Some(millicelsius) =
            live.find_map(|monitor| sysfs::number::<i64>(&monitor, "temp1_input"))
        {
            let millikelvin = (millicelsius + FREEZING_MILLIKELVIN).max(0) as u64;
            found.samples.push(gauge(Signal::TemperatureMillikelvin(id), millikelvin, clock));
        }
    }
}
