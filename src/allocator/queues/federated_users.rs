//! The user limit, by what each user holds in the whole federation. That is estimated as a queue's
//! [use](super::federated_usage) is.

use std::collections::BTreeSet;

use super::federated_usage::{GlobalPartition, Holding};
use super::users::{Leaf, MILLIONTHS, UserCeiling};
use super::{Basis, QueueState, Queues};
use crate::allocator::ids::{PartitionId, UserSlot};
use crate::model::federation::UserUsage;
use crate::model::{HashMap, Name, Resources, Vector};

/// The users of one leaf in one partition, as of the last reports.
#[derive(Clone, Default)]
pub(super) struct Users {
    /// With whether each is active in another sub-cluster.
    each: HashMap<Name, (Holding, bool)>,
    /// `everywhere` is over the users who are active anywhere, and `here` over those who are here.
    active: Holding,
    /// The summed weights of those who are active only elsewhere.
    weight_elsewhere: f64,
}

impl Users {
    fn as_reported<'a>(&self, whole: &'a GlobalPartition, leaf: &QueueState) -> Leaf<'a> {
        let bounds = whole.bounds(leaf);
        Leaf {
            scale: &whole.scale,
            total: whole.total,
            guarantee: bounds.map_or(Vector::ZERO, |bounds| bounds.guarantee),
            ceiling: bounds.map_or(whole.total, |bounds| bounds.ceiling),
            used: whole.holding(&leaf.path).everywhere,
            active_used: self.active.everywhere,
            active_weight: leaf.active_weight as f64 / MILLIONTHS + self.weight_elsewhere.max(0.0),
        }
    }

    /// Notes that a user has become active here, or with `-1` ceased to be.
    pub(crate) fn count(&mut self, user: &Name, weight: f64, sign: i64) {
        let Some(&(holding, elsewhere)) = self.each.get(user) else { return };
        self.active.here += Vector::from_fn(|at| sign * holding.here[at]);
        if elsewhere {
            self.weight_elsewhere -= sign as f64 * weight;
        } else {
            self.active.everywhere += Vector::from_fn(|at| sign * holding.everywhere[at]);
        }
    }
}

impl Queues {
    pub(super) fn read_users(&mut self, basis: Basis<'_>, partition: PartitionId) {
        let whole = &self.federated.wholes[partition.index()];
        let (label, none) = (&basis.partitions[partition].label, Resources::default());
        let earlier = self.federated.earlier.iter().flat_map(|info| &info.report.users);
        let earlier: BTreeSet<_> = earlier.map(|usage| (&usage.queue, &usage.user)).collect();
        let (mut leaves, mut known) = (HashMap::<_, Users>::default(), BTreeSet::new());
        for (at, (info, is_own)) in self.infos(basis).enumerate() {
            for UserUsage { queue, user, active, used } in &info.report.users {
                let users = &mut leaves.entry(queue.clone()).or_default().each;
                let (sum, elsewhere) = users.entry(user.clone()).or_default();
                whole.add(sum, (at, is_own), whole.vector(used.get(label).unwrap_or(&none)));
                *elsewhere |= *active && !is_own;
                known.extend(earlier.get(&(queue, user)).copied().filter(|_| is_own));
            }
        }
        for (_, leaf) in self.table.iter() {
            let Some(rule) = &leaf.settings.user_limit else { continue };

            let Some(users) = leaves.get_mut(&leaf.path) else { continue };
            // By name, so that the sum of the weights is always rounded alike.
            let names: BTreeSet<_> = users.each.keys().cloned().collect();
            for name in &names {
                let weight = rule.weights.get(name).copied().unwrap_or(1.0);
                let Some((holding, elsewhere)) = users.each.get_mut(name) else { continue };
                holding.confirm(known.contains(&(&leaf.path, name)));
                if *elsewhere {
                    users.active.everywhere += holding.everywhere;
                    users.weight_elsewhere += weight;
                }
                if leaf.users.get(name).is_some_and(|&user| self.users[user].is_active()) {
                    users.count(name, weight, 1);
                }
            }
            self.charge_excess(basis, whole, leaf, users);
        }
        self.federated.wholes[partition.index()].users = leaves;
    }

    /// An excess that is too small to divide would stay for ever. So a user who is past their limit
    /// counts as holding one more grant wherever another waits too.
    fn charge_excess(
        &self,
        basis: Basis<'_>,
        whole: &GlobalPartition,
        leaf: &QueueState,
        users: &mut Users,
    ) {
        let Some(busy) = whole.queues.get(&leaf.path).filter(|_| leaf.active_users > 1) else {
            return;
        };
        let (grant, all) = (busy.places[whole.own].unit, users.as_reported(whole, leaf));
        for (name, &user) in leaf.users.iter().filter(|user| self.users[*user.1].is_active()) {
            if let Some((holding, _)) = users.each.get_mut(name)
                && let Some(ceiling) = self.user_ceiling_in(basis, user, &all)
                && whole.scale.compare(&holding.everywhere, &ceiling.limit).is_gt()
            {
                holding.here -= grant;
                users.active.here -= grant;
            }
        }
    }

    /// Notes that a user has become active, or with `-1` ceased to be.
    pub(super) fn count_active_in_federation(&mut self, user: UserSlot, sign: i64) {
        let user = &self.users[user];
        let path = &self.table[user.leaf].path;
        for users in self.federated.wholes.iter_mut().filter_map(|whole| whole.users.get_mut(path))
        {
            users.count(&user.name, user.weight, sign);
        }
    }

    /// What a user may hold here: what they do, and this sub-cluster's part of what their limit
    /// leaves them in all. `None` outside a federation.
    pub(super) fn user_ceiling_in_federation(
        &self,
        basis: Basis<'_>,
        slot: UserSlot,
        partition: PartitionId,
        here: &Leaf<'_>,
    ) -> Option<UserCeiling> {
        let (whole, user) =
            (self.whole(partition).filter(|whole| whole.part > 0.0)?, &self.users[slot]);
        let (queue, none) = (&self.table[user.leaf], Users::default());
        let users = whole.users.get(&queue.path).unwrap_or(&none);
        let holding = users.each.get(&user.name).map(|user| user.0).unwrap_or_default();
        let multiple = whole.multiple(&holding);
        let all = Leaf {
            used: whole.holding(&queue.path).estimate(&here.used, multiple),
            active_used: users.active.estimate(&here.active_used, multiple),
            ..users.as_reported(whole, queue)
        };
        let UserCeiling { limit, by_factor } = self.user_ceiling_in(basis, slot, &all)?;
        // What the leaf's maximum forbids anyway need not be approached a step at a time.
        if all.ceiling.fits(&limit.greatest(&basis.cx.unenforced)) {
            return Some(UserCeiling { limit: here.total, by_factor });
        }
        let used = user.account(partition).used;
        let everywhere = holding.estimate(&used, multiple);
        let left = whole.scale.dominant(&limit) - whole.scale.dominant(&everywhere);
        let share = here.scale.dominant(&used) + left / (multiple * whole.part);
        // It is below zero for one who is past their limit by what they hold elsewhere.
        let limit = Vector::from_fn(|at| (here.total[at] as f64 * share).floor() as i64);
        let limit = limit.least(&Vector::UNLIMITED).greatest(&Vector::from_fn(|_| -1));
        Some(UserCeiling {
            limit: if left < 0.0 { limit } else { limit.greatest(&used) },
            by_factor,
        })
    }

    /// What to add to the reason of a user who is past their limit.
    pub(crate) fn part_of_limit(&self, basis: Basis<'_>) -> &'static str {
        if basis.cx.is_member() { " here, given what they hold in other sub-clusters" } else { "" }
    }
}
