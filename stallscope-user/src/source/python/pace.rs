//! Spaces the samples so that their measured CPU time stays within a budget.

use std::time::{Duration, Instant};

use procfs::{CurrentSI, KernelStats};

/// Of one core. The limit that is promised is 5%.
const BUDGET: f64 = 0.04;
/// Of each CPU, while all are busy and the time is the job's loss. The limit promised is 1%.
const BUDGET_WHEN_BUSY: f64 = 0.006;
/// With this many CPUs idle on average, the sampler takes none from the job.
const SPARE_CPUS: f64 = 0.5;
const IDLE_READ_EVERY: Duration = Duration::from_millis(500);
/// Each second, of one process and of all. More would only make recordings larger.
const MOST_SAMPLES: [f64; 2] = [50.0, 200.0];
/// The mean cost follows about so many samples, so a pause hardly depends on the stack before it.
const SMOOTHED_OVER: f64 = 32.0;
/// A sample that takes more seconds than this has started the child or parsed a binary.
const SETTING_UP: f64 = 0.005;
/// So many seconds of that are not paid for by pauses, or a short trace would have no samples.
const FREE_SETUP: f64 = 0.2;
/// One costly process must not end the sampling of the others. It is left out for a while instead.
const MOST_CHARGED: f64 = 0.1;

#[derive(Default)]
pub struct Pace {
    /// In seconds.
    mean_cost: f64,
    setup: f64,
}

impl Pace {
    pub fn charge(&mut self, cost: Duration) {
        let cost = cost.as_secs_f64().min(MOST_CHARGED);
        if cost > SETTING_UP && self.setup < FREE_SETUP {
            self.setup += cost;
        } else {
            self.mean_cost += (cost - self.mean_cost) / SMOOTHED_OVER;
        }
    }

    /// The mean time from one sample to the next, with so many processes taking turns.
    pub fn gap(&self, processes: usize, budget: f64) -> Duration {
        let most_per_s = (MOST_SAMPLES[0] * processes.max(1) as f64).min(MOST_SAMPLES[1]);
        Duration::from_secs_f64((self.mean_cost / budget).max(1.0 / most_per_s))
    }
}

/// The share of one core that sampling may take.
#[derive(Default)]
pub struct Budget {
    share: f64,
    /// When the CPUs' idle time was last read, and its seconds then.
    read: Option<(Instant, f64)>,
}

impl Budget {
    pub fn share(&mut self) -> f64 {
        if self.read.is_some_and(|(at, _)| at.elapsed() < IDLE_READ_EVERY) {
            return self.share;
        }
        let (idle, cpus) = KernelStats::current().map_or((0.0, 1), |stats| {
            let idle_ms = stats.total.idle_ms() + stats.total.iowait_ms().unwrap_or(0);
            (idle_ms as f64 / 1000.0, stats.cpu_time.len().max(1))
        });
        let before = self.read.replace((Instant::now(), idle));
        let is_busy =
            before.is_none_or(|(at, then)| idle - then < SPARE_CPUS * at.elapsed().as_secs_f64());
        self.share = if is_busy { BUDGET.min(BUDGET_WHEN_BUSY * cpus as f64) } else { BUDGET };
        self.share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_samples_keep_to_the_budget_and_cheap_ones_to_the_rate() {
        let (mut pace, mut spent, mut elapsed) = (Pace::default(), Duration::ZERO, Duration::ZERO);
        assert_eq!([1, 128].map(|count| pace.gap(count, BUDGET).as_millis()), [20, 5]);
        for turn in 0..20_000 {
            let cost = Duration::from_micros(if turn % 100 == 0 { 30_000 } else { 500 });
            pace.charge(cost);
            (spent, elapsed) = (spent + cost, elapsed + pace.gap(128, BUDGET));
        }
        assert!((spent.div_duration_f64(elapsed) - BUDGET).abs() < 0.002);
    }
}
