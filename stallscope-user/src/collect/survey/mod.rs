//! Watches what the probes cannot see. A read of sysfs can block for as long as a controller
//! takes to reset, so each survey has a thread that nothing waits for.

mod health;
mod paths;
mod round_trips;
mod stuck;

use std::{
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
    time::Duration,
};

use self::{health::Health, paths::PathWatcher};
use super::{clock::Clock, devices, kernel::NvmeProbes, sysfs};
use crate::model::{Interval, SECOND_NS, Sample, Signal};

/// Each finding is a part of an interval.
pub struct Surveys(Receiver<Interval>);

impl Surveys {
    pub fn start(mut nvme: NvmeProbes, clock: Clock) -> Self {
        let (sender, findings) = sync_channel(1024);
        every(Duration::from_millis(250), &sender, move |found| found.notes = nvme.attach_new());
        let mut paths = PathWatcher::default();
        every(Duration::from_millis(200), &sender, move |found| paths.look(found, clock));
        let mut health = Health::default();
        every(Duration::from_secs(1), &sender, move |found| health.look(found, clock));
        // Each reading is a command to the drive.
        every(Duration::from_secs(10), &sender, move |found| read_temperatures(found, clock));
        thread::spawn(move || {
            sender
                .send(Interval { notes: stuck::since_before_the_attach(), ..Interval::default() })
                .ok()
        });
        Self(findings)
    }

    pub fn collect(&self, interval: &mut Interval) {
        for found in self.0.try_iter() {
            interval.merge(Interval { end_ns: interval.end_ns, ..found });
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
