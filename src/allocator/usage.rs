//! Figures that apps and queues both keep: what they wait for, and what they have used.

use std::time::Duration;

use crate::model::limits::RESOURCE_KINDS;
use crate::model::record::{Fact, PastUse, UseOf};
use crate::model::{Name, Time, Vector};

/// The sum of what asks wait for. It is wide because an ask's count has no limit.
#[derive(Clone, Default)]
pub(crate) struct Pending(Option<Box<[i128; RESOURCE_KINDS]>>);

impl Pending {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn add(&mut self, size: &Vector, count: i128) {
        let sums = self.0.get_or_insert_default();
        for (sum, figure) in sums.iter_mut().zip(size.0).filter(|&(_, figure)| figure != 0) {
            *sum += i128::from(figure) * count;
        }
    }

    /// What is waited for on top of `used`, or no limit if that is more.
    pub(crate) fn demand(&self, used: &Vector) -> Vector {
        let Some(sums) = &self.0 else { return *used };
        Vector::from_fn(|at| (sums[at] + i128::from(used[at])).min(Vector::NO_LIMIT.into()) as i64)
    }
}

/// Records hold a mean as a whole number of these parts.
const RECORDED_PARTS: f64 = 1e12;

/// Keys that depend on the time are worked out again, and a change is recorded, at most this many
/// times in each half-life.
pub(crate) const STEPS: u32 = 64;

/// The mean of a dominant share over all past time, weighted towards the present.
#[derive(Clone, Copy, Default)]
pub(crate) struct History {
    pub(crate) mean: f64,
    pub(crate) at: Time,
    pub(crate) recorded: Time,
}

impl History {
    /// The mean at `now`, if the share has been `share` since it was last brought up to date.
    pub(crate) fn mean(&self, now: Time, half_life: Duration, share: f64) -> f64 {
        let kept = 0.5_f64.powf((now - self.at).as_secs_f64() / half_life.as_secs_f64().max(1e-3));
        self.mean * kept + share * (1.0 - kept)
    }

    /// True if it is time for a record.
    pub(crate) fn advance(&mut self, now: Time, half_life: Option<Duration>, share: f64) -> bool {
        self.mean = half_life.map_or(0.0, |half_life| self.mean(now, half_life, share));
        self.at = now;
        let due = half_life.is_some_and(|half_life| now - self.recorded > half_life / STEPS);
        if due {
            self.recorded = now;
        }
        due
    }

    pub(crate) fn fact(&self, of: UseOf, label: Name) -> Fact {
        let past = PastUse { parts: (self.mean * RECORDED_PARTS) as u64, at: self.at };
        Fact::PastUse(of, label, Some(past))
    }
}

impl From<&PastUse> for History {
    fn from(past: &PastUse) -> Self {
        Self { mean: past.parts as f64 / RECORDED_PARTS, at: past.at, recorded: past.at }
    }
}
