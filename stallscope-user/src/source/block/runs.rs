//! Takes a run of a server's consecutive requests now and then.

use crate::model::{RequestRun, SECOND_NS};

/// A short trace gets this many runs, one right after the other.
const FIRST_RUNS: u64 = 4;
/// After those, a run adds about 1 KB to a recording this often.
const RUN_EVERY_NS: u64 = 8 * SECOND_NS;
/// A server with less to do in an interval holds nobody up.
const LEAST_BUSY: f64 = 0.05;

/// Times are on `CLOCK_MONOTONIC`.
#[derive(Default)]
pub struct RunSampler {
    /// The end and the latency of the earliest requests that end from `from_ns` to `until_ns`.
    taken: Vec<(u64, u64)>,
    from_ns: u64,
    until_ns: Option<u64>,
    /// Of the open run.
    length: usize,
    number: u64,
}

impl RunSampler {
    /// Requests may come in any order.
    #[inline]
    pub fn add(&mut self, ended_ns: u64, latency_ns: u64) {
        if ended_ns >= self.from_ns && self.until_ns.is_none_or(|until_ns| ended_ns < until_ns) {
            self.keep(ended_ns, latency_ns);
        }
    }

    #[cold]
    fn keep(&mut self, ended_ns: u64, latency_ns: u64) {
        self.taken.push((ended_ns, latency_ns));
        if self.taken.len() >= 2 * RequestRun::LONGEST {
            self.until_ns = Some(self.taken.select_nth_unstable(RequestRun::LONGEST).1.0);
            self.taken.truncate(RequestRun::LONGEST);
        }
    }

    /// What has been added to the open run since the last call, `elapsed_ns` ago.
    pub fn take(&mut self, now_ns: u64, elapsed_ns: u64) -> Option<RequestRun> {
        let mut taken = std::mem::take(&mut self.taken);
        taken.sort_unstable();
        taken.truncate(RequestRun::LONGEST - self.length);
        let (first, last) = (taken.first()?, taken.last()?);
        let mut previous_ns = if self.length == 0 { first.0 } else { self.from_ns };
        let is_full = self.length + taken.len() == RequestRun::LONGEST;
        let span_ns = if is_full { last.0 - previous_ns } else { elapsed_ns };
        let busy_ns: u64 = taken.iter().map(|(_, latency_ns)| latency_ns).sum();
        if self.length == 0 && (busy_ns as f64) < LEAST_BUSY * span_ns as f64 {
            (self.from_ns, self.until_ns) = (now_ns, None);
            return None;
        }
        let in_us = |ns: u64| u32::try_from(ns / 1000).unwrap_or(u32::MAX);
        let mut run = RequestRun { number: self.number, ..RequestRun::default() };
        for &(ended_ns, latency_ns) in &taken {
            run.gap_us.push(in_us(ended_ns - previous_ns / 1000 * 1000));
            run.latency_us.push(in_us(latency_ns));
            previous_ns = ended_ns;
        }
        (self.from_ns, self.until_ns) = (previous_ns, None);
        self.length += taken.len();
        if is_full {
            (self.length, self.number) = (0, self.number + 1);
            self.from_ns = now_ns + if self.number < FIRST_RUNS { 0 } else { RUN_EVERY_NS };
        }
        Some(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_run_has_the_earliest_requests_in_order_whatever_order_they_come_in() {
        let mut sampler = RunSampler::default();
        // As from two CPUs' rings, one after the other.
        for index in (0..5000).step_by(2).chain((1..5000).step_by(2)) {
            sampler.add((10 + index) * MS, MS + index * 1000);
        }
        let run = sampler.take(6000 * MS, 6000 * MS).unwrap();
        assert_eq!(run.latency_us, Vec::from_iter(1000..1256));
        assert_eq!(run.gap_us[1..], [1000; 255]);
    }

    #[test]
    fn a_slow_servers_run_goes_on_through_intervals_and_a_long_trace_has_few() {
        let (mut sampler, mut runs, mut count) = (RunSampler::default(), Vec::new(), 0);
        for tick in 1..=40_000 {
            sampler.add(tick * 10 * MS, 10 * MS);
            if let Some(run) =
                (tick % 25 == 0).then(|| sampler.take(tick * 10 * MS, 250 * MS)).flatten()
            {
                count += run.gap_us.len();
                RequestRun::append(&mut runs, &run);
            }
        }
        assert_eq!(runs[0].gap_us[1..], [10_000; 255]);
        assert!((8000..12_000).contains(&count), "{count}");
    }

    #[test]
    fn an_idle_server_has_none() {
        let mut sampler = RunSampler::default();
        sampler.add(100 * MS, MS);
        assert_eq!(sampler.take(250 * MS, 250 * MS), None);
    }
}
