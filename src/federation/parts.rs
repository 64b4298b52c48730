//! Divides what sibling queues are owed in all, a guarantee or a fair share, among sub-clusters.
//!
//! A queue that holds less keeps what it holds, and is owed the rest where it waits. One that holds
//! more is owed no more than it holds anywhere. The parts stay as they are while use moves towards
//! them, so sub-clusters that read each other late do not make up one shortfall twice.

use super::{Bid, fill, split};
use crate::model::Vector;
use crate::model::limits::RESOURCE_KINDS;
use crate::policy::shares::{Claimant, divide};

/// One queue in one sub-cluster.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub(crate) used: Vector,
    pub(crate) wanted: Vector,
    /// The largest single grant that waits.
    pub(crate) unit: Vector,
}

/// One queue in all sub-clusters.
#[derive(Clone, Copy)]
pub(crate) struct QueueShare<'a> {
    pub(crate) owed: Vector,
    /// What the others make way for. It must be the same in every sub-cluster, though `owed` can
    /// depend on which siblings each has just now.
    pub(crate) agreed: Vector,
    pub(crate) places: &'a [Place],
}

/// For each queue, a part for each of `totals`. They sum to what it is owed.
///
/// Those that are short and wait in the fewest sub-clusters go first, and the others make way.
pub(crate) fn parts(totals: &[Vector], queues: &[QueueShare<'_>]) -> Vec<Vec<Vector>> {
    let mut order: Vec<_> = (0..queues.len()).collect();
    order.sort_by_cached_key(|&at| {
        let QueueShare { agreed, places, .. } = queues[at];
        let is_short = !agreed.fits(&sum(places.iter().map(|place| place.used)));
        let waits = places.iter().filter(|place| !place.wanted.is_zero()).count();
        (!is_short || waits == 0, waits)
    });
    let (mut rooms, mut all) = (totals.to_vec(), vec![Vec::new(); queues.len()]);
    for at in order {
        let QueueShare { owed, agreed, places } = queues[at];
        all[at] = parts_of(&owed, places, totals, &rooms);
        let taken = (agreed != owed).then(|| parts_of(&agreed, places, totals, &rooms));
        for ((room, part), place) in
            rooms.iter_mut().zip(taken.as_ref().unwrap_or(&all[at])).zip(places)
        {
            *room = (*room - part.least(&(place.used + place.wanted))).greatest(&Vector::ZERO);
        }
    }
    all
}

fn sum(amounts: impl Iterator<Item = Vector>) -> Vector {
    amounts.fold(Vector::ZERO, |sum, amount| (sum + amount).least(&Vector::UNLIMITED))
}

fn parts_of(owed: &Vector, places: &[Place], totals: &[Vector], rooms: &[Vector]) -> Vec<Vector> {
    let mut held: Vec<_> = places.iter().map(|place| place.used).collect();
    let exact = level(owed, &held, places, totals, rooms);
    // A shortfall is split into whole grants, as a part of one would be of no use anywhere.
    let counted = |amount: Vector| Vector::from_fn(|at| amount[at] * i64::from(owed[at] > 0));
    let unit = counted(places.iter().fold(Vector::ZERO, |most, place| most.greatest(&place.unit)));
    let grants = unit.count_in(&counted(*owed - sum(held.iter().copied())));
    if unit.is_zero() || grants == 0 {
        return exact;
    }
    let bid = |(part, place): (&Vector, &Place)| {
        let gains = (0..RESOURCE_KINDS).filter(|&at| unit[at] > 0);
        let gains = gains.map(|at| (part[at] - place.used[at]).max(0) as f64 / unit[at] as f64);
        let gain = gains.fold(f64::INFINITY, f64::min);
        let free = unit.count_in(&place.wanted).min(gain.ceil() as u64);
        Bid { weight: gain / free.max(1) as f64, free, size: 1 }
    };
    let grants = fill(grants, &exact.iter().zip(places).map(bid).collect::<Vec<_>>(), 0);
    held.iter_mut().zip(grants).for_each(|(held, grants)| *held += unit.times(grants));
    level(owed, &held, places, totals, rooms)
}

/// Parts in proportion to `rooms`, as far as what is held and wanted allows. What nobody wants goes
/// by size.
fn level(
    owed: &Vector,
    held: &[Vector],
    places: &[Place],
    totals: &[Vector],
    rooms: &[Vector],
) -> Vec<Vector> {
    let (mut parts, all) = (vec![Vector::ZERO; places.len()], sum(held.iter().copied()));
    for at in (0..RESOURCE_KINDS).filter(|&at| owed[at] > 0) {
        let claimant = |((place, held), room): ((&Place, &Vector), &Vector)| {
            let demand = (place.used[at] + place.wanted[at]).max(held[at]);
            let (min, max) = if all[at] < owed[at] { (held[at], demand) } else { (0, held[at]) };
            Claimant { weight: (room[at] as f64).max(1e-9), min, max }
        };
        let claimants: Vec<_> = places.iter().zip(held).zip(rooms).map(claimant).collect();
        let figures: Vec<_> = divide(owed[at], &claimants).collect();
        // They are rounded up, so they can sum to a little more.
        let excess = figures.iter().fold(-owed[at], |sum, figure| sum.saturating_add(*figure));
        let bid = |((figure, claimant), total): ((&i64, &Claimant), &Vector)| {
            let free = if excess > 0 { (figure - claimant.min) as u64 } else { 0 };
            Bid { weight: 1.0, free, size: total[at] as u64 }
        };
        let bids: Vec<_> = figures.iter().zip(&claimants).zip(totals).map(bid).collect();
        let changes = split(excess.unsigned_abs(), &bids, 0);
        for ((part, figure), change) in parts.iter_mut().zip(figures).zip(changes) {
            part[at] = figure - excess.signum() * change as i64;
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Of one resource. A place is what is used, what is wanted and one grant.
    fn divided(totals: &[i64], queues: &[(i64, &[[i64; 3]])]) -> Vec<Vec<i64>> {
        let one = |figure| Vector::from_fn(|at| if at == 0 { figure } else { 0 });
        let place =
            |row: &[i64; 3]| Place { used: one(row[0]), wanted: one(row[1]), unit: one(row[2]) };
        let places: Vec<Vec<_>> =
            queues.iter().map(|queue| queue.1.iter().map(place).collect()).collect();
        let queues: Vec<_> = queues
            .iter()
            .zip(&places)
            .map(|(queue, all)| QueueShare {
                owed: one(queue.0),
                agreed: one(queue.0),
                places: all,
            })
            .collect();
        let totals: Vec<_> = totals.iter().copied().map(one).collect();
        parts(&totals, &queues).iter().map(|all| all.iter().map(|part| part[0]).collect()).collect()
    }

    #[test]
    fn parts_follow_use_then_demand_then_size_in_whole_grants() {
        assert_eq!(divided(&[100, 300], &[(40, &[[0; 3]; 2])]), [[10, 30]]);
        assert_eq!(divided(&[100, 300], &[(40, &[[0, 90, 1], [10, 0, 0]])]), [[30, 10]]);
        assert_eq!(divided(&[100, 100], &[(40, &[[5, 90, 1], [50, 0, 0]])]), [[5, 35]]);
        let mut whole_grants = divided(&[100; 4], &[(16, &[[0, 8, 8]; 4])]).remove(0);
        whole_grants.sort_unstable();
        assert_eq!(whole_grants, [0, 0, 8, 8]);
    }

    #[test]
    fn a_queue_that_can_run_anywhere_makes_way_for_one_that_cannot() {
        let (anywhere, pinned) = ([[10, 10, 1]; 2], [[0, 10, 1], [0; 3]]);
        assert_eq!(divided(&[10, 10], &[(10, &anywhere), (10, &pinned)]), [[0, 10], [10, 0]]);
    }

    proptest! {
        #[test]
        fn the_parts_sum_to_what_is_owed(
            owed in prop_oneof![0..300_i64, 0..1_i64 << 50],
            sub_clusters in prop::collection::vec((1..200_i64, [0..100_i64, 0..100, 0..9]), 1..20),
        ) {
            let (totals, places): (Vec<_>, Vec<_>) = sub_clusters.into_iter().unzip();
            for parts in divided(&totals, &[(owed, &places[..]); 2]) {
                prop_assert!(parts.iter().all(|&part| part >= 0));
                prop_assert_eq!(parts.iter().sum::<i64>(), owed);
            }
        }
    }
}
