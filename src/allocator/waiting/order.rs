//! The scheduling order. Each queue keeps a ready queue of its children that have something ready, and
//! each app one of its routes. The next ask is found by following the head of each from root.

use std::time::Duration;

use super::priorities::user_of;
use super::virtual_time::{Children, Clock, Standing, first};
use super::{Route, RouteSlot, Waiting};
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::{AppSlot, AskSlot, Lane, PartitionId};
use crate::allocator::index::Slot;
use crate::model::{QueueId, Vector};
use crate::policy::SortKey;

/// One queue in one lane.
#[derive(Clone, Default)]
pub(super) struct Line {
    pub(crate) children: Children,
    /// The classes that its own limits rule out for now.
    pub(crate) hidden: u64,
}

impl Waiting {
    /// The most deserving route of a lane that is not known to be blocked, by the keys as last published.
    #[inline]
    pub(crate) fn next_route(&mut self, lane: Lane) -> Option<RouteSlot> {
        let mut wanted = !self.partitions[lane.partition.index()].classes[lane.side()].hidden;
        let mut id = QueueId::ROOT;
        let mut child = loop {
            let queue = &mut self.queues[id];
            let entry = &mut queue.entries[lane.partition.index()];
            let line = &entry.lines[lane.side()];
            wanted &= !line.hidden;
            let child = match queue.timed {
                true => entry.clock.choose(&line.children, wanted)?,
                false => first(&line.children, wanted)?.1,
            };
            if queue.leaf {
                break child;
            }
            id = QueueId(child);
        };
        if let Some(user) = user_of(child) {
            let group = self.groups.get_mut(&(user, lane.partition))?;
            child = group.clock.choose(&group.apps[lane.side()], wanted)?;
        }
        self.descents += 1;
        self.first_route(AppSlot::new(child), lane, wanted)
    }

    /// The same, with all that the policies of the whole tree have to say.
    #[inline]
    pub(crate) fn next_in_order(&mut self, cluster: &Cluster, lane: Lane) -> Option<RouteSlot> {
        if cluster.queues.features().hdrf {
            self.weigh_hierarchy(cluster, lane);
        }
        let route = self.next_route(lane)?;
        if self.partitions.len() == 1 {
            return Some(route);
        }
        Some(
            self.needier_lane(cluster, route)
                .and_then(|other| self.next_route(other))
                .unwrap_or(route),
        )
    }

    /// An app's first ready route of a `wanted` class.
    #[inline]
    fn first_route(&self, app: AppSlot, lane: Lane, wanted: u64) -> Option<RouteSlot> {
        let routes = &self.app(app).entry(lane.partition)?.routes[lane.side()];
        if routes.top().summary & !wanted == 0 {
            return Some(RouteSlot::new(routes.top().item));
        }
        routes
            .search(|classes| classes & wanted != 0, |_| true, usize::MAX, &mut 0)
            .map(RouteSlot::new)
    }

    /// The ask with the lowest keys below a queue, of those that are not known to be blocked.
    fn first_ask_below(&self, cluster: &Cluster, top: QueueId, lane: Lane) -> Option<AskSlot> {
        let line = |id| &self.entry(id, lane.partition).lines[lane.side()];
        let hidden = self.partitions[lane.partition.index()].classes[lane.side()].hidden;
        let mut wanted = !cluster.lineage(top).fold(hidden, |hidden, id| hidden | line(id).hidden);
        let (mut id, mut child) = (top, first(&line(top).children, wanted)?.1);
        while !self.queues[id].leaf {
            id = QueueId(child);
            wanted &= !line(id).hidden;
            child = first(&line(id).children, wanted)?.1;
        }
        if let Some(user) = user_of(child) {
            child = first(&self.groups.get(&(user, lane.partition))?.apps[lane.side()], wanted)?.1;
        }
        Some(self.routes[self.first_route(AppSlot::new(child), lane, wanted)?].ask)
    }

    /// Partitions are served one after another, so the first would take all that comes free under a
    /// maximum that they share. This is a lane in which an ask has a better claim to that than `route`.
    fn needier_lane(&self, cluster: &Cluster, route: RouteSlot) -> Option<Lane> {
        let Route { ask, way, .. } = self.routes[route];
        let mut queues = cluster
            .lineage(cluster.apps[cluster.asks()[ask].app].queue)
            .filter(|_| !way.lane.borrows);
        queues.find_map(|id| {
            let overall = cluster.queues[id].overall.as_ref()?;
            let others = cluster.partition_ids().filter(|&own| own != way.lane.partition);
            others.map(Lane::own).find(|&lane| {
                self.first_ask_below(cluster, id, lane).is_some_and(|rival| {
                    outranks_under(
                        cluster,
                        &overall.max,
                        (rival, lane.partition),
                        (ask, way.lane.partition),
                    )
                })
            })
        })
    }

    /// Whether an app has the lowest key at every level, even among those whose asks are hidden.
    pub(crate) fn is_first(&self, cluster: &Cluster, slot: AppSlot, lane: Lane) -> bool {
        let (app, side) = (&cluster.apps[slot], lane.side());
        let Some(mut standing) = self.app(slot).entry(lane.partition).map(|entry| &entry.standing)
        else {
            return false;
        };
        cluster.lineage(app.queue).all(|id| {
            let queue = self.entry(id, lane.partition);
            let (children, position) = (&queue.lines[side].children, standing.positions[side]);
            standing = &queue.standing;
            !app.grouped
                && children.get(position).is_some_and(|entry| entry.key == children.top().key)
        })
    }

    /// Whether it is right that others in a lane go before an ask for now. A setting may put them ahead: a
    /// higher priority, a guarantee, a weight above zero, or `fifo`. Or the ask's app or queue has had
    /// more than its due, by more than it would use in `slack`.
    pub(crate) fn is_outranked(
        &self,
        cluster: &Cluster,
        slot: AskSlot,
        lane: Lane,
        slack: Duration,
    ) -> bool {
        let ask = &cluster.asks()[slot];
        let (side, app) = (lane.side(), &cluster.apps[ask.app]);
        let tier = |key: u128| SortKey::unpacked(key).tier();
        // Masters alone may be more than is due, and they only end once their tasks have run. So in the end
        // not even a setting holds those tasks back.
        let behind = |children: &Children,
                      clock: Option<&Clock>,
                      standing: &Standing,
                      only_masters: bool| {
            let (top, entry) = (children.top().key, children.get(standing.positions[side]));
            entry.is_some_and(|entry| match clock {
                Some(_) if only_masters && slack == Duration::MAX => false,
                Some(clock) => {
                    tier(top) < tier(entry.key)
                        || !only_masters
                            && standing.is_ahead(children, side, clock, cluster.cx.now, slack)
                }
                None => top >> 32 < entry.key >> 32,
            })
        };
        let Some((seat, entry)) =
            app.seat(lane.partition).zip(self.app(ask.app).entry(lane.partition))
        else {
            return false;
        };
        let (mut standing, mut only_masters) =
            (&entry.standing, !seat.used.is_zero() && seat.used == seat.master);
        let mut outranked = tier(entry.routes[side].top().key) < tier(ask.key());
        if let Some(group) = self.groups.get(&(app.user, lane.partition)) {
            outranked |= behind(&group.apps[side], Some(&group.clock), standing, only_masters);
            standing = &group.standing;
        }
        for id in cluster.lineage(app.queue) {
            let (queue, account) =
                (self.entry(id, lane.partition), cluster.account(id, lane.partition));
            let clock = self.queues[id].timed.then_some(&queue.clock);
            outranked |= behind(&queue.lines[side].children, clock, standing, only_masters);
            standing = &queue.standing;
            only_masters |= !account.used.is_zero() && account.used == account.held_by_masters;
        }
        outranked
    }
}

/// Compares two asks where their queues part: a guarantee first, then the lower part of `max` that
/// is held in all partitions, then the longer wait.
fn outranks_under(
    cluster: &Cluster,
    max: &Vector,
    rival: (AskSlot, PartitionId),
    own: (AskSlot, PartitionId),
) -> bool {
    let leaf = |ask: AskSlot| cluster.apps[cluster.asks()[ask].app].queue;
    let rank = |(ask, partition): (AskSlot, PartitionId), other: AskSlot| {
        let apart = |id: &QueueId| !cluster.lineage(leaf(other)).any(|above| above == *id);
        let (owed, weight, used) = match cluster.lineage(leaf(ask)).take_while(apart).last() {
            Some(id) => {
                let (queue, account) = (&cluster.queues[id], cluster.account(id, partition));
                let used = queue.accounts.iter().fold(Vector::ZERO, |sum, own| sum + own.used);
                (!account.bounds.guarantee.fits(&account.used), queue.weight, used)
            }
            None => {
                let seats = cluster.apps[cluster.asks()[ask].app].seats.iter();
                (false, 1.0, seats.fold(Vector::ZERO, |sum, seat| sum + seat.used))
            }
        };
        let parts = used.0.iter().zip(max.0).map(|(&used, max)| used as f64 / max.max(1) as f64);
        let level = if weight > 0.0 { parts.fold(0.0, f64::max) / weight } else { f64::MAX };
        (!owed, level, cluster.asks()[ask].waiting_since)
    };
    rank(rival, own.0) < rank(own, rival.0)
}
