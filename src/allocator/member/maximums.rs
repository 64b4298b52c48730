//! A queue's maximum over the whole federation.
//!
//! One that is a part of the cluster's size needs nothing: each sub-cluster applies it to its own.
//! One that is a figure is cut into quotas. A sub-cluster first publishes what it would hold, then
//! reads what the others hold, and only then uses what both allow. Of any two that want the same
//! room, the later one sees the other's claim, so the quotas in force never add up to more.
//!
//! Outside Hadoop's rules, the quota on no label is that of the plain maximum, and counts what the
//! queue holds and waits for in all partitions.

use std::collections::BTreeSet;
use std::time::Duration;

use super::SubCluster;
use crate::allocator::apps::AskState;
use crate::allocator::ids::{AskSlot, PartitionId};
use crate::allocator::queues::FederatedUpdate;
use crate::config::Amount;
use crate::federation::{Demand, cut};
use crate::model::federation::{Quota, View};
use crate::model::{HashMap, QueueId, Resources, Time, Vector};

/// This sub-cluster's part in one queue's maximum on one label.
#[derive(Clone, Default)]
pub(super) struct LocalQuota {
    /// The most that may be in use here. It is never more than was last published.
    pub(super) quota: Resources,
    /// What it will publish, and use if nobody else has meanwhile.
    claim: Resources,
    /// The maximum less what all sub-clusters use.
    spare: Resources,
    /// Since when masters have left too little of it for some ask here.
    crowded_since: Option<Time>,
}

/// Such an ask holds back the other sub-clusters' new masters for the first of these in each of the second.
/// The masters in its way may never end, so it cannot do so for good.
const HOLD: [Duration; 2] = [Duration::from_secs(600), Duration::from_secs(3600)];

/// What waits in or below one queue, on one label.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wait {
    pub(crate) asked: Vector,
    /// The largest single grant.
    pub(crate) unit: Vector,
    /// The lowest of its leaves'.
    ticket: Option<u64>,
}

pub(super) type Waits = HashMap<(QueueId, PartitionId), Wait>;

impl Wait {
    pub(crate) fn add(&mut self, ask: &AskState) {
        self.asked = (self.asked + ask.size.times(ask.pending())).least(&Vector::UNLIMITED);
        self.unit = self.unit.greatest(&ask.size.times(ask.step()));
    }
}

impl SubCluster<'_> {
    fn local_quota(&self, queue: QueueId, partition: PartitionId) -> Option<&LocalQuota> {
        self.member.local_quotas.get(&self.local.queues.quota_key(
            self.local.basis(),
            queue,
            partition,
        ))
    }

    /// Has the queues go by its quotas as they now are.
    pub(super) fn apply_quotas(&mut self) {
        let quotas =
            self.member.local_quotas.iter().filter(|(_, part)| part.quota != Resources::default());
        let quotas = quotas.map(|(key, part)| (key.clone(), part.quota.clone())).collect();
        self.local.update_federated(FederatedUpdate::Quotas(quotas));
    }

    /// The queues and partitions whose maximums are divided, with those maximums.
    fn divided(&self) -> Vec<(QueueId, PartitionId, Vector)> {
        let limited = self.local.queues.iter().filter(|(_, queue)| {
            queue.settings.max != Amount::default() || !queue.settings.partitions.is_empty()
        });
        let accounts = limited
            .flat_map(|(id, _)| self.local.partition_ids().map(move |partition| (id, partition)));
        let all = accounts.map(|(queue, partition)| {
            (queue, partition, self.local.queues.whole_max(self.local.basis(), queue, partition))
        });
        all.filter(|(.., whole)| *whole != Vector::UNLIMITED).collect()
    }

    /// Its local quotas, for a report. Any that is left out is given up.
    pub(super) fn report_quotas(&mut self) -> Vec<Quota> {
        let divided = self.divided();
        if !divided.is_empty() {
            self.local.refresh_shares();
        }
        let waits = if divided.is_empty() { Waits::default() } else { self.add_up_waits() };
        let crowded = if divided.is_empty() { BTreeSet::new() } else { self.crowded_maximums() };
        let mut old = std::mem::take(&mut self.member.local_quotas);
        let report = |(queue, partition, _)| {
            let key = self.local.queues.quota_key(self.local.basis(), queue, partition);
            let (mut local_quota, now) = (old.remove(&key).unwrap_or_default(), self.local.cx.now);
            local_quota.crowded_since = crowded
                .contains(&(queue, partition))
                .then(|| local_quota.crowded_since.unwrap_or(now));
            let holds_masters = local_quota.crowded_since.is_some_and(|since| {
                (now - since).as_secs() % HOLD[1].as_secs() < HOLD[0].as_secs()
            });
            let Wait { asked, unit, ticket } =
                waits.get(&(queue, partition)).copied().unwrap_or_default();
            let [mut used, mut masters, mut usable] = [Vector::ZERO; 3];
            for partition in self.local.queues.covered(self.local.basis(), partition) {
                let account = self.local.account(queue, partition);
                used += account.used;
                masters += account.held_by_masters;
                // More than it could place would only be kept from the others.
                usable += self
                    .local
                    .queues
                    .idle(self.local.basis(), partition)
                    .greatest(&(account.share - account.used))
                    .greatest(&Vector::ZERO);
            }
            let held = self
                .local
                .cx
                .names
                .vector(&local_quota.quota)
                .greatest(&self.local.cx.names.vector(&local_quota.claim));
            let named = |amount: &Vector| {
                self.local
                    .cx
                    .names
                    .resources(&amount.least(&(Vector::UNLIMITED - Vector::from_fn(|_| 1))))
            };
            let quota = Quota {
                queue: key.0.clone(),
                label: key.1.clone(),
                used: named(&used),
                held: named(&held.greatest(&used)),
                wanted: named(&asked.least(&usable.greatest(&unit))),
                unit: named(&unit),
                ticket,
                masters: named(&masters),
                holds_masters,
            };
            self.member.local_quotas.insert(key, local_quota);
            quota
        };
        let quotas = divided.into_iter().map(report).collect();
        self.apply_quotas();
        quotas
    }

    /// The maximums under which a task that could run alone does not fit beside the masters of all sub-clusters.
    fn crowded_maximums(&self) -> BTreeSet<(QueueId, PartitionId)> {
        let (local, mut crowded) = (&*self.local, BTreeSet::new());
        let mut masters = HashMap::<_, Vector>::default();
        let members = local.queues.view().into_iter().flat_map(|view| view.member_list.present());
        for quota in members.flat_map(|member| &member.info.report.quotas) {
            *masters.entry((quota.queue.clone(), quota.label.clone())).or_default() +=
                local.cx.names.vector(&quota.masters);
        }
        for (slot, ask) in local.asks().iter().filter(|_| !local.cx.config.hadoop_rules) {
            let app = &local.apps[ask.app];
            let fits = |&scope: &_| local.fits_beside_masters(slot, scope);
            if ask.is_master()
                || ask.scopes.is_empty()
                || ask.scopes.iter().any(fits)
                || !local.has_scope_alone(slot)
                || self.is_hopeless(app.id)
            {
                continue;
            }
            for queue in local.lineage(app.queue) {
                let covering = local.queues.covering(local.basis(), ask.partition);
                crowded.extend(covering.map(|partition| (queue, partition)).filter(
                    |&(_, partition)| {
                        let key = local.queues.quota_key(local.basis(), queue, partition);
                        let both = ask.size.times(ask.step())
                            + masters.get(&key).copied().unwrap_or_default();
                        !both.fits(&local.queues.whole_max(local.basis(), queue, partition))
                    },
                ));
            }
        }
        crowded
    }

    /// A leaf keeps one ticket until a grant fits in all the quotas above it. So every member sees
    /// the same order whenever it reads, and whoever is first in it is first at each level.
    fn add_up_waits(&mut self) -> Waits {
        let members =
            self.local.queues.view().into_iter().flat_map(|view| view.member_list.present());
        let taken =
            members.flat_map(|member| &member.info.report.quotas).filter_map(|quota| quota.ticket);
        let next = taken.max().map_or(0, |last| last.saturating_add(1));
        let (mut waits, mut tickets) = (Waits::default(), HashMap::default());
        for (slot, ask) in self.local.asks().iter() {
            let (leaf, step) = (self.local.apps[ask.app].queue, ask.size.times(ask.step()));
            let mut counted = Vec::new();
            // No quota helps what does not fit beside the masters, and its turn would never end.
            let scopes =
                ask.scopes.iter().filter(|&&scope| self.local.fits_beside_masters(slot, scope));
            for mode in scopes.map(|scope| scope.mode) {
                let (key, queues) = ((leaf, mode.partition), &self.local.queues);
                let short =
                    |id| !step.fits(&queues.headroom_beside_masters(self.local.basis(), id, mode));
                let ticket = self.member.tickets.get(&key).copied().unwrap_or(next);
                let ticket = self.local.lineage(leaf).any(short).then_some(ticket);
                tickets.extend(ticket.map(|ticket| (key, ticket)));
                let covering = |queue| {
                    self.local
                        .queues
                        .covering(self.local.basis(), mode.partition)
                        .map(move |partition| (queue, partition))
                };
                for key in self.local.lineage(leaf).flat_map(covering) {
                    if mode.borrows
                        && key.1 == mode.partition
                        && !self.local.queues.limits_borrowing(self.local.basis(), key.0, key.1)
                    {
                        continue;
                    }
                    let wait = waits.entry(key).or_default();
                    wait.ticket = wait.ticket.into_iter().chain(ticket).min();
                    if !counted.contains(&key) {
                        counted.push(key);
                        wait.add(ask);
                    }
                }
            }
        }
        self.member.tickets = tickets;
        waits
    }

    /// Works out its quotas from what all have published, its own last report included.
    pub(super) fn recut_maximums(&mut self, view: &View) {
        let mut published = HashMap::<_, Vec<_>>::default();
        for info in view.member_list.present().map(|member| &member.info) {
            for quota in &info.report.quotas {
                published
                    .entry((&quota.queue, &quota.label))
                    .or_default()
                    .push((info.number, quota));
            }
        }
        let holds = |(member, quota): &(u32, &Quota)| {
            quota.holds_masters && *member != self.local.cx.number()
        };
        let held = published.iter().filter(|(_, all)| all.iter().any(holds));
        let held = held.map(|(&(queue, label), _)| (queue.clone(), label.clone())).collect();
        self.local.update_federated(FederatedUpdate::HeldMasters(held));
        for (queue, partition, whole) in self.divided() {
            let key = self.local.queues.quota_key(self.local.basis(), queue, partition);
            let all = published.get(&(&key.0, &key.1)).map_or(&[][..], Vec::as_slice);
            let place = all.iter().position(|&(member, _)| member == self.local.cx.number());
            let Some((place, local_quota)) = place.zip(self.member.local_quotas.get_mut(&key))
            else {
                continue;
            };
            local_quota.quota = Resources::default();
            for (name, whole) in self.local.cx.names.resources(&whole).iter() {
                // Masters stay where they are, so only the rest is divided.
                let masters = |(_, quota): &(u32, &Quota)| quota.masters.get(name);
                let rest = all.iter().map(masters).fold(whole, u64::saturating_sub);
                let demand = |published @ (_, quota): &(u32, &Quota)| Demand {
                    most: (quota.used.get(name).saturating_sub(masters(published)))
                        .saturating_add(quota.wanted.get(name)),
                    unit: quota.unit.get(name),
                    ticket: quota.ticket,
                };
                let target = cut(rest, &all.iter().map(demand).collect::<Vec<_>>())[place]
                    .saturating_add(masters(&all[place]));
                let others = all.iter().enumerate().filter(|&(at, _)| at != place);
                let open = others
                    .fold(whole, |left, (_, other)| left.saturating_sub(other.1.held.get(name)));
                local_quota.claim.set(name, target.min(open));
                local_quota.quota.set(name, target.min(open).min(all[place].1.held.get(name)));
                let spare = all
                    .iter()
                    .fold(whole, |left, published| left.saturating_sub(published.1.used.get(name)));
                local_quota.spare.set(name, spare);
            }
        }
        self.apply_quotas();
    }

    /// How many more grants of an ask its queues' maximums allow, over all sub-clusters.
    pub(super) fn headroom_in_federation(&self, slot: AskSlot) -> u64 {
        let ask = &self.local.asks()[slot];
        // The last gang is whatever remains.
        let unit = self.unit(slot).min(self.whole_counts(slot).1.max(1));
        let local_quotas = self.local.lineage(self.local.apps[ask.app].queue).flat_map(|queue| {
            self.local
                .queues
                .covering(self.local.basis(), ask.partition)
                .filter_map(move |partition| self.local_quota(queue, partition))
        });
        let figures = local_quotas.flat_map(|local_quota| local_quota.spare.iter());
        let counts = figures.filter_map(|(name, spare)| spare.checked_div(ask.spec.size.get(name)));
        counts.min().map_or(u64::MAX, |count| count / unit)
    }
}
