//! Recognises sequential I/O from completions, which a deep queue or several threads shuffle.

const SLOT_BITS: u32 = 6;

/// The recent edges of I/Os that no neighbour has matched yet.
pub struct Streams {
    /// Other bits of a sector's hash, the lowest set for an end. Small, to stay in the CPU's cache:
    /// one I/O in 30,000 passes for sequential by chance.
    edges: [u16; 1 << SLOT_BITS],
}

impl Default for Streams {
    fn default() -> Self {
        Self { edges: [u16::MAX; _] }
    }
}

impl Streams {
    /// Returns how many I/Os this one shows to be sequential: itself if its predecessor came
    /// first, and its successor if that did.
    #[inline]
    pub fn add(&mut self, sector: u64, bytes: u32) -> u64 {
        if bytes == 0 {
            return 0;
        }
        self.meet(sector, 0) + self.meet(sector.wrapping_add(u64::from(bytes / 512)), 1)
    }

    #[inline]
    fn meet(&mut self, sector: u64, is_end: u16) -> u64 {
        let hash = sector.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut self.edges[(hash >> (64 - SLOT_BITS)) as usize];
        let edge = ((hash >> 40) as u16) << 1 | is_end;
        let met = *slot == edge ^ 1;
        *slot = if met { u16::MAX } else { edge };
        met.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequential(blocks: impl Iterator<Item = u64>) -> u64 {
        let mut streams = Streams::default();
        blocks.map(|block| streams.add(block * 8, 4096)).sum()
    }

    #[test]
    fn all_but_the_first_of_a_stream_are_sequential() {
        assert_eq!(sequential(0..1000), 999);
    }

    #[test]
    fn shuffled_completions_and_interleaved_streams_stay_sequential() {
        assert!(sequential((0..1000).map(|block| block ^ 5)) > 950);
        assert!(sequential((0..1000).map(|turn| turn % 4 * 1_000_003 + turn / 4)) > 900);
    }

    #[test]
    fn strides_and_repeats_are_not_sequential() {
        assert_eq!(sequential((0..1000).map(|block| block * 2)), 0);
        assert_eq!(sequential(std::iter::repeat_n(7, 1000)), 0);
    }
}
