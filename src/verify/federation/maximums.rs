//! Checks each grant against its queues' maximums, over the records of all members.
//!
//! A move, a relabel, a reload or a fence can put containers under a maximum that did not admit
//! them. They are hidden from another member until it has read a report that counts them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fleet::Member;
use crate::config::{Config, Portion};
use crate::model::record::{Fact, Record, Saved, SavedContainer};
use crate::model::{ContainerId, Time};

pub(super) struct Maximums {
    /// Orders what happens within one tick.
    moment: u64,
    hidden: BTreeMap<ContainerId, Hidden>,
    /// For each member, when its last view was read and the config that it then had.
    views: Vec<(u64, Arc<Config>)>,
    /// How many grants were made under a maximum of which another member held some.
    pub(super) contested: u64,
}

struct Hidden {
    member: usize,
    since: u64,
    /// When a report that counts it was published.
    shown: Option<u64>,
}

impl Maximums {
    pub(super) fn new(members: usize) -> Self {
        let views = vec![Default::default(); members];
        Self { moment: 0, hidden: BTreeMap::new(), views, contested: 0 }
    }

    pub(super) fn moment(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    pub(super) fn hide<'a>(&mut self, member: usize, ids: impl Iterator<Item = &'a ContainerId>) {
        let since = self.moment();
        self.hidden.extend(ids.map(|&id| (id, Hidden { member, since, shown: None })));
    }

    pub(super) fn published(&mut self, member: usize, made: u64) {
        let now = self.moment();
        for own in self.hidden.values_mut().filter(|own| own.member == member && own.since < made) {
            own.shown.get_or_insert(now);
        }
    }

    pub(super) fn viewed(&mut self, member: usize, read: u64, config: Arc<Config>) {
        self.views[member] = (read, config);
    }

    /// Whether every member has cut its slices by this config.
    fn in_force(&self, config: &Arc<Config>) -> bool {
        self.views.iter().all(|(_, own)| Arc::ptr_eq(own, config))
    }

    /// Adds a record to a member's store.
    pub(super) fn store(
        &mut self,
        at: usize,
        record: Record,
        members: &mut [Member],
        config: &Arc<Config>,
    ) {
        let saved = &members[at].saved;
        let shifts = |own: &SavedContainer| match &record.0 {
            Fact::App(id, app) => own.app == *id && saved.apps[id].queue != app.queue,
            Fact::Node(name, new) => {
                own.node == *name && saved.nodes[name].node.label != new.node.label
            }
            _ => false,
        };
        self.hide(at, saved.containers.iter().filter(|(_, own)| shifts(own)).map(|(id, _)| id));
        let grant = if let Fact::Container(id, _) = record.0 { Some(id) } else { None };
        members[at].saved.apply(record);
        match grant {
            Some(id) if self.in_force(config) => self.check_grant(at, id, members, config),
            _ => self.hide(at, grant.iter()),
        }
    }

    fn check_grant(&mut self, at: usize, id: ContainerId, members: &[Member], config: &Config) {
        let saved = &members[at].saved;
        let grant = &saved.containers[&id];
        let (leaf, label) = (&saved.apps[&grant.app].queue, &saved.nodes[&grant.node].node.label);
        let paths = std::iter::successors(Some(&**leaf), |path| Some(path.rsplit_once('.')?.0));
        let needs = saved.asks[&(grant.app, grant.ask)].ask.size.iter().filter(|own| own.1 > 0);
        for (resource, _) in needs.filter(|_| !config.shared_labels.contains(label)) {
            for path in paths.clone() {
                let Some(whole) = whole(config, path, label, resource) else { continue };
                let used = |(other, member): (usize, &Member)| {
                    let seen = |own: &Hidden| own.shown.is_some_and(|own| own < self.views[at].0);
                    let counts =
                        |id: &ContainerId| other == at || self.hidden.get(id).is_none_or(seen);
                    let own = member.saved.containers.iter().filter(|(id, _)| counts(id));
                    own.map(|(_, own)| charge(&member.saved, own, (path, label), resource)).sum()
                };
                let used: Vec<u64> = members.iter().enumerate().map(used).collect();
                let sum: u64 = used.iter().sum();
                assert!(sum <= whole, "{id} takes {path} to {used:?} of {whole} {resource}");
                self.contested += u64::from(sum > used[at]);
            }
        }
    }

    /// The slices that members may grant by never add up to more than the whole.
    pub(super) fn check_slices(&self, members: &[Member], config: &Arc<Config>, now: Time) {
        let sites =
            members.iter().flat_map(|member| &member.site).filter(|_| self.in_force(config));
        let mut sums = BTreeMap::<_, u64>::new();
        for ((path, label), slice) in sites.flat_map(|site| site.scheduler.slices(now)) {
            for (resource, amount) in slice.iter() {
                *sums.entry((path, label, resource)).or_default() += amount;
            }
        }
        for ((path, label, resource), sum) in sums {
            let whole = whole(config, path, label, resource).unwrap_or(u64::MAX);
            assert!(sum <= whole, "the slices of {path} on {label:?} make {sum} of {whole}");
        }
    }
}

/// A declared queue's maximum, if it is a figure.
fn whole(config: &Config, path: &str, label: &str, resource: &str) -> Option<u64> {
    let queue = config.declared(path).filter(|_| config.resources.enforces(resource))?;
    let amounts = match label {
        "" => [&queue.max, &queue.guarantee],
        _ => queue.partitions.get(label).map(|own| [&own.max, &own.guarantee])?,
    };
    let [max, guarantee] = amounts.map(|amount| match amount.portion(resource) {
        Some(Portion::Absolute(figure)) => Some(figure),
        _ => None,
    });
    Some(max?.max(guarantee.unwrap_or(0)))
}

/// What a container counts for in one queue, on one label.
fn charge(saved: &Saved, own: &SavedContainer, (path, label): (&str, &str), resource: &str) -> u64 {
    let below = saved.apps[&own.app].queue.strip_prefix(path);
    let counts = below.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        && saved.nodes.get(&own.node).is_some_and(|own| own.node.label == label);
    u64::from(counts) * saved.asks[&(own.app, own.ask)].ask.size.get(resource)
}
