//! Cuts one resource of a queue's maximum into quotas that sum to it.

/// One sub-cluster's demand on the maximum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// What it holds and could use.
    pub(crate) most: u64,
    /// Its largest single grant that waits. A quota is of use only in steps of this.
    pub(crate) unit: u64,
    /// Its turn among those that wait, if its quota is less than that.
    pub(crate) ticket: Option<u64>,
}

/// Equal quotas, but none more than its demand while another's is unmet. The lowest ticket gets
/// one grant's worth first, so that a maximum too small to divide goes round.
pub(crate) fn cut(whole: u64, demands: &[Demand]) -> Vec<u64> {
    let mut order: Vec<_> = (0..demands.len()).collect();
    order.sort_by_key(|&at| demands[at].ticket.unwrap_or(u64::MAX));
    let (mut quotas, mut left) = (vec![0; demands.len()], whole);
    let first = order.first().copied().filter(|&at| demands[at].ticket.is_some());
    if let Some(at) = first.filter(|&at| demands[at].unit <= whole) {
        quotas[at] = demands[at].unit.min(demands[at].most);
        left -= quotas[at];
    }
    let level = level(whole, demands);
    for &at in &order {
        let Demand { most, unit, .. } = demands[at];
        let fair = if most <= level { most } else { level - level % unit.max(1) };
        let more = fair.saturating_sub(quotas[at]).min(left);
        (quotas[at], left) = (quotas[at] + more, left - more);
    }
    for steps in [1, u64::MAX] {
        for &at in &order {
            let (unmet, unit) = (demands[at].most - quotas[at], demands[at].unit.max(1));
            let more = unmet.min(unit.saturating_mul(steps.min(left / unit)));
            (quotas[at], left) = (quotas[at] + more, left - more);
        }
    }
    // What nobody can use is spread, so that new demand anywhere can start at once.
    let count = order.len() as u64;
    for (rank, &at) in (0..).zip(&order) {
        quotas[at] += left / count + u64::from(rank < left % count);
    }
    quotas
}

/// The highest figure to which all demands can be met.
fn level(whole: u64, demands: &[Demand]) -> u64 {
    let mut sizes: Vec<_> = demands.iter().map(|demand| demand.most).collect();
    sizes.sort_unstable();
    let mut left = whole;
    for (met, &size) in sizes.iter().enumerate() {
        let even = left / (sizes.len() - met) as u64;
        if size > even {
            return even;
        }
        left -= size;
    }
    u64::MAX
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A ticket of 0 is none.
    fn quotas<const N: usize>(whole: u64, demands: [(u64, u64, u64); N]) -> Vec<u64> {
        cut(
            whole,
            &demands.map(|(most, unit, at)| Demand { most, unit, ticket: (at > 0).then_some(at) }),
        )
    }

    #[test]
    fn quotas_follow_demand_and_are_equal_under_contention() {
        assert_eq!(quotas(100, [(500, 1, 0), (0, 0, 0)]), [100, 0]);
        assert_eq!(quotas(100, [(500, 1, 0), (10, 1, 0), (90, 1, 0)]), [45, 10, 45]);
        assert_eq!(quotas(100, [(20, 1, 0), (0, 0, 0)]), [60, 40]);
    }

    #[test]
    fn a_maximum_of_one_container_is_not_halved_and_goes_to_the_lowest_ticket() {
        assert_eq!(quotas(8, [(8, 8, 0), (8, 8, 0)]), [8, 0]);
        assert_eq!(quotas(8, [(16, 8, 0), (8, 8, 3)]), [0, 8]);
        assert_eq!(quotas(8, [(16, 8, 4), (8, 8, 3)]), [0, 8]);
        assert_eq!(quotas(8, [(100, 1, 0), (8, 8, 1)]), [0, 8]);
    }

    proptest! {
        #[test]
        fn quotas_sum_to_the_whole(
            whole in prop_oneof![0..200_u64, 0..1_u64 << 50],
            demands in prop::collection::vec(
                (prop_oneof![0..100_u64, any::<u64>()], 0..20_u64, prop::option::of(0..3_u64)),
                1..60,
            ),
        ) {
            let demands: Vec<_> =
                demands.into_iter().map(|(most, unit, ticket)| Demand { most, unit, ticket }).collect();
            prop_assert_eq!(cut(whole, &demands).into_iter().sum::<u64>(), whole);
        }
    }
}
