//! Conclusions from intervals. Nothing here needs root, or knows where the intervals come from.

mod catalog;
pub mod codes;
mod figures;
mod jobs;
mod scope;
pub mod summary;
mod ties;
mod timeline;
mod totals;

pub use catalog::Catalog;
pub use figures::{OpFigures, Operations, Percentiles};
pub use scope::{Scope, Subject};
pub use summary::Summary;
pub use ties::TieKind;
pub use timeline::Timeline;
pub use totals::{Mean, Reading, Totals};

use crate::model::{DeviceId, Event, Header, Interval, IoStats, Op, OwnerId};

/// Past this many exited processes, the oldest fold into one row.
pub const EXITED_PROCESSES_KEPT: usize = 4096;

/// What the folded processes are counted under. No process has PID 0.
const OTHER_SELECTED: OwnerId = OwnerId::process(0, 1 << 10);
const OTHER_NEIGHBOURS: OwnerId = OwnerId::process(0, 2 << 10);

/// Everything known about a trace so far.
pub struct Analysis {
    pub header: Header,
    pub catalog: Catalog,
    pub totals: Totals,
    pub scope: Scope,
    pub timeline: Timeline,
    folded_processes: u64,
}

impl Analysis {
    pub fn new(header: Header) -> Self {
        let (catalog, totals) = (Catalog::default(), Totals::default());
        Self {
            scope: Scope::new(&header.selection, &catalog, &totals.counts),
            timeline: Timeline::new(header.interval_ns),
            header,
            catalog,
            totals,
            folded_processes: 0,
        }
    }

    pub fn absorb(&mut self, interval: &Interval) {
        self.fold_exited();
        self.catalog.absorb(interval);
        self.totals.absorb(interval);
        self.scope = Scope::new(&self.header.selection, &self.catalog, &self.totals.counts);
        self.timeline.absorb(interval, &self.scope);
    }

    /// The whole trace.
    pub fn summary(&self) -> Summary {
        Summary::new(self, &self.totals, summary::Span::WholeTrace)
    }

    /// A recent stretch of it.
    pub fn summary_of(&self, totals: &Totals) -> Summary {
        Summary::new(self, totals, summary::Span::Part)
    }

    /// A recent stretch of it, without the rows of processes.
    pub fn brief_of(&self, totals: &Totals) -> Summary {
        Summary::new(self, totals, summary::Span::Brief)
    }

    /// The share of `totals` in which a device had a request. None if it takes none itself.
    pub fn busy(&self, totals: &Totals, device: DeviceId) -> Option<f64> {
        self.totals.counts.busy_ns.get(&device)?;
        let busy_ns = totals.counts.busy_ns.get(&device).copied().unwrap_or(0);
        Some((busy_ns as f64 / totals.duration_ns().max(1) as f64).min(1.0))
    }

    /// Whether an event concerns a device that is shown, or the controller of one.
    pub fn shows_event(&self, event: &Event) -> bool {
        let selection = &self.header.selection;
        let concerns = |id: &DeviceId| {
            *id == event.device || self.catalog.controller_of(*id) == Some(event.device)
        };
        selection.every_process && selection.devices.is_empty()
            || self.scope.devices.iter().any(concerns)
    }

    pub fn stats(&self, subject: Subject, op: Op) -> IoStats {
        self.scope.stats(&self.totals.counts, subject, op)
    }

    fn fold_exited(&mut self) {
        let folded = self.catalog.remove_oldest_exited(EXITED_PROCESSES_KEPT);
        if folded.is_empty() {
            return;
        }
        let has_row = |id: &&OwnerId| {
            self.scope.is_selected(**id)
                && self
                    .scope
                    .keyed_cells(&self.totals.counts, Subject::Owner(**id))
                    .next()
                    .is_some()
        };
        self.folded_processes += folded.iter().filter(has_row).count() as u64;
        let io = &mut self.totals.counts.io;
        let cells: Vec<_> = io.extract_if(.., |cell, _| folded.contains(&cell.owner)).collect();
        for (mut cell, stats) in cells {
            cell.owner =
                if self.scope.is_selected(cell.owner) { OTHER_SELECTED } else { OTHER_NEIGHBOURS };
            io.entry(cell).or_default().merge(&stats);
        }
    }
}

#[cfg(test)]
mod tests;
