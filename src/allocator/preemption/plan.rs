//! Finds, for one ask at a time, a node and the victims whose room would let it run.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::allocator::Allocator;
use crate::allocator::apps::AppSlot;
use crate::allocator::asks::AskSlot;
use crate::allocator::containers::ContainerSlot;
use crate::allocator::limits::Limit;
use crate::allocator::partitions::{Lane, PartitionId};
use crate::allocator::reservations::Claim;
use crate::allocator::routes::Way;
use crate::allocator::users::UserSlot;
use crate::config::Preemption;
use crate::model::{HashMap, NodeId, QueueId, Vector};
use crate::protocol::Outbox;

/// Who may gain and who may lose, under one goal.
pub(super) trait Terms {
    /// Whether the claimant may gain `size`.
    fn may_gain(
        &self,
        allocator: &Allocator,
        plan: &Plan,
        claimant: AppSlot,
        size: &Vector,
    ) -> bool;
    /// Whether the victim may lose `size` to the claimant.
    fn may_lose(
        &self,
        allocator: &Allocator,
        plan: &Plan,
        claimant: AppSlot,
        victim: AppSlot,
        size: &Vector,
    ) -> bool;

    /// Whether the claim is for a guarantee, which work in other partitions gives way to under a maximum.
    fn is_for_guarantee(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    App(AppSlot),
    User(UserSlot),
    Queue(QueueId),
    /// The users of a leaf who count towards its user limit.
    ActiveUsers(QueueId),
}

/// One partition as it will be when every hold is met and every victim is gone.
pub(super) struct Plan {
    pub(super) partition: PartitionId,
    notice: Duration,
    masters: bool,
    gained: HashMap<Holder, Vector>,
    lost: HashMap<Holder, Vector>,
    /// What each leaf loses to the grants that are wholly planned.
    settled: HashMap<QueueId, Vector>,
    /// What queues will gain or lose in the other partitions.
    elsewhere: HashMap<(QueueId, PartitionId), Vector>,
    /// Containers to start a search from, the newest first so that the least work is lost.
    pub(super) seeds: Vec<ContainerSlot>,
    /// Where the last search ended.
    cursor: usize,
    /// Sizes for which a leaf's plain asks have found no node.
    fruitless: BTreeSet<(QueueId, Vector)>,
}

/// What is planned for one grant and not yet acted on.
#[derive(Default)]
struct Draft {
    holds: Vec<NodeId>,
    victims: Vec<ContainerSlot>,
    /// Containers on any node that may be evicted for the sake of a maximum, the first to go last.
    distant: Vec<ContainerSlot>,
}

impl Plan {
    pub(super) fn new(allocator: &Allocator, partition: PartitionId, rules: &Preemption) -> Self {
        let (gained, lost, settled, elsewhere, seeds, fruitless) = Default::default();
        let mut plan = Self {
            partition,
            notice: rules.notice,
            masters: rules.masters,
            gained,
            lost,
            settled,
            elsewhere,
            seeds,
            cursor: 0,
            fruitless,
        };
        let mut victims: BTreeSet<_> = allocator.preemption.distant.keys().copied().collect();
        for &node in allocator.partitions.iter().flat_map(|partition| &partition.claimed) {
            let own = allocator.nodes[node].partition;
            for claim in allocator.nodes[node].claims.iter().filter(|claim| claim.preempts) {
                let ask = &allocator.asks[claim.ask];
                match own == partition {
                    true => count(&mut plan.gained, allocator, ask.app, ask.size),
                    false => plan.count_elsewhere(allocator, ask.app, own, ask.size),
                }
            }
            victims.extend(allocator.leaving(node));
        }
        for victim in victims {
            let ask = &allocator.asks[allocator.containers[victim].ask];
            plan.count_loss(allocator, victim, ask.size);
            plan.settle(allocator.apps[ask.app].queue);
        }
        plan
    }

    fn count_loss(&mut self, allocator: &Allocator, victim: ContainerSlot, loss: Vector) {
        let container = &allocator.containers[victim];
        let (app, partition) =
            (allocator.asks[container.ask].app, allocator.nodes[container.node].partition);
        match partition == self.partition {
            true => count(&mut self.lost, allocator, app, loss),
            false => self.count_elsewhere(allocator, app, partition, Vector::ZERO - loss),
        }
    }

    fn count_elsewhere(
        &mut self,
        allocator: &Allocator,
        app: AppSlot,
        partition: PartitionId,
        change: Vector,
    ) {
        for queue in allocator.lineage(allocator.apps[app].queue) {
            *self.elsewhere.entry((queue, partition)).or_default() += change;
        }
    }

    fn settle(&mut self, leaf: QueueId) {
        self.settled.insert(leaf, self.will_lose(Holder::Queue(leaf)));
    }

    /// What a leaf will lose, apart from the grant that is being planned.
    pub(super) fn has_lost(&self, leaf: QueueId) -> Vector {
        self.settled.get(&leaf).copied().unwrap_or_default()
    }

    /// What a queue will hold in any partition.
    pub(super) fn will_hold_in(
        &self,
        allocator: &Allocator,
        queue: QueueId,
        partition: PartitionId,
    ) -> Vector {
        if partition == self.partition {
            return self.will_hold(allocator, Holder::Queue(queue));
        }
        allocator.account(queue, partition).used
            + self.elsewhere.get(&(queue, partition)).copied().unwrap_or_default()
    }

    /// What an app, user or queue will hold.
    pub(super) fn will_hold(&self, allocator: &Allocator, holder: Holder) -> Vector {
        let now = match holder {
            Holder::App(app) => {
                allocator.apps[app].seat(self.partition).map_or(Vector::ZERO, |seat| seat.used)
            }
            Holder::User(user) => allocator.users[user].account(self.partition).used,
            Holder::Queue(queue) => allocator.account(queue, self.partition).used,
            Holder::ActiveUsers(leaf) => allocator.account(leaf, self.partition).active_used,
        };
        now + self.gained.get(&holder).copied().unwrap_or_default() - self.will_lose(holder)
    }

    pub(super) fn will_lose(&self, holder: Holder) -> Vector {
        self.lost.get(&holder).copied().unwrap_or_default()
    }

    /// Sets the apps whose containers the next searches start from.
    pub(super) fn take_from(&mut self, allocator: &Allocator, apps: impl Iterator<Item = AppSlot>) {
        let containers =
            apps.flat_map(|app| allocator.containers.iter(&allocator.apps[app].roster).rev());
        self.seeds = containers
            .filter(|&slot| {
                allocator.nodes[allocator.containers[slot].node].partition == self.partition
            })
            .collect();
        self.seeds.sort_by_key(|&slot| Reverse(allocator.containers[slot].started));
        self.change_terms();
    }

    /// Forgets the searches that failed, as other terms may let them succeed.
    pub(super) fn change_terms(&mut self) {
        self.cursor = 0;
        self.fruitless.clear();
    }
}

fn count(sums: &mut HashMap<Holder, Vector>, allocator: &Allocator, slot: AppSlot, change: Vector) {
    let app = &allocator.apps[slot];
    for holder in allocator
        .lineage(app.queue)
        .map(Holder::Queue)
        .chain([Holder::App(slot), Holder::User(app.user)])
        .chain(
            (app.user_limited && allocator.users[app.user].is_active())
                .then_some(Holder::ActiveUsers(app.queue)),
        )
    {
        *sums.entry(holder).or_default() += change;
    }
}

impl Allocator {
    /// Plans one more grant for an app, and acts on it. False if there is none to be had.
    pub(super) fn claim_for(
        &mut self,
        app: AppSlot,
        plan: &mut Plan,
        terms: &impl Terms,
        out: &mut Outbox,
    ) -> bool {
        let lane = Lane { partition: plan.partition, borrows: false };
        let capped = !self.config.hadoop_rules
            && self.lineage(self.apps[app].queue).any(|id| self.has_maximum(id, lane.partition));
        for slot in if plan.seeds.is_empty() && !capped { Vec::new() } else { self.asks_of(app) } {
            let ask = &self.asks[slot];
            let Some(way) =
                ask.routes.iter().map(|&route| self.routes[route].way).find(|way| way.lane == lane)
            else {
                continue;
            };
            let kind = (ask.preferences.is_none() && ask.batch == 0)
                .then_some((self.apps[app].queue, ask.size));
            let wanted = !ask.immediate
                && u64::from(ask.holds) + ask.step() <= ask.pending()
                && kind.is_none_or(|kind| !plan.fruitless.contains(&kind))
                && self.broken_limit(slot, lane, 1) != Some(Limit::Masters)
                && !(self.is_guarded(slot)
                    && (self.hindrance_with_room(slot, lane).is_some()
                        || self.has_only_hopeless_tasks(app)))
                && terms.may_gain(self, plan, app, &ask.size.times(ask.step()));
            if !wanted {
                continue;
            }
            let draft = self.draft(slot, way, Vec::new(), plan, terms).or_else(|| {
                let distant = capped.then(|| self.distant_victims(slot, plan, terms))?;
                (!distant.is_empty()).then(|| self.draft(slot, way, distant, plan, terms))?
            });
            match draft {
                Some(draft) => {
                    self.act_on(draft, slot, plan, out);
                    return true;
                }
                None => plan.fruitless.extend(kind),
            }
        }
        false
    }

    /// Whether the user limit will let an app's user have one more grant.
    pub(super) fn user_may_gain(&self, plan: &Plan, app: AppSlot) -> bool {
        let (user, scale) = (self.apps[app].user, &self.partitions[plan.partition.index()].scale);
        let leaf = self.apps[app].queue;
        // Evictions in its own leaf lower the limit. If it then forbade the grant, the victim would
        // get the room back and be evicted again.
        let account = self.account(leaf, plan.partition);
        let gain = plan.will_hold(self, Holder::Queue(leaf)) - account.used;
        let active_gain = plan.will_hold(self, Holder::ActiveUsers(leaf)) - account.active_used;
        let ceiling = self.user_ceiling_after(user, plan.partition, &gain, &active_gain);
        ceiling.is_none_or(|ceiling| {
            scale.compare(&plan.will_hold(self, Holder::User(user)), &ceiling.limit).is_le()
        })
    }

    /// A node for each member of the ask's next grant, or `None` and an unchanged plan.
    fn draft(
        &self,
        slot: AskSlot,
        way: Way,
        distant: Vec<ContainerSlot>,
        plan: &mut Plan,
        terms: &impl Terms,
    ) -> Option<Draft> {
        let ask = &self.asks[slot];
        let mut draft = Draft { distant, ..Draft::default() };
        let (mut tried, guard) = (BTreeSet::new(), self.master_guard(slot, plan.partition));
        // A gang uses the room that is free before anybody is evicted for the rest. So does an ask at a maximum.
        let open = &self.partitions[plan.partition.index()].open;
        let sketch = crate::allocator::index::Sketch::of(&ask.size);
        let mut free = if ask.step() > 1 || !draft.distant.is_empty() {
            open.matching(|room| sketch.may_fit(&room.0))
        } else {
            Vec::new()
        };
        let (mut masters, mut left) = (false, plan.seeds.len());
        while (draft.holds.len() as u64) < ask.step() {
            let exhausted = left == 0 && free.is_empty();
            if exhausted && plan.masters && !masters && !plan.seeds.is_empty() {
                (masters, left) = (true, plan.seeds.len());
                tried.clear();
            } else if exhausted {
                count(
                    &mut plan.gained,
                    self,
                    ask.app,
                    Vector::ZERO - ask.size.times(draft.holds.len() as u64),
                );
                draft.victims.iter().for_each(|&victim| self.count_loss(plan, victim, -1));
                return None;
            }
            let seed = plan.seeds.get(plan.cursor).and_then(|&seed| self.containers.get(seed));
            let node = free.last().map(|&node| NodeId(node)).or(seed.map(|seed| seed.node));
            let found = node.filter(|node| {
                !tried.contains(node)
                    && self.matches(slot, way, self.reach(slot), *node)
                    && self.objection(&guard, slot, *node).is_none()
            });
            let found = found.filter(|&node| {
                self.clear_room(slot, node, (masters, free.is_empty()), &mut draft, plan, terms)
            });
            match found {
                Some(node) => {
                    draft.holds.push(node);
                    count(&mut plan.gained, self, ask.app, ask.size);
                }
                None if free.pop().is_some() => continue,
                None => {
                    tried.extend(node);
                    left -= 1;
                }
            }
            if free.is_empty() && (found.is_none() || ask.step() == 1) {
                plan.cursor = (plan.cursor + 1) % plan.seeds.len().max(1);
            }
        }
        Some(draft)
    }

    /// What evicting a container costs its app: a gang's member takes the others with it.
    pub(super) fn loss_of(&self, victim: ContainerSlot) -> (AppSlot, Vector) {
        let container = &self.containers[victim];
        let ask = &self.asks[container.ask];
        (
            ask.app,
            ask.size.times(container.gang.map_or(1, |gang| self.containers.gang(gang).live.into())),
        )
    }

    fn count_loss(&self, plan: &mut Plan, victim: ContainerSlot, sign: i64) {
        let (_, loss) = self.loss_of(victim);
        plan.count_loss(self, victim, Vector::from_fn(|at| sign * loss[at]));
    }

    /// Adds to the draft the fewest of a node's containers, newest first, without which one more
    /// of the ask would fit there and under its queues' maximums. False if that cannot be done.
    fn clear_room(
        &self,
        slot: AskSlot,
        node: NodeId,
        (masters, evicts): (bool, bool),
        draft: &mut Draft,
        plan: &mut Plan,
        terms: &impl Terms,
    ) -> bool {
        let ask = &self.asks[slot];
        let roster = &self.nodes[node].roster;
        let taken = ask.size.times(draft.holds.iter().filter(|&&held| held == node).count() as u64);
        let base = self.room_after_evictions(node) - taken;
        let goes = |draft: &Draft, one: ContainerSlot| {
            let gang = self.containers[one].gang;
            draft.victims.iter().any(|&victim| {
                victim == one || gang.is_some() && self.containers[victim].gang == gang
            })
        };
        let stays = |one: &ContainerSlot| {
            !self.containers[*one].doomed && self.containers[*one].stopping.is_none()
        };
        let size = |one: ContainerSlot| self.asks[self.containers[one].ask].size;
        let has_room = |draft: &Draft| {
            let going = self.containers.iter(roster).filter(|one| stays(one) && goes(draft, *one));
            ask.size.fits(&going.fold(base, |room, one| room + size(one)))
        };
        let enough = |draft: &Draft, plan: &Plan| {
            has_room(draft)
                && self.full_queue(ask.app, &ask.size, plan).is_none()
                && (!self.apps[ask.app].user_limited
                    || ask.step() > 1 && !draft.holds.is_empty()
                    || self.user_may_gain(plan, ask.app))
        };

        let first = draft.victims.len();
        let is_master = |one: &ContainerSlot| self.asks[self.containers[*one].ask].is_master();
        let newest = || self.containers.iter(roster).rev().filter(stays);
        let mut candidates = newest()
            .filter(|one| !is_master(one))
            .chain(newest().filter(|one| masters && is_master(one)));
        let mut fits = enough(draft, plan);
        while !fits
            && evicts
            && let Some(one) = candidates.next()
        {
            let (victim, loss) = self.loss_of(one);
            if victim != ask.app
                && !goes(draft, one)
                && terms.may_lose(self, plan, ask.app, victim, &loss)
            {
                draft.victims.push(one);
                self.count_loss(plan, one, 1);
                fits = enough(draft, plan);
            }
        }
        while !fits
            && has_room(draft)
            && let Some(full) = self.full_queue(ask.app, &ask.size, plan)
            && let Some(one) = draft.distant.pop()
        {
            if !goes(draft, one) && self.may_lose_under(full, one, slot, plan, terms) {
                draft.victims.push(one);
                self.count_loss(plan, one, 1);
                fits = enough(draft, plan);
            }
        }
        // Let off those who turned out not to be needed; all of them, if it was in vain.
        for at in (first..draft.victims.len()).rev() {
            let one = draft.victims.remove(at);
            self.count_loss(plan, one, -1);
            if fits && !enough(draft, plan) {
                draft.victims.insert(at, one);
                self.count_loss(plan, one, 1);
            }
        }
        fits
    }

    fn act_on(&mut self, draft: Draft, ask: AskSlot, plan: &mut Plan, out: &mut Outbox) {
        for &victim in &draft.victims {
            plan.settle(self.apps[self.loss_of(victim).0].queue);
            let members = self.with_gang(victim);
            if !members.iter().any(|&one| draft.holds.contains(&self.containers[one].node)) {
                let running =
                    members.into_iter().filter(|&one| self.containers[one].stopping.is_none());
                self.preemption.distant.extend(running.map(|one| (one, ask)));
            }
        }
        for node in draft.holds {
            // What is owed outranks a reservation.
            self.drop_reservations_on(node, |_| true, out);
            self.add_claim(node, Claim { ask, preempts: true });
            self.note_freed(node);
        }
        draft.victims.into_iter().for_each(|victim| self.doom(victim, self.now + plan.notice, out));
        if self.asks[ask].claims.len() as u64 > self.asks[ask].pending() {
            self.review_claims(ask, out);
        }
    }
}
