//! Log-linear histogram buckets, 32 to the octave: none is wider than 1/32 of its values.

const SUB_BUCKET_BITS: u32 = 5;
const SUB_BUCKETS: u64 = 1 << SUB_BUCKET_BITS;

/// The number of buckets that cover `u64`.
pub const COUNT: usize = index(u64::MAX) as usize + 1;

/// The bucket that holds `value`.
#[inline]
pub const fn index(value: u64) -> u16 {
    let shift = (value | SUB_BUCKETS).ilog2() - SUB_BUCKET_BITS;
    ((shift as u64) * SUB_BUCKETS + (value >> shift)) as u16
}

/// The smallest value in a bucket.
pub const fn lowest(index: u16) -> u64 {
    let shift = width_log2(index);
    (index as u64 - shift * SUB_BUCKETS) << shift
}

/// The largest value in a bucket.
pub const fn highest(index: u16) -> u64 {
    lowest(index) + ((1 << width_log2(index)) - 1)
}

/// The value that stands for a bucket: within 1/64 of every value in it.
pub const fn middle(index: u16) -> u64 {
    lowest(index).midpoint(highest(index))
}

const fn width_log2(index: u16) -> u64 {
    (index as u64 / SUB_BUCKETS).saturating_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_the_whole_range() {
        let last = (COUNT - 1) as u16;
        assert_eq!((lowest(0), highest(last)), (0, u64::MAX));
        for bucket in 0..=last {
            assert_eq!(index(lowest(bucket)), bucket);
            assert_eq!(index(highest(bucket)), bucket);
            if bucket < last {
                assert_eq!(highest(bucket) + 1, lowest(bucket + 1));
            }
        }
    }

    #[test]
    fn the_middle_is_within_a_sixty_fourth_of_both_edges() {
        for bucket in 0..COUNT as u16 {
            assert!(middle(bucket) - lowest(bucket) <= lowest(bucket) / 64);
            assert!(highest(bucket) - middle(bucket) <= lowest(bucket) / 64);
        }
    }
}
