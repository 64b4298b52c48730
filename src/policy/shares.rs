//! Divides a parent's share among its children.

use crate::model::Vector;

/// One child's standing in the division of one resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claimant {
    pub(crate) weight: f64,
    pub(crate) min: i64,
    /// It wins over `min`.
    pub(crate) max: i64,
}

impl Claimant {
    fn share_at(&self, ratio: f64) -> i64 {
        ((self.weight * ratio) as i64).max(self.min).min(self.max).min(Vector::NO_LIMIT)
    }
}

/// Gives each claimant its weight times a common ratio, held between its minimum and maximum.
///
/// The ratio is the least at which whole shares cover `total`, so they can sum to a little more:
/// three equal claimants of 10 get 4 each. Minimums are met even if they sum past `total`.
pub(crate) fn divide(total: i64, claimants: &[Claimant]) -> impl Iterator<Item = i64> {
    let sum_at =
        |ratio: f64| -> i128 { claimants.iter().map(|one| i128::from(one.share_at(ratio))).sum() };
    let wanted = i128::from(total).min(sum_at(f64::MAX));
    // The bits of positive floats sort as they do, so this takes at most 63 steps at any magnitude.
    let (mut low, mut high) = (0, f64::MAX.to_bits());
    while low < high {
        let middle = low + (high - low) / 2;
        match sum_at(f64::from_bits(middle)).cmp(&wanted) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Equal => (low, high) = (middle, middle),
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    claimants.iter().map(move |one| one.share_at(f64::from_bits(high)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::limits::CLUSTER_TOTAL;

    fn shares(total: i64, claimants: &[(f64, i64, i64)]) -> Vec<i64> {
        let claimants: Vec<_> =
            claimants.iter().map(|&(weight, min, max)| Claimant { weight, min, max }).collect();
        divide(total, &claimants).collect()
    }

    const ANY: i64 = Vector::NO_LIMIT;

    #[test]
    fn shares_follow_weights_between_minimum_and_maximum() {
        assert_eq!(shares(100, &[(1.0, 0, ANY), (3.0, 0, ANY)]), [25, 75]);
        assert_eq!(shares(100, &[(1.0, 40, ANY), (3.0, 0, ANY)]), [40, 60]);
        assert_eq!(shares(100, &[(1.0, 0, ANY), (3.0, 0, 30)]), [70, 30]);
        assert_eq!(shares(100, &[(0.0, 10, ANY), (1.0, 0, 50)]), [10, 50]);
        assert_eq!(shares(100, &[(1.0, 80, ANY), (1.0, 70, ANY)]), [80, 70]);
        assert_eq!(shares(10, &[(1.0, 0, ANY); 3]), [4, 4, 4]);
    }

    #[test]
    fn a_cluster_past_32_bits_is_divided_exactly() {
        assert_eq!(shares(1000 << 32, &[(2.5, 0, ANY); 1000]), [1 << 32; 1000]);
    }

    fn figure() -> impl Strategy<Value = i64> {
        prop_oneof![Just(0), 0..100_i64, 0..1_i64 << 40, Just(CLUSTER_TOTAL as i64)]
    }

    fn claimants() -> impl Strategy<Value = Vec<(f64, i64, i64)>> {
        let weight = prop_oneof![Just(0.0), Just(1.0), 0.001..1000.0, Just(1e-30), Just(1e30)];
        prop::collection::vec((weight, figure(), prop_oneof![Just(ANY), figure()]), 0..12)
    }

    proptest! {
        #[test]
        fn shares_stay_in_bounds_and_cover_the_total_but_hardly_more(total in figure(), claimants in claimants()) {
            let shares = shares(total, &claimants);
            let (mut least, mut most) = (0, 0);
            for (&(weight, min, max), &share) in claimants.iter().zip(&shares) {
                prop_assert!(min.min(max) <= share && share <= max);
                least += i128::from(min.min(max));
                most += i128::from(if weight > 0.0 { max } else { min.min(max) });
            }
            let due = i128::from(total).clamp(least, most);
            let sum: i128 = shares.iter().copied().map(i128::from).sum();
            let rounding = claimants.len() as i128 * (1 + (due >> 50));
            prop_assert!(due <= sum && sum <= due + rounding, "{shares:?}");
        }

        #[test]
        fn more_weight_or_a_larger_total_never_gives_less(total in figure(), claimants in claimants(), weight in 0.0..9.0) {
            let mut claimants = claimants;
            claimants.extend([(weight, 0, ANY), (weight + 1.0, 0, ANY)]);
            let (before, after) = (shares(total / 2, &claimants), shares(total, &claimants));
            prop_assert!(after[after.len() - 2] <= after[after.len() - 1]);
            prop_assert!(before.iter().zip(&after).all(|(before, after)| before <= after));
        }
    }
}
