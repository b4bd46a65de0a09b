//! What a comparison shows, in words.

use std::fmt::{self, Display, Formatter};

use crate::query::{
    Cause, Caveat, Estimate, Finding, Knee, Reason, RunCaveat, SpeedChange, StallRole,
};
use crate::render::units::{self, list, percent, plural};

impl Display for SpeedChange {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let [baseline, other] = &self.names;
        let Some(Estimate { value, uncertainty }) = self.speedup else {
            return write!(
                out,
                "{other} and {baseline} have neither GPU activity nor reads in common to compare."
            );
        };
        let verb = if self.reason.is_some() { "runs" } else { "reads" };
        let spread =
            uncertainty.map_or(String::new(), |uncertainty| format!(" (±{uncertainty:.2})"));
        let measured = format!("{other} {verb} {value:.2} times{spread} as fast as {baseline}");
        let reason = match &self.reason {
            Some(own) => &reason(self.finding, own),
            None => {
                "That is by read throughput: the two have no whole verdict on the same kind and number of GPUs"
            }
        };
        match self.finding {
            Finding::Inconclusive => write!(
                out,
                "No conclusion: {measured}, but the runs are too short or uneven to tell. Record for longer."
            ),
            Finding::Same => write!(out, "No difference in speed: {measured}. {reason}."),
            Finding::Faster | Finding::Slower => write!(out, "{measured}. {reason}."),
        }
    }
}

fn limit(cause: Cause) -> &'static str {
    match cause {
        Cause::Compute => "the GPU",
        Cause::Storage => "storage",
        Cause::Cpu => "the CPU",
        Cause::Network => "the network",
        Cause::Other => "the trainer's own code",
        Cause::Mixed => "several things at once",
        Cause::Unknown => "something that was not traced",
    }
}

fn reason(finding: Finding, reason: &Reason) -> String {
    match reason {
        Reason::Same { medians_us, verdict } => {
            let opening = medians_us.map_or("The".into(), |medians| {
                let [before, after] = medians.map(|us| units::time_us(us as u64));
                format!("Median read latency went from {before} to {after}, but the")
            });
            let (limit, stall) = (limit(verdict.cause), percent(verdict.data_stall));
            if matches!(verdict.cause, Cause::Storage | Cause::Network) {
                format!("{opening} job still waits for {limit}, {stall} of its time")
            } else if verdict.clears_storage() == Some(true) {
                format!("{opening} job is limited by {limit}, so faster storage buys nothing")
            } else {
                let sentence = verdict.to_string();
                format!("{opening} second run's verdict stands: {}", sentence.trim_end_matches('.'))
            }
        }
        Reason::Changed { role, stalls, causes: [earlier, cause] } => {
            let opening = match role {
                StallRole::Most if finding == Finding::Faster => "Waiting for data was the limit",
                StallRole::Most => "Waiting for data is why",
                StallRole::Part => "Waiting for data explains only part of it",
                StallRole::Unclear => "The stall does not show why",
                StallRole::None => "Storage is not why",
            };
            let ([before, after], limit) = (stalls.map(percent), limit(*cause));
            let when = if earlier == cause { "still" } else { "now" };
            format!(
                "{opening}: the stall went from {before} to {after}, and the limit is {when} {limit}"
            )
        }
    }
}

impl Display for Caveat {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mode = |is_direct| if is_direct { "direct" } else { "buffered" }.to_owned();
        let (what, [one, other]) = match self {
            Self::GpuCounts(counts) => ("numbers of GPUs", counts.map(|count| count.to_string())),
            Self::GpuModels(models) => ("GPUs", models.each_ref().map(list)),
            Self::Programs(programs) => ("programs", programs.each_ref().map(list)),
            Self::Kernels(kernels) => ("kernels", kernels.clone()),
            Self::AreDirect(are_direct) => ("modes of reading", are_direct.map(mode)),
            Self::MeanReadBytes(sizes) => ("mean reads", sizes.map(units::bytes)),
            Self::BytesPerGpuSecond(bytes) => {
                let [one, other] = bytes.map(|bytes| units::bytes(bytes as u64));
                return write!(
                    out,
                    "a second of GPU work reads {one} in one and {other} in the other, so the work or the page cache differs"
                );
            }
            Self::Lengths([one, other]) => {
                return write!(out, "one lasts {one:.0} s and the other {other:.0} s");
            }
            Self::OfRun(name, caveat) => return write!(out, "{name}: {caveat}"),
        };
        write!(out, "the {what} differ: {one} and {other}")
    }
}

impl Display for RunCaveat {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let text = match self {
            Self::Incomplete(gap) => gap,
            Self::Short(seconds) => &format!("it covers only {seconds:.1} s"),
            Self::Jobs(jobs) => &format!(
                "it has {jobs} jobs, and the GPU figures are of the worst; name one of each run with --job"
            ),
            Self::Partial => "some of its job's ranks are not in it",
            Self::SharedGpu => "its job shares a GPU",
            Self::ColdThenWarm => {
                "it goes from a cold cache to a warm one; choose one with --from and --to"
            }
            Self::Neighbours(share) => {
                &format!("other processes moved {} of the bytes on its devices", percent(*share))
            }
            Self::LostEvents => "some of its events were lost",
        };
        out.write_str(text)
    }
}

impl Display for Knee {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (count, most) = (self.point.concurrency, self.last.concurrency);
        let at = if self.has_queues {
            plural(count, "I/O") + " in flight"
        } else {
            plural(count, "reading thread")
        };
        let [p99, last_p99] =
            [&self.point, &self.last].map(|point| units::time_us(point.read_p99_us.value as u64));
        let (rate, share) =
            (units::rate(self.point.read_bytes_per_s.value as u64), percent(self.share_of_best));
        let beyond = format!("With {most} the p99 is {last_p99}.");
        let fed = if self.is_fed { " From there the GPU is the limit, not storage." } else { "" };
        out.write_str(&if self.is_first {
            format!("More does not help: the knee is at or below {at}, with {rate} and a p99 of {p99}. {beyond}")
        } else if count < most {
            format!("The knee is at {at}: {rate}, {share} of the best, with a p99 of {p99}. {beyond}{fed}")
        } else {
            format!("No knee yet: throughput still rises at {at}, to {rate} with a p99 of {p99}. Try more.")
        })
    }
}
