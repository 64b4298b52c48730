//! Cuts a count of containers into parts that sum to it.

/// What one sub-cluster could take of an ask.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bid {
    /// Above 0.
    pub(crate) weight: f64,
    /// How many it has room for now.
    pub(crate) free: u64,
    /// How many it would hold if it were empty: at least 1.
    pub(crate) size: u64,
}

/// Shares are worked out in this many parts, so that sums are exact for any count.
const PARTS: f64 = (1_u64 << 40) as f64;

/// What fits goes by weight times free room. The rest goes by weight times size, which is how fast
/// each can be expected to make room.
pub(crate) fn split(count: u64, bids: &[Bid], turn: u64) -> Vec<u64> {
    let mut parts = fill(count, bids, turn);
    let rest = count - parts.iter().sum::<u64>();
    let weights: Vec<_> = bids.iter().map(|bid| bid.weight * bid.size as f64).collect();
    parts.iter_mut().zip(apportion(rest, &weights, turn)).for_each(|(part, more)| *part += more);
    parts
}

/// As many as there is free room for, by weight times that room.
pub(crate) fn fill(count: u64, bids: &[Bid], turn: u64) -> Vec<u64> {
    let (mut parts, mut left) = (vec![0; bids.len()], count);
    // Each round places all that is left, or fills a bidder.
    loop {
        let open = |(bid, &part): (&Bid, &u64)| f64::from(part < bid.free) * bid.free as f64;
        let weights = bids.iter().zip(&parts).map(|pair| pair.0.weight * open(pair));
        let (shares, before) = (apportion(left, &weights.collect::<Vec<_>>(), turn), left);
        for ((part, share), bid) in parts.iter_mut().zip(shares).zip(bids) {
            let taken = share.min(bid.free - *part);
            (*part, left) = (*part + taken, left - taken);
        }
        if left == 0 || left == before {
            return parts;
        }
    }
}

/// Each gets its exact share, rounded up or down. Which way depends on `turn`, so that over many
/// turns even counts of one follow the weights. All get 0 if the weights are all 0.
pub(crate) fn apportion(count: u64, weights: &[f64], turn: u64) -> Vec<u64> {
    let most = weights.iter().copied().fold(0.0, f64::max);
    if most == 0.0 {
        return vec![0; weights.len()];
    }
    let parts = || weights.iter().map(|weight| (weight / most * PARTS).ceil() as u128);
    let whole: u128 = parts().sum();
    // Multiples of the golden ratio cover a range more evenly than any others. The nudge keeps turn 0
    // off the edge, where the rounding of parts would take one from a share that is whole.
    let point = turn.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1 << 48);
    let offset = (whole * u128::from(point)) >> 64;
    let (mut so_far, mut given) = (0, 0);
    let share = |part| {
        so_far += part;
        let due = ((so_far * u128::from(count) + offset) / whole) as u64;
        due - std::mem::replace(&mut given, due)
    };
    parts().map(share).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bid(weight: f64, free: u64, size: u64) -> Bid {
        Bid { weight, free, size }
    }

    #[test]
    fn four_over_three_equal_sub_clusters_make_four() {
        for turn in 0..100 {
            let mut parts = split(4, &[bid(1.0, 10, 10); 3], turn);
            parts.sort_unstable();
            assert_eq!(parts, [1, 1, 2]);
        }
    }

    #[test]
    fn weight_and_free_room_both_count_and_the_rest_follows_size() {
        assert_eq!(split(40, &[bid(3.0, 100, 100), bid(1.0, 100, 100)], 0), [30, 10]);
        assert_eq!(split(40, &[bid(1.0, 300, 400), bid(1.0, 100, 400)], 0), [30, 10]);
        assert_eq!(split(40, &[bid(9.0, 10, 100), bid(1.0, 90, 100)], 0), [10, 30]);
        assert_eq!(split(50, &[bid(1.0, 0, 300), bid(1.0, 10, 100)], 0), [30, 20]);
    }

    #[test]
    fn single_containers_follow_the_weights_over_many_turns() {
        let firsts: u64 = (0..1000).map(|turn| apportion(1, &[3.0, 1.0, 0.0], turn)[0]).sum();
        assert!((748..=752).contains(&firsts), "{firsts}");
    }

    proptest! {
        #[test]
        fn parts_sum_to_the_whole_and_nothing_waits_beside_free_room(
            count in prop_oneof![0..50_u64, any::<u64>()],
            bids in prop::collection::vec((1e-6..1e6, 0..40_u64, 1..u64::MAX), 1..60),
            turn: u64,
        ) {
            let bids: Vec<_> = bids.into_iter().map(|row| bid(row.0, row.1, row.2)).collect();
            let parts = split(count, &bids, turn);
            prop_assert_eq!(parts.iter().map(|&part| u128::from(part)).sum::<u128>(), count.into());
            let over = parts.iter().zip(&bids).any(|(&part, bid)| part > bid.free);
            let under = parts.iter().zip(&bids).any(|(&part, bid)| part < bid.free);
            prop_assert!(!(over && under));
        }
    }
}
