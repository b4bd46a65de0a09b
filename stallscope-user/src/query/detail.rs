//! The whole trace's figures for one process, device, mount or peer.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    figures::{OpFigures, Percentiles},
    rows::{
        devices::{self, DeviceRow, busy},
        waits::{self, FileRow, MountRow},
    },
    series::Time,
    trace::Trace,
};
use crate::model::{DeviceId, IoStats, Op, SlowIo};
use crate::store::Subject;

pub struct SubjectDetail {
    pub figures: OpFigures,
    /// By `Time`.
    pub times_ns: [Option<Percentiles>; 3],
    pub slowest: Vec<SlowIo>,
    pub files: Vec<FileRow>,
    /// Those that its I/O went through, the slowest first, with its figures and their busy share.
    pub devices: Vec<(DeviceId, OpFigures, Option<f64>)>,
    /// If the subject is one.
    pub device: Option<DeviceRow>,
    pub mount: Option<MountRow>,
}

impl Trace {
    pub fn detail(&self, subject: Subject, op: Op) -> SubjectDetail {
        let (store, scope, totals) = (&self.store, self.store.scope(), self.store.totals());
        let stats = store.stats_with_waits(subject, op);
        let mut used: BTreeMap<DeviceId, IoStats> = BTreeMap::new();
        for (cell, stats, _) in scope.cells(&totals.counts, subject, op) {
            used.entry(cell.device).or_default().merge(stats);
        }
        let mut used = Vec::from_iter(used.iter().map(|(id, stats)| {
            (*id, OpFigures::new(store, totals, stats), busy(store, totals, id.disk()))
        }));
        used.sort_by_key(|(_, figures, _)| Reverse(figures.times().map(|times| times.p99)));
        let (device, mount) = match subject {
            Subject::Device(id) => {
                (devices::rows(store, totals).into_iter().find(|row| row.id == id), None)
            }
            Subject::Data(target) | Subject::Metadata(target) => {
                (None, waits::targets(store, totals).0.into_iter().find(|row| row.target == target))
            }
            _ => (None, None),
        };
        SubjectDetail {
            figures: OpFigures::new(store, totals, &stats),
            times_ns: Time::ALL.map(|time| Percentiles::of(time.of(&stats))),
            slowest: stats.slowest,
            files: waits::files(store, totals, subject, false),
            devices: used,
            device,
            mount,
        }
    }
}
