//! The setters of [`Preemption`].

use std::time::Duration;

use crate::config::{Preemption, PreemptionGoal, WithinQueue};

impl Preemption {
    /// Restores guarantees and fair shares, in queues that set a timeout for them, while the
    /// cluster is fuller than `min_utilization` (0 to 1).
    pub fn for_shares(min_utilization: f64) -> Self {
        Self::new(PreemptionGoal::Shares { min_utilization })
    }

    /// Restores guarantees. It spares a queue that is within `dead_zone` of its own; one plan
    /// evicts at most `per_round` of the cluster and `damping` of a queue's excess (each 0 to 1).
    pub fn for_guarantees(dead_zone: f64, per_round: f64, damping: f64) -> Self {
        Self::new(PreemptionGoal::Guarantees { dead_zone, per_round, damping, within_queue: None })
    }

    fn new(goal: PreemptionGoal) -> Self {
        let (interval, notice) = (Duration::from_secs(3), Duration::from_secs(15));
        Self { interval, notice, masters: false, goal }
    }

    /// The time between plans. The default is 3 seconds.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// The time from a victim's notice to its end. The default is 15 seconds.
    pub fn notice(self, notice: Duration) -> Self {
        Self { notice, ..self }
    }

    /// Lets a master be a victim when nothing else will do.
    pub fn masters(self, masters: bool) -> Self {
        Self { masters, ..self }
    }

    /// With [`for_guarantees`](Self::for_guarantees), also evicts by user limit and priority inside
    /// a leaf that uses `min_use` of its guarantee, at most `per_round` of that guarantee a plan.
    /// [`for_shares`](Self::for_shares) always evens out the apps of a leaf, and ignores this.
    pub fn within_queue(mut self, min_use: f64, per_round: f64, priority_first: bool) -> Self {
        if let PreemptionGoal::Guarantees { within_queue, .. } = &mut self.goal {
            *within_queue = Some(WithinQueue { min_use, per_round, priority_first });
        }
        self
    }
}
