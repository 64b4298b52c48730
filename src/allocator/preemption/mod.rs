//! Preemption: plan first, reserve the room, give notice, and only then evict.
//!
//! Each goal ([`shares`], [`guarantees`], [`within_queue`]) says who is owed what and who can spare
//! it. The [`plan`] turns that into nodes and victims, and only reads. A claimant is never
//! raised above what it is owed and a victim never lowered below it, so evictions cannot go in a
//! circle.

mod guarantees;
mod maximums;
mod plan;
mod shares;
mod within_queue;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use guarantees::{Ideals, OwedGuarantee, fill_of_leaf};
pub(crate) use plan::{Draft, Party, Plan, Terms, plan_grant};
use shares::Starved;
pub(crate) use shares::{ByPriority, OwedShare, Starvation, apps_by_leaf};
pub(crate) use within_queue::is_contested;

use super::cluster::Cluster;
use super::containers::ContainerSlot;
use super::ids::{AskSlot, PartitionId, PartitionMode};
use crate::model::{HashMap, NodeId, QueueId, Time, Vector};

/// The victims that have notice, and when the next plan is due.
#[derive(Clone, Default)]
pub(crate) struct Preemption {
    /// Whether anything has happened since the last plan. If not, the next would find nothing new.
    changed: bool,
    last_plan: Option<Time>,
    next_plan: Option<Time>,
    /// When a starved app or queue will have waited long enough.
    next_timeout: Option<Time>,
    starved_since: HashMap<(Starved, PartitionId), Time>,
    /// When each victim is evicted, in order and by victim.
    evictions: BTreeSet<(Time, ContainerSlot)>,
    deadlines: HashMap<ContainerSlot, Time>,
    /// The victims that only make room under a maximum, and for whom.
    distant: BTreeMap<ContainerSlot, AskSlot>,
}

/// One round of planning.
pub(crate) struct Round {
    pub(crate) rules: crate::config::Preemption,
    /// Those in which anything waits.
    pub(crate) partitions: Vec<PartitionId>,
    /// Who was starved at the last round, and since when.
    starved_since: HashMap<(Starved, PartitionId), Time>,
}

impl Preemption {
    #[inline]
    pub(crate) fn note_change(&mut self) {
        self.changed = true;
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.evictions.first().map(|&(at, _)| at).into_iter().chain(self.next_plan).min()
    }

    /// Starts a round if one is due, and sets the time of the next.
    pub(crate) fn begin_round(&mut self, cluster: &Cluster) -> Option<Round> {
        self.next_plan = None;
        let rules = cluster.cx.config.preemption.as_ref()?;
        let waits =
            |id| !cluster.account(QueueId::ROOT, id).pending.demand(&Vector::ZERO).is_zero();
        let partitions: Vec<_> = cluster.partition_ids().filter(|&id| waits(id)).collect();
        if partitions.is_empty() {
            self.starved_since.clear();
            self.next_timeout = None;
            return None;
        }
        self.plan_next_round(rules);
        self.next_plan.filter(|&at| at <= cluster.cx.now)?;
        (self.changed, self.last_plan, self.next_timeout) = (false, Some(cluster.cx.now), None);
        Some(Round {
            rules: rules.clone(),
            partitions,
            starved_since: std::mem::take(&mut self.starved_since),
        })
    }

    pub(crate) fn plan_next_round(&mut self, rules: &crate::config::Preemption) {
        let interval = rules.interval.max(Duration::from_millis(1));
        let soonest = self.last_plan.map_or(Time::ZERO, |last| last + interval);
        self.next_plan =
            if self.changed { Some(soonest) } else { self.next_timeout.map(|at| at.max(soonest)) };
    }

    pub(crate) fn add_victim(&mut self, victim: ContainerSlot, deadline: Time) {
        self.deadlines.insert(victim, deadline);
        self.evictions.insert((deadline, victim));
    }

    /// Notes a victim that only makes room under a maximum. It keeps its notice for as long as the claimant
    /// has a node reserved, and the reservation lasts until the victim has gone.
    pub(crate) fn add_distant(&mut self, victim: ContainerSlot, claimant: AskSlot) {
        self.distant.insert(victim, claimant);
    }

    /// Those victims, each with its claimant.
    pub(crate) fn distant(&self) -> &BTreeMap<ContainerSlot, AskSlot> {
        &self.distant
    }

    /// Forgets an ask's distant victims, and gives them.
    pub(crate) fn take_distant(&mut self, ask: AskSlot) -> Vec<ContainerSlot> {
        self.distant
            .extract_if(.., |_, claimant| *claimant == ask)
            .map(|(victim, _)| victim)
            .collect()
    }

    /// Takes a container off the list of victims.
    pub(crate) fn forget(&mut self, victim: ContainerSlot) {
        if let Some(deadline) = self.deadlines.remove(&victim) {
            self.evictions.remove(&(deadline, victim));
        }
    }

    /// Forgets a victim that has ended. Gives its claimant, if it was a distant one.
    pub(crate) fn forget_ended(&mut self, victim: ContainerSlot) -> Option<AskSlot> {
        self.forget(victim);
        self.distant.remove(&victim)
    }

    /// The next victim whose notice has run out.
    pub(crate) fn take_due(&mut self, now: Time) -> Option<ContainerSlot> {
        let &(_, victim) = self.evictions.first().filter(|&&(at, _)| at <= now)?;
        self.forget(victim);
        self.note_change();
        Some(victim)
    }

    /// The victims on a node that its remaining reservations can do without, the oldest first.
    pub(crate) fn needless_victims(&self, cluster: &Cluster, node: NodeId) -> Vec<ContainerSlot> {
        let preempts =
            |node| cluster.reservations.on(node).iter().filter(|reservation| reservation.preempts);
        let mode = PartitionMode::own(cluster.nodes[node].partition);
        let limited = preempts(node).any(|reservation| {
            !cluster.asks()[reservation.ask].scopes.is_empty()
                && cluster.broken_limit(reservation.ask, mode, 1).is_some()
        });
        let (mut room, mut needless) = (room_after_evictions(cluster, node), Vec::new());
        for victim in leaving(cluster, node) {
            if !self.deadlines.contains_key(&victim)
                || self.distant.contains_key(&victim)
                || needless.contains(&victim)
            {
                continue;
            }
            let (members, size) =
                (with_gang(cluster, victim), cluster.asks()[cluster.containers()[victim].ask].size);
            let needed = match members[..] {
                [_] => preempts(node).next().is_some() && (limited || !size.fits(&room)),
                _ => members
                    .iter()
                    .any(|&member| preempts(cluster.containers()[member].node).next().is_some()),
            };
            if !needed {
                room -= size;
                needless.extend(members);
            }
        }
        needless
    }

    /// Whether an ask still waits for a victim to go, on one of these nodes or under a maximum.
    pub(crate) fn awaits_victim(&self, cluster: &Cluster, ask: AskSlot, nodes: &[NodeId]) -> bool {
        nodes.iter().any(|&node| leaving(cluster, node).next().is_some())
            || self.distant.values().any(|&claimant| claimant == ask)
    }
}

pub(crate) fn with_gang(cluster: &Cluster, slot: ContainerSlot) -> Vec<ContainerSlot> {
    cluster.containers()[slot].gang.map_or_else(
        || vec![slot],
        |gang| cluster.containers().listed(cluster.containers().gang(gang)),
    )
}

/// The room that a node will have once its victims are gone and its holds are met.
fn room_after_evictions(cluster: &Cluster, id: NodeId) -> Vector {
    let node = &cluster.nodes[id];
    let leaving =
        leaving(cluster, id).map(|slot| cluster.asks()[cluster.containers()[slot].ask].size);
    let holds = cluster.reservations.on(id).iter().filter(|reservation| reservation.preempts);
    holds.fold(leaving.fold(node.free, |room, size| room + size), |room, hold| {
        room - cluster.asks()[hold.ask].size
    })
}

/// The containers of a node that have notice or are stopping.
fn leaving(cluster: &Cluster, node: NodeId) -> impl DoubleEndedIterator<Item = ContainerSlot> {
    let leaves = |&slot: &ContainerSlot| {
        cluster.containers()[slot].has_notice || cluster.containers()[slot].stopping.is_some()
    };
    cluster.containers().iter(&cluster.nodes[node].container_list).filter(leaves)
}
