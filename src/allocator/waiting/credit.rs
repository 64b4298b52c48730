//! The part of a guarantee that is less than one container is kept over time, not at every moment.
//!
//! A queue with a tenth of four slots is below its guarantee whenever it holds nothing. If that always
//! put it first, it would hold a quarter. So its next grant goes first only while it has not had more than
//! its guarantee on average, as in deficit round robin.

use super::Waiting;
use super::virtual_time::Head;
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::PartitionId;
use crate::model::{QueueId, Time};

/// A queue's guarantee less what it has held, in parts of the partition times seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Credit {
    balance: f64,
    /// Its change in each second since `at`.
    rate: f64,
    at: Time,
    /// The part of the partition that its latest ask was.
    step: f64,
    waits: bool,
    /// When an overdrawn balance will be back at zero.
    clears: Option<Time>,
}

impl Waiting {
    /// Brings a guaranteed queue's credit up to date. True if its next grant would take it past a
    /// guarantee that it has already had in full.
    pub(super) fn has_overdrawn(
        &mut self,
        cluster: &Cluster,
        id: QueueId,
        partition: PartitionId,
        head: Option<Head>,
    ) -> bool {
        let (account, shared) = (cluster.account(id, partition), &cluster.partitions()[partition]);
        let (old, now) = (self.entry(id, partition).credit, cluster.cx.now);
        let step = head.map_or(old.step, |head| head.step.into());
        let short =
            shared.scale.dominant(&account.bounds.guarantee) - shared.scale.dominant(&account.used);
        let waits = account.waiting_asks > 0;
        // Neither a debt nor a claim outgrows one container's run, and idling earns nothing.
        let most = step * shared.runs.longest.as_secs_f64();
        let balance = old.balance + old.rate * (now - old.at).as_secs_f64();
        let balance = balance.clamp(-most, if old.waits { most } else { 0.0 });
        let overdrawn = balance < 0.0 && short < 0.999 * step && !cluster.cx.is_member();
        let wait = || std::time::Duration::try_from_secs_f64(1e-3 - balance / short).ok();
        let clears = (overdrawn && short > 0.0).then(wait).flatten().map(|wait| now + wait);
        old.clears.map(|at| self.stale.credits.remove(&(at, id, partition)));
        self.stale.credits.extend(clears.map(|at| (at, id, partition)));
        self.entry_mut(id, partition).credit =
            Credit { balance, rate: short, at: now, step, waits, clears };
        overdrawn
    }
}
