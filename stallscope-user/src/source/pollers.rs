//! Polls what the probes cannot see. A read of sysfs can block for as long as a controller
//! takes to reset, so each poller has a thread that nothing waits for.

use std::{
    collections::BTreeSet,
    sync::mpsc::{Receiver, Sender, SyncSender, sync_channel},
    thread,
    time::Duration,
};

use super::{
    block::stuck,
    clock::Clock,
    node::{health::Health, nfs::Nfs},
    nvme::{
        drivers::NvmeProbes,
        paths::{PathWatcher, read_temperatures},
    },
    process::ranks,
    sources::SourcesOff,
};
use crate::model::{Interval, OwnerId, Source};

pub struct Pollers {
    /// Each is a part of an interval.
    findings: Receiver<Interval>,
    new_holders: Sender<OwnerId>,
    holders: BTreeSet<OwnerId>,
}

impl Pollers {
    pub fn start(mut nvme: NvmeProbes, clock: Clock, off: &SourcesOff) -> Self {
        let (sender, findings) = sync_channel(1024);
        every(Duration::from_millis(250), &sender, move |found| {
            for (needs, reason) in nvme.attach_new() {
                found.notes.push(needs.note_off(&reason));
                found.sources_off.insert(needs.source.to_string());
            }
        });
        let mut paths = PathWatcher::default();
        every(Duration::from_millis(200), &sender, move |found| paths.poll(found, clock));
        if !off.has(Source::Node) {
            let (mut health, mut nfs) = (Health::default(), Nfs::default());
            every(Duration::from_secs(1), &sender, move |found| health.poll(found, clock));
            every(Duration::from_secs(1), &sender, move |found| nfs.poll(found));
        }
        let new_holders = ranks::start(sender.clone());
        // Each reading is a command to the drive.
        every(Duration::from_secs(10), &sender, move |found| read_temperatures(found, clock));
        thread::spawn(move || {
            let notes = stuck::since_before_the_attach();
            _ = sender.send(Interval { notes, ..Interval::default() });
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
        self.findings.try_iter().for_each(|found| interval.add_findings(found));
        interval.events.sort_by_key(|event| event.at_ns);
    }
}

fn every(
    period: Duration,
    findings: &SyncSender<Interval>,
    mut poller: impl FnMut(&mut Interval) + Send + 'static,
) {
    let findings = findings.clone();
    thread::spawn(move || {
        loop {
            let mut found = Interval::default();
            poller(&mut found);
            if findings.send(found).is_err() {
                return;
            }
            thread::sleep(period);
        }
    });
}
