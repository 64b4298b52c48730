//! The setters of [`Queue`] that do more than store their argument. The table of settings makes
//! the others.

use std::time::Duration;

use super::names;
use crate::config::{
    Acl, Amount, MasterBase, MasterLimit, PolicyName, PriorityAcl, Queue, UserLimit, escape_name,
};

impl Queue {
    /// A leaf of weight 1, with no guarantee and no limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a queue below this one, in place of any of that name. Dots in it do not nest.
    pub fn queue(mut self, name: &str, queue: Queue) -> Self {
        self.children.insert(escape_name(name), queue);
        self
    }

    /// Makes a parent of a queue that has no children yet.
    pub fn parent(self) -> Self {
        Self { parent: true, ..self }
    }

    /// Lets leaves like this one be made below it, on first use.
    pub fn other_queues(self, template: Queue) -> Self {
        Self { other_queues: Some(Box::new(template)), ..self }
    }

    /// Lets parents like this one be made below it. Their own templates say what they may hold.
    pub fn other_parents(self, template: Queue) -> Self {
        Self { other_parents: Some(Box::new(template)), ..self }
    }

    /// In [`other_parents`](Self::other_parents): parents like it may be made below it, to any depth.
    pub fn nests(self) -> Self {
        Self { nests: true, ..self }
    }

    /// Replaces the template for a child of this name, should it be made.
    pub fn preset(mut self, name: &str, template: Queue) -> Self {
        self.presets.insert(escape_name(name), template);
        self
    }

    /// Only a placement rule may send an app to the queues that are made below it.
    pub fn rules_only(self) -> Self {
        Self { rules_only: true, ..self }
    }

    /// Orders its children or apps: `fifo`, `fair`, `drf`, `fair-active`, `drf-active`, `hdrf`,
    /// `capacity`, or a name that the host registered.
    pub fn policy(self, name: &str) -> Self {
        Self { policy: Some(PolicyName::parse(name)), ..self }
    }

    /// With the `capacity` policy, serves children of higher priority first.
    pub fn order_by_priority(self) -> Self {
        Self { order_by_priority: true, ..self }
    }

    /// Weighs each app by the logarithm of its demand for memory.
    pub fn size_based_weight(self) -> Self {
        Self { size_based_weight: true, ..self }
    }

    /// Its guarantee among the nodes of one label.
    pub fn guarantee_in(mut self, label: &str, amount: impl Into<Amount>) -> Self {
        self.partitions.entry(label.into()).or_default().guarantee = amount.into();
        self
    }

    /// Its maximum among the nodes of one label.
    pub fn max_in(mut self, label: &str, amount: impl Into<Amount>) -> Self {
        self.partitions.entry(label.into()).or_default().max = amount.into();
        self
    }

    /// Replaces the share of its master limit among the nodes of one label.
    pub fn master_share_in(mut self, label: &str, share: f64) -> Self {
        self.partitions.entry(label.into()).or_default().master_share = Some(share);
        self
    }

    /// The labels that it may use; `*` is all. The default is its parent's, and all for root.
    /// Every queue may use unlabelled nodes.
    pub fn labels(self, labels: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { labels: Some(names(labels)), ..self }
    }

    /// The label expression of asks and masters that have none.
    pub fn default_label(self, expression: &str) -> Self {
        Self { default_label: Some(expression.into()), ..self }
    }

    /// Holds a leaf's masters to this part, from 0 to 1, of its fair share.
    pub fn master_share(self, share: f64) -> Self {
        Self { master_limit: Some(MasterLimit { share, of: MasterBase::FairShare }), ..self }
    }

    /// Holds a leaf's masters, but for the first, to this part of what it could now grow to.
    pub fn master_share_of_capacity(self, share: f64) -> Self {
        Self { master_limit: Some(MasterLimit { share, of: MasterBase::Capacity }), ..self }
    }

    /// Divides a leaf equally among its users, holding none below `min_percent` of it, and lets
    /// none pass `factor` times its guarantee.
    pub fn user_limit(mut self, min_percent: f64, factor: Option<f64>) -> Self {
        let weights = self.user_limit.take().map(|limit| limit.weights).unwrap_or_default();
        self.user_limit = Some(UserLimit { min_percent, factor, weights });
        self
    }

    /// Scales one user's limit.
    pub fn user_weight(mut self, user: &str, weight: f64) -> Self {
        self.user_limit.get_or_insert_default().weights.insert(user.into(), weight);
        self
    }

    /// Admits only these users and groups, and those that a queue above admits. `*` is everybody.
    pub fn submit_acl(self, users: &[&str], groups: &[&str]) -> Self {
        Self { submit_acl: Some(Acl::new(users, groups)), ..self }
    }

    /// Admits these users and groups here and below, whatever the submit lists say.
    pub fn admin_acl(self, users: &[&str], groups: &[&str]) -> Self {
        Self { admin_acl: Some(Acl::new(users, groups)), ..self }
    }

    /// Lets these users and groups use priorities up to `max`. Once a leaf has such a list, it
    /// refuses the apps of all who are on none.
    pub fn priority_acl(mut self, users: &[&str], groups: &[&str], max: i32, default: i32) -> Self {
        self.priority_acls.push(PriorityAcl { who: Acl::new(users, groups), max, default });
        self.priority_acls.sort_by_key(|acl| acl.max);
        self
    }

    /// Whether its containers may be evicted. The default is its parent's, and true for root.
    pub fn preemptable(mut self, preemptable: bool) -> Self {
        self.preemption.preemptable = Some(preemptable);
        self
    }

    /// Whether its apps may evict each other. The default is its parent's, and true for root.
    pub fn preempt_within_queue(mut self, allowed: bool) -> Self {
        self.preemption.within_queue = Some(allowed);
        self
    }

    /// How long it stays under its guarantee before it preempts.
    pub fn guarantee_timeout(mut self, time: Duration) -> Self {
        self.preemption.guarantee_timeout = Some(time);
        self
    }

    /// How long an app stays under its share's threshold before it preempts.
    pub fn share_timeout(mut self, time: Duration) -> Self {
        self.preemption.share_timeout = Some(time);
        self
    }

    /// The part of its share, from 0 to 1, that an app may get by preemption. The default is 0.5.
    pub fn share_threshold(mut self, threshold: f64) -> Self {
        self.preemption.share_threshold = Some(threshold);
        self
    }
}
