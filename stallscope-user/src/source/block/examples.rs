//! Chooses the few I/Os that an interval keeps whole. They are costly in a recording.

use std::collections::BTreeMap;

use crate::model::{Cell, DeviceId, IoStats, SampledIo, SlowIo};

const SAMPLED: usize = 32;
const SLOWEST_OF_A_DEVICE: usize = 8;

/// Takes each I/O by the same chance, which halves whenever the sample is full.
pub struct Sampler {
    kept: Vec<(Cell, SlowIo)>,
    one_in: u64,
    to_skip: u64,
    random: fastrand::Rng,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { kept: Vec::new(), one_in: 1, to_skip: 0, random: fastrand::Rng::with_seed(0) }
    }
}

impl Sampler {
    #[inline]
    pub fn takes_next(&mut self) -> bool {
        self.to_skip = self.to_skip.wrapping_sub(1);
        self.to_skip == u64::MAX
    }

    pub fn add(&mut self, cell: Cell, io: SlowIo) {
        self.kept.push((cell, io));
        while self.kept.len() > SAMPLED {
            self.kept.retain(|_| self.random.bool());
            self.one_in *= 2;
        }
        // The gaps between such picks are geometric.
        let passing = 1.0 - 1.0 / self.one_in as f64;
        self.to_skip = (1.0 - self.random.f64()).log(passing) as u64;
    }

    pub fn take(&mut self) -> Vec<SampledIo> {
        let weight = std::mem::replace(&mut self.one_in, 1);
        self.to_skip = 0;
        self.kept.drain(..).map(|(cell, io)| SampledIo { cell, io, weight }).collect()
    }
}

/// A cell's longest latencies so far, so that its slowest of the whole trace are all kept.
#[derive(Default)]
pub struct Longest([u64; IoStats::SLOWEST_KEPT]);

impl Longest {
    pub fn admit(&mut self, latency_ns: u64) -> bool {
        let is_among_them = latency_ns > self.0[0];
        if is_among_them {
            self.0[0] = latency_ns;
            self.0.sort_unstable();
        }
        is_among_them
    }
}

/// The latency that it takes to be among the slowest of each device.
pub fn notable_ns<'a>(ios: impl Iterator<Item = &'a SlowIo>) -> BTreeMap<DeviceId, u64> {
    let mut latencies: BTreeMap<DeviceId, Vec<u64>> = BTreeMap::new();
    ios.for_each(|io| latencies.entry(io.device).or_default().push(io.latency_ns));
    let least = |(device, mut latencies): (DeviceId, Vec<u64>)| {
        let index = latencies.len().saturating_sub(SLOWEST_OF_A_DEVICE);
        (device, *latencies.select_nth_unstable(index).1)
    };
    latencies.into_iter().map(least).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DISK, Scene};

    #[test]
    fn the_sample_is_bounded_and_its_weights_stand_for_each_part_alike() {
        let mut scene = Scene::new(Default::default());
        scene.read(100, &[DISK], 1, 1000);
        let (cell, stats) = scene.open.counts.io.pop_first().unwrap();
        let (mut sampler, mut quarters) = (Sampler::default(), [0; 4]);
        for _ in 0..400 {
            for sector in 0..10_000 {
                if sampler.takes_next() {
                    sampler.add(cell, SlowIo { sector, ..stats.slowest[0] });
                }
            }
            let sample = sampler.take();
            assert!(sample.len() <= SAMPLED);
            sample.iter().for_each(|one| quarters[one.io.sector as usize / 2500] += one.weight);
        }
        assert!(quarters.iter().all(|sum| sum.abs_diff(1_000_000) < 80_000), "{quarters:?}");
    }
}
