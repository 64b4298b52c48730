//! What a policy sees of a child, and what it answers.

use super::Scale;
use crate::model::{Name, Vector};

/// A queue or app that waits, as its parent's policy sees it in one partition.
pub struct Child<'a> {
    pub(crate) name: &'a Name,
    pub(crate) used: &'a Vector,
    /// `None` if it has none.
    pub(crate) guarantee: Option<&'a Vector>,
    /// What it holds and waits for. Only set where a built-in ordering reads it.
    pub(crate) demand: Option<&'a Vector>,
    /// Added to its present share: the decayed mean of its past one.
    pub(crate) past: f64,
    pub(crate) weight: f64,
    pub(crate) priority: i32,
    pub(crate) arrival: u64,
    pub(crate) scale: &'a Scale,
}

impl Child<'_> {
    /// A queue's full path, or an app's name.
    pub fn name(&self) -> &str {
        self.name
    }

    /// How much of a resource it holds.
    pub fn used(&self, resource: &str) -> u64 {
        self.scale.figure(self.used, resource)
    }

    /// How much of a resource it is guaranteed. An app has no guarantee.
    pub fn guarantee(&self, resource: &str) -> u64 {
        self.guarantee.map_or(0, |guarantee| self.scale.figure(guarantee, resource))
    }

    /// The greatest part that it holds of any enforced resource, from 0 to 1.
    pub fn dominant_share(&self) -> f64 {
        self.scale.dominant(self.used)
    }

    /// A queue's weight. An app weighs 1.
    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// The queue's or app's priority.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// A number that is lower for a sibling that came earlier.
    pub fn arrival(&self) -> u64 {
        self.arrival
    }
}

/// A place in the scheduling order: lower tiers first and, within a tier, lower values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey {
    tier: u32,
    value: u64,
}

impl SortKey {
    /// Any `value` will do: the order is total, with NaN last.
    #[inline]
    pub fn new(tier: u32, value: f64) -> Self {
        // Adding zero turns -0 into 0. Flipping the bits then makes them sort as the numbers do.
        let bits = if value.is_nan() { u64::MAX >> 1 } else { (value + 0.0).to_bits() };
        Self { tier, value: bits ^ (((bits as i64 >> 63) as u64) | 1 << 63) }
    }

    /// Higher priorities first, then lower `order`.
    #[inline]
    pub(crate) fn by_priority(priority: i32, order: u64) -> Self {
        Self { tier: (i64::from(i32::MAX) - i64::from(priority)) as u32, value: order }
    }

    /// The key that [`Self::packed`] was made from.
    #[inline]
    pub(crate) fn unpacked(packed: u128) -> Self {
        Self { tier: (packed >> 96) as u32, value: (packed >> 32) as u64 }
    }

    #[inline]
    pub(crate) fn tier(self) -> u32 {
        self.tier
    }

    /// The number that [`Self::new`] was given.
    #[inline]
    pub(crate) fn value(self) -> f64 {
        f64::from_bits(self.value ^ (((!self.value as i64 >> 63) as u64) | 1 << 63))
    }

    /// One integer that sorts as the key does, and then by `tie`.
    #[inline]
    pub(crate) fn packed(self, tie: u32) -> u128 {
        u128::from(self.tier) << 96 | u128::from(self.value) << 32 | u128::from(tie)
    }
}

#[cfg(test)]
mod tests {
    use super::SortKey;

    #[test]
    fn keys_sort_as_their_numbers_do_with_nan_last() {
        let values = [f64::NEG_INFINITY, -2.0, -1e-300, 0.0, 1e-300, 2.0, f64::INFINITY, -f64::NAN];
        assert!(values.map(|value| SortKey::new(0, value)).is_sorted_by(|a, b| a < b));
        for value in &values[..7] {
            assert_eq!(SortKey::unpacked(SortKey::new(3, *value).packed(9)).value(), *value);
        }
        assert_eq!(SortKey::new(0, -0.0), SortKey::new(0, 0.0));
        assert!(SortKey::new(0, f64::NAN) < SortKey::new(1, f64::NEG_INFINITY));
    }
}
