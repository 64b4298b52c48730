//! Plans the room for a gang or for the overdue ask, and says who may use it meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use super::Cluster;
use crate::allocator::ids::{AskSlot, NodeScope};
use crate::allocator::index::Sketch;
use crate::allocator::reservations::{GangReservation, OverduePlan};
use crate::model::{HashMap, NodeId, Vector};

/// The least time for which a plan is given a chance.
const LEAST_TRIAL: Duration = Duration::from_secs(1);

impl Cluster {
    /// `None` if the gang would not fit even if every task ended.
    pub(crate) fn plan_gang_reservation(
        &self,
        slot: AskSlot,
        scope: NodeScope,
    ) -> Option<GangReservation> {
        let ask = &self.asks()[slot];
        let partition = &self.partitions()[scope.mode.partition];
        let suits = |node: &NodeId| self.matches(slot, scope, self.locality(slot), *node);
        let mut gang_reservation = GangReservation {
            ask: slot,
            scope,
            start: Some(self.cx.now),
            provisional: !self.cx.config.hadoop_rules
                && self.reservations.overdue_nodes(slot).is_none()
                && !Sketch::of(&self.least_part_of(&ask.size))
                    .may_fit(&partition.open.top().summary.most),
            size: ask.size,
            free: HashMap::default(),
            spare: -i128::from(ask.step()),
        };

        for node in partition.open_for(&ask.size).filter(suits) {
            gang_reservation.set(node, self.nodes[node].free);
        }
        let overdue = self.reservations.overdue_nodes(slot);
        for &(end, container) in partition.endings.iter().take_while(|_| overdue.is_none()) {
            if gang_reservation.spare >= 0 && gang_reservation.start < Some(end) {
                break;
            }
            let container = &self.containers()[container];
            if suits(&container.node) {
                let free = gang_reservation
                    .free
                    .get(&container.node)
                    .unwrap_or(&self.nodes[container.node].free);
                gang_reservation.set(container.node, *free + self.asks()[container.ask].size);
                gang_reservation.start = gang_reservation.start.max(Some(end));
            }
        }
        if gang_reservation.spare < 0 {
            // Estimates do not tell, so wait for the emptiest nodes to run dry.
            gang_reservation.start = None;
            let all = partition.nodes.iter().take_while(|_| overdue.is_none());
            let nodes = all
                .chain(overdue.into_iter().flat_map(|nodes| nodes.keys()))
                .copied()
                .filter(suits);
            let mut nodes: BinaryHeap<_> =
                nodes.map(|node| Reverse((self.nodes[node].fullness().to_bits(), node))).collect();
            while gang_reservation.spare < 0 {
                let Reverse((_, node)) = nodes.pop()?;
                // What members will leave over may be held already, so only its free part counts.
                let entry = &self.nodes[node];
                let room = entry.room - entry.masters;
                let members =
                    ask.size.count_in(&overdue.map_or(room, |nodes| room.least(&nodes[&node])));
                gang_reservation.set(node, ask.size.times(members).greatest(&entry.free));
            }
            // The chosen nodes may never run dry, so nothing that is free now is given away.
            gang_reservation.spare = 0;
        }
        Some(gang_reservation)
    }

    /// The gang reservation that a container of an ask on a node would cut into, if any.
    #[inline]
    pub(crate) fn gang_reservation_against(
        &self,
        slot: AskSlot,
        node: NodeId,
    ) -> Option<&GangReservation> {
        let gang_reservation = self.reservations.gang_reservation(self.nodes[node].partition)?;
        let in_time = gang_reservation
            .start
            .is_some_and(|start| self.asks()[slot].expected_end(self.cx.now) <= start);
        (gang_reservation.ask != slot && !in_time && gang_reservation.free.contains_key(&node))
            .then_some(gang_reservation)
    }

    pub(crate) fn gang_reservation_allows(&self, slot: AskSlot, node: NodeId) -> bool {
        self.gang_reservation_against(slot, node).is_none_or(|gang_reservation| {
            let (free, size) = (gang_reservation.free[&node], gang_reservation.size);
            i128::from(size.count_in(&free) - size.count_in(&(free - self.asks()[slot].size)))
                <= gang_reservation.spare.max(0)
        })
    }

    /// A container that has outlasted the later half of an ask's wait may never end, so no plan counts on it.
    /// `None` if containers that may never end are in the way.
    pub(crate) fn plan_overdue(&self, slot: AskSlot, scope: NodeScope) -> Option<OverduePlan> {
        let ask = &self.asks()[slot];
        let waited = self.cx.now - ask.waiting_since;
        let cutoff = ask.waiting_since + waited / 2;
        let (mut on_nodes, mut in_queues) =
            (HashMap::<_, Vector>::default(), HashMap::<_, Vector>::default());
        for container in self.containers().all().filter(|container| container.started < cutoff) {
            let (running, partition) =
                (&self.asks()[container.ask], self.nodes[container.node].partition);
            *on_nodes.entry(container.node).or_default() += running.size;
            for queue in self
                .lineage(self.apps[running.app].queue)
                .filter(|&id| self.queues.has_maximum(id, partition))
            {
                *in_queues.entry((queue, partition)).or_default() += running.size;
            }
        }
        let under = |id| {
            let held = |partition| in_queues.get(&(id, partition)).copied().unwrap_or_default();
            ask.size.times(ask.step()).fits(&self.queues.headroom_beside(
                self.basis(),
                id,
                scope.mode,
                held,
            ))
        };
        if !self.lineage(self.apps[ask.app].queue).all(under) {
            return None;
        }
        let guard = self.master_guard(slot, scope.mode.partition);
        let usable = |&node: &NodeId| {
            self.matches(slot, scope, self.locality(slot), node)
                && self.objection(&guard, slot, node).is_none()
        };
        let mut candidates: Vec<_> = self.nodes_of(slot, scope).filter(usable).collect();
        candidates.sort_by_cached_key(|&id| {
            (!self.could_hold(id, &ask.size), self.nodes[id].fullness().to_bits())
        });
        let (mut nodes, mut places) = (BTreeMap::new(), 0_u64);
        for node in candidates {
            let free = self.nodes[node].room - on_nodes.get(&node).copied().unwrap_or_default();
            if places < ask.step() && ask.size.fits(&free) {
                places = places.saturating_add(ask.size.count_in(&free));
                nodes.insert(node, free);
            }
        }
        let until = self.cx.now + waited.max(LEAST_TRIAL);
        (places >= ask.step()).then_some(OverduePlan { ask: slot, scope, nodes, until })
    }
}
