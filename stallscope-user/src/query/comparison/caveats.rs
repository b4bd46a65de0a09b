//! Why two runs may not be comparable.

use std::collections::BTreeSet;

use super::run::{ComparedRun, Measure};

const SHORT_S: f64 = 10.0;

/// Each pair has the baseline's first.
#[derive(Debug)]
pub enum Caveat {
    GpuCounts([usize; 2]),
    GpuModels([BTreeSet<String>; 2]),
    Programs([BTreeSet<String>; 2]),
    Kernels([String; 2]),
    AreDirect([bool; 2]),
    MeanReadBytes([u64; 2]),
    /// The same job reads the same bytes for each second of GPU work.
    BytesPerGpuSecond([f64; 2]),
    Lengths([f64; 2]),
    OfRun(String, RunCaveat),
}

#[derive(Debug)]
pub enum RunCaveat {
    Incomplete(String),
    Short(f64),
    Jobs(usize),
    Partial,
    SharedGpu,
    ColdThenWarm,
    Neighbours(f64),
    LostEvents,
}

pub fn caveats(baseline: &ComparedRun, other: &ComparedRun) -> Vec<Caveat> {
    fn differing<T: PartialEq>([one, other]: [Option<T>; 2]) -> Option<[T; 2]> {
        Some([one?, other?]).filter(|[one, other]| one != other)
    }
    let (runs, traits) = ([baseline, other], [&baseline.traits, &other.traits]);
    let apart = |[one, other]: [f64; 2], factor: f64| one.max(other) > factor * one.min(other);
    let per_gpu_second = |run: &ComparedRun| {
        let busy = run.get(Measure::GpuBusy).filter(|busy| busy.value > 0.0)?;
        Some(run.get(Measure::ReadBytesPerS)?.value / busy.value)
    };
    let of_pair = [
        differing(runs.map(|run| Some(run.gpus))).map(Caveat::GpuCounts),
        differing(runs.map(|run| (run.gpus != 0).then(|| run.traits.gpu_models.clone())))
            .map(Caveat::GpuModels),
        differing(traits.map(|own| Some(own.programs.clone())))
            .filter(|[one, other]| one.is_disjoint(other))
            .map(Caveat::Programs),
        differing(traits.map(|own| Some(own.kernel.clone()))).map(Caveat::Kernels),
        differing(traits.map(|own| own.is_direct)).map(Caveat::AreDirect),
        differing(traits.map(|own| own.read_bytes))
            .filter(|sizes| apart(sizes.map(|bytes| bytes as f64), 1.5))
            .map(Caveat::MeanReadBytes),
        differing(runs.map(per_gpu_second))
            .filter(|pair| apart(*pair, 1.25))
            .map(Caveat::BytesPerGpuSecond),
        Some(runs.map(|run| run.duration_s)).filter(|pair| apart(*pair, 4.0)).map(Caveat::Lengths),
    ];
    let of_run = |ComparedRun { name, duration_s, verdict, traits, .. }: &ComparedRun| {
        let own = [
            traits.gap.clone().map(RunCaveat::Incomplete),
            (*duration_s < SHORT_S).then_some(RunCaveat::Short(*duration_s)),
            (traits.jobs > 1).then_some(RunCaveat::Jobs(traits.jobs)),
            verdict.partial.then_some(RunCaveat::Partial),
            verdict.shared_gpu.then_some(RunCaveat::SharedGpu),
            traits.has_phases.then_some(RunCaveat::ColdThenWarm),
            (traits.neighbours > 0.2).then_some(RunCaveat::Neighbours(traits.neighbours)),
            traits.has_losses.then_some(RunCaveat::LostEvents),
        ];
        own.map(|caveat| Some(Caveat::OfRun(name.clone(), caveat?)))
    };
    of_pair.into_iter().chain(runs.into_iter().flat_map(of_run)).flatten().collect()
}
