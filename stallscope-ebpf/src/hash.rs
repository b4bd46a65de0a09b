//! Fibonacci hashing, which takes one multiplication. Only the high bits are well mixed.

#[inline(always)]
pub fn hash(word: u64) -> u64 {
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(so_far: u64, word: u64) -> u64 {
    hash(so_far.rotate_left(29) ^ word)
}
