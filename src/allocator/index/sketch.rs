//! Amounts shrunk to 16 bytes, for ruling out many nodes or asks with one test.

use super::Summary;
use crate::model::Vector;
use crate::model::limits::RESOURCE_KINDS;

/// An amount with each figure rounded down to ten significant bits. If an amount fits in another,
/// so does its sketch; the reverse is only likely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sketch([i16; RESOURCE_KINDS]);

impl Sketch {
    #[inline]
    pub(crate) fn of(amount: &Vector) -> Self {
        // The top bits of a float are its exponent and leading digits. The offset puts 1 at zero,
        // and sends zero and negative figures below it.
        const ONE: i32 = (1.0_f32.to_bits() >> 14) as i32;
        Self(
            amount
                .0
                .map(|figure| ((((figure as f32).to_bits() as i32) >> 14) - ONE).max(-1) as i16),
        )
    }

    #[inline]
    pub(crate) fn may_fit(&self, room: &Self) -> bool {
        (0..RESOURCE_KINDS).fold(true, |fits, at| fits & (self.0[at] <= room.0[at]))
    }
}

/// The most of each resource in a set of amounts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Largest(pub(crate) Sketch);

impl Summary for Largest {
    const EMPTY: Self = Self(Sketch([i16::MIN; RESOURCE_KINDS]));

    #[inline]
    fn merge(self, other: Self) -> Self {
        Self(Sketch(std::array::from_fn(|at| self.0.0[at].max(other.0.0[at]))))
    }
}

/// The least of each resource in a set of amounts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Smallest(pub(crate) Sketch);

impl Summary for Smallest {
    const EMPTY: Self = Self(Sketch([i16::MAX; RESOURCE_KINDS]));

    #[inline]
    fn merge(self, other: Self) -> Self {
        Self(Sketch(std::array::from_fn(|at| self.0.0[at].min(other.0.0[at]))))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_sketch_never_rules_out_what_fits(size in 0..Vector::NO_LIMIT, shift in 0..62, spare in 0..3_i64) {
            let sketch = |figure| Sketch::of(&Vector::from_fn(|_| figure));
            let size = size >> shift;
            prop_assert!(sketch(size).may_fit(&sketch(size + spare)));
            prop_assert!(!sketch(size + size / 100 + 1).may_fit(&sketch(size)));
            prop_assert!(!sketch(size + 1).may_fit(&sketch(-size)));
        }
    }
}
