//! Preemption: plan first, hold the room, give notice, and only then evict.
//!
//! Each goal ([`shares`], [`guarantees`], [`within_queue`]) says who is owed what and who can spare
//! it. The [`plan`] turns that into holds on nodes and notices to victims. A claimant is never
//! raised above what it is owed and a victim never lowered below it, so evictions cannot go in a
//! circle.

mod guarantees;
mod maximums;
mod plan;
mod shares;
mod within_queue;

use std::collections::{BTreeMap, BTreeSet};

use plan::Plan;

use super::Allocator;
use super::asks::AskSlot;
use super::containers::ContainerSlot;
use super::partitions::PartitionId;
use crate::config::PreemptionGoal;
use crate::model::{EndCause, EventKind, HashMap, NodeId, QueueId, Time, Vector};
use crate::protocol::Outbox;

#[derive(Clone, Default)]
pub(super) struct State {
    /// Whether anything has happened since the last plan. If not, the next would find nothing new.
    changed: bool,
    last_plan: Option<Time>,
    next_plan: Option<Time>,
    /// When a starved app or queue will have waited long enough.
    next_timeout: Option<Time>,
    starved_since: HashMap<(shares::Starved, PartitionId), Time>,
    /// When each victim is evicted, in order and by victim.
    evictions: BTreeSet<(Time, ContainerSlot)>,
    deadlines: HashMap<ContainerSlot, Time>,
    /// The victims that only make room under a maximum, and for whom.
    distant: BTreeMap<ContainerSlot, AskSlot>,
}

impl State {
    #[inline]
    pub(super) fn note_change(&mut self) {
        self.changed = true;
    }

    /// Takes a container off the list of victims.
    fn forget(&mut self, victim: ContainerSlot) {
        if let Some(deadline) = self.deadlines.remove(&victim) {
            self.evictions.remove(&(deadline, victim));
        }
    }
}

impl Allocator {
    pub(super) fn preemption_deadline(&self) -> Option<Time> {
        let eviction = self.preemption.evictions.first().map(|&(at, _)| at);
        eviction.into_iter().chain(self.preemption.next_plan).min()
    }

    /// Makes a plan if one is due, and sets the time of the next.
    pub(super) fn plan_preemption(&mut self, out: &mut Outbox) {
        let Some(rules) = self.config.preemption.clone() else {
            self.preemption.next_plan = None;
            return;
        };
        let waits = |id| !self.account(QueueId::ROOT, id).pending.demand(&Vector::ZERO).is_zero();
        let wanted: Vec<_> = self.partition_ids().filter(|&id| waits(id)).collect();
        if wanted.is_empty() {
            self.preemption.starved_since.clear();
            (self.preemption.next_plan, self.preemption.next_timeout) = (None, None);
            return;
        }
        let interval = rules.interval.max(std::time::Duration::from_millis(1));
        let due = |state: &State| {
            let soonest = state.last_plan.map_or(Time::ZERO, |last| last + interval);
            if state.changed { Some(soonest) } else { state.next_timeout.map(|at| at.max(soonest)) }
        };
        if due(&self.preemption).is_some_and(|at| at <= self.now) {
            self.refresh_shares();
            let starved = std::mem::take(&mut self.preemption.starved_since);
            (self.preemption.changed, self.preemption.last_plan, self.preemption.next_timeout) =
                (false, Some(self.now), None);
            for partition in wanted {
                let mut plan = Plan::new(self, partition, &rules);
                match &rules.goal {
                    PreemptionGoal::Shares { min_utilization } => {
                        self.restore_shares(&mut plan, *min_utilization, &starved, out)
                    }
                    PreemptionGoal::Guarantees { dead_zone, per_round, damping, within_queue } => {
                        self.restore_guarantees(&mut plan, (*dead_zone, *per_round, *damping), out);
                        within_queue
                            .iter()
                            .for_each(|rule| self.rebalance_leaves(&mut plan, rule, out));
                    }
                }
            }
        }
        self.preemption.next_plan = due(&self.preemption);
    }

    /// Gives notice to a container and the rest of its gang.
    fn doom(&mut self, victim: ContainerSlot, deadline: Time, out: &mut Outbox) {
        for slot in self.with_gang(victim) {
            if self.containers[slot].stopping.is_none()
                && !std::mem::replace(&mut self.containers[slot].doomed, true)
            {
                self.preemption.deadlines.insert(slot, deadline);
                self.preemption.evictions.insert((deadline, slot));
                let notice = EventKind::Notice { container: self.containers.id(slot), deadline };
                self.tell(self.asks[self.containers[slot].ask].app, notice, out);
            }
        }
    }

    fn with_gang(&self, slot: ContainerSlot) -> Vec<ContainerSlot> {
        self.containers[slot]
            .gang
            .map_or_else(|| vec![slot], |gang| self.containers.listed(self.containers.gang(gang)))
    }

    pub(super) fn evict_overdue(&mut self, out: &mut Outbox) {
        while let Some(&(_, victim)) =
            self.preemption.evictions.first().filter(|&&(at, _)| at <= self.now)
        {
            self.preemption.forget(victim);
            self.preemption.note_change();
            self.stop(victim, EndCause::Preempted, out);
        }
    }

    /// The room that a node will have once its victims are gone and its holds are met.
    fn room_after_evictions(&self, id: NodeId) -> Vector {
        let node = &self.nodes[id];
        let leaving = self.leaving(id).map(|slot| self.asks[self.containers[slot].ask].size);
        let holds = node.claims.iter().filter(|claim| claim.preempts);
        holds.fold(leaving.fold(node.free, |room, size| room + size), |room, hold| {
            room - self.asks[hold.ask].size
        })
    }

    /// The containers of a node that have notice or are stopping.
    fn leaving(&self, node: NodeId) -> impl DoubleEndedIterator<Item = ContainerSlot> {
        let leaves = |&slot: &ContainerSlot| {
            self.containers[slot].doomed || self.containers[slot].stopping.is_some()
        };
        self.containers.iter(&self.nodes[node].roster).filter(leaves)
    }

    /// Withdraws the notices that the remaining holds on a node can do without, oldest victim first.
    pub(super) fn spare_needless(&mut self, node: NodeId, out: &mut Outbox) {
        let holds =
            |this: &Self, node: NodeId| this.nodes[node].claims.iter().any(|claim| claim.preempts);
        let limited = self.nodes[node].claims.iter().any(|claim| {
            let lane =
                super::partitions::Lane { partition: self.nodes[node].partition, borrows: false };
            claim.preempts
                && !self.asks[claim.ask].routes.is_empty()
                && self.broken_limit(claim.ask, lane, 1).is_some()
        });
        let mut room = self.room_after_evictions(node);
        for victim in self.leaving(node).collect::<Vec<_>>() {
            if !self.preemption.deadlines.contains_key(&victim)
                || self.preemption.distant.contains_key(&victim)
            {
                continue;
            }
            let (members, size) =
                (self.with_gang(victim), self.asks[self.containers[victim].ask].size);
            let needed = match members[..] {
                [_] => holds(self, node) && (limited || !size.fits(&room)),
                _ => members.iter().any(|&member| holds(self, self.containers[member].node)),
            };
            if !needed {
                room -= size;
                members.into_iter().for_each(|member| self.spare(member, out));
            }
        }
    }

    fn spare(&mut self, slot: ContainerSlot, out: &mut Outbox) {
        if self.containers[slot].stopping.is_none()
            && std::mem::take(&mut self.containers[slot].doomed)
        {
            self.preemption.forget(slot);
            let spared = EventKind::Spared { container: self.containers.id(slot) };
            self.tell(self.asks[self.containers[slot].ask].app, spared, out);
        }
    }

    /// Drops the holds on a node that could not be met and that no eviction will help any more.
    pub(super) fn drop_hopeless_holds(&mut self, node: NodeId, out: &mut Outbox) {
        for claim in self.nodes[node].claims.clone().into_iter().filter(|claim| claim.preempts) {
            let ask = &self.asks[claim.ask];
            // A gang waits for the last of its nodes.
            let nodes = if ask.batch > 1 { ask.claims.clone() } else { vec![node] };
            if nodes.iter().all(|&node| self.leaving(node).next().is_none())
                && !self.awaits_distant(claim.ask)
            {
                for node in nodes {
                    if self.nodes[node].claims.contains(&claim) {
                        self.drop_claim(node, claim, out);
                    }
                }
            }
        }
    }
}
