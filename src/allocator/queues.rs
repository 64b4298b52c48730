//! The queue tree: reloads, queues made on demand, and their guarantees and maximums.

use std::collections::BTreeSet;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use super::Allocator;
use super::accounts::Account;
use super::index::Slot;
use super::masters::Inactive;
use super::maximums::Overall;
use super::partitions::PartitionId;
use super::users::UserSlot;
use crate::config::{Amount, Config, PolicyName, Queue};
use crate::model::{Error, HashMap, Name, QueueId, ResourceNames, Time, Vector};
use crate::policy::bounds::{self, Bounds, Sibling};
use crate::policy::{Ordering, Policies};
use crate::protocol::{Outbox, QueueDefinition};

/// The fields that every grant touches come first.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct QueueState {
    pub(super) parent: Option<QueueId>,
    pub(super) leaf: bool,
    /// Whether it is fair to its children [over time](super::virtual_time).
    pub(super) timed: bool,
    /// As in its settings, which a grant then need not read.
    pub(super) priority: i32,
    pub(super) weight: f64,
    /// One for each partition.
    pub(super) accounts: Vec<Account>,
    pub(super) overall: Option<Box<Overall>>,
    pub(super) ordering: Ordering,
    pub(super) settings: Arc<Queue>,
    pub(super) arrival: u64,
    /// For a leaf: whether the last app to end its silence did so without asking. The silent ones then share
    /// the room for one task, in place of one each.
    pub(super) silence_is_usual: bool,
    /// For a leaf: its longest recent task, and until when that counts.
    pub(super) longest_task: (Duration, Time),
    pub(super) path: Name,
    pub(super) dynamic: bool,
    pub(super) draining: bool,
    /// With their arrivals, so that declared ones come first and the others by age.
    pub(super) children: BTreeSet<(u64, QueueId)>,

    /// Live apps in or below it.
    pub(super) apps: u64,
    /// Those that no limit on running apps holds back. The queue is active while there is one.
    pub(super) runnable: u64,
    /// Apps that its limit on running apps holds back.
    pub(super) held: super::admission::Held,
    /// Apps that its master limit holds back.
    pub(super) inactive: Inactive,
    pub(super) users: HashMap<Name, UserSlot>,
    /// The summed weights of the users who wait for something, in millionths so that it is exact.
    pub(super) active_weight: u64,
    pub(super) active_users: u64,
    /// Users who are active or wait for the master limit.
    pub(super) contending_users: u64,
    /// How many those were when an app last came or went, which is when Hadoop counts them.
    pub(super) master_users: u64,
}

impl QueueState {
    pub(super) fn policy(&self) -> &PolicyName {
        self.settings.policy.as_ref().unwrap_or(&PolicyName::DrfActive)
    }

    pub(super) fn children(&self) -> impl Iterator<Item = QueueId> + Clone {
        self.children.iter().map(|&(_, child)| child)
    }
}

/// Bookkeeping that is only done if some queue needs it.
#[derive(Clone, Copy, Default)]
pub(super) struct Features {
    pub(super) demand: bool,
    pub(super) hdrf: bool,
    /// Whether any route was ever parked at a node, or at a rack.
    pub(super) node_waits: bool,
    pub(super) rack_waits: bool,
    /// Whether any queue's headroom was ever kept for an ask.
    pub(super) kept_headroom: bool,
    /// The shortest half-life of past use.
    pub(super) history: Option<Duration>,
}

impl Features {
    /// A queue's half-life. Its settings are not read unless some queue has one.
    #[inline]
    pub(super) fn half_life(&self, queue: &Queue) -> Option<Duration> {
        self.history?;
        queue.half_life
    }
}

impl Slot for QueueId {
    fn new(number: u32) -> Self {
        Self(number)
    }

    fn number(self) -> u32 {
        self.0
    }
}

/// Checks the policy of every template at or below `queue`. No queue is made from one yet.
fn check_templates(queue: &Queue, policies: &Policies) -> Result<(), Error> {
    let others = queue.other_queues.iter().chain(&queue.other_parents).map(|own| &**own);
    for template in others.chain(queue.presets.values()) {
        Ordering::of(template, "a queue made on demand", policies)?;
        check_templates(template, policies)?;
    }
    queue.children.values().try_for_each(|child| check_templates(child, policies))
}

/// Adds the resources that a config declares or enforces, and checks its policies.
fn prepare(config: &Config, names: &mut ResourceNames, policies: &Policies) -> Result<(), Error> {
    let rules = &config.resources;
    let listed = rules.declared.iter().chain(rules.enforced.iter().flatten());
    names.learn(listed.map(Name::as_str))?;
    let plain = Queue { policy: Some(config.default_policy.clone()), ..Queue::default() };
    Ordering::of(&plain, "`default_policy`", policies)?;
    check_templates(&config.root, policies)
}

impl Allocator {
    /// The queue, its parent, and so on up to root.
    #[inline]
    pub(super) fn lineage(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        successors(Some(queue), |&queue| self.queues[queue].parent)
    }

    /// Changes each queue of a [`lineage`](Self::lineage).
    #[inline]
    pub(super) fn change_lineage(
        &mut self,
        leaf: QueueId,
        mut change: impl FnMut(&mut QueueState),
    ) {
        let mut next = Some(leaf);
        while let Some(queue) = next {
            change(&mut self.queues[queue]);
            next = self.queues[queue].parent;
        }
    }

    /// Every queue, parents first.
    pub(super) fn top_down(&self) -> Vec<QueueId> {
        let mut order = vec![QueueId::ROOT];
        let mut next = 0;
        while let Some(&queue) = order.get(next) {
            order.extend(self.queues[queue].children());
            next += 1;
        }
        order
    }

    /// Takes every app out of the old tree and puts it into the new one, so that nothing but the
    /// apps themselves carries over.
    pub(super) fn reload(
        &mut self,
        config: Arc<Config>,
        tree: Vec<QueueDefinition>,
        out: &mut Outbox,
    ) -> Result<(), Error> {
        let mut names = self.names.clone();
        prepare(&config, &mut names, &self.options.policies)?;
        for queue in &tree {
            Ordering::of(&queue.settings, &queue.path, &self.options.policies)?;
        }

        self.adopt_names(names);
        let mut apps = self.apps.slots();
        apps.sort_unstable_by_key(|&app| (self.apps[app].started.is_none(), self.apps[app].id));
        apps.iter().for_each(|&app| self.detach(app));
        self.publish();
        self.queues.slots().into_iter().for_each(|queue| self.shelve_history(queue));
        let old = std::mem::take(&mut self.queues);
        self.limited_leaves.clear();
        self.guarded_queues.clear();
        self.end_overdue(|_, _| true);
        self.stale.shares.clear();

        self.features = Features { demand: config.preemption.is_some(), ..Features::default() };
        let packing = std::mem::replace(&mut self.config, config).packing;
        self.apply_resource_rules(packing, out);
        for definition in tree {
            let id = definition.id;
            self.add_queue(definition);
            if let Some(old) = old.get(id).filter(|old| old.path == self.queues[id].path) {
                for (account, old) in self.queues[id].accounts.iter_mut().zip(&old.accounts) {
                    account.clock = old.clock;
                    account.standing.resume(&old.standing);
                }
            }
        }
        apps.iter().for_each(|&app| self.attach(app, out));
        // Any later, and it would seem that for a while nobody had waited.
        self.publish();
        Ok(())
    }

    pub(super) fn add_queue(&mut self, definition: QueueDefinition) {
        let QueueDefinition { id, parent, path, settings, leaf, dynamic, draining } = definition;
        // A reload has checked the policies of all templates.
        let ordering =
            Ordering::of(&settings, &path, &self.options.policies).unwrap_or(Ordering::Dominant);
        let arrival = self.next_number();
        let alone = bounds::stands_alone(&settings);
        self.note_features(&settings, parent);
        let queue = QueueState {
            parent,
            accounts: vec![Account::default(); self.partitions.len()],
            overall: None,
            timed: ordering.measures_use() && !self.config.hadoop_rules,
            ordering,
            priority: settings.priority,
            weight: settings.weight,
            settings,
            arrival,
            silence_is_usual: false,
            longest_task: Default::default(),
            path,
            leaf,
            dynamic,
            draining,
            children: BTreeSet::new(),
            apps: 0,
            runnable: 0,
            held: BTreeSet::new(),
            inactive: Inactive::default(),
            users: HashMap::default(),
            active_weight: 0,
            active_users: 0,
            contending_users: 0,
            master_users: 0,
        };
        self.queues.put(id, queue);
        let Some(parent) = parent else { return };
        self.recall_history(id);
        self.queues[parent].children.insert((arrival, id));
        if self.stale.bounds || !alone {
            self.stale.bounds = true;
        } else {
            self.partition_ids()
                .for_each(|partition| self.bound_children(parent, &[id], partition));
        }
        self.stale.shares.insert(parent);
    }

    fn note_features(&mut self, settings: &Queue, parent: Option<QueueId>) {
        let guaranteed = settings.guarantee != Amount::default() || !settings.partitions.is_empty();
        let reads_demand = parent.is_some_and(|parent| self.queues[parent].ordering.reads_demand());
        if !self.features.demand && (settings.size_based_weight || guaranteed && reads_demand) {
            self.start_counting_demand();
        }
        self.features.hdrf |= settings.policy == Some(PolicyName::Hdrf);
        self.features.history = self.features.history.into_iter().chain(settings.half_life).min();
    }

    pub(super) fn remove_queue(&mut self, id: QueueId) {
        self.publish();
        self.shelve_history(id);
        let queue = self.queues.take(id).expect("root removes a queue once");
        assert!(
            queue.apps == 0 && queue.children.is_empty(),
            "{} is removed while busy",
            queue.path
        );
        self.limited_leaves.remove(&id);
        self.guarded_queues.remove(&id);
        self.stale.shares.remove(&id);
        let parent = queue.parent.expect("root stays");
        self.queues[parent].children.remove(&(queue.arrival, id));
        self.stale.bounds |= !bounds::stands_alone(&queue.settings);
        self.stale.shares.insert(parent);
    }

    /// Brings guarantees and maximums in line with the cluster's size and the tree.
    pub(super) fn refresh_bounds(&mut self) {
        if !std::mem::take(&mut self.stale.bounds) {
            return;
        }
        let order = self.top_down();
        self.bound_in_federation(&order);
        for partition in self.partition_ids() {
            self.rescale(partition);
            let root = self.bounds_in(partition).root();
            self.set_bounds(QueueId::ROOT, partition, root);
            for &queue in &order {
                // A draining queue is no longer part of what its siblings divide.
                let (draining, live): (Vec<_>, Vec<_>) =
                    self.queues[queue].children().partition(|&child| self.queues[child].draining);
                self.bound_children(queue, &live, partition);
                draining.chunks(1).for_each(|child| self.bound_children(queue, child, partition));
            }
        }
        self.read_usage();
        self.stale.shares.extend(order);
        self.stale.limits = true;
    }

    fn bounds_in(&self, partition: PartitionId) -> bounds::Partition<'_> {
        let partition = &self.partitions[partition.index()];
        bounds::Partition {
            config: &self.config,
            names: &self.names,
            label: &partition.label,
            total: partition.total,
        }
    }

    fn bound_children(&mut self, parent: QueueId, children: &[QueueId], partition: PartitionId) {
        if children.is_empty() {
            return;
        }
        let sibling = |&child: &QueueId| {
            let child = &self.queues[child];
            Sibling { queue: &child.settings, dynamic: child.dynamic }
        };
        let siblings: Vec<_> = children.iter().map(sibling).collect();
        let parent = (&*self.queues[parent].settings, &self.account(parent, partition).bounds);
        let bounds = self.bounds_in(partition).children(parent, &siblings);
        for (&child, bounds) in children.iter().zip(bounds) {
            self.set_bounds(child, partition, bounds);
        }
    }

    fn set_bounds(&mut self, queue: QueueId, partition: PartitionId, bounds: Bounds) {
        self.work.queues_visited += 1;
        let bounds = self.lift_once(queue, partition, bounds);
        let bounds = self.narrow_to_overall(queue, partition, bounds);
        let max = bounds.max.least(&self.quota(queue, partition)).greatest(&self.unenforced);
        let before = self.account(queue, partition).bounds.max;
        self.shrinking.note_max(&before, &bounds.max);
        let account = self.account_mut(queue, partition);
        (account.bounds, account.max) = (bounds, max);
        account.capped = max != Vector::UNLIMITED;
        account.guaranteed = !bounds.guarantee.is_zero();
    }

    /// A queue's own maximum in the enforced resources, whatever its quota of it is just now.
    pub(super) fn lasting_max(&self, queue: QueueId, partition: PartitionId) -> Vector {
        let whole =
            if self.is_member() { self.whole_max(queue, partition) } else { Vector::UNLIMITED };
        self.account(queue, partition).bounds.max.least(&whole).greatest(&self.unenforced)
    }

    /// The most that a queue can hold: its own maximum, its ancestors' and the partition's total.
    pub(super) fn ceiling(&self, queue: QueueId, partition: PartitionId) -> Vector {
        let total = self.partitions[partition.index()].total;
        self.lineage(queue)
            .fold(total, |most, queue| most.least(&self.account(queue, partition).bounds.max))
    }
}
