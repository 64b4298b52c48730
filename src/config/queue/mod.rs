//! The settings of one queue, each declared once.
//!
//! To add a setting, add an entry to the table below, and a row to `docs/config.md`:
//!
//! ```text
//! /// What it means. This is also the public doc of its setter.
//! max_things: Option<u64> = None, setter: u64, inherit: if_unset;
//! ```
//!
//! That gives the field with its default, and the TOML key of the same name in every queue and
//! template. A queue that is made on demand gets it from its template. A reason names it with
//! `config.queue_key(path, "max_things")`. These parts are optional, in this order:
//!
//! | Part | Effect |
//! | --- | --- |
//! | `setter: TYPE` | Makes the public builder method of the same name. Those that do more than store their argument are in `builder/queue.rs` |
//! | `inherit: FUNCTION` | Fills the setting in from the parent queue. Without it, a parent's value does not reach the queues below |
//! | `toml: FUNCTION` | Reads and writes a setting that is not one plain key |
//!
//! If some values of the type are not allowed, refuse them in `validate.rs`.

mod table;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use super::Amount;
use super::toml::schema::{self, Form};
use crate::model::{Name, Resources};
use table::queue_settings;
pub(crate) use values::*;

queue_settings! {
    below {
        children: BTreeMap<Name, Queue>;
        /// The settings of leaves that are made below this queue on demand.
        other_queues: Option<Box<Queue>>;
        /// The settings of parents that are made below this queue on demand. Its own templates say
        /// what may be made below those. Capacity's wildcard templates are spelt out this way.
        other_parents: Option<Box<Queue>>;
        /// Replaces `other_queues`, or `other_parents` if it is a parent, for a child of this name.
        presets: BTreeMap<Name, Queue>;
    }

    settings {
        /// Makes a parent of a queue that has no children yet.
        parent: bool = false;
        /// Orders its children or apps. Filled in from the config's default.
        policy: Option<PolicyName> = None;
        /// Its part of its parent's share, relative to its siblings' weights. The default is 1.
        weight: f64 = 1.0, setter: f64;
        /// What it gets of the unlabelled nodes before weights count.
        guarantee: Amount = Amount::default(), setter: impl Into<Amount>;
        /// The most that it may hold on all nodes together, or under Hadoop's rules on the
        /// unlabelled ones; [`max_in`](Self::max_in) narrows that for a label. A resource that is
        /// left out is unlimited.
        max: Amount = Amount::default(), setter: impl Into<Amount>;
        /// Higher goes first under a `capacity` parent that orders by priority.
        priority: i32 = 0, setter: i32;
        /// With the `capacity` policy, serves children of higher priority first.
        order_by_priority: bool = false;
        /// Weighs each app by the logarithm of its demand for memory.
        size_based_weight: bool = false;
        /// Counts the past use of its children against them, halving its weight in this time.
        half_life: Option<Duration> = None, setter: Duration;

        /// The labels that it may use; `*` is all, and so is root's default.
        labels: Option<Vec<Name>> = None, inherit: if_unset;
        /// The label expression of asks and masters that have none.
        default_label: Option<Name> = None, inherit: if_unset;
        /// Guarantee and maximum in a label's partition.
        partitions: BTreeMap<Name, PartitionLimits> = BTreeMap::new(), toml: schema::partitions;

        /// Apps in or below it; more are rejected.
        max_apps: Option<u64> = None, setter: u64;
        /// Running apps in or below it; more wait.
        max_running_apps: Option<u64> = None, setter: u64;
        /// A larger container is refused. A resource that is left out has the parent's limit, and
        /// in root the cluster's.
        max_allocation: Resources = Resources::default(),
            setter: impl Into<Resources>, inherit: each_if_unset;
        master_limit: Option<MasterLimit> = None, toml: schema::master_limit;
        user_limit: Option<UserLimit> = None, toml: schema::user_limit;
        /// The lifetime of an app that names none.
        default_lifetime: Option<Duration> = None, setter: Duration, inherit: if_unset;
        /// The longest that an app may live.
        max_lifetime: Option<Duration> = None, setter: Duration, inherit: if_unset;

        /// A stopped queue, and every queue below it, takes no new apps.
        stopped: bool = false, setter: bool, inherit: if_true;
        /// Either list, here or above, admits an app; so does the lack of any submit list. Hadoop's
        /// readers therefore spell out its default, everybody in both lists of root.
        submit_acl: Option<Acl> = None;
        admin_acl: Option<Acl> = None;
        /// The priority of an app that names none.
        default_app_priority: i32 = 0, setter: i32;
        /// Who may use which priorities, the lowest `max` first. With none, anybody may use any.
        priority_acls: Vec<PriorityAcl> = Vec::new(), toml: schema::priority_acls;

        /// In `other_parents`: the parents below it take the same settings, to any depth.
        nests: bool = false;
        /// No queue is made below it while it has this many children, declared ones included.
        max_children: Option<u64> = None, setter: u64;
        /// Only a placement rule may send an app to the queues that are made below it.
        rules_only: bool = false;
        /// How long a queue made on demand outlives its last app; `None` is for ever. The default
        /// is 0.
        idle_expiry: Option<Duration> = Some(Duration::ZERO),
            setter: Option<Duration>, toml: schema::idle_expiry;

        preemption: QueuePreemption = QueuePreemption::default(),
            inherit: QueuePreemption::inherit, toml: schema::queue_preemption;
    }
}

impl Queue {
    /// Whether it holds queues, now or on demand, and so no apps.
    pub(crate) fn is_parent(&self) -> bool {
        self.parent
            || !self.children.is_empty()
            || self.other_queues.is_some()
            || self.other_parents.is_some()
    }

    /// The lifetime of an app that asks for this one.
    pub(crate) fn lifetime(&self, asked: Option<Duration>) -> Option<Duration> {
        asked.or(self.default_lifetime).into_iter().chain(self.max_lifetime).min()
    }

    /// Whether it may use a label's partition. Every queue may use the unlabelled one.
    pub(crate) fn may_use(&self, label: &str) -> bool {
        let listed = |labels: &Vec<Name>| labels.iter().any(|name| name == label || name == "*");
        label.is_empty() || self.labels.as_ref().is_none_or(listed)
    }
}

impl QueuePreemption {
    pub(super) fn inherit(&mut self, parent: &Self) {
        if_unset(&mut self.preemptable, &parent.preemptable);
        if_unset(&mut self.within_queue, &parent.within_queue);
        if_unset(&mut self.guarantee_timeout, &parent.guarantee_timeout);
        if_unset(&mut self.share_timeout, &parent.share_timeout);
        if_unset(&mut self.share_threshold, &parent.share_threshold);
    }
}

/// A queue that sets no value takes its parent's.
fn if_unset<T: Clone>(value: &mut Option<T>, parent: &Option<T>) {
    if value.is_none() {
        value.clone_from(parent);
    }
}

/// A queue takes its parent's figure for each resource that it leaves out.
pub(super) fn each_if_unset(value: &mut Resources, parent: &Resources) {
    *value = parent.iter().chain(value.iter()).collect();
}

/// What is true of a parent is true of every queue below it.
fn if_true(value: &mut bool, parent: &bool) {
    *value |= parent;
}
