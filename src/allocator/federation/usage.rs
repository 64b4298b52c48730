//! What each queue holds in the whole federation, which decides its place in line.
//!
//! Every sub-cluster publishes what each queue holds. Between two beats each knows only of its own
//! grants, and takes it that the others do as it does. Otherwise all would make up the same
//! shortfall in full.

use std::collections::BTreeSet;

use super::maximums::Waits;
use super::users::Users;
use crate::allocator::Allocator;
use crate::allocator::partitions::PartitionId;
use crate::allocator::queues::QueueState;
use crate::federation::Place;
use crate::model::federation::{SubClusterInfo, Usage};
use crate::model::{HashMap, Name, QueueId, ResourceNames, Resources, Vector};
use crate::policy::bounds::Bounds;
use crate::policy::{Child, Ordering, Scale};

/// What a sub-cluster reads is up to two beats old, so it goes only half way at each.
const DAMPING: f64 = 2.0;

/// One partition, over all sub-clusters.
#[derive(Clone, Default)]
pub(in crate::allocator) struct Whole {
    /// This allocator's own, and then those that only others have.
    pub(super) names: ResourceNames,
    pub(super) total: Vector,
    pub(super) scale: Scale,
    /// Each sub-cluster's number and total.
    pub(super) members: Vec<(u32, Vector)>,
    /// Where this one is among them.
    pub(super) own: usize,
    /// This sub-cluster's part of it, from 0 to 1.
    pub(super) part: f64,
    /// Whether more than one has nodes.
    pub(super) is_shared: bool,
    /// By each queue's arrival.
    pub(super) bounds: HashMap<u64, Bounds>,
    pub(super) shares: HashMap<u64, Vector>,
    /// By each queue's path.
    pub(super) queues: HashMap<Name, Busy>,
    /// The paths of those, by their parents'.
    pub(super) children: HashMap<Name, Vec<Name>>,
    /// By each leaf's path.
    pub(super) users: HashMap<Name, Users>,
}

/// A queue that is in some sub-cluster's report.
#[derive(Clone, Default)]
pub(super) struct Busy {
    holding: Holding,
    wanted_elsewhere: Vector,
    /// One for each sub-cluster.
    pub(super) places: Vec<Place>,
    pub(super) weight: f64,
    pub(super) guarantee: Vector,
    pub(super) max: Vector,
}

/// What a queue or a user held at the last reports.
#[derive(Clone, Copy, Default)]
pub(super) struct Holding {
    pub(super) here: Vector,
    pub(super) everywhere: Vector,
    /// The part of the partition that is in the sub-clusters where it holds or waits. It is 0 until
    /// this one has reported it twice, as the others may have yet to.
    reach: f64,
}

/// A queue as one big cluster would see it.
pub(in crate::allocator) struct Estimate<'a> {
    pub(in crate::allocator) used: Vector,
    pub(in crate::allocator) scale: &'a Scale,
    guarantee: Option<&'a Vector>,
    demand: Option<Vector>,
}

impl Estimate<'_> {
    pub(in crate::allocator) fn of<'a>(&'a self, child: Child<'a>) -> Child<'a> {
        let Self { used, scale, guarantee, demand } = self;
        Child { used, scale, guarantee: *guarantee, demand: demand.as_ref(), ..child }
    }
}

impl Whole {
    /// The figures of a report, which may be anything.
    pub(super) fn vector(&self, resources: &Resources) -> Vector {
        let most = Vector::from_fn(|_| crate::model::limits::CLUSTER_TOTAL as i64);
        self.names.vector(resources).greatest(&Vector::ZERO).least(&most)
    }

    /// Adds one sub-cluster's report to a holding.
    pub(super) fn add(&self, sum: &mut Holding, (member, is_own): (usize, bool), used: Vector) {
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
    pub(in crate::allocator) fn is_busy(&self, queue: &QueueState) -> bool {
        self.queues.contains_key(&queue.path)
    }

    /// `None` for a queue that has no guarantee and is newer than the others' bounds.
    pub(in crate::allocator) fn bounds(&self, queue: &QueueState) -> Option<&Bounds> {
        self.bounds.get(&queue.arrival)
    }

    pub(super) fn holding(&self, path: &Name) -> Holding {
        self.queues.get(path).map(|own| own.holding).unwrap_or_default()
    }
}

impl Holding {
    /// What is held in all sub-clusters, now that `here` is in this one.
    pub(super) fn estimate(&self, here: &Vector, multiple: f64) -> Vector {
        let change = (*here - self.here).scaled(multiple);
        (self.everywhere + change).greatest(&Vector::ZERO).least(&Vector::UNLIMITED)
    }

    /// Keeps its reach only if this sub-cluster was known to be part of it a beat ago.
    pub(super) fn confirm(&mut self, known: bool) {
        self.reach = if known { self.reach } else { 0.0 };
    }
}

impl Allocator {
    /// `None` outside a federation.
    #[inline]
    pub(super) fn whole(&self, partition: PartitionId) -> Option<&Whole> {
        self.federation.wholes.get(partition.index())
    }

    /// The infos of its last view, with whether each is its own.
    pub(super) fn infos(&self) -> impl Iterator<Item = (&SubClusterInfo, bool)> {
        let all = self.federation.view.iter().flat_map(|view| view.member_list.present());
        all.map(|member| (&*member.info, member.info.number == self.number()))
    }

    /// For a report: the queues that hold or wait for anything.
    pub(super) fn report_usage(&self) -> Vec<Usage> {
        let mut waits = Waits::default();
        for (_, ask) in self.asks.iter() {
            let lanes = ask.routes.iter().map(|&route| self.routes[route].way.lane);
            for lane in lanes.filter(|lane| !lane.borrows) {
                for queue in self.lineage(self.apps[ask.app].queue) {
                    waits.entry((queue, lane.partition)).or_default().add(ask);
                }
            }
        }
        let queues = self.queues.iter().filter(|(_, own)| own.apps > 0);
        let accounts = queues.flat_map(|(id, _)| self.partition_ids().map(move |own| (id, own)));
        let usage = |(queue, partition)| {
            let (account, wait) = (self.account(queue, partition), waits.get(&(queue, partition)));
            let room = (account.bounds.ceiling - account.used).greatest(&Vector::ZERO);
            let own = &self.queues[queue];
            let all = self.whole(partition).and_then(|whole| whole.bounds(own));
            let bounds = all.unwrap_or(&account.bounds);
            let by_guarantee =
                matches!(self.queues[own.parent?].ordering, Ordering::Capacity { .. });
            let named = |amount: Option<Vector>| {
                amount.map(|own| self.names.resources(&own)).unwrap_or_default()
            };
            (wait.is_some() || !account.used.is_zero()).then(|| Usage {
                queue: own.path.clone(),
                label: self.partitions[partition.index()].label.clone(),
                used: named(Some(account.used)),
                wanted: named(wait.map(|own| own.asked.least(&room))),
                unit: named(wait.map(|own| own.unit)),
                weight: if by_guarantee { bounds.fraction } else { own.weight },
                guarantee: named(Some(bounds.guarantee).filter(|own| !own.is_zero())),
                max: named(Some(bounds.max)),
            })
        };
        accounts.filter_map(usage).collect()
    }

    /// Takes in a new view, which changes the place of every queue in its line.
    pub(super) fn follow_usage(&mut self) {
        let resized = |id| self.whole(id).is_none_or(|old| old.members != self.size_up(id).members);
        self.stale.bounds |= self.partition_ids().any(resized);
        if self.stale.bounds {
            return self.refresh_bounds();
        }
        self.read_usage();
        self.touch_all();
        self.stale.masters = true;
        let parents = self.queues.iter().filter(|(_, queue)| !queue.leaf);
        self.stale.shares.extend(parents.map(|(id, _)| id));
    }

    /// Works out all that depends on what the sub-clusters hold.
    pub(in crate::allocator) fn read_usage(&mut self) {
        for partition in self.partition_ids().take(self.federation.wholes.len()) {
            let queues = self.read_queues(partition);
            let whole = &mut self.federation.wholes[partition.index()];
            whole.shares.clear();
            whole.children.clear();
            for path in queues.keys() {
                let parent = path.rsplit_once('.').map_or("", |own| own.0);
                whole.children.entry(parent.into()).or_default().push(path.clone());
            }
            whole.queues = queues;
            self.divide_guarantees(partition);
            self.read_users(partition);
        }
    }

    fn read_queues(&self, partition: PartitionId) -> HashMap<Name, Busy> {
        let whole = &self.federation.wholes[partition.index()];
        let label = &self.partitions[partition.index()].label;
        let earlier = self.federation.earlier.iter().flat_map(|info| &info.report.usage);
        let earlier: HashMap<_, _> =
            earlier.filter(|own| own.label == *label).map(|own| (&own.queue, own)).collect();
        let mut sudden = Vec::new();
        let (mut queues, mut known) = (HashMap::<_, Busy>::default(), BTreeSet::new());
        for (at, (info, is_own)) in self.infos().enumerate() {
            for usage in info.report.usage.iter().filter(|own| own.label == *label) {
                let [used, wanted, unit] =
                    [&usage.used, &usage.wanted, &usage.unit].map(|own| whole.vector(own));
                let queue = queues.entry(usage.queue.clone()).or_insert_with(|| {
                    let mut max = Vector::UNLIMITED;
                    for (at, name) in whole.names.iter().enumerate() {
                        max[at] = usage.max.stated(name).map_or(max[at], |own| own as i64);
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
                    known.extend(before.map(|own| &own.queue));
                    if before.is_none_or(|own| own.wanted.is_zero()) {
                        sudden.push((&usage.queue, wanted));
                    }
                } else {
                    queue.wanted_elsewhere = (queue.wanted_elsewhere + wanted).least(&whole.total);
                }
            }
        }
        // What has just begun to wait here may wait in those that have yet to report it too.
        for (path, wanted) in sudden {
            let places = queues.get_mut(path).into_iter().flat_map(|own| &mut own.places);
            for (place, (_, total)) in places.zip(&whole.members) {
                place.wanted = place.wanted.greatest(&wanted.least(total));
            }
        }
        queues.iter_mut().for_each(|(path, own)| own.holding.confirm(known.contains(path)));
        queues
    }

    /// A queue that holds `used` here and has this `demand`, as its parent's policy is to see it.
    #[inline]
    pub(in crate::allocator) fn estimate(
        &self,
        (queue, partition): (QueueId, PartitionId),
        used: &Vector,
        demand: Option<&Vector>,
    ) -> Option<Estimate<'_>> {
        let (whole, queue) = (self.whole(partition)?, &self.queues[queue]);
        let busy = whole.queues.get(&queue.path);
        let (holding, wanted) =
            busy.map(|own| (own.holding, own.wanted_elsewhere)).unwrap_or_default();
        let all = holding.estimate(used, whole.multiple(&holding));
        let guarantee = whole.bounds(queue).map(|own| &own.guarantee);
        let more = |demand: &Vector| (*demand - *used).greatest(&Vector::ZERO).least(&whole.total);
        Some(Estimate {
            used: all,
            scale: &whole.scale,
            guarantee: guarantee.filter(|own| !own.is_zero()),
            demand: demand.map(|own| all + wanted + more(own)),
        })
    }
}
