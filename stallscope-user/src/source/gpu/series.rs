//! Places NVML's samples on the requests' clock, and rejects the junk among them.

use crate::model::{GpuSample, GpuSignal, SECOND_NS};
use crate::source::clock::Clock;

/// NVML's longest sampling period. A sample says nothing about the time before that.
const LONGEST_PERIOD_NS: u64 = SECOND_NS;
/// The driver's buffer reaches back some 12 to 72 seconds.
const OLDEST_NS: u64 = 120 * SECOND_NS;
/// Two readings of one sample differ by the error in comparing the clocks.
const SAME_SAMPLE_NS: u64 = 2_000_000;
/// Fewer say nothing of the driver's period.
const FEWEST_GAPS: usize = 4;

/// One signal of one GPU. Times are on `CLOCK_MONOTONIC`.
pub struct Series {
    gpu: u32,
    signal: GpuSignal,
    pub covered_until_ns: u64,
    /// The usual time between the samples in the driver's buffer.
    pub period_ns: u64,
}

impl Series {
    pub fn new(gpu: u32, signal: GpuSignal) -> Self {
        Self { gpu, signal, covered_until_ns: 0, period_ns: LONGEST_PERIOD_NS }
    }

    /// A mean over the period that ends at `end_ns`, unless that time is covered already.
    pub fn add(&mut self, end_ns: u64, value: u64) -> Option<GpuSample> {
        if end_ns < self.covered_until_ns + SAME_SAMPLE_NS {
            return None;
        }
        let start_ns = self.covered_until_ns.max(end_ns.saturating_sub(LONGEST_PERIOD_NS));
        self.covered_until_ns = end_ns;
        Some(GpuSample { gpu: self.gpu, signal: self.signal, start_ns, end_ns, value })
    }

    pub fn add_percent(&mut self, end_ns: u64, percent: f64) -> Option<GpuSample> {
        let is_sound = (0.0..=100.0).contains(&percent);
        is_sound.then(|| self.add(end_ns, (percent * 10.0).round() as u64))?
    }

    /// Takes the driver's buffer of timestamps and percentages, in any order.
    pub fn add_buffered(
        &mut self,
        buffer: impl Iterator<Item = (u64, f64)>,
        now: Clock,
    ) -> Vec<GpuSample> {
        let mut placed: Vec<(u64, f64)> =
            buffer.filter_map(|(at_us, percent)| Some((place(at_us, now)?, percent))).collect();
        placed.sort_by_key(|(end_ns, _)| *end_ns);
        let gaps = placed.windows(2).map(|pair| pair[1].0 - pair[0].0);
        let mut gaps_ns = Vec::from_iter(gaps.filter(|gap_ns| *gap_ns >= SAME_SAMPLE_NS));
        gaps_ns.sort_unstable();
        if gaps_ns.len() >= FEWEST_GAPS {
            self.period_ns = gaps_ns[gaps_ns.len() / 4].min(LONGEST_PERIOD_NS);
        }
        let add = |&(end_ns, percent): &(u64, f64)| {
            let sample = self.add_percent(end_ns, percent)?;
            // A gap in the buffer is no part of the next sample, which is more likely to be busy.
            let follows_gap = end_ns - sample.start_ns > self.period_ns * 3 / 2;
            Some(if follows_gap {
                GpuSample { start_ns: end_ns - self.period_ns, ..sample }
            } else {
                sample
            })
        };
        placed.iter().filter_map(add).collect()
    }
}

/// Some drivers count microseconds from the Unix epoch, and others from boot. A timestamp that is
/// recent on neither clock is junk.
pub fn place(timestamp_us: u64, now: Clock) -> Option<u64> {
    let timestamp_ns = timestamp_us.checked_mul(1000).filter(|&at| at != 0)?;
    let clocks = [now.unix_ns, now.monotonic_ns, now.boot_ns];
    let mut ages = clocks.into_iter().filter_map(|now_ns| now_ns.checked_sub(timestamp_ns));
    now.monotonic_ns.checked_sub(ages.find(|&age_ns| age_ns < OLDEST_NS)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Clock = Clock {
        monotonic_ns: 5000 * SECOND_NS,
        boot_ns: 5000 * SECOND_NS,
        unix_ns: 1_800_000_000 * SECOND_NS,
    };

    fn ago_us(now_ns: u64, ms: u64) -> u64 {
        now_ns / 1000 - ms * 1000
    }

    fn spans(samples: &[GpuSample]) -> Vec<(u64, u64, u64)> {
        let ago_ms = |at_ns: u64| (NOW.monotonic_ns - at_ns) / 1_000_000;
        samples.iter().map(|one| (ago_ms(one.start_ns), ago_ms(one.end_ns), one.value)).collect()
    }

    #[test]
    fn either_clock_gives_the_same_times() {
        for now_ns in [NOW.unix_ns, NOW.boot_ns] {
            let buffer = [(ago_us(now_ns, 100), 70.0), (ago_us(now_ns, 300), 20.0)];
            let samples =
                Series::new(0, GpuSignal::Utilization).add_buffered(buffer.into_iter(), NOW);
            assert_eq!(spans(&samples), [(1300, 300, 200), (300, 100, 700)]);
        }
    }

    #[test]
    fn a_gap_in_the_buffer_is_not_filled_with_the_next_sample() {
        let buffer = [1900, 1700, 1500, 1300, 1100, 100].map(|ms| (ago_us(NOW.unix_ns, ms), 90.0));
        let samples = Series::new(0, GpuSignal::Utilization).add_buffered(buffer.into_iter(), NOW);
        assert_eq!(spans(&samples[4..]), [(1300, 1100, 900), (300, 100, 900)]);
    }

    #[test]
    fn junk_and_repeats_are_rejected_and_do_not_block_later_samples() {
        let mut series = Series::new(0, GpuSignal::Utilization);
        let good = (ago_us(NOW.unix_ns, 500), 50.0);
        let junk = [
            (0, 10.0),
            (u64::MAX, 10.0),
            (NOW.unix_ns / 1000 + 60_000_000, 10.0),
            (ago_us(NOW.unix_ns, 3_600_000), 10.0),
            (ago_us(NOW.unix_ns, 50), 4e9),
            (ago_us(NOW.unix_ns, 60), f64::NAN),
        ];
        let samples = series.add_buffered(junk.into_iter().chain([good]), NOW);
        assert_eq!(spans(&samples), [(1500, 500, 500)]);
        let later = [good, (ago_us(NOW.unix_ns, 300), 90.0)];
        assert_eq!(spans(&series.add_buffered(later.into_iter(), NOW)), [(500, 300, 900)]);
    }
}
