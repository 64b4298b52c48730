//! The order of service. Each queue keeps a line of its children that have something ready, and
//! each app a line of its routes; the next ask is found by following the head of each from root.
//!
//! A change only marks an app or queue as stale. Its key is worked out once, before the next walk.

use super::Allocator;
use super::apps::AppSlot;
use super::index::{Entry, Position, Slot, Tournament};
use super::partitions::{Lane, PartitionId};
use super::routes::RouteSlot;
use crate::config::PolicyName;
use crate::model::QueueId;
use crate::policy::{Child, Ordering};

/// One queue in one lane.
#[derive(Clone, Default)]
pub(super) struct Line {
    /// The summaries are the classes of the routes below each child.
    pub(super) children: Tournament<u128, u64>,
    /// The classes that its own limits rule out for now.
    pub(super) hidden: u64,
    /// Its place in its parent's line.
    position: Position,
}

/// The head of a line among the children that have a route of a `wanted` class.
#[inline]
fn head(line: &Tournament<u128, u64>, wanted: u64) -> Option<u32> {
    if line.top().summary & !wanted == 0 {
        return (line.top().summary != 0).then_some(line.top().item);
    }
    line.search(|classes| classes & wanted != 0, |_| true, usize::MAX, &mut 0)
}

impl Allocator {
    /// The most deserving route of a lane that is not known to be blocked.
    #[inline]
    pub(super) fn next_route(&mut self, lane: Lane) -> Option<RouteSlot> {
        let mut wanted = !self.partitions[lane.partition.index()].classes[lane.side()].hidden;
        let mut queue = &self.queues[QueueId::ROOT];
        let app = loop {
            let line = &queue.accounts[lane.partition.index()].lines[lane.side()];
            wanted &= !line.hidden;
            if line.children.top().summary & wanted == 0 {
                return None;
            }
            let child = head(&line.children, wanted)?;
            if queue.leaf {
                break AppSlot::new(child);
            }
            queue = &self.queues[QueueId(child)];
        };
        self.work.descents += 1;
        head(&self.apps[app].seat(lane.partition)?.routes[lane.side()], wanted).map(RouteSlot::new)
    }

    /// Puts a route in its app's line, or takes it out.
    pub(super) fn set_ready(&mut self, slot: RouteSlot, ready: bool) {
        let route = &mut self.routes[slot];
        let ask = &self.asks[route.ask];
        let entry =
            ready.then(|| Entry { key: ask.key(), summary: route.class, item: slot.number() });
        let (app, lane) = (ask.app, route.way.lane);
        self.apps[app].seat_mut(lane.partition).routes[lane.side()].set(&mut route.ready, entry);
        self.touch_app(app);
    }

    #[inline]
    pub(super) fn touch_app(&mut self, app: AppSlot) {
        if !std::mem::replace(&mut self.apps[app].stale, true) {
            self.stale.apps.push(app);
        }
    }

    #[inline]
    pub(super) fn touch_queue(&mut self, queue: QueueId, partition: PartitionId) {
        if !std::mem::replace(&mut self.account_mut(queue, partition).stale, true) {
            self.stale.queues.push_back((queue, partition));
        }
    }

    /// Marks every app and queue that stands in a line, for when all keys have changed.
    pub(super) fn touch_all(&mut self) {
        let waiting = self.apps.iter().filter(|(_, app)| {
            app.seats.iter().any(|seat| seat.positions.iter().any(|at| at.is_in()))
        });
        for app in waiting.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.touch_app(app);
        }
    }

    /// Brings every line up to date.
    #[inline]
    pub(super) fn publish(&mut self) {
        loop {
            while let Some(app) = self.stale.apps.pop() {
                if self.apps.get(app).is_some_and(|app| app.stale) {
                    self.publish_app(app);
                }
            }
            while let Some((queue, partition)) = self.stale.queues.pop_front() {
                self.publish_queue(queue, partition);
            }
            // Publishing a leaf can wake its users.
            if self.stale.apps.is_empty() {
                return;
            }
        }
    }

    #[inline]
    pub(super) fn publish_app(&mut self, slot: AppSlot) {
        let app = &mut self.apps[slot];
        app.stale = false;
        let leaf = &mut self.queues[app.queue];
        for seat in &mut app.seats {
            let scale = &self.partitions[seat.partition.index()].scale;
            let account = &mut leaf.accounts[seat.partition.index()];
            for side in 0..2 {
                let top = seat.routes[side].top();
                if top.summary == 0 && !seat.positions[side].is_in() {
                    continue;
                }
                let entry = (top.summary != 0).then(|| {
                    let reserved = seat.reserves.then(|| seat.used + seat.reserved);
                    let by_size = scale
                        .memory()
                        .filter(|_| self.features.demand && leaf.settings.size_based_weight);
                    let child = Child {
                        name: &app.spec.name,
                        used: reserved.as_ref().unwrap_or(&seat.used),
                        guarantee: None,
                        demand: None,
                        past: self.features.half_life(&leaf.settings).map_or(0.0, |half_life| {
                            seat.history.mean(self.now, half_life, scale.dominant(&seat.used))
                        }),
                        weight: by_size.map_or(1.0, |memory| {
                            (seat.pending.demand(&seat.used)[memory] as f64 + 1.0).log2()
                        }),
                        priority: app.priority,
                        arrival: app.id.0,
                        scale,
                    };
                    Entry {
                        key: leaf.ordering.key(&child).packed(top.key as u32),
                        summary: top.summary,
                        item: slot.number(),
                    }
                });
                account.lines[side].children.set(&mut seat.positions[side], entry);
                if !std::mem::replace(&mut account.stale, true) {
                    self.stale.queues.push_back((app.queue, seat.partition));
                }
            }
        }
    }

    #[inline]
    fn publish_queue(&mut self, id: QueueId, partition: PartitionId) {
        self.work.queues_visited += 1;
        let queue = &mut self.queues[id];
        let (parent, account) = (queue.parent, &mut queue.accounts[partition.index()]);
        account.stale = false;
        if !account.limited_users.is_empty() {
            self.wake_users(id, partition);
        }
        let Some(parent) = parent else { return };
        for side in 0..2 {
            let line = &self.account(id, partition).lines[side];
            let (top, mut position) = (line.children.top(), line.position);
            let classes = top.summary & !line.hidden;
            if classes == 0 && !position.is_in() {
                continue;
            }
            let entry = (classes != 0).then(|| Entry {
                key: self.queue_key(id, parent, partition, top.key as u32),
                summary: classes,
                item: id.0,
            });
            self.account_mut(parent, partition).lines[side].children.set(&mut position, entry);
            self.account_mut(id, partition).lines[side].position = position;
        }
        if parent != QueueId::ROOT {
            self.touch_queue(parent, partition);
        }
    }

    /// `age` is that of the ask at the head of the queue's line.
    #[inline]
    fn queue_key(&self, id: QueueId, parent: QueueId, partition: PartitionId, age: u32) -> u128 {
        let (queue, parent) = (&self.queues[id], &self.queues[parent]);
        let account = &queue.accounts[partition.index()];
        let scale = &self.partitions[partition.index()].scale;
        let reserved = account.reserves.then(|| account.used + account.reserved);
        let demand = (account.guaranteed && self.features.demand)
            .then(|| account.pending.demand(&account.used));
        let child = Child {
            name: &queue.path,
            used: reserved.as_ref().unwrap_or(&account.used),
            guarantee: account.guaranteed.then_some(&account.bounds.guarantee),
            demand: demand.as_ref(),
            past: self.features.half_life(&parent.settings).map_or(0.0, |half_life| {
                account.history.mean(self.now, half_life, scale.dominant(&account.used))
            }),
            weight: queue.weight,
            priority: queue.priority,
            arrival: queue.arrival,
            scale,
        };
        let estimate = self.estimate((id, partition), child.used, child.demand);
        let child = if let Some(estimate) = &estimate { estimate.of(child) } else { child };
        match parent.ordering {
            // Between equally full queues, the larger goes first.
            Ordering::Capacity { .. } => {
                parent.ordering.key(&child).packed(!(account.bounds.fraction as f32).to_bits())
            }
            _ if self.features.hdrf && *parent.policy() == PolicyName::Hdrf => {
                Ordering::hierarchical_key(&child, account.hierarchical_share).packed(age)
            }
            _ => parent.ordering.key(&child).packed(age),
        }
    }
}
