//! What each queue holds and waits for in each partition.

use super::{Basis, Queues};
use crate::allocator::change::Change;
use crate::allocator::ids::{PartitionId, UserSlot};
use crate::allocator::usage::{History, Pending};
use crate::model::{QueueId, Vector};
use crate::policy::bounds::Bounds;

/// One queue in one partition. The fields that every grant touches come first.
#[derive(Clone, Default)]
#[repr(C, align(64))]
pub(crate) struct Account {
    pub(crate) used: Vector,
    pub(crate) guaranteed: bool,
    /// Whether `max` limits anything.
    pub(crate) capped: bool,
    /// Whether `reserved` is more than nothing.
    pub(crate) reserves: bool,
    /// The asks in or below it that wait, ready or parked.
    pub(crate) waiting_asks: u32,
    /// Its maximum in the enforced resources; in a federation, its quota of that.
    pub(crate) max: Vector,

    /// What nodes are reserved for in or below it.
    pub(crate) reserved: Vector,
    pub(crate) bounds: Bounds,
    pub(crate) share: Vector,
    pub(crate) steady_share: Vector,
    /// What counts against its master limit.
    pub(crate) masters: Vector,
    /// What running masters hold in or below it.
    pub(crate) held_by_masters: Vector,
    /// What is held by the users who wait for something.
    pub(crate) active_used: Vector,
    pub(crate) pending: Pending,
    pub(crate) history: History,
}

impl Queues {
    #[inline]
    pub(crate) fn account(&self, queue: QueueId, partition: PartitionId) -> &Account {
        &self.table[queue].accounts[partition.index()]
    }

    #[inline]
    pub(super) fn account_mut(&mut self, queue: QueueId, partition: PartitionId) -> &mut Account {
        &mut self.table[queue].accounts[partition.index()]
    }

    /// The room that no container holds, which is negative if nodes have left or shrunk.
    pub(crate) fn idle(&self, basis: Basis<'_>, id: PartitionId) -> Vector {
        basis.partitions[id].total - self.account(crate::model::QueueId::ROOT, id).used
    }

    /// Adds `change` to what a leaf and the queues above it hold. `fell` says that it is negative.
    #[inline]
    pub(crate) fn charge(
        &mut self,
        leaf: QueueId,
        partition: PartitionId,
        change: &Vector,
        fell: bool,
    ) -> Change {
        self.change_lineage(leaf, |queue| {
            queue.accounts[partition.index()].used += *change;
            if let Some(overall) = &mut queue.overall {
                overall.used += *change;
            }
        });
        Change::QueueUse { leaf, partition, fell }
    }

    /// The same for what they have reserved nodes for.
    pub(crate) fn count_reserved(
        &mut self,
        leaf: QueueId,
        partition: PartitionId,
        change: &Vector,
    ) -> Change {
        self.change_lineage(leaf, |queue| {
            let account = &mut queue.accounts[partition.index()];
            account.reserved += *change;
            account.reserves = !account.reserved.is_zero();
        });
        Change::QueueDemand(leaf, partition)
    }

    /// The same for what a user's masters hold.
    pub(crate) fn count_masters(
        &mut self,
        user: UserSlot,
        partition: PartitionId,
        change: &Vector,
    ) -> Change {
        self.users[user].account_mut(partition).running_masters += *change;
        let leaf = self.users[user].leaf;
        self.change_lineage(leaf, |queue| {
            queue.accounts[partition.index()].held_by_masters += *change
        });
        Change::MasterUse(leaf, partition)
    }

    /// Adds `count` containers of a size to what a leaf and the queues above it wait for.
    pub(crate) fn add_pending(
        &mut self,
        leaf: QueueId,
        partition: PartitionId,
        size: &Vector,
        count: i128,
    ) -> Change {
        self.change_lineage(leaf, |queue| {
            queue.accounts[partition.index()].pending.add(size, count)
        });
        Change::QueueDemand(leaf, partition)
    }

    /// Notes that one of a user's asks has begun to wait, or with `-1` ceased to.
    pub(crate) fn count_waiting(
        &mut self,
        user: UserSlot,
        partition: PartitionId,
        sign: i32,
    ) -> Change {
        self.change_lineage(self.users[user].leaf, |queue| {
            let account = &mut queue.accounts[partition.index()];
            account.waiting_asks = account.waiting_asks.strict_add_signed(sign);
        });
        self.change_user(user, |user| {
            user.waiting_asks = user.waiting_asks.strict_add_signed(sign.into())
        })
    }

    /// Counts one more live app in a leaf and above it, or with `-1` one fewer.
    pub(crate) fn count_app(&mut self, leaf: QueueId, sign: i64) {
        self.change_lineage(leaf, |queue| queue.apps = queue.apps.strict_add_signed(sign));
    }
}
