//! Turns guarantees and maximums as they are written into figures for a cluster of a given size.

use crate::config::{Amount, Config, Portion, Queue};
use crate::model::{ResourceNames, Vector};

/// One partition of a cluster.
pub(crate) struct Partition<'a> {
    pub(crate) config: &'a Config,
    pub(crate) names: &'a ResourceNames,
    /// Empty for the unlabelled partition.
    pub(crate) label: &'a str,
    pub(crate) total: Vector,
}

/// A queue's guarantee and maximum in one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bounds {
    pub(crate) guarantee: Vector,
    /// Its own maximum, [`Vector::NO_LIMIT`] where it has none. Its ancestors' also apply.
    pub(crate) max: Vector,
    /// The part of the partition that it is guaranteed, from 0 to 1, even while that is empty.
    pub(crate) fraction: f64,
}

/// A child whose bounds are wanted.
#[derive(Clone, Copy)]
pub(crate) struct Sibling<'a> {
    pub(crate) queue: &'a Queue,
    pub(crate) dynamic: bool,
}

/// The most apps that a queue takes; more are rejected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct AppCaps {
    pub(crate) queue: Option<u64>,
    pub(crate) per_user: Option<u64>,
}

impl Partition<'_> {
    pub(crate) fn root(&self) -> Bounds {
        let max = self.figures(&self.config.root.max, Vector::NO_LIMIT);
        Bounds { guarantee: self.total, max, fraction: 1.0 }
    }

    /// The bounds of all children of one queue: declared ones first, then the others by age.
    pub(crate) fn children(
        &self,
        _parent: (&Queue, &Bounds),
        children: &[Sibling<'_>],
    ) -> Vec<Bounds> {
        let bounds = |child: &Sibling<'_>| Bounds {
            guarantee: self.figures(&child.queue.guarantee, 0),
            max: self.figures(&child.queue.max, Vector::NO_LIMIT),
            fraction: 0.0,
        };
        children.iter().map(bounds).collect()
    }

    fn figures(&self, amount: &Amount, unset: i64) -> Vector {
        let mut figures = Vector::from_fn(|_| unset);
        for (at, name) in self.names.iter().enumerate() {
            if let Some(Portion::Absolute(figure)) = amount.portion(name) {
                figures[at] = figure as i64;
            }
        }
        figures
    }
}

/// Whether a child's bounds neither depend on its siblings nor change theirs, so that it can come
/// and go alone.
pub(crate) fn stands_alone(child: &Queue) -> bool {
    child.guarantee == Amount::default() && child.partitions.is_empty()
}

/// `fraction` is the queue's greatest [`Bounds::fraction`] over the partitions.
pub(crate) fn app_caps(_config: &Config, queue: &Queue, _leaf: bool, _fraction: f64) -> AppCaps {
    AppCaps { queue: queue.max_apps, per_user: None }
}
