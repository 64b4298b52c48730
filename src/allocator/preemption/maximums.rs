//! Victims that make room under a maximum, not on the claimant's node.
//!
//! Such a *distant* victim keeps its notice for as long as the claimant holds a node, and the hold lasts
//! until the victim has gone.

use std::collections::BTreeSet;

use super::plan::{Plan, Terms};
use super::shares::short_of;
use crate::allocator::Allocator;
use crate::allocator::apps::AppSlot;
use crate::allocator::asks::AskSlot;
use crate::allocator::containers::ContainerSlot;
use crate::allocator::partitions::Lane;
use crate::model::{QueueId, Vector};
use crate::protocol::Outbox;

impl Allocator {
    /// The lowest of an app's queues whose maximum will leave no room for `size`.
    pub(super) fn full_queue(&self, app: AppSlot, size: &Vector, plan: &Plan) -> Option<QueueId> {
        self.lineage(self.apps[app].queue).find(|&id| {
            let held = |partition| plan.will_hold_in(self, id, partition);
            !size.fits(&self.headroom_beside(id, Lane::own(plan.partition), held))
        })
    }

    /// The tasks that could make room under the maximum in an ask's way, the first to go last.
    pub(super) fn distant_victims(
        &self,
        slot: AskSlot,
        plan: &Plan,
        terms: &impl Terms,
    ) -> Vec<ContainerSlot> {
        let ask = &self.asks[slot];
        let Some(full) = self.full_queue(ask.app, &ask.size.times(ask.step()), plan) else {
            return Vec::new();
        };
        let mut victims = Vec::new();
        if terms.is_for_guarantee() && self.queues[full].overall.is_some() {
            let below =
                self.apps.iter().filter(|(_, app)| self.lineage(app.queue).any(|id| id == full));
            victims.extend(below.flat_map(|(_, app)| self.containers.iter(&app.roster)));
            victims
                .retain(|&one| self.nodes[self.containers[one].node].partition != plan.partition);
            victims.sort_by_key(|&one| self.containers[one].started);
        }
        victims.extend(plan.seeds.iter().rev());
        victims.retain(|&one| {
            self.containers.get(one).is_some_and(|own| {
                !own.doomed && own.stopping.is_none() && !self.asks[own.ask].is_master()
            })
        });
        victims
    }

    /// Whether evicting a container would make room under `full`, and is allowed.
    pub(super) fn may_lose_under(
        &self,
        full: QueueId,
        victim: ContainerSlot,
        slot: AskSlot,
        plan: &Plan,
        terms: &impl Terms,
    ) -> bool {
        let ((app, loss), ask) = (self.loss_of(victim), &self.asks[slot]);
        let (leaf, own) = (self.apps[app].queue, self.apps[ask.app].queue);
        let partition = self.nodes[self.containers[victim].node].partition;
        if app == ask.app || !self.lineage(leaf).any(|id| id == full) {
            return false;
        } else if partition == plan.partition {
            return terms.may_lose(self, plan, ask.app, app, &loss);
        }
        // Shares in two partitions do not compare, so only guarantees count.
        let is_owed = |id, partition, without: &Vector, size: &Vector| {
            let held = plan.will_hold_in(self, id, partition) - *without;
            short_of(&held, &self.account(id, partition).bounds.guarantee, size)
        };
        let mut apart =
            self.lineage(leaf).take_while(|&id| !self.lineage(own).any(|above| above == id));
        leaf != own
            && self.queues[leaf].settings.preemption.preemptable != Some(false)
            && is_owed(own, plan.partition, &Vector::ZERO, &ask.size)
            && !apart.any(|id| is_owed(id, partition, &loss, &loss))
    }

    /// Whether an ask waits for a distant victim to go.
    pub(super) fn awaits_distant(&self, ask: AskSlot) -> bool {
        self.preemption.distant.values().any(|&claimant| claimant == ask)
    }

    /// Spares the distant victims of an ask that holds no node any more.
    pub(in crate::allocator) fn spare_distant(&mut self, ask: AskSlot, out: &mut Outbox) {
        let own = self.preemption.distant.extract_if(.., |_, claimant| *claimant == ask);
        for (victim, _) in own.collect::<Vec<_>>() {
            self.spare(victim, out);
            // A hold there may have counted on its room.
            self.note_freed(self.containers[victim].node);
        }
    }

    /// Gives up the plans in which an app is claimant or distant victim, as it leaves their maximum.
    pub(in crate::allocator) fn spare_distant_around(&mut self, app: AppSlot, out: &mut Outbox) {
        let owns = |ask: AskSlot| self.asks[ask].app == app;
        let plans = self
            .preemption
            .distant
            .iter()
            .filter(|&(&victim, &ask)| owns(ask) || owns(self.containers[victim].ask));
        for ask in plans.map(|(_, &ask)| ask).collect::<BTreeSet<_>>() {
            self.spare_distant(ask, out);
            self.asks[ask].claims.clone().into_iter().for_each(|node| self.note_freed(node));
        }
    }

    /// Forgets a victim that has ended, and offers its claimant the nodes that it holds.
    pub(in crate::allocator) fn forget_victim(&mut self, victim: ContainerSlot) {
        self.preemption.forget(victim);
        let claimant = self.preemption.distant.remove(&victim);
        for node in claimant.map(|ask| self.asks[ask].claims.clone()).unwrap_or_default() {
            self.note_freed(node);
        }
    }
}
