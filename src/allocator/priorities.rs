//! Priority among one user's apps in a leaf that shares fairly.
//!
//! Once a user's apps there differ in priority, they stand in the leaf's line as one group, at the mean
//! of their levels. The group's turns go to its highest priority first. So the user gets no more in all
//! than the same apps would with no priorities.

use super::Allocator;
use super::apps::AppSlot;
use super::index::Slot;
use super::partitions::PartitionId;
use super::users::UserSlot;
use super::virtual_time::{Children, Clock, Head, Standing, Update};
use crate::policy::{Ordering, Rank, SortKey};

/// Marks the items of a leaf's line that are users, not apps.
const GROUP: u32 = 1 << 31;

/// One user's apps in one leaf and partition.
#[derive(Clone, Default)]
pub(super) struct Group {
    /// For each lane.
    pub(super) apps: [Children; 2],
    pub(super) clock: Clock,
    pub(super) standing: Standing,
    waiting: Mean,
    /// Over the apps that hold or wait for anything.
    busy: Mean,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: u32,
}

impl Mean {
    fn replace(&mut self, old: Option<f64>, new: Option<f64>) {
        self.count = self.count + u32::from(new.is_some()) - u32::from(old.is_some());
        let sum = self.sum + new.unwrap_or(0.0) - old.unwrap_or(0.0);
        self.sum = if self.count == 0 { 0.0 } else { sum.max(0.0) };
    }

    fn get(&self) -> f64 {
        self.sum / f64::from(self.count.max(1))
    }
}

impl Group {
    fn recount(&mut self, old: &Standing, new: &Standing) {
        let waiting = |app: &Standing| app.waits().then_some(app.level);
        let busy = |app: &Standing| (app.waits() || app.level > 0.0).then_some(app.level);
        self.waiting.replace(waiting(old), waiting(new));
        self.busy.replace(busy(old), busy(new));
    }
}

/// The user that an item of a leaf's line stands for, unless it is an app.
#[inline]
pub(super) fn user_of(item: u32) -> Option<UserSlot> {
    (item & GROUP != 0).then(|| UserSlot::new(item & !GROUP))
}

impl Allocator {
    /// Groups the apps of a user whose new app is the first to differ in priority.
    pub(super) fn join_group(&mut self, app: AppSlot) {
        let (state, user) = (&self.apps[app], &self.users[self.apps[app].user]);
        let leaf = &self.queues[state.queue];
        let Some(&other) = user.apps.iter().find(|&&other| other != app) else { return };
        if self.apps[other].grouped {
            self.apps[app].grouped = true;
            self.restart_standings(app);
        } else if self.apps[other].priority != state.priority
            && leaf.timed
            && matches!(leaf.ordering, Ordering::Memory | Ordering::Dominant)
        {
            for app in user.apps.clone() {
                self.restart_standings(app);
                self.apps[app].grouped = true;
            }
        }
    }

    /// Takes an app that waits for nothing out of its group.
    pub(super) fn leave_group(&mut self, slot: AppSlot) {
        if !std::mem::take(&mut self.apps[slot].grouped) {
            return;
        }
        for at in 0..self.apps[slot].seats.len() {
            let app = &mut self.apps[slot];
            let (user, partition) = (app.user, app.seats[at].partition);
            let old = std::mem::take(&mut app.seats[at].standing);
            let group = self.users[user].account_mut(partition).group.get_or_insert_default();
            group.recount(&old, &Standing::default());
            self.publish_group(user, partition);
        }
    }

    /// Takes an app that is in no group out of its leaf's lines, and forgets its lag.
    pub(super) fn restart_standings(&mut self, slot: AppSlot) {
        for at in 0..self.apps[slot].seats.len() {
            let app = &mut self.apps[slot];
            let (leaf, partition) = (app.queue, app.seats[at].partition);
            let positions = std::mem::take(&mut app.seats[at].standing).positions;
            for (line, mut position) in
                self.account_mut(leaf, partition).lines.iter_mut().zip(positions)
            {
                line.children.set(&mut position, None);
            }
            self.touch_queue(leaf, partition);
        }
        self.touch_app(slot);
    }

    /// Brings one seat of a grouped app up to date, in its group and so in its leaf.
    pub(super) fn publish_in_group(&mut self, slot: AppSlot, seat: usize, mut update: Update) {
        let app = &mut self.apps[slot];
        let (user, seat) = (app.user, &mut app.seats[seat]);
        let group = self.users[user].account_mut(seat.partition).group.get_or_insert_default();
        let tier = SortKey::by_priority(app.priority, 0).tier();
        update.rank.key = SortKey::new(tier, update.rank.key.value());
        let old = seat.standing;
        seat.standing.enter(group.apps.each_mut(), &mut group.clock, update);
        group.recount(&old, &seat.standing);
        let partition = seat.partition;
        self.publish_group(user, partition);
    }

    fn publish_group(&mut self, slot: UserSlot, partition: PartitionId) {
        let user = &mut self.users[slot];
        let leaf = user.leaf;
        let group = user.account_mut(partition).group.get_or_insert_default();
        // By the waiting apps alone, a high priority that has all it wants would cost the user nothing.
        // By all of them, small apps that want no more would dilute the level.
        let level = group.waiting.get().max(group.busy.get());
        let per_share = f64::from(group.waiting.count.max(1)).recip();
        let update = Update {
            item: slot.number() | GROUP,
            heads: group.apps.each_ref().map(|apps| Head::of(apps, 0)),
            rank: Rank { per_share, ..Rank::plain(level) },
            now: self.now,
            parked: false,
            usual_run: self.partitions[partition.index()].runs.usual,
        };
        let account = &mut self.queues[leaf].accounts[partition.index()];
        let lanes = account.lines.each_mut().map(|line| &mut line.children);
        group.standing.enter(lanes, &mut account.clock, update);
        self.touch_queue(leaf, partition);
    }
}
