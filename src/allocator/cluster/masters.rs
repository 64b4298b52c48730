//! Where and when one more master may start: not in the last place for a need, and not past half of a
//! queue whose tasks are short of room.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::Cluster;
use super::needs::most_places_lost;
use crate::allocator::ids::{AskSlot, NodeScope, PartitionId, PartitionMode};
use crate::allocator::progress::Shape;
use crate::allocator::queues::UserCeiling;
use crate::model::limits::RESOURCE_KINDS;
use crate::model::{NodeId, QueueId, Vector};

/// Why a master must wait although it may fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MasterConflict {
    /// It would leave too little under this queue's maximum for this ask.
    UnderMax(QueueId, AskSlot),
    /// It would leave too little on nodes for this ask.
    OnNodes(AskSlot),
    /// A queue's masters hold half of what it can have in the partition, and tasks wait. Up to two thirds,
    /// that only `blocks` a leaf which has a master already, so one tenant cannot keep all others out. Nor does
    /// it block a user's higher priority.
    Crowded { queue: QueueId, partition: PartitionId, blocks: QueueId },
    /// An ask in another sub-cluster does not fit under this queue's maximum beside the masters that run.
    Elsewhere(QueueId),
    /// Its user's masters would be past the most that this leaf lets one user hold.
    UserLimit(QueueId),
}

impl MasterConflict {
    /// The queue in which it holds for every master of the same size.
    pub(crate) fn queue(self) -> QueueId {
        match self {
            Self::UnderMax(queue, _)
            | Self::Crowded { blocks: queue, .. }
            | Self::Elsewhere(queue)
            | Self::UserLimit(queue) => queue,
            Self::OnNodes(_) => QueueId::ROOT,
        }
    }
}

/// The asks that have few places to spare in a partition, for one master's search for a node.
pub(crate) type Guard = Vec<Tight>;

pub(crate) struct Tight {
    ask: AskSlot,
    scope: NodeScope,
    spare: u64,
}

impl Cluster {
    /// Whether an ask is a master that these rules apply to.
    #[inline]
    pub(crate) fn is_guarded(&self, slot: AskSlot) -> bool {
        self.asks()[slot].is_master() && !self.cx.config.hadoop_rules
    }

    /// What in its queues holds a master back. Where there is no room for it at all, that says more,
    /// and hides all masters of its size at once.
    pub(super) fn master_conflict(
        &self,
        master: AskSlot,
        mode: PartitionMode,
    ) -> Option<MasterConflict> {
        let idle = self.queues.idle(self.basis(), mode.partition).greatest(&self.cx.unenforced);
        self.asks()[master]
            .size
            .fits(&idle)
            .then(|| self.master_conflict_with_room(master, mode))?
    }

    /// The same, once there is room for it.
    pub(crate) fn master_conflict_with_room(
        &self,
        master: AskSlot,
        mode: PartitionMode,
    ) -> Option<MasterConflict> {
        let (size, app) = (&self.asks()[master].size, &self.apps[self.asks()[master].app]);
        let lineage: SmallVec<[_; 4]> = self.lineage(app.queue).collect();
        let held = self.users()[app.user].account(mode.partition).running_masters;
        if !held.is_zero()
            && self.queues.passes_user_factor(self.basis(), app.user, mode, &(held + *size))
        {
            return Some(MasterConflict::UserLimit(lineage[0]));
        }
        let (leaf, partition) = (lineage[0], mode.partition);
        let favoured = app.urgent || self.account(leaf, partition).held_by_masters.is_zero();
        let mut room = self.queues.idle(self.basis(), partition).greatest(&self.cx.unenforced);
        lineage.into_iter().rev().find_map(|id| {
            room = room.least(&self.queues.headroom(self.basis(), id, mode));
            if let Some(ask) = self.spoilt_under_max(id, master, partition) {
                return Some(MasterConflict::UnderMax(id, ask));
            }
            if self.queues.holds_masters(self.basis(), id, partition) {
                return Some(MasterConflict::Elsewhere(id));
            }
            let account = self.account(id, partition);
            let waiting = self.progress.needs(id, partition).waiting.demand(&Vector::ZERO);
            let crowds = |sixths: i128| {
                (0..RESOURCE_KINDS).any(|at| {
                    let (masters, locality) =
                        (account.held_by_masters[at], account.used[at] + room[at]);
                    size[at].min(waiting[at]).min(masters) > 0
                        && waiting[at] + size[at] > room[at]
                        && 6 * i128::from(masters) >= sixths * i128::from(locality)
                })
            };
            // A master that others have notice for is owed its room.
            if self.reservations.preempting(master) > 0 {
                return None;
            }
            let blocks =
                if crowds(4) { Some(id) } else { (!favoured && crowds(3)).then_some(leaf) };
            blocks.map(|blocks| MasterConflict::Crowded { queue: id, partition, blocks })
        })
    }

    /// Whether its user's masters alone keep a task from running for as long as they stay.
    pub(super) fn is_behind_own_masters(&self, slot: AskSlot, mode: PartitionMode) -> bool {
        let app = &self.apps[self.asks()[slot].app];
        let master = self
            .apps
            .master_ask(self.asks()[slot].app)
            .filter(|&master| master != slot && app.user_limited);
        master.is_some_and(|master| {
            let held = match self.asks()[master].running {
                0 => self.asks()[master].size.times(self.asks()[master].pending()),
                _ => self.users()[app.user].account(mode.partition).running_masters,
            };
            let scale = &self.partitions()[mode.partition].scale;
            let past = |ceiling: UserCeiling| scale.compare(&held, &ceiling.limit).is_gt();
            self.queues.passes_user_factor(self.basis(), app.user, mode, &held)
                && self
                    .queues
                    .user_ceiling(self.basis(), app.user, mode.partition)
                    .is_some_and(past)
        })
    }

    /// The ask for which one more master would leave too little under a queue's maximum.
    fn spoilt_under_max(
        &self,
        id: QueueId,
        master: AskSlot,
        partition: PartitionId,
    ) -> Option<AskSlot> {
        if !self.queues.has_maximum(id, partition) {
            return None;
        }
        let more = |other| if other == partition { self.asks()[master].size } else { Vector::ZERO };
        let held = |other| self.account(id, other).held_by_masters + more(other);
        // Whether it spoils the place of a need at all, and whether that fitted until now.
        let spoils = |mode: PartitionMode, whole: Vector| {
            let before = self.queues.headroom_beside_masters(self.basis(), id, mode);
            let after = self.queues.headroom_beside(self.basis(), id, mode, held);
            let short = (0..RESOURCE_KINDS).any(|at| after[at] < before[at].min(whole[at]));
            short.then(|| whole.fits(&before))
        };
        let mut needs = self.partition_ids().flat_map(|partition| {
            self.progress.needs(id, partition).by_shape.iter().map(move |need| (partition, need))
        });
        let need = needs.find_map(|(partition, (shape, asks))| {
            let mode = PartitionMode { partition, borrows: shape.borrows };
            self.protected(asks, spoils(mode, shape.size.times(shape.members))?)
        });
        let overdue = |&(slot, scope): &(AskSlot, NodeScope)| {
            let ask = &self.asks()[slot];
            slot != master
                && spoils(scope.mode, ask.size.times(ask.step())).is_some()
                && self.lineage(self.apps[ask.app].queue).any(|above| above == id)
        };
        need.or_else(|| Some(self.reservations.overdue_asks().find(overdue)?.0))
    }

    /// One of the needs of a shape, unless they neither fit nor hold back masters until they do.
    fn protected(&self, asks: &BTreeSet<AskSlot>, fits: bool) -> Option<AskSlot> {
        let patient = |&ask: &AskSlot| {
            !self.asks()[ask].is_master()
                && self.progress.need(ask).is_some_and(|need| need.expiry.is_some())
        };
        asks.iter().copied().find(|ask| fits || patient(ask))
    }

    /// Empty for all but a master, and for most of those.
    #[inline]
    pub(crate) fn master_guard(&self, slot: AskSlot, partition: PartitionId) -> Guard {
        if self.is_guarded(slot) { self.find_tight(slot, partition) } else { Guard::new() }
    }

    fn find_tight(&self, master: AskSlot, partition: PartitionId) -> Guard {
        let size = self.asks()[master].size;
        let needs = &self.progress.needs(QueueId::ROOT, partition).by_shape;
        // Usually a node that the master leaves alone would do for any plain need.
        let plain = |shape: &Shape| shape.particular.is_none() && shape.members == 1;
        let largest = needs
            .keys()
            .filter(|shape| plain(shape))
            .fold(Vector::ZERO, |most, shape| most.greatest(&shape.size));
        let nodes = self.partitions()[partition].nodes.iter().rev().map(|&node| &self.nodes[node]);
        let ample = nodes
            .filter(|node| node.is_running() && largest.fits(&(node.room - node.masters)))
            .nth(1)
            .is_some();
        let needs = needs.iter().filter(|(shape, _)| !(ample && plain(shape)));
        let tight = needs.filter_map(|(shape, asks)| {
            let first = *asks.first()?;
            let (scope, enough) = (
                self.progress.need(first)?.scope,
                shape.members + most_places_lost(&shape.size, &size),
            );
            let places = self.places_beside(first, scope, enough, |node| self.nodes[node].masters);
            let ask = self.protected(asks, places >= shape.members).filter(|_| places < enough)?;
            let scope = self.progress.need(ask)?.scope;
            Some(Tight { ask, scope, spare: places.saturating_sub(shape.members) })
        });
        let overdue = self
            .reservations
            .overdue_asks()
            .filter(|&(ask, scope)| ask != master && scope.mode.partition == partition);
        let overdue = overdue.map(|(ask, scope)| Tight { ask, scope, spare: u64::MAX });
        tight.chain(overdue).chain(self.own_need(master)).collect()
    }

    /// The first ask of the master's own app that can run beside it, and must be left room for on an
    /// empty cluster.
    pub(super) fn own_need(&self, master: AskSlot) -> Option<Tight> {
        let mut asks = self.apps.asks_of(self.asks()[master].app).into_iter();
        let (ask, scope) = asks.find_map(|ask| {
            let mut scopes = (ask != master && self.asks()[ask].pending() > 0)
                .then(|| self.viable_scopes(ask))?;
            Some((ask, scopes.find(|&scope| self.could_run_alone(ask, scope))?))
        })?;
        Some(Tight { ask, scope, spare: self.spare_places(ask, scope, &self.asks()[master].size) })
    }

    /// The ask for which a master would leave too little if it ran on a node.
    pub(crate) fn objection(
        &self,
        guard: &Guard,
        master: AskSlot,
        node: NodeId,
    ) -> Option<AskSlot> {
        let (size, app) = (&self.asks()[master].size, self.asks()[master].app);
        let objects = |&&Tight { ask, scope, spare }: &&Tight| {
            let same_app = self.asks()[ask].app == app;
            let held = if same_app { &Vector::ZERO } else { &self.nodes[node].masters };
            let here = |_, partition| {
                if partition == self.nodes[node].partition { *size } else { Vector::ZERO }
            };
            self.places_lost(ask, scope, node, held, size) > spare
                || same_app && !self.fits_under_maximums(ask, scope, here, |_| Vector::ZERO)
                || self.reservations.awaits_node(ask, node)
        };
        guard.iter().find(objects).map(|tight| tight.ask)
    }
}
