//! A queue's maximum over the whole federation.
//!
//! One that is a part of the cluster's size needs nothing: each sub-cluster applies it to its own.
//! One that is a figure is cut into quotas. A sub-cluster first publishes what it would hold, then
//! reads what the others hold, and only then uses what both allow. Of any two that want the same
//! room, the later one sees the other's claim, so the quotas in force never add up to more.
//!
//! Outside Hadoop's rules, the quota on no label is that of the plain maximum, and counts what the
//! queue holds and waits for in all partitions.

use crate::allocator::Allocator;
use crate::allocator::asks::{AskSlot, AskState};
use crate::allocator::partitions::PartitionId;
use crate::config::{Amount, Portion};
use crate::federation::{Demand, cut};
use crate::model::federation::{Quota, View};
use crate::model::{HashMap, Name, QueueId, Resources, Vector};

/// This sub-cluster's part in one queue's maximum on one label.
#[derive(Clone, Default)]
pub(super) struct LocalQuota {
    /// The most that may be in use here. It is never more than was last published.
    quota: Resources,
    /// What it will publish, and use if nobody else has meanwhile.
    claim: Resources,
    /// The maximum less what all sub-clusters use.
    spare: Resources,
}

/// What waits in or below one queue, on one label.
#[derive(Clone, Copy, Default)]
pub(super) struct Wait {
    pub(super) asked: Vector,
    /// The largest single grant.
    pub(super) unit: Vector,
    /// The lowest of its leaves'.
    ticket: Option<u64>,
}

pub(super) type Waits = HashMap<(QueueId, PartitionId), Wait>;

impl Wait {
    pub(super) fn add(&mut self, ask: &AskState) {
        self.asked = (self.asked + ask.size.times(ask.pending())).least(&Vector::UNLIMITED);
        self.unit = self.unit.greatest(&ask.size.times(ask.step()));
    }
}

impl Allocator {
    /// A queue's maximum, in the resources where it does not grow with the cluster.
    pub(in crate::allocator) fn whole_max(&self, queue: QueueId, partition: PartitionId) -> Vector {
        let label = &self.partitions[partition.index()].label;
        let lineage: Vec<_> = self.lineage(queue).collect();
        let (mut above, mut own) = (Vector::UNLIMITED, Vector::UNLIMITED);
        for &id in lineage.iter().rev() {
            let settings = &self.queues[id].settings;
            let labelled = settings.partitions.get(label).map(|own| (&own.guarantee, &own.max));
            let amounts = if label.is_empty() {
                Some((&settings.guarantee, &settings.max))
            } else {
                labelled
            };
            (above, own) = (above.least(&own), Vector::UNLIMITED);
            for (at, name) in self.names.iter().enumerate() {
                own[at] = amounts
                    .and_then(|own| figure(own, name, above[at]))
                    .unwrap_or(Vector::NO_LIMIT);
            }
        }
        own.greatest(&self.unenforced)
    }

    /// The partitions that a queue's maximum in one of them counts.
    fn covered(&self, partition: PartitionId) -> impl Iterator<Item = PartitionId> + use<> {
        let is_plain = partition == PartitionId::UNLABELLED && !self.config.hadoop_rules;
        self.partition_ids().filter(move |&own| is_plain || own == partition)
    }

    /// The partitions whose maximums count what is held in this one.
    pub(super) fn covering(
        &self,
        partition: PartitionId,
    ) -> impl Iterator<Item = PartitionId> + use<> {
        let plain = Some(PartitionId::UNLABELLED)
            .filter(|&own| own != partition && !self.config.hadoop_rules);
        plain.into_iter().chain([partition])
    }

    /// What a queue may hold here of its maximums; no limit where none is sliced.
    pub(in crate::allocator) fn quota(&self, queue: QueueId, partition: PartitionId) -> Vector {
        if !self.is_member() {
            return Vector::UNLIMITED;
        }
        let quotas = self.covering(partition).map(|own| self.quota_of(queue, own));
        quotas.fold(Vector::UNLIMITED, |most, own| most.least(&own))
    }

    fn quota_of(&self, queue: QueueId, partition: PartitionId) -> Vector {
        let (whole, local_quota) =
            (self.whole_max(queue, partition), self.local_quota(queue, partition));
        let quota =
            local_quota.map_or(Vector::ZERO, |local_quota| self.names.vector(&local_quota.quota));
        Vector::from_fn(|at| {
            if whole[at] < Vector::NO_LIMIT { quota[at].min(whole[at]) } else { whole[at] }
        })
    }

    fn local_quota(&self, queue: QueueId, partition: PartitionId) -> Option<&LocalQuota> {
        self.federation.local_quotas.get(&self.local_quota_key(queue, partition))
    }

    fn local_quota_key(&self, queue: QueueId, partition: PartitionId) -> (Name, Name) {
        (self.queues[queue].path.clone(), self.partitions[partition.index()].label.clone())
    }

    /// The queues and partitions whose maximums are sliced, with those maximums.
    fn sliced(&self) -> Vec<(QueueId, PartitionId, Vector)> {
        let limited = self.queues.iter().filter(|(_, queue)| {
            queue.settings.max != Amount::default() || !queue.settings.partitions.is_empty()
        });
        let accounts = limited.flat_map(|(id, _)| self.partition_ids().map(move |own| (id, own)));
        let all = accounts.map(|(queue, own)| (queue, own, self.whole_max(queue, own)));
        all.filter(|(.., whole)| *whole != Vector::UNLIMITED).collect()
    }

    /// Its local quotas, for a report. Any that is left out is given up.
    pub(super) fn report_quotas(&mut self) -> Vec<Quota> {
        let sliced = self.sliced();
        if !sliced.is_empty() {
            self.refresh_shares();
        }
        let waits = if sliced.is_empty() { Waits::default() } else { self.add_up_waits() };
        let mut old = std::mem::take(&mut self.federation.local_quotas);
        let report = |(queue, partition, _)| {
            let key = self.local_quota_key(queue, partition);
            let local_quota = old.remove(&key).unwrap_or_default();
            let Wait { asked, unit, ticket } =
                waits.get(&(queue, partition)).copied().unwrap_or_default();
            let (mut used, mut usable) = (Vector::ZERO, Vector::ZERO);
            for partition in self.covered(partition) {
                let account = self.account(queue, partition);
                used += account.used;
                // More than it could place would only be kept from the others.
                usable += self
                    .idle(partition)
                    .greatest(&(account.share - account.used))
                    .greatest(&Vector::ZERO);
            }
            let held = self
                .names
                .vector(&local_quota.quota)
                .greatest(&self.names.vector(&local_quota.claim));
            let named = |amount: &Vector| {
                self.names.resources(&amount.least(&(Vector::UNLIMITED - Vector::from_fn(|_| 1))))
            };
            let quota = Quota {
                queue: key.0.clone(),
                label: key.1.clone(),
                used: named(&used),
                held: named(&held.greatest(&used)),
                wanted: named(&asked.least(&usable.greatest(&unit))),
                unit: named(&unit),
                ticket,
            };
            self.federation.local_quotas.insert(key, local_quota);
            quota
        };
        sliced.into_iter().map(report).collect()
    }

    /// A leaf keeps one ticket until a grant fits in all the quotas above it. So every member sees
    /// the same line whenever it reads, and whoever is first in it is first at each level.
    fn add_up_waits(&mut self) -> Waits {
        let members = self.federation.view.iter().flat_map(|view| view.member_list.present());
        let taken = members.flat_map(|own| &own.info.report.quotas).filter_map(|own| own.ticket);
        let next = taken.max().map_or(0, |last| last.saturating_add(1));
        let (mut waits, mut tickets) = (Waits::default(), HashMap::default());
        for (_, ask) in self.asks.iter() {
            let (leaf, step) = (self.apps[ask.app].queue, ask.size.times(ask.step()));
            let mut counted = Vec::new();
            for lane in ask.routes.iter().map(|&route| self.routes[route].way.lane) {
                let key = (leaf, lane.partition);
                let short =
                    |queue| !step.fits(&self.headroom_beside(queue, lane, |_| Vector::ZERO));
                let ticket = self.federation.tickets.get(&key).copied().unwrap_or(next);
                let ticket = self.lineage(leaf).any(short).then_some(ticket);
                tickets.extend(ticket.map(|ticket| (key, ticket)));
                let covering = |queue| self.covering(lane.partition).map(move |own| (queue, own));
                for key in self.lineage(leaf).flat_map(covering) {
                    if lane.borrows
                        && key.1 == lane.partition
                        && !self.limits_borrowing(key.0, key.1)
                    {
                        continue;
                    }
                    let own = waits.entry(key).or_default();
                    own.ticket = own.ticket.into_iter().chain(ticket).min();
                    if !counted.contains(&key) {
                        counted.push(key);
                        own.add(ask);
                    }
                }
            }
        }
        self.federation.tickets = tickets;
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
        for (queue, partition, whole) in self.sliced() {
            let key = self.local_quota_key(queue, partition);
            let all = published.get(&(&key.0, &key.1)).map_or(&[][..], Vec::as_slice);
            let own = all.iter().position(|&(member, _)| member == self.number());
            let Some((own, local_quota)) = own.zip(self.federation.local_quotas.get_mut(&key))
            else {
                continue;
            };
            let before = std::mem::take(&mut local_quota.quota);
            for (name, whole) in self.names.resources(&whole).iter() {
                let demand = |(_, quota): &(u32, &Quota)| Demand {
                    most: quota.used.get(name).saturating_add(quota.wanted.get(name)),
                    unit: quota.unit.get(name),
                    ticket: quota.ticket,
                };
                let target = cut(whole, &all.iter().map(demand).collect::<Vec<_>>())[own];
                let others = all.iter().enumerate().filter(|&(at, _)| at != own);
                let open =
                    others.fold(whole, |left, (_, own)| left.saturating_sub(own.1.held.get(name)));
                local_quota.claim.set(name, target.min(open));
                local_quota.quota.set(name, target.min(open).min(all[own].1.held.get(name)));
                let spare =
                    all.iter().fold(whole, |left, own| left.saturating_sub(own.1.used.get(name)));
                local_quota.spare.set(name, spare);
            }
            self.stale.bounds |= local_quota.quota != before;
        }
    }

    #[cfg(test)]
    pub(crate) fn quotas(
        &self,
        now: crate::model::Time,
    ) -> impl Iterator<Item = (&(Name, Name), &Resources)> {
        let holds = self.federation_deadline().is_some_and(|until| now < until);
        self.federation
            .local_quotas
            .iter()
            .filter(move |_| holds)
            .map(|(key, own)| (key, &own.quota))
    }

    pub(super) fn give_up_quotas(&mut self) {
        self.stale.bounds |= !self.federation.local_quotas.is_empty();
        self.federation.local_quotas.clear();
    }

    /// How many more grants of an ask its queues' maximums allow, over all sub-clusters.
    pub(super) fn headroom_in_federation(&self, slot: AskSlot) -> u64 {
        let ask = &self.asks[slot];
        // The last gang is whatever remains.
        let unit = self.unit(slot).min(self.whole_counts(slot).1.max(1));
        let local_quotas = self.lineage(self.apps[ask.app].queue).flat_map(|queue| {
            self.covering(ask.partition).filter_map(move |own| self.local_quota(queue, own))
        });
        let figures = local_quotas.flat_map(|local_quota| local_quota.spare.iter());
        let counts = figures.filter_map(|(name, spare)| spare.checked_div(ask.spec.size.get(name)));
        counts.min().map_or(u64::MAX, |count| count / unit)
    }
}

/// A maximum in one resource, if it is a figure or a part of the figure `above` it.
fn figure((guarantee, max): (&Amount, &Amount), resource: &str, above: i64) -> Option<i64> {
    let absolute = |figure: u64| figure.min(Vector::NO_LIMIT as u64) as i64;
    let own = match max.portion(resource)? {
        Portion::Absolute(figure) => absolute(figure),
        Portion::PercentOfParent(part) if part < 100.0 && above < Vector::NO_LIMIT => {
            // Under `capacity`, a part too small for one unit leaves only its parent's limit.
            Some((above as f64 * part / 100.0) as i64).filter(|&own| own > 0 || part == 0.0)?
        }
        _ => return None,
    };
    // As in one cluster, a guarantee lifts a lower maximum.
    Some(match guarantee.portion(resource) {
        Some(Portion::Absolute(figure)) => own.max(absolute(figure)),
        _ => own,
    })
}
