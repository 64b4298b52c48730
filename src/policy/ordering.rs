//! The built-in orderings, and the choice of one by a queue's settings.

use std::sync::Arc;

use super::{Child, Policies, Policy, Scale, SortKey};
use crate::config::{PolicyName, Queue};
use crate::model::{Error, Vector};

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

/// A child's key, and the use that it stands for.
#[derive(Clone, Copy)]
pub(crate) struct Rank {
    pub(crate) key: SortKey,
    /// Its share over its weight or, under `capacity`, over its guarantee.
    pub(crate) level: f64,
    /// How far its level rises with its share.
    pub(crate) per_share: f64,
    /// Whether it is below its guarantee. Its key is then no level.
    pub(crate) owed: bool,
}

impl Rank {
    /// That of a child of weight 1 with no guarantee.
    pub(crate) fn plain(level: f64) -> Self {
        Self { key: SortKey::new(WEIGHTED, level), level, per_share: 1.0, owed: false }
    }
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

    /// Whether its keys measure what a child holds, and so can be summed over time.
    pub(crate) fn measures_use(&self) -> bool {
        !matches!(self, Self::Fifo | Self::Custom(_))
    }

    /// What a key of an ordering that [measures use](Self::measures_use) stands for.
    #[inline]
    pub(crate) fn rank(&self, child: &Child<'_>, key: SortKey) -> Rank {
        let entitled = match self {
            Self::Capacity { .. } => {
                child.guarantee.map_or(0.0, |guarantee| child.scale.dominant(guarantee))
            }
            _ => child.weight,
        };
        let per_share = if entitled > 0.0 { entitled.recip() } else { 1.0 };
        let owed = key.tier() == BELOW_GUARANTEE && !matches!(self, Self::Capacity { .. });
        let level = if owed { child.dominant_share() * per_share } else { key.value() };
        Rank { key, level, per_share, owed }
    }

    /// The part of the partition that `size` counts for in its keys.
    #[inline]
    pub(crate) fn share_of(&self, size: &Vector, scale: &Scale) -> f64 {
        match (self, scale.memory()) {
            (Self::Memory, Some(memory)) => scale.part(size, memory),
            _ => scale.dominant(size),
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
