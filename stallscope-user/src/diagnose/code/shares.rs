//! Divides the time that a job's GPU idles among the code that held it up.

use std::collections::BTreeMap;

use super::{
    profiler::Profiler,
    tally::{Class, Site, Tally, Weight},
};
use crate::diagnose::stalls::{
    judge::judge,
    phases::{Judged, PhaseKind},
};
use crate::store::{Job, Store};

/// The seconds that each site cost, and its samples.
pub type Costs = BTreeMap<Site, Weight>;

impl Profiler {
    /// Over the phases that the verdict counts. None if no stack of the job was read in them.
    pub fn costs(&self, job: &Job, judged: &Judged, store: &Store) -> Option<Costs> {
        let mut costs = None;
        let counts = |kind| kind != PhaseKind::Startup || judged.sum.is_startup;
        for phase in judged.phases.iter().filter(|phase| counts(phase.kind)) {
            let slice = &phase.slice;
            let tally = self.tally(job, slice.start_ns..slice.end_ns.max(slice.start_ns), store);
            if tally.covered > 0.0 {
                // Sampling begins a moment late, and stands for the whole phase.
                let scale = slice.length / tally.covered;
                let idle = tally.covered * judge(slice).map_or(0.0, |found| found.idle);
                divide(&tally, idle, scale, !job.gpus.is_empty(), costs.get_or_insert_default());
            }
        }
        costs
    }
}

/// Each class takes what the ones before it have left of the `idle` seconds.
fn divide(tally: &Tally, mut idle: f64, scale: f64, has_gpu: bool, costs: &mut Costs) {
    // Either may be the wait for the GPU, and the longer is the likelier.
    let mut unclear = [Class::Native, Class::Pause];
    unclear.sort_by_key(|class| (1e6 * tally.seconds(*class).sum::<f64>()) as u64);
    for class in [Class::Input, Class::Python, unclear[0], unclear[1], Class::Waiting] {
        // The other ranks wait for the one that takes longest.
        let longest = tally.seconds(class).fold(0.0, f64::max);
        let cost = match class {
            Class::Input => tally.input.min(idle),
            // Without a GPU, this time is not part of the idle time, and nothing hides it.
            Class::Python if !has_gpu => longest,
            Class::Native | Class::Pause if !has_gpu => 0.0,
            _ => longest.min(idle),
        };
        if has_gpu || class == Class::Input {
            idle -= cost;
        }
        let factor = scale * cost / tally.seconds(class).sum::<f64>();
        for (site, weight) in
            tally.sites.iter().filter(|(site, _)| site.class == class && factor > 0.0)
        {
            costs
                .entry(*site)
                .or_default()
                .add(Weight { seconds: factor * weight.seconds, ..*weight }, 1.0);
        }
    }
}
