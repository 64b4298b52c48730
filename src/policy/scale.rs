//! Compares amounts of different resources, as parts of one partition's total.

use std::cmp::Ordering;

use crate::config::ResourceRules;
use crate::model::limits::RESOURCE_KINDS;
use crate::model::{MEMORY, ResourceNames, Vector};

/// What one unit of each resource is worth in a partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scale {
    /// One over the total; zero for a resource that is absent or not enforced.
    unit: [f64; RESOURCE_KINDS],
    /// The positions from here on are all zero.
    width: usize,
    /// Where memory stands, if the partition has any.
    memory: Option<usize>,
    names: ResourceNames,
}

impl Scale {
    pub(crate) fn new(total: &Vector, names: &ResourceNames, rules: &ResourceRules) -> Self {
        let mut scale = Self { names: names.clone(), ..Self::default() };
        for (at, name) in names.iter().enumerate() {
            if total[at] > 0 && rules.enforces(name) {
                scale.unit[at] = 1.0 / total[at] as f64;
                scale.width = at + 1;
            }
        }
        scale.memory = names.position(MEMORY).filter(|&at| scale.unit[at] > 0.0);
        scale
    }

    pub(crate) fn memory(&self) -> Option<usize> {
        self.memory
    }

    /// The part of the total that `amount` is, in one resource.
    #[inline]
    pub(crate) fn part(&self, amount: &Vector, at: usize) -> f64 {
        amount[at] as f64 * self.unit[at]
    }

    /// The greatest part that `amount` is of any resource.
    #[inline]
    pub(crate) fn dominant(&self, amount: &Vector) -> f64 {
        let parts = amount.0.iter().zip(&self.unit).take(self.width);
        parts
            .map(|(&figure, unit)| figure as f64 * unit)
            .fold(0.0, |a, b| if b > a { b } else { a })
    }

    /// The resource of which `amount` is the greatest part.
    pub(crate) fn dominant_resource(&self, amount: &Vector) -> usize {
        let counted = (0..self.width).rev().filter(|&at| self.unit[at] > 0.0);
        counted.max_by(|&a, &b| self.part(amount, a).total_cmp(&self.part(amount, b))).unwrap_or(0)
    }

    /// Orders amounts by their greatest part, then by their next greatest, and so on.
    pub(crate) fn compare(&self, a: &Vector, b: &Vector) -> Ordering {
        let ranked = |amount: &Vector| {
            let mut parts: [f64; RESOURCE_KINDS] = std::array::from_fn(|at| self.part(amount, at));
            parts.sort_by(|a, b| b.total_cmp(a));
            parts
        };
        let tied = || ranked(a).partial_cmp(&ranked(b)).unwrap_or(Ordering::Equal);
        self.dominant(a).total_cmp(&self.dominant(b)).then_with(tied)
    }

    pub(super) fn figure(&self, amount: &Vector, resource: &str) -> u64 {
        self.names.position(resource).map_or(0, |at| amount[at].max(0) as u64)
    }
}
