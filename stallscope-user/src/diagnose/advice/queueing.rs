//! Tells a server that queues its requests from one that serves them side by side.

use crate::model::RequestRun;

/// Fewer say nothing.
const FEWEST_REQUESTS: usize = 16;
/// Under this mean, there is mostly one request in flight.
const OVERLAPPING: f64 = 1.5;
/// Latency goes by this power of the requests in flight: 1 for a full queue, and 0 without one.
/// The line is drawn low, since a request that finds a queue waits for only a part of its head.
const GROWTH: f64 = 0.35;
/// Of the requests that a queue serves, this share ends in the order in which it began.
const IN_ORDER: f64 = 0.95;
/// How far the times between two ends may spread, against their median. A disk's are near 1, and
/// those of independent requests over 3.
const STEADY: f64 = 1.5;
const MOST_SLOTS: usize = 8;
/// Up to this many in flight, a server without a steady pace serves them all at once. With more it
/// may have a few slots of varying speed.
const FEW: f64 = 4.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queueing {
    /// Latency grows with the requests in flight.
    Grows {
        in_flight: f64,
    },
    /// Requests end at the server's own pace, however many wait.
    Paced {
        in_flight: f64,
        per_s: f64,
    },
    SideBySide {
        in_flight: f64,
    },
    /// None without any run.
    Unknown {
        in_flight: Option<f64>,
    },
}

impl Default for Queueing {
    fn default() -> Self {
        Self::Unknown { in_flight: None }
    }
}

/// In microseconds from its run's start.
#[derive(Clone, Copy)]
struct Request {
    start: f64,
    end: f64,
}

impl Request {
    fn latency(&self) -> f64 {
        (self.end - self.start).max(1.0)
    }
}

impl Queueing {
    pub fn of(runs: &[RequestRun]) -> Self {
        let runs = Vec::from_iter(runs.iter().map(requests));
        let loads = Vec::from_iter(runs.iter().flat_map(|run| loads(run)));
        if loads.len() < FEWEST_REQUESTS {
            return Self::default();
        }
        let in_flight = mean(loads.iter().map(|(in_flight, _)| *in_flight));
        match (pace(&runs, in_flight), growth(&loads)) {
            (Some(per_s), _) => Self::Paced { in_flight, per_s },
            (_, Some([least, _])) if least > GROWTH => Self::Grows { in_flight },
            (_, Some([_, most])) if most < GROWTH => Self::SideBySide { in_flight },
            _ if (OVERLAPPING..FEW).contains(&in_flight) => Self::SideBySide { in_flight },
            _ => Self::Unknown { in_flight: Some(in_flight) },
        }
    }

    pub fn is_saturated(self) -> bool {
        matches!(self, Self::Grows { .. } | Self::Paced { .. })
    }

    pub fn is_one_at_a_time(self) -> bool {
        matches!(self, Self::Unknown { in_flight: Some(in_flight) } if in_flight < OVERLAPPING)
    }
}

fn requests(run: &RequestRun) -> Vec<Request> {
    let mut end = 0.0;
    let request = |(gap_us, latency_us): (&u32, &u32)| {
        end += f64::from(*gap_us);
        Request { start: end - f64::from(*latency_us), end }
    };
    run.gap_us.iter().zip(&run.latency_us).take(RequestRun::LONGEST).map(request).collect()
}

/// For each request that began within the run: how many were in flight with it then, and its latency.
fn loads(run: &[Request]) -> impl Iterator<Item = (f64, f64)> {
    run.iter().filter(|own| own.start >= 0.0).map(|own| {
        let ahead = run.iter().filter(|other| other.start < own.start && own.start < other.end);
        (1.0 + ahead.count() as f64, own.latency())
    })
}

/// The power of the requests in flight that latency goes by, less and plus two standard errors.
fn growth(loads: &[(f64, f64)]) -> Option<[f64; 2]> {
    let logs = || loads.iter().map(|(in_flight, latency)| (in_flight.ln(), latency.ln()));
    let (mean_x, mean_y) = (mean(logs().map(|(x, _)| x)), mean(logs().map(|(_, y)| y)));
    let points = || logs().map(|(x, y)| (x - mean_x, y - mean_y));
    // As much as ten requests at half or twice the usual number give.
    let spread = Some(points().map(|(x, _)| x * x).sum::<f64>()).filter(|sum| *sum >= 5.0)?;
    let slope = points().map(|(x, y)| x * y).sum::<f64>() / spread;
    let error = (mean(points().map(|(x, y)| (y - slope * x).powi(2))) / spread).sqrt();
    Some([slope - 2.0 * error, slope + 2.0 * error])
}

/// The requests a second, if each ends a set time after the one that freed its slot.
///
/// Readers that never pause keep the number in flight constant, so no growth shows. But in a queue
/// the time between two ends is steadier than the latency, and otherwise it is less steady.
fn pace(runs: &[Vec<Request>], in_flight: f64) -> Option<f64> {
    let pairs =
        |apart: usize| runs.iter().flat_map(move |run| run.iter().zip(run.iter().skip(apart)));
    let in_order = mean(pairs(1).map(|(one, next)| f64::from(one.start <= next.start)));
    let (_, latency_spread) = median_and_spread(runs.iter().flatten().map(Request::latency))?;
    let paced = |slots: usize| {
        let (gap_us, spread) =
            median_and_spread(pairs(slots).map(|(one, next)| next.end - one.end))?;
        // A sum of several gaps is steadier by chance.
        let is_steady =
            spread < latency_spread && spread <= STEADY * gap_us / (slots * slots) as f64;
        let mean_us = mean(pairs(1).map(|(one, next)| next.end - one.end));
        (is_steady && gap_us >= mean_us * slots as f64 / 2.0).then_some(1e6 / mean_us)
    };
    let most_slots = ((in_flight / OVERLAPPING) as usize).min(MOST_SLOTS);
    (1..=most_slots).find_map(paced).filter(|_| in_order >= IN_ORDER)
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

/// The spread is from the tenth to the ninetieth percentile.
fn median_and_spread(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let at = |tenths: usize| values.get(values.len() * tenths / 10).copied();
    Some((at(5)?, at(9)? - at(1)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Readers that each wait for one request at a time. Times are in milliseconds.
    fn simulate(seed: u64, readers: usize, slots: usize, noise: f64, pause: f64) -> Queueing {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ready = Vec::from_iter((0..readers).map(|_| 10.0 * random.f64()));
        let (mut free, mut served) = (vec![0.0; slots], Vec::new());
        for _ in 0..1100 {
            ready.sort_by(f64::total_cmp);
            free.sort_by(f64::total_cmp);
            let service = 10.0 * 2f64.powf(noise * (random.f64() + random.f64() - 1.0));
            free[0] = f64::max(free[0], ready[0]) + service;
            served.push((free[0], free[0] - ready[0]));
            ready[0] = free[0] + 2.0 * pause * random.f64();
        }
        served.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        let run = |part: &[(f64, f64)]| RequestRun {
            number: 0,
            gap_us: part.windows(2).map(|pair| (1e3 * (pair[1].0 - pair[0].0)) as u32).collect(),
            latency_us: part[1..].iter().map(|(_, latency)| (1e3 * latency) as u32).collect(),
        };
        Queueing::of(&Vec::from_iter(served[50..].chunks_exact(250).map(run)))
    }

    #[test]
    fn a_server_with_fewer_slots_than_readers_is_saturated() {
        for seed in 0..20 {
            for (readers, slots, noise, pause) in [
                (2, 1, 0.02, 0.1),
                (2, 1, 1.0, 0.1),
                (3, 1, 1.0, 8.0),
                (17, 1, 0.02, 0.1),
                (8, 2, 0.02, 0.1),
                (12, 4, 1.0, 10.0),
            ] {
                let found = simulate(seed, readers, slots, noise, pause);
                assert!(found.is_saturated(), "{seed} {readers} {slots} {noise}: {found:?}");
            }
        }
    }

    #[test]
    fn a_server_with_room_never_is() {
        for seed in 0..20 {
            for (readers, noise, pause) in
                [(2, 0.02, 0.1), (2, 1.0, 0.1), (4, 0.02, 0.1), (4, 1.0, 3.0), (8, 0.3, 10.0)]
            {
                let found = simulate(seed, readers, 64, noise, pause);
                assert!(
                    matches!(found, Queueing::SideBySide { .. }),
                    "{seed} {readers} {noise}: {found:?}"
                );
            }
            assert!(!simulate(seed, 32, 64, 0.02, 0.1).is_saturated());
        }
    }

    #[test]
    fn one_reader_shows_nothing_and_neither_do_many_that_never_pause() {
        assert!(simulate(1, 1, 1, 0.5, 0.1).is_one_at_a_time());
        assert!(matches!(simulate(1, 16, 4, 1.0, 0.01), Queueing::Unknown { .. }));
    }
}
