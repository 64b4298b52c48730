//! The order of service. Each queue keeps a line of its children that have something ready, and
//! each app a line of its routes; the next ask is found by following the head of each from root.
//!
//! A change only marks an app or queue as stale. Its key is worked out once, before the next walk.

use std::time::Duration;

use super::Allocator;
use super::accounts::Account;
use super::apps::AppSlot;
use super::asks::AskSlot;
use super::index::{Entry, Slot};
use super::partitions::{Lane, PartitionId};
use super::priorities::user_of;
use super::routes::RouteSlot;
use super::virtual_time::{Children, Clock, Head, Standing, Update, first};
use crate::config::PolicyName;
use crate::model::{QueueId, Vector};
use crate::policy::{Child, Ordering, Rank, SortKey};

/// One queue in one lane.
#[derive(Clone, Default)]
pub(super) struct Line {
    pub(super) children: Children,
    /// The classes that its own limits rule out for now.
    pub(super) hidden: u64,
}

impl Allocator {
    /// The most deserving route of a lane that is not known to be blocked.
    #[inline]
    pub(super) fn next_route(&mut self, lane: Lane) -> Option<RouteSlot> {
        let mut wanted = !self.partitions[lane.partition.index()].classes[lane.side()].hidden;
        let mut id = QueueId::ROOT;
        let mut child = loop {
            let queue = &mut self.queues[id];
            let account = &mut queue.accounts[lane.partition.index()];
            let line = &account.lines[lane.side()];
            wanted &= !line.hidden;
            let child = match queue.timed {
                true => account.clock.choose(&line.children, wanted)?,
                false => first(&line.children, wanted)?.1,
            };
            if queue.leaf {
                break child;
            }
            id = QueueId(child);
        };
        if let Some(user) = user_of(child) {
            let group = self.users[user].account_mut(lane.partition).group.as_mut()?;
            child = group.clock.choose(&group.apps[lane.side()], wanted)?;
        }
        self.work.descents += 1;
        let routes = &self.apps[AppSlot::new(child)].seat(lane.partition)?.routes[lane.side()];
        if routes.top().summary & !wanted == 0 {
            return Some(RouteSlot::new(routes.top().item));
        }
        routes
            .search(|classes| classes & wanted != 0, |_| true, usize::MAX, &mut 0)
            .map(RouteSlot::new)
    }

    /// The ask with the lowest keys below a queue, of those that are not known to be blocked.
    pub(super) fn first_ask_below(&self, top: QueueId, lane: Lane) -> Option<AskSlot> {
        let line = |id| &self.account(id, lane.partition).lines[lane.side()];
        let hidden = self.partitions[lane.partition.index()].classes[lane.side()].hidden;
        let mut wanted = !self.lineage(top).fold(hidden, |hidden, id| hidden | line(id).hidden);
        let (mut id, mut child) = (top, first(&line(top).children, wanted)?.1);
        while !self.queues[id].leaf {
            id = QueueId(child);
            wanted &= !line(id).hidden;
            child = first(&line(id).children, wanted)?.1;
        }
        if let Some(user) = user_of(child) {
            let group = self.users[user].account(lane.partition).group.as_ref()?;
            child = first(&group.apps[lane.side()], wanted)?.1;
        }
        let routes = &self.apps[AppSlot::new(child)].seat(lane.partition)?.routes[lane.side()];
        let route = routes.search(|classes| classes & wanted != 0, |_| true, usize::MAX, &mut 0)?;
        Some(self.routes[RouteSlot::new(route)].ask)
    }

    /// Whether an app has the lowest key at every level, even among those whose asks are hidden.
    pub(super) fn leads_line(&self, slot: AppSlot, lane: Lane) -> bool {
        let (app, side) = (&self.apps[slot], lane.side());
        let Some(mut own) = app.seat(lane.partition).map(|seat| &seat.standing) else {
            return false;
        };
        self.lineage(app.queue).all(|id| {
            let account = self.account(id, lane.partition);
            let (children, position) = (&account.lines[side].children, own.positions[side]);
            own = &account.standing;
            !app.grouped
                && children.get(position).is_some_and(|entry| entry.key == children.top().key)
        })
    }

    /// Whether it is right that others in a lane go before an ask for now. A setting may put them ahead: a
    /// higher priority, a guarantee, a weight above zero, or `fifo`. Or the ask's app or queue has had
    /// more than its due, by more than it would use in `slack`.
    pub(super) fn is_outranked(&self, slot: AskSlot, lane: Lane, slack: Duration) -> bool {
        let (side, app) = (lane.side(), &self.apps[self.asks[slot].app]);
        let tier = |key: u128| SortKey::unpacked(key).tier();
        // Masters alone may be more than is due, and they only end once their tasks have run. So in the end
        // not even a setting holds those tasks back.
        let behind =
            |children: &Children, clock: Option<&Clock>, own: &Standing, only_masters: bool| {
                let (top, entry) = (children.top().key, children.get(own.positions[side]));
                entry.is_some_and(|entry| match clock {
                    Some(_) if only_masters && slack == Duration::MAX => false,
                    Some(clock) => {
                        tier(top) < tier(entry.key)
                            || !only_masters && own.is_ahead(children, side, clock, self.now, slack)
                    }
                    None => top >> 32 < entry.key >> 32,
                })
            };
        let Some(seat) = app.seat(lane.partition) else { return false };
        let (mut own, mut only_masters) =
            (&seat.standing, !seat.used.is_zero() && seat.used == seat.master);
        let mut outranked = tier(seat.routes[side].top().key) < tier(self.asks[slot].key());
        if let Some(group) = self.users[app.user].account(lane.partition).group.as_ref() {
            outranked |= behind(&group.apps[side], Some(&group.clock), own, only_masters);
            own = &group.standing;
        }
        for id in self.lineage(app.queue) {
            let account = self.account(id, lane.partition);
            let clock = self.queues[id].timed.then_some(&account.clock);
            outranked |= behind(&account.lines[side].children, clock, own, only_masters);
            own = &account.standing;
            only_masters |= !account.used.is_zero() && account.used == account.held_by_masters;
        }
        outranked
    }

    /// Puts a route in its app's line, or takes it out.
    pub(super) fn set_ready(&mut self, slot: RouteSlot, ready: bool) {
        let route = &mut self.routes[slot];
        let ask = &self.asks[route.ask];
        let entry =
            ready.then(|| Entry { key: ask.key(), summary: route.class, item: slot.number() });
        let (app, lane) = (ask.app, route.way.lane);
        let seat = self.apps[app].seat_mut(lane.partition);
        seat.routes[lane.side()].set(&mut route.ready, entry);
        seat.steps[lane.side()] = 0.0;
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
        let waiting =
            self.apps.iter().filter(|(_, app)| app.seats.iter().any(|seat| seat.standing.waits()));
        for app in waiting.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.apps[app].seats.iter_mut().for_each(|seat| seat.steps = [0.0; 2]);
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
        self.apps[slot].stale = false;
        for at in 0..self.apps[slot].seats.len() {
            self.publish_seat(slot, at);
        }
    }

    #[inline]
    fn publish_seat(&mut self, slot: AppSlot, at: usize) {
        let app = &mut self.apps[slot];
        let (leaf, seat) = (&mut self.queues[app.queue], &mut app.seats[at]);
        let partition = &self.partitions[seat.partition.index()];
        let scale = &partition.scale;
        let mut heads = [None; 2];
        for (side, head) in heads.iter_mut().enumerate() {
            let (top, mut step) = (seat.routes[side].top(), seat.steps[side]);
            if top.summary == 0 {
                continue;
            } else if step == 0.0 {
                let ask = &self.asks[self.routes[RouteSlot::new(top.item)].ask];
                step = (leaf.ordering.share_of(&ask.size, scale) * ask.step() as f64) as f32;
                // A gang's last grant may be smaller.
                seat.steps[side] = if ask.batch == 0 { step } else { 0.0 };
            }
            *head = Some(Head { classes: top.summary, tie: top.key as u32, step });
        }
        if !leaf.timed && !seat.standing.waits() && heads.iter().all(Option::is_none) {
            return;
        }
        let reserved = seat.reserves.then(|| seat.used + seat.reserved);
        let by_size =
            scale.memory().filter(|_| self.features.demand && leaf.settings.size_based_weight);
        let half_life = self.features.half_life(&leaf.settings);
        let child = Child {
            name: &app.spec.name,
            used: reserved.as_ref().unwrap_or(&seat.used),
            guarantee: None,
            demand: None,
            past: half_life.map_or(0.0, |half_life| {
                seat.history.mean(self.now, half_life, scale.dominant(&seat.used))
            }),
            weight: by_size.map_or(1.0, |memory| {
                (seat.pending.demand(&seat.used)[memory] as f64 + 1.0).log2()
            }),
            priority: app.priority,
            arrival: app.id.0,
            scale,
        };
        let (key, reserved) = (leaf.ordering.key(&child), seat.reserves.then_some(&seat.reserved));
        let rank = rank(&leaf.ordering, &child, key, half_life.is_some(), reserved);
        let (item, usual_run) = (slot.number(), partition.runs.usual);
        let parked = heads.iter().all(Option::is_none) && seat.waiting_asks > 0;
        let update = Update { item, heads, rank, now: self.now, usual_run, parked };
        if app.grouped {
            return self.publish_in_group(slot, at, update);
        }
        let account = &mut leaf.accounts[seat.partition.index()];
        let lanes = account.lines.each_mut().map(|line| &mut line.children);
        match leaf.timed {
            true => seat.standing.enter(lanes, &mut account.clock, update),
            false => seat.standing.enter_by_key(lanes, item, heads, rank.key),
        }
        if !std::mem::replace(&mut account.stale, true) {
            self.stale.queues.push_back((app.queue, seat.partition));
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
        let (account, above) = (self.account(id, partition), &self.queues[parent]);
        let mut heads = account.lines.each_ref().map(|line| Head::of(&line.children, line.hidden));
        let (waits, timed) = (account.standing.waits(), above.timed);
        if matches!(above.ordering, Ordering::Capacity { .. }) {
            // Between equally full queues, the larger goes first.
            let tie = !(account.bounds.fraction as f32).to_bits();
            heads.iter_mut().flatten().for_each(|head| head.tie = tie);
        }
        if timed || waits || heads.iter().any(Option::is_some) {
            let (mut rank, item) = (self.queue_rank(id, parent, partition, true), id.0);
            if timed
                && account.guaranteed
                && self.has_overdrawn(id, partition, heads[0])
                && rank.owed
            {
                rank = self.queue_rank(id, parent, partition, false);
            }
            let parked =
                heads.iter().all(Option::is_none) && self.account(id, partition).waiting_asks > 0;
            let (now, usual_run) = (self.now, self.partitions[partition.index()].runs.usual);
            let pair = self.queues.pair_mut(id, parent);
            let [Account { standing, .. }, above] =
                pair.map(|own| &mut own.accounts[partition.index()]);
            let lanes = above.lines.each_mut().map(|line| &mut line.children);
            let update = Update { item, heads, rank, now, usual_run, parked };
            match timed {
                true => standing.enter(lanes, &mut above.clock, update),
                false => standing.enter_by_key(lanes, item, heads, rank.key),
            }
        }
        if parent != QueueId::ROOT {
            self.touch_queue(parent, partition);
        }
    }

    #[inline]
    fn queue_rank(
        &self,
        id: QueueId,
        parent: QueueId,
        partition: PartitionId,
        guaranteed: bool,
    ) -> Rank {
        let (queue, parent) = (&self.queues[id], &self.queues[parent]);
        let account = &queue.accounts[partition.index()];
        let scale = &self.partitions[partition.index()].scale;
        let reserved = account.reserves.then(|| account.used + account.reserved);
        let demand = (account.guaranteed && self.features.demand)
            .then(|| account.pending.demand(&account.used));
        let half_life = self.features.half_life(&parent.settings);
        let child = Child {
            name: &queue.path,
            used: reserved.as_ref().unwrap_or(&account.used),
            guarantee: (guaranteed && account.guaranteed).then_some(&account.bounds.guarantee),
            demand: demand.as_ref(),
            past: half_life.map_or(0.0, |half_life| {
                account.history.mean(self.now, half_life, scale.dominant(&account.used))
            }),
            weight: queue.weight,
            priority: queue.priority,
            arrival: queue.arrival,
            scale,
        };
        let estimate = self.estimate((id, partition), child.used, child.demand);
        let child = if let Some(estimate) = &estimate { estimate.of(child) } else { child };
        let key = if self.features.hdrf && *parent.policy() == PolicyName::Hdrf {
            Ordering::hierarchical_key(&child, account.hierarchical_share)
        } else {
            parent.ordering.key(&child)
        };
        rank(
            &parent.ordering,
            &child,
            key,
            half_life.is_some(),
            account.reserves.then_some(&account.reserved),
        )
    }
}

/// Where a half-life says how past use counts, lag only decides between equal keys. And room that is only
/// `reserved` counts in a key, but is not charged for.
#[inline]
fn rank(
    ordering: &Ordering,
    child: &Child<'_>,
    key: SortKey,
    has_half_life: bool,
    reserved: Option<&Vector>,
) -> Rank {
    let mut rank = ordering.rank(child, key);
    if let Some(reserved) = reserved {
        let held = (*child.used - *reserved).greatest(&Vector::ZERO);
        rank.level *= child.scale.dominant(&held) / child.dominant_share().max(f64::MIN_POSITIVE);
    }
    if has_half_life { Rank { per_share: 0.0, ..rank } } else { rank }
}
