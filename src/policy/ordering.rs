//! The built-in orderings, and the choice of one by a queue's settings.

use std::sync::Arc;

use super::{Child, Policies, Policy, SortKey};
use crate::config::{PolicyName, Queue};
use crate::model::Error;

/// How one queue orders its children.
#[derive(Clone)]
pub(crate) enum Ordering {
    Fifo,
    /// By memory alone, or as `Dominant` where there is none.
    Memory,
    Dominant,
    /// By use over guarantee.
    Capacity {
        by_priority: bool,
    },
    Custom(Arc<dyn Policy>),
}

/// The tiers of the fair orderings.
const BELOW_GUARANTEE: u32 = 0;
const WEIGHTED: u32 = 1;
const WEIGHTLESS: u32 = 2;

impl Ordering {
    pub(crate) fn of(queue: &Queue, path: &str, policies: &Policies) -> Result<Self, Error> {
        Ok(match queue.policy.as_ref().unwrap_or(&PolicyName::DrfActive) {
            PolicyName::Fifo => Self::Fifo,
            PolicyName::Fair | PolicyName::FairActive => Self::Memory,
            PolicyName::Drf | PolicyName::DrfActive | PolicyName::Hdrf => Self::Dominant,
            PolicyName::Capacity => Self::Capacity { by_priority: queue.order_by_priority },
            PolicyName::Custom(name) => match policies.0.get(name) {
                Some(policy) => Self::Custom(Arc::clone(policy)),
                None => {
                    let text = format!(
                        "{path} has the policy {name:?}, which is neither built in nor registered"
                    );
                    return Err(Error::Invalid(text));
                }
            },
        })
    }

    /// Whether it serves a child that is below its guarantee by how much of its demand is met.
    pub(crate) fn reads_demand(&self) -> bool {
        matches!(self, Self::Memory | Self::Dominant)
    }

    #[inline]
    pub(crate) fn key(&self, child: &Child<'_>) -> SortKey {
        match (self, child.scale.memory()) {
            (Self::Fifo, _) => SortKey::by_priority(child.priority, child.arrival),
            (Self::Memory, Some(memory)) => {
                let by_weight = || weighted(child, child.scale.part(child.used, memory));
                below_guarantee(child, || memory).unwrap_or_else(by_weight)
            }
            (Self::Memory | Self::Dominant, _) => {
                below_guarantee(child, || dominant_resource(child))
                    .unwrap_or_else(|| weighted(child, child.dominant_share()))
            }
            (Self::Capacity { by_priority }, _) => capacity(child, *by_priority),
            (Self::Custom(policy), _) => policy.key(child),
        }
    }

    /// The key of a child of an `hdrf` queue, whose dominant share is given.
    pub(crate) fn hierarchical_key(child: &Child<'_>, share: f64) -> SortKey {
        below_guarantee(child, || dominant_resource(child))
            .unwrap_or_else(|| weighted(child, share))
    }
}

/// A child that holds nothing is judged by the resource that it is guaranteed most of.
fn dominant_resource(child: &Child<'_>) -> usize {
    let idle = child.guarantee.filter(|_| child.used.is_zero());
    child.scale.dominant_resource(idle.unwrap_or(child.used))
}

#[inline]
fn below_guarantee(child: &Child<'_>, resource: impl FnOnce() -> usize) -> Option<SortKey> {
    let guarantee = child.guarantee?;
    let at = resource();
    let owed = guarantee[at].min(child.demand.unwrap_or(guarantee)[at]);
    (child.used[at] < owed)
        .then(|| SortKey::new(BELOW_GUARANTEE, child.used[at] as f64 / owed as f64))
}

#[inline]
fn weighted(child: &Child<'_>, share: f64) -> SortKey {
    if child.weight > 0.0 {
        SortKey::new(WEIGHTED, (share + child.past) / child.weight)
    } else {
        SortKey::new(WEIGHTLESS, share + child.past)
    }
}

/// Children with a guarantee come first. By priority, those below theirs then precede those past
/// it, and priority decides within each group.
fn capacity(child: &Child<'_>, by_priority: bool) -> SortKey {
    const PRIORITY_BITS: u32 = 30;
    let guaranteed = child.guarantee.map_or(0.0, |guarantee| child.scale.dominant(guarantee));
    let share = child.dominant_share() + child.past;
    let fill = if guaranteed > 0.0 { share / guaranteed } else { share };
    let mut tier = u32::from(guaranteed == 0.0) << (PRIORITY_BITS + 1);
    if by_priority {
        let highest = (1 << (PRIORITY_BITS - 1)) - 1;
        tier |= u32::from(fill >= 1.0) << PRIORITY_BITS;
        tier |= (highest - child.priority.clamp(-highest, highest)) as u32;
    }
    SortKey::new(tier, fill)
}
