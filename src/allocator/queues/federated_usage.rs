//! What each queue holds in the whole federation, which decides its place in the order.
//!
//! Every sub-cluster publishes what each queue holds. Between two heartbeats each knows only of its own
//! grants, and takes it that the others do as it does. Otherwise all would make up the same
//! shortfall in full.

use std::collections::BTreeSet;

use super::federated_users::Users;
use super::{Basis, QueueState, Queues};
use crate::allocator::change::Change;
use crate::allocator::ids::PartitionId;
use crate::federation::Place;
use crate::model::federation::SubClusterInfo;
use crate::model::{HashMap, Name, QueueId, ResourceNames, Resources, Vector};
use crate::policy::bounds::Bounds;
use crate::policy::{Child, Scale};

/// What a sub-cluster reads is up to two heartbeats old, so it goes only half way at each.
const DAMPING: f64 = 2.0;

/// One partition, over all sub-clusters.
#[derive(Clone, Default)]
pub(crate) struct GlobalPartition {
    /// This allocator's own, and then those that only others have.
    pub(crate) names: ResourceNames,
    pub(crate) total: Vector,
    pub(crate) scale: Scale,
    /// Each sub-cluster's number and total.
    pub(crate) members: Vec<(u32, Vector)>,
    /// Where this one is among them.
    pub(crate) own: usize,
    /// This sub-cluster's part of it, from 0 to 1.
    pub(crate) part: f64,
    /// Whether more than one has nodes.
    pub(crate) is_shared: bool,
    /// By each queue's arrival.
    pub(crate) bounds: HashMap<u64, Bounds>,
    pub(crate) shares: HashMap<u64, Vector>,
    /// By each queue's path.
    pub(super) queues: HashMap<Name, Busy>,
    /// The paths of those, by their parents'.
    pub(crate) children: HashMap<Name, Vec<Name>>,
    /// By each leaf's path.
    pub(super) users: HashMap<Name, Users>,
}

/// A queue that is in some sub-cluster's report.
#[derive(Clone, Default)]
pub(super) struct Busy {
    holding: Holding,
    wanted_elsewhere: Vector,
    /// One for each sub-cluster.
    pub(crate) places: Vec<Place>,
    pub(crate) weight: f64,
    pub(crate) guarantee: Vector,
    pub(crate) max: Vector,
}

/// What a queue or a user held at the last reports.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holding {
    pub(crate) here: Vector,
    pub(crate) everywhere: Vector,
    /// The part of the partition that is in the sub-clusters where it holds or waits. It is 0 until
    /// this one has reported it twice, as the others may have yet to.
    reach: f64,
}

/// A queue as one big cluster would see it.
pub(crate) struct Estimate<'a> {
    pub(crate) used: Vector,
    pub(crate) scale: &'a Scale,
    guarantee: Option<&'a Vector>,
    demand: Option<Vector>,
}

impl Estimate<'_> {
    pub(crate) fn of<'a>(&'a self, child: Child<'a>) -> Child<'a> {
        let Self { used, scale, guarantee, demand } = self;
        Child { used, scale, guarantee: *guarantee, demand: demand.as_ref(), ..child }
    }
}

impl GlobalPartition {
    /// The figures of a report, which may be anything.
    pub(crate) fn vector(&self, resources: &Resources) -> Vector {
        let most = Vector::from_fn(|_| crate::model::limits::CLUSTER_TOTAL as i64);
        self.names.vector(resources).greatest(&Vector::ZERO).least(&most)
    }

    /// Adds one sub-cluster's report to a holding.
    pub(crate) fn add(&self, sum: &mut Holding, (member, is_own): (usize, bool), used: Vector) {
        sum.everywhere = (sum.everywhere + used).least(&Vector::UNLIMITED);
        sum.reach += self.scale.dominant(&self.members[member].1);
        sum.here = if is_own { used } else { sum.here };
    }

    /// How much is taken to change in all sub-clusters for each unit that changes here.
    pub(super) fn multiple(&self, holding: &Holding) -> f64 {
        let reach = if holding.reach > 0.0 { holding.reach } else { 1.0 };
        if self.is_shared && self.part > 0.0 { DAMPING * (reach / self.part).max(1.0) } else { 1.0 }
    }

    /// Whether a queue holds or waits for anything, in any sub-cluster.
    pub(super) fn is_busy(&self, queue: &QueueState) -> bool {
        self.queues.contains_key(&queue.path)
    }

    /// `None` for a queue that has no guarantee and is newer than the others' bounds.
    pub(crate) fn bounds(&self, queue: &QueueState) -> Option<&Bounds> {
        self.bounds.get(&queue.arrival)
    }

    pub(super) fn holding(&self, path: &Name) -> Holding {
        self.queues.get(path).map(|busy| busy.holding).unwrap_or_default()
    }
}

impl Holding {
    /// What is held in all sub-clusters, now that `here` is in this one.
    pub(crate) fn estimate(&self, here: &Vector, multiple: f64) -> Vector {
        let change = (*here - self.here).scaled(multiple);
        (self.everywhere + change).greatest(&Vector::ZERO).least(&Vector::UNLIMITED)
    }

    /// Keeps its reach only if this sub-cluster was known to be part of it a heartbeat ago.
    pub(super) fn confirm(&mut self, known: bool) {
        self.reach = if known { self.reach } else { 0.0 };
    }
}

impl Queues {
    /// `None` outside a federation.
    #[inline]
    pub(crate) fn whole(&self, partition: PartitionId) -> Option<&GlobalPartition> {
        self.federated.wholes.get(partition.index())
    }

    /// The infos of its last view, with whether each is its own.
    pub(super) fn infos(&self, basis: Basis<'_>) -> impl Iterator<Item = (&SubClusterInfo, bool)> {
        let all = self.view().into_iter().flat_map(|view| view.member_list.present());
        all.map(|member| (&*member.info, member.info.number == basis.cx.number()))
    }

    /// Takes in the use that a new view reports. It only marks the bounds as stale if a sub-cluster's size has changed.
    pub(super) fn follow_usage(&mut self, basis: Basis<'_>) -> Change {
        let resized =
            |id| self.whole(id).is_none_or(|old| old.members != self.size_up(basis, id).members);
        self.stale_bounds |= basis.partitions.ids().any(resized);
        if self.stale_bounds {
            return Change::Nothing;
        }
        self.read_usage(basis);
        let parents = self.table.iter().filter(|(_, queue)| !queue.leaf);
        self.stale_shares.extend(parents.map(|(id, _)| id));
        Change::FederatedUse
    }

    /// Works out all that depends on what the sub-clusters hold.
    pub(super) fn read_usage(&mut self, basis: Basis<'_>) {
        for partition in basis.partitions.ids().take(self.federated.wholes.len()) {
            let queues = self.read_queues(basis, partition);
            let whole = &mut self.federated.wholes[partition.index()];
            whole.shares.clear();
            whole.children.clear();
            for path in queues.keys() {
                let parent = path.rsplit_once('.').map_or("", |(parent, _)| parent);
                whole.children.entry(parent.into()).or_default().push(path.clone());
            }
            whole.queues = queues;
            self.divide_guarantees(partition);
            self.read_users(basis, partition);
        }
    }

    fn read_queues(&self, basis: Basis<'_>, partition: PartitionId) -> HashMap<Name, Busy> {
        let whole = &self.federated.wholes[partition.index()];
        let label = &basis.partitions[partition].label;
        let earlier = self.federated.earlier.iter().flat_map(|info| &info.report.usage);
        let earlier: HashMap<_, _> = earlier
            .filter(|usage| usage.label == *label)
            .map(|usage| (&usage.queue, usage))
            .collect();
        let mut sudden = Vec::new();
        let (mut queues, mut known) = (HashMap::<_, Busy>::default(), BTreeSet::new());
        for (at, (info, is_own)) in self.infos(basis).enumerate() {
            for usage in info.report.usage.iter().filter(|usage| usage.label == *label) {
                let [used, wanted, unit] =
                    [&usage.used, &usage.wanted, &usage.unit].map(|amount| whole.vector(amount));
                let queue = queues.entry(usage.queue.clone()).or_insert_with(|| {
                    let mut max = Vector::UNLIMITED;
                    for (at, name) in whole.names.iter().enumerate() {
                        max[at] = usage.max.stated(name).map_or(max[at], |stated| stated as i64);
                    }
                    let places = vec![Place::default(); whole.members.len()];
                    Busy {
                        places,
                        weight: usage.weight,
                        guarantee: whole.vector(&usage.guarantee),
                        max,
                        ..Busy::default()
                    }
                });
                queue.places[at] = Place { used, wanted, unit };
                whole.add(&mut queue.holding, (at, is_own), used);
                if is_own {
                    let before = earlier.get(&usage.queue);
                    known.extend(before.map(|usage| &usage.queue));
                    if before.is_none_or(|usage| usage.wanted.is_zero()) {
                        sudden.push((&usage.queue, wanted));
                    }
                } else {
                    queue.wanted_elsewhere = (queue.wanted_elsewhere + wanted).least(&whole.total);
                }
            }
        }
        // What has just begun to wait here may wait in those that have yet to report it too.
        for (path, wanted) in sudden {
            let places = queues.get_mut(path).into_iter().flat_map(|busy| &mut busy.places);
            for (place, (_, total)) in places.zip(&whole.members) {
                place.wanted = place.wanted.greatest(&wanted.least(total));
            }
        }
        queues.iter_mut().for_each(|(path, busy)| busy.holding.confirm(known.contains(path)));
        queues
    }

    /// A queue that holds `used` here and has this `demand`, as its parent's policy is to see it.
    #[inline]
    pub(crate) fn estimate(
        &self,
        (queue, partition): (QueueId, PartitionId),
        used: &Vector,
        demand: Option<&Vector>,
    ) -> Option<Estimate<'_>> {
        let (whole, queue) = (self.whole(partition)?, &self.table[queue]);
        let busy = whole.queues.get(&queue.path);
        let (holding, wanted) =
            busy.map(|busy| (busy.holding, busy.wanted_elsewhere)).unwrap_or_default();
        let all = holding.estimate(used, whole.multiple(&holding));
        let guarantee = whole.bounds(queue).map(|bounds| &bounds.guarantee);
        let more = |demand: &Vector| (*demand - *used).greatest(&Vector::ZERO).least(&whole.total);
        Some(Estimate {
            used: all,
            scale: &whole.scale,
            guarantee: guarantee.filter(|amount| !amount.is_zero()),
            demand: demand.map(|demand| all + wanted + more(demand)),
        })
    }
}
