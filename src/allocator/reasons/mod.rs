//! Says why an ask waits. It looks at the cluster as it is, never at where the ask is parked, so the answer
//! cannot be stale and a lost wake-up shows.

mod status;

use std::ops::Deref;

use super::cluster::{Cluster, Limit, Obstacle};
use super::ids::{Admission, AskSlot, PartitionMode};
use super::waiting::Waiting;
use crate::model::QueueId;

/// A cluster, to be read. Its shares must be fresh.
pub(crate) struct Reasons<'a> {
    cluster: &'a Cluster,
    /// Only for whom headroom is kept, and for room that the index has yet to learn of.
    waiting: &'a Waiting,
}

impl Deref for Reasons<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

impl<'a> Reasons<'a> {
    pub(crate) fn new(cluster: &'a Cluster, waiting: &'a Waiting) -> Self {
        Self { cluster, waiting }
    }

    /// What keeps a waiting ask from running. Shares must be fresh.
    pub(crate) fn obstacle(&self, slot: AskSlot) -> Obstacle {
        let ask = &self.asks()[slot];
        let app = &self.apps[ask.app];
        if let Some(obstacle) = self.lasting_obstacle(slot) {
            return obstacle;
        }
        let master_excess = || {
            self.master_of(ask.app).and_then(|(partition, size)| {
                self.queues.master_excess(self.basis(), app.user, partition, &size)
            })
        };
        match app.admission {
            Admission::Held(holder) => Obstacle::Held(holder),
            Admission::Inactive => master_excess().map_or(Obstacle::Ready, |excess| {
                Obstacle::MasterLimit { of_user: excess.of_user }
            }),
            _ if app.paused => Obstacle::NotReading,
            _ if !ask.is_master() && self.awaits_master(ask.app) => Obstacle::AwaitingMaster,
            _ => match self.progress.yields_to(slot) {
                Some(claimant) => Obstacle::Yields(claimant),
                None => self.obstacle_to_grant(slot),
            },
        }
    }

    fn obstacle_to_grant(&self, slot: AskSlot) -> Obstacle {
        let ask = &self.asks()[slot];
        let mut scopes = self.scopes(slot, self.locality(slot));
        // An obstacle in a scope that could never serve the ask is not what it waits for.
        scopes.retain(|scope| self.dead_end(slot, *scope, self.locality(slot)).is_none());
        if scopes.is_empty() {
            return Obstacle::Locality;
        }
        scopes.sort_by_key(|scope| (scope.mode.borrows, !scope.any));
        let obstacles = scopes.iter().map(|&scope| {
            if let Some(limit) = self.broken_limit(slot, scope.mode, ask.step()) {
                return Obstacle::Limit(limit, scope.mode);
            }
            let room = self.obstacle_to_room(slot, scope, self.waiting.freed(scope.mode.partition));
            match (room, self.headroom_keeper(slot, scope.mode)) {
                (Obstacle::Ready, Some((queue, other))) => Obstacle::Headroom(queue, other),
                (obstacle, _) => obstacle,
            }
        });
        // Where headroom is kept, for it or from it, that says more than a lack of room elsewhere.
        let rank = |obstacle: &Obstacle| match *obstacle {
            Obstacle::Ready => 0,
            Obstacle::Limit(Limit::Max(queue), mode)
                if self.waiting.headroom_reserved_for(queue, mode.partition) == Some(slot) =>
            {
                1
            }
            Obstacle::Headroom(..) | Obstacle::Limit(Limit::Progress(_), _) => 2,
            _ => 3,
        };
        match obstacles.min_by_key(rank).unwrap_or(Obstacle::Ready) {
            Obstacle::Ready => Obstacle::Ready,
            _ if self.reservations.preempting(slot) > 0 => Obstacle::Preempting,
            Obstacle::NoRoom(_) | Obstacle::Reserved(..) | Obstacle::Gang(_)
                if self.relaxes_at(slot).is_some() =>
            {
                Obstacle::Locality
            }
            obstacle => obstacle,
        }
    }

    /// The queue, in or above a leaf, whose headroom is kept for an ask other than `slot`.
    fn headroom_keeper(&self, slot: AskSlot, mode: PartitionMode) -> Option<(QueueId, AskSlot)> {
        let lineage =
            self.lineage(self.apps[self.asks()[slot].app].queue).filter(|_| !mode.borrows);
        lineage
            .filter_map(|queue| {
                Some((queue, self.waiting.headroom_reserved_for(queue, mode.partition)?))
            })
            .find(|&(_, other)| other != slot)
            .or_else(|| self.reserved_headroom(slot, mode))
    }
}
