//! Decides when each family of a rank's probes is attached, so that they all cost little.

use super::functions::Family;
use crate::model::SECOND_NS;

/// Of a rank's time. It leaves room for the cost of attaching, under the 1% that is promised.
const BUDGET: f64 = 0.006;
/// A window begins once in each period.
const PERIOD_NS: u64 = SECOND_NS / 2;
/// What a burst of calls may spend at once: the budget of 2 s.
const SAVED_NS: f64 = 4.0 * BUDGET * PERIOD_NS as f64;
/// How much of the estimate of a family's cost is left after each period.
const FADING: f64 = 0.9;

/// The start of the first window after a time, both on the wall clock. Ranks wait for the slowest,
/// so all nodes take the same. It varies, or it might always fall on the same part of a step.
pub fn next_window_ns(unix_ns: u64) -> u64 {
    let start =
        |period: u64| period * PERIOD_NS + fastrand::Rng::with_seed(period).u64(..PERIOD_NS);
    let this = start(unix_ns / PERIOD_NS);
    if this > unix_ns { this } else { start(unix_ns / PERIOD_NS + 1) }
}

#[derive(Clone, Copy, Default)]
struct Usage {
    /// Both fade.
    cost_ns: f64,
    watched_ns: f64,
    /// None for as long as it stays cheap.
    until_ns: Option<u64>,
}

impl Usage {
    /// The share of the time that it costs while it is attached.
    fn rate(&self) -> f64 {
        self.cost_ns / self.watched_ns.max(1.0)
    }
}

pub struct Budget {
    balance_ns: f64,
    families: [Usage; Family::ALL.len()],
}

impl Default for Budget {
    fn default() -> Self {
        Self { balance_ns: SAVED_NS / 2.0, families: Default::default() }
    }
}

impl Budget {
    pub fn allows(&self, family: Family, now_ns: u64) -> bool {
        self.families[family as usize].until_ns.is_none_or(|until_ns| now_ns < until_ns)
    }

    /// When the next open window ends.
    pub fn next_end_ns(&self, now_ns: u64) -> Option<u64> {
        self.families.iter().filter_map(|usage| usage.until_ns).filter(|ns| *ns > now_ns).min()
    }

    /// `spent` has each family's cost in the last `elapsed_ns`, and whether it was attached.
    pub fn charge(
        &mut self,
        spent: [(u64, bool); Family::ALL.len()],
        elapsed_ns: u64,
        now_ns: u64,
    ) {
        let cost_ns: u64 = spent.iter().map(|(cost_ns, _)| cost_ns).sum();
        let earned_ns = BUDGET * elapsed_ns as f64 - cost_ns as f64;
        self.balance_ns = (self.balance_ns + earned_ns).min(SAVED_NS);
        for (usage, (cost_ns, _)) in self.families.iter_mut().zip(spent).filter(|(_, own)| own.1) {
            usage.cost_ns += cost_ns as f64;
            usage.watched_ns += elapsed_ns as f64;
        }
        // A family that was cheap need not stay so.
        let costliest =
            self.families.iter_mut().zip(spent).max_by_key(|(_, (cost_ns, _))| *cost_ns);
        if let Some((usage, (_, true))) = costliest
            && self.balance_ns < 0.0
            && earned_ns < 0.0
            && usage.cost_ns > SAVED_NS / 8.0
        {
            usage.until_ns = Some(now_ns);
        }
    }

    /// Call as a window begins. The cheap families stay attached, and the others share the rest.
    ///
    /// A window's length is set beforehand. One that ended after so many calls would overstate
    /// or understate the rate of calls that come in bursts.
    pub fn plan(&mut self, now_ns: u64) {
        let mut left =
            BUDGET + (self.balance_ns - SAVED_NS / 2.0).min(0.0) / (2 * PERIOD_NS) as f64;
        let mut families = Vec::from_iter(&mut self.families);
        families.sort_by(|one, other| one.rate().total_cmp(&other.rate()));
        for (sharing, usage) in (1..=families.len()).rev().zip(families) {
            let (rate, share) = (usage.rate(), left.max(0.0) / sharing as f64);
            // One that keeps to its even part does not pay for another's burst.
            let is_cheap = rate <= share.max(BUDGET / Family::ALL.len() as f64);
            usage.until_ns = (!is_cheap).then(|| now_ns + (PERIOD_NS as f64 * share / rate) as u64);
            left -= rate.min(share);
            usage.cost_ns *= FADING;
            usage.watched_ns *= FADING;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// For a minute of launches and copies that cost so much in each millisecond: the share of the
    /// time that was spent, the shares in which each was watched, and the launches' cost as measured.
    fn run(launches_ns: impl Fn(u64) -> u64, copies_ns: u64) -> (f64, [f64; 2], f64) {
        let (mut budget, mut window_ns) = (Budget::default(), next_window_ns(0));
        let (mut costs, mut watched) = ([0.0; 2], [0.0; 2]);
        for now_ns in (0..60_000).map(|ms| ms * MS) {
            if now_ns >= window_ns {
                budget.plan(now_ns);
                window_ns = next_window_ns(now_ns);
            }
            let mut spent = [(0, true); Family::ALL.len()];
            for (index, cost_ns) in [launches_ns(now_ns / MS), copies_ns].into_iter().enumerate() {
                let is_attached = budget.allows(Family::ALL[index], now_ns);
                spent[index] = (if is_attached { cost_ns } else { 0 }, is_attached);
                costs[index] += spent[index].0 as f64 / MS as f64;
                watched[index] += f64::from(u8::from(is_attached));
            }
            budget.charge(spent, MS, now_ns + MS);
        }
        ((costs[0] + costs[1]) / 60e3, watched.map(|ms| ms / 60e3), costs[0] / watched[0])
    }

    #[test]
    fn cheap_probes_stay_attached() {
        assert_eq!(run(|_| 3000, 1000).1, [1.0, 1.0]);
    }

    #[test]
    fn costly_probes_keep_within_the_budget_and_leave_the_cheap_ones_attached() {
        let steady: &dyn Fn(u64) -> u64 = &|_| 300_000;
        for launches_ns in [steady, &|ms| if ms > 30_000 { 900_000 } else { 0 }] {
            let (spent, [launches, copies], _) = run(launches_ns, 300);
            assert!(spent < 1.1 * BUDGET && launches > 0.01 && copies == 1.0, "{spent} {launches}");
        }
    }

    #[test]
    fn windows_measure_bursts_that_come_in_step_with_the_clock() {
        let (_, [watched, _], rate) = run(|ms| if ms % 250 < 100 { 100_000 } else { 0 }, 0);
        assert!(watched < 0.5 && (rate / 0.04 - 1.0).abs() < 0.15, "{watched} {rate}");
    }

    #[test]
    fn nodes_that_start_at_different_times_take_the_same_windows() {
        let windows =
            |from_ns| std::iter::successors(Some(from_ns), |ns| Some(next_window_ns(*ns)));
        let [one, other] = [0, 700 * MS].map(|ns| windows(ns).find(|ns| *ns > 3 * SECOND_NS));
        assert_eq!(one, other);
    }
}
