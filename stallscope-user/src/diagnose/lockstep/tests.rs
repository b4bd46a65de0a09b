use std::ops::Range;

use super::{
    rounds::{last_shares, skew_ns},
    waits::{InputWait, exclusive},
};
use crate::diagnose::replay::credit::Replayed;

const MS: u64 = 1_000_000;

fn spans(ms: impl IntoIterator<Item = (u64, u64)>) -> Vec<Range<u64>> {
    ms.into_iter().map(|(start, end)| start * MS..end * MS).collect()
}

#[test]
fn a_wait_counts_only_beyond_those_of_the_ranks_before() {
    let wait = |start: u64, end: u64, all| InputWait {
        span: start * MS..end * MS,
        gains: Replayed { all, data: all / 2.0, ..Replayed::default() },
    };
    let ranks =
        [vec![wait(0, 30, 1.0)], vec![wait(0, 50, 1.0)], vec![wait(0, 20, 1.0), wait(20, 90, 0.5)]];
    let found = exclusive(&ranks.each_ref().map(Vec::as_slice));
    let ms = found.iter().map(|gains| [gains.all, gains.data].map(|s| (1e3 * s).round()));
    assert_eq!(Vec::from_iter(ms), [[30.0, 15.0], [20.0, 10.0], [20.0, 10.0]]);
}

#[test]
fn rounds_are_matched_though_the_ranks_were_first_seen_at_different_ones() {
    let early = spans((0..10).map(|step| (100 * step + 10, 100 * step + 99)));
    let late =
        spans((3..10).filter(|step| *step != 6).map(|step| (100 * step + 60, 100 * step + 99)));
    let shares = last_shares(&[early, late]).unwrap();
    assert!(shares[0] == 0.0 && shares[1] > 0.99, "{shares:?}");
}

#[test]
fn a_rank_that_fetches_before_it_synchronizes_is_last_at_the_next_round() {
    // The second waits for a batch from 0 to 300, and each round takes 50.
    let ranks =
        [spans([(0, 50), (51, 351), (353, 402)]), spans([(1, 300), (301, 351), (352, 402)])];
    assert_eq!(last_shares(&ranks).unwrap(), [1.0 / 3.0, 2.0 / 3.0]);
}

#[test]
fn a_rank_that_leaves_each_round_late_is_matched_whichever_was_probed_first() {
    let steps = |first: u64, arrives: u64, leaves: u64| {
        Vec::from_iter((first..9).map(|step| (60 * step + arrives) * MS..(60 * step + leaves) * MS))
    };
    for (prompt, late) in [(0, 0), (1, 0), (0, 1)] {
        let shares = last_shares(&[steps(prompt, 1, 60), steps(late, 40, 63)]).unwrap();
        assert!(shares[0] == 0.0 && shares[1] > 0.99, "{shares:?}");
    }
}

#[test]
fn clocks_are_only_compared_by_moments_that_both_nodes_have() {
    let every = |from: u64| Vec::from_iter((0..20).map(|step| (from + 100 * step) * MS));
    assert_eq!(skew_ns(&every(3), &every(10)), Some(-7 * MS as i64));
    assert_eq!(skew_ns(&every(60), &every(10)), None);
}
