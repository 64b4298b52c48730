//! Past use, which counts against the children of a queue that has a half-life.

use std::time::Duration;

use super::Allocator;
use super::apps::AppSlot;
use super::partitions::PartitionId;
use crate::model::{QueueId, Time};

/// Keys that depend on the time are worked out again this many times in each half-life.
const STEPS: u32 = 64;

/// The mean of a dominant share over all past time, weighted towards the present.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    mean: f64,
    at: Time,
}

impl History {
    /// The mean at `now`, if the share has been `share` since it was last brought up to date.
    pub(super) fn mean(&self, now: Time, half_life: Duration, share: f64) -> f64 {
        let kept = 0.5_f64.powf((now - self.at).as_secs_f64() / half_life.as_secs_f64().max(1e-3));
        self.mean * kept + share * (1.0 - kept)
    }

    fn advance(&mut self, now: Time, half_life: Option<Duration>, share: f64) {
        *self = Self {
            mean: half_life.map_or(0.0, |half_life| self.mean(now, half_life, share)),
            at: now,
        };
    }
}

impl Allocator {
    /// Brings an app's history up to date, before its use changes.
    pub(super) fn age_app(&mut self, app: AppSlot, partition: PartitionId) {
        let half_life = self.queues[self.apps[app].queue].settings.half_life;
        let seat = self.apps[app].seat_mut(partition);
        seat.history.advance(
            self.now,
            half_life,
            self.partitions[partition.index()].scale.dominant(&seat.used),
        );
    }

    /// The same for a leaf and the queues above it.
    pub(super) fn age_queues(&mut self, leaf: QueueId, partition: PartitionId) {
        let mut queue = leaf;
        while let Some(parent) = self.queues[queue].parent {
            let half_life = self.queues[parent].settings.half_life;
            let account = &mut self.queues[queue].accounts[partition.index()];
            account.history.advance(
                self.now,
                half_life,
                self.partitions[partition.index()].scale.dominant(&account.used),
            );
            queue = parent;
        }
    }

    /// Works out all keys again if time alone has changed them enough to matter.
    pub(super) fn age_keys(&mut self) {
        if self
            .features
            .history
            .is_some_and(|half_life| self.now - self.stale.aged > half_life / STEPS)
        {
            self.stale.aged = self.now;
            self.touch_all();
        }
    }
}
