//! The one definition of each figure that any output shows, for one node or many, and the JSON schema.

#[cfg(test)]
mod advice_tests;
mod bytes;
mod charts;
mod cluster;
pub mod codes;
mod comparison;
mod cost;
mod detail;
mod doctor;
mod evidence;
mod figures;
#[cfg(test)]
mod grouping_tests;
mod increments;
mod limits;
#[cfg(test)]
mod lockstep_tests;
mod profile;
mod rows;
mod series;
mod summarize;
mod summary;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod trace;
mod verdict;
#[cfg(test)]
mod verdict_tests;
mod viewport;

pub use self::{
    charts::{Chart, ChartOf, Content, flame::FlameBox},
    cluster::{merge::merge_nodes, node::Node},
    comparison::{
        caveats::{Caveat, RunCaveat},
        conclusion::{Finding, Reason, SpeedChange, StallRole},
        estimate::Estimate,
        pairs::{Comparison, Difference, Pair},
        run::{ComparedRun, Measure},
        sweep::{Knee, Point, Sweep},
    },
    cost::{Cost, Price},
    detail::SubjectDetail,
    doctor::{DoctorReport, Stack, doctor_report},
    figures::{OpFigures, Operations, Percentiles},
    increments::{CudaIncrement, StalledGpu, gpu_seconds, submitted_io},
    limits::{Checked, Gap, Limit, Measurements, Outcome, Quantity},
    profile::{Flow, Profile},
    rows::{
        advice::*,
        chain::{ChainRow, Link, LinkRole},
        code::*,
        cuda::CudaRow,
        devices::DeviceRow,
        events::EventRow,
        jobs::{EpisodeRow, JUDGED_NS, JobRow, RankRow, costliest_episodes},
        nodes::Cluster,
        nvme::QueueRow,
        owners::ProcessRow,
        quality::HungRow,
        steps::{StepShares, StepsRow},
        time::Breakdown,
        waits::{BlockedRow, FileRow, MountRow, WaitFigures, WaitKind, WaitsOn},
    },
    series::{RECENT_NS, Series, SignalSeries, Sort, Time},
    summarize::Progress,
    summary::{COVERS_ONLY, CUT_SHORT, HAS_GAP, LEFT_OUT, LatencyOf, REDACTED, Summary},
    tables::{
        schema::{Kind, Row, TABLES, Table, Value},
        tabulator::Tabulator,
    },
    text::Text,
    trace::Trace,
    verdict::{Observation, Verdict},
    viewport::Viewport,
};
pub use crate::diagnose::{
    Cause, Doubt, Pattern, PhaseKind, Remedy, SETTLED_AFTER_NS, Suspect, TrainerLimit, Waiting,
};
pub use crate::store::{AttributionKind, BANDS_AN_OCTAVE, History, Identity, LOWEST_NS, Subject};
