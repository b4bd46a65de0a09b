//! Advice on the size and the pattern of the reads.

use super::{
    evidence::{Evidence, ReadEvidence, StartupEvidence},
    prediction::{FAST_STREAM_BYTES_PER_S, about_if, gaining, speedup, unquantified},
    remedy::{Advice, Gain, Remedy},
};

const SMALL_READ_BYTES: u64 = 32 << 10;
/// Beyond this, a request's time goes by its size on any storage.
const LARGE_READ_BYTES: u64 = 1 << 20;
/// It still covers a record of a few pages.
const LEAST_READ_AHEAD_BYTES: u64 = 16 << 10;
const MOST_READ_AHEAD_BYTES: u64 = 16 << 20;
/// A pattern holds if no more than this share of the waits break it.
const EXCEPTIONS: f64 = 0.3;
/// Every start reads some libraries.
const SHORTEST_START_S: f64 = 1.0;

impl ReadEvidence {
    fn are_files_small(&self) -> bool {
        self.in_small_files >= Some(0.5)
    }

    /// The part of a wait that its bytes would take as a fast stream, and so may take now.
    fn for_bytes(&self) -> f64 {
        let both = self.mean_bytes.zip(self.times_ns);
        both.map_or(0.0, |(bytes, times)| {
            (1e9 * bytes as f64 / FAST_STREAM_BYTES_PER_S / times.mean as f64).min(1.0)
        })
    }
}

impl Evidence {
    /// Of reading the same data in requests of `to` bytes, and of saving `metadata` as well.
    fn gain_of_larger_reads(&self, to: u64, metadata: f64) -> Gain {
        let reads = &self.reads;
        let fewer = 1.0 - reads.mean_bytes.unwrap_or(0) as f64 / to as f64;
        let gain =
            |data: f64| self.reading().cut_by(metadata + (1.0 - reads.metadata) * data.max(0.0));
        let (least, most) = (gain(fewer * (1.0 - reads.for_bytes())), gain(fewer));
        // A full server may be out of bandwidth, which larger requests need as much of.
        about_if(!self.is_saturated() && most - least < 0.1, most)
    }

    /// The size of request that leaves no stall.
    fn read_bytes_needed(&self, from: u64) -> u64 {
        ((from as f64 * speedup(self.reading().part_to_cut())) as u64)
            .min(MOST_READ_AHEAD_BYTES)
            .next_power_of_two()
    }
}

pub fn shards(evidence: &Evidence) -> Option<Advice> {
    let reads = &evidence.reads;
    let ReadEvidence { metadata, mean_file_bytes, in_small_files, .. } = *reads;
    let gain = match in_small_files {
        _ if reads.are_files_small() => evidence.gain_of_larger_reads(LARGE_READ_BYTES, metadata),
        None if metadata >= 0.25 => Gain::About(evidence.reading().cut_by(metadata)),
        _ => return None,
    };
    gaining(gain, Remedy::Shards { metadata, mean_file_bytes, target: reads.target.clone() })
}

pub fn request_size(evidence: &Evidence) -> Option<Advice> {
    let reads = &evidence.reads;
    let from =
        reads.mean_bytes.filter(|&size| size < SMALL_READ_BYTES && !reads.are_files_small())?;
    let to = evidence.read_bytes_needed(from).clamp(2 * SMALL_READ_BYTES, LARGE_READ_BYTES);
    gaining(evidence.gain_of_larger_reads(to, 0.0), Remedy::RequestSize { from, to })
}

pub fn alignment(evidence: &Evidence) -> Option<Advice> {
    let unaligned = Some(evidence.block.unaligned).filter(|&share| share >= 0.25)?;
    unquantified(evidence.reading().saving, Remedy::Alignment { unaligned })
}

pub fn read_ahead(evidence: &Evidence) -> Option<Advice> {
    let reads = &evidence.reads;
    reads.scattered.filter(|share| *share <= EXCEPTIONS && !reads.are_files_small())?;
    let (from, fetched) = reads.read_ahead.clone().zip(reads.mean_bytes)?;
    // With smaller reads than that, the window is not what limits them.
    let to = evidence.read_bytes_needed(2 * fetched).max(from.bytes.saturating_mul(4));
    if 2 * fetched < from.bytes || to > MOST_READ_AHEAD_BYTES {
        return None;
    }
    let target = reads.target.clone();
    gaining(evidence.gain_of_larger_reads(to, 0.0), Remedy::ReadAhead { from, to, target })
}

/// The kernel does not count how much of a mapping is used, so this goes by the pattern.
pub fn less_read_ahead(evidence: &Evidence) -> Option<Advice> {
    let reads = &evidence.reads;
    reads.scattered.filter(|share| *share >= 1.0 - EXCEPTIONS && reads.faults >= 0.5)?;
    let fetched = reads
        .mean_bytes
        .filter(|&size| size >= 2 * LEAST_READ_AHEAD_BYTES && !reads.are_files_small())?;
    let (from, to) = (reads.read_ahead.clone(), LEAST_READ_AHEAD_BYTES);
    let gain = gain_of_fewer_bytes(evidence, to as f64 / fetched as f64);
    gaining(gain, Remedy::LessReadAhead { from, to, fetched, target: reads.target.clone() })
}

pub fn direct_io(evidence: &Evidence) -> Option<Advice> {
    let amplification = evidence.reads.amplification.filter(|&factor| factor >= 2.0)?;
    gaining(gain_of_fewer_bytes(evidence, 1.0 / amplification), Remedy::DirectIo { amplification })
}

fn gain_of_fewer_bytes(evidence: &Evidence, kept: f64) -> Gain {
    // Even slow storage streams at a quarter of the speed, unless it is full.
    let for_bytes =
        if evidence.is_saturated() { 1.0 } else { (4.0 * evidence.reads.for_bytes()).min(1.0) };
    // Otherwise the time may be for each request, whatever its size.
    let is_out_of_bandwidth =
        evidence.is_saturated() && evidence.reads.mean_bytes >= Some(LARGE_READ_BYTES / 2);
    about_if(is_out_of_bandwidth, evidence.reading().cut_by((1.0 - kept) * for_bytes))
}

/// How fast one large read would be is not seen.
pub fn faster_start(evidence: &Evidence) -> Option<Advice> {
    let StartupEvidence { lost_s, share, reads } = evidence.startup.clone()?;
    let are_small =
        reads.peer.is_none() && reads.mean_bytes.is_none_or(|size| size < LARGE_READ_BYTES);
    gaining(Gain::AtMost(share), Remedy::FasterStart { lost_s, reads: Box::new(reads), are_small })
        .filter(|_| lost_s >= SHORTEST_START_S)
}
