//! Priority among one user's apps in a leaf that shares fairly.
//!
//! Once a user's apps there differ in priority, they stand in the leaf's ready queue as one group, at the mean
//! of their levels. The group's turns go to its highest priority first. So the user gets no more in all
//! than the same apps would with no priorities.

use super::Waiting;
use super::virtual_time::{Children, Clock, Head, Standing, Update};
use crate::allocator::apps::AppPartition;
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::{AppSlot, PartitionId, UserSlot};
use crate::allocator::index::Slot;
use crate::policy::{Rank, SortKey};

/// Marks the items of a leaf's ready queue that are users, not apps.
const GROUP: u32 = 1 << 31;

/// One user's apps in one leaf and partition.
#[derive(Clone, Default)]
pub(super) struct Group {
    /// For each partition mode.
    pub(crate) apps: [Children; 2],
    pub(crate) clock: Clock,
    pub(crate) standing: Standing,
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
    pub(crate) fn replace(&mut self, old: Option<f64>, new: Option<f64>) {
        self.count = self.count + u32::from(new.is_some()) - u32::from(old.is_some());
        let sum = self.sum + new.unwrap_or(0.0) - old.unwrap_or(0.0);
        self.sum = if self.count == 0 { 0.0 } else { sum.max(0.0) };
    }

    pub(crate) fn get(&self) -> f64 {
        self.sum / f64::from(self.count.max(1))
    }
}

impl Group {
    pub(crate) fn recount(&mut self, old: &Standing, new: &Standing) {
        let waiting = |app: &Standing| app.waits().then_some(app.level);
        let busy = |app: &Standing| (app.waits() || app.level > 0.0).then_some(app.level);
        self.waiting.replace(waiting(old), waiting(new));
        self.busy.replace(busy(old), busy(new));
    }
}

/// The user that an item of a leaf's ready queue stands for, unless it is an app.
#[inline]
pub(super) fn user_of(item: u32) -> Option<UserSlot> {
    (item & GROUP != 0).then(|| UserSlot::new(item & !GROUP))
}

impl Waiting {
    /// Takes a grouped app that waits for nothing out of its group.
    pub(crate) fn leave_group(&mut self, cluster: &Cluster, slot: AppSlot) {
        let user = cluster.apps[slot].user;
        for at in 0..self.app(slot).entries.len() {
            let entry = &mut self.app_mut(slot).entries[at];
            let (partition, old) = (entry.partition, std::mem::take(&mut entry.standing));
            self.groups.entry((user, partition)).or_default().recount(&old, &Standing::default());
            self.publish_group(cluster, user, partition);
        }
    }

    /// Takes an app that is in no group out of its leaf's ready queues, and forgets its lag.
    pub(crate) fn restart_standings(&mut self, cluster: &Cluster, slot: AppSlot) {
        let app = &cluster.apps[slot];
        self.app_mut(slot).follow(app);
        for (at, AppPartition { partition, .. }) in app.app_partitions.iter().enumerate() {
            let positions = std::mem::take(&mut self.app_mut(slot).entries[at].standing).positions;
            for (ready, mut position) in
                self.entry_mut(app.queue, *partition).ready.iter_mut().zip(positions)
            {
                ready.children.remove(&mut position);
            }
            self.touch_queue(app.queue, *partition);
        }
        self.touch_app(slot);
    }

    /// Brings one entry of a grouped app up to date, in its group and so in its leaf.
    pub(super) fn publish_in_group(
        &mut self,
        cluster: &Cluster,
        slot: AppSlot,
        app_partition: usize,
        mut update: Update,
    ) {
        let (app, entry) =
            (&cluster.apps[slot], &mut self.apps[slot.number() as usize].entries[app_partition]);
        let (partition, old) = (entry.partition, entry.standing);
        let group = self.groups.entry((app.user, partition)).or_default();
        let tier = SortKey::by_priority(app.priority, 0).tier();
        update.rank.key = SortKey::new(tier, update.rank.key.value());
        entry.standing.enter(group.apps.each_mut(), &mut group.clock, update);
        group.recount(&old, &entry.standing);
        self.publish_group(cluster, app.user, partition);
    }

    fn publish_group(&mut self, cluster: &Cluster, user: UserSlot, partition: PartitionId) {
        let (leaf, group) =
            (cluster.users()[user].leaf, self.groups.entry((user, partition)).or_default());
        // By the waiting apps alone, a high priority that has all it wants would cost the user nothing.
        // By all of them, small apps that want no more would dilute the level.
        let level = group.waiting.get().max(group.busy.get());
        let per_share = f64::from(group.waiting.count.max(1)).recip();
        let update = Update {
            item: user.number() | GROUP,
            heads: group.apps.each_ref().map(|apps| Head::of(apps, 0)),
            rank: Rank { per_share, ..Rank::plain(level) },
            now: cluster.cx.now,
            parked: false,
            usual_run: cluster.partitions()[partition].runs.usual,
        };
        let entry = &mut self.queues[leaf].entries[partition.index()];
        let queues_by_mode = entry.ready.each_mut().map(|ready| &mut ready.children);
        group.standing.enter(queues_by_mode, &mut entry.clock, update);
        self.touch_queue(leaf, partition);
    }
}
