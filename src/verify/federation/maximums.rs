//! Checks each grant against its queues' maximums, and each new or starting app against the limits
//! on apps and users, over the records of all members.
//!
//! A move, a relabel, a reload or a fence can put containers and apps under a limit that did not
//! admit them. They are hidden from another member until it has read a report that counts them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fleet::Member;
use crate::config::{Config, PolicyName, Portion, Queue};
use crate::model::record::{Fact, Record, Saved, SavedApp, SavedContainer};
use crate::model::{AppId, ContainerId, Resources, Time};

pub(super) struct Maximums {
    /// Orders what happens within one tick.
    moment: u64,
    hidden: BTreeMap<Item, Hidden>,
    /// For each member, when its last view was read and the config that it then had.
    views: Vec<(u64, Arc<Config>)>,
    /// For each member, when the report before its last view was made, when the one after that was,
    /// and when one of its containers last ended or moved.
    marks: Vec<[u64; 3]>,
    /// How many grants were made under a maximum of which another member held some.
    pub(super) contested: u64,
    /// How many apps started under a limit that counted an app of another home.
    pub(super) contested_starts: u64,
}

/// What counts against a limit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Container(ContainerId),
    /// Against a user limit, for which every new container is hidden too.
    OfUser(ContainerId),
    Running(AppId),
    /// Against a cap. Under Hadoop's rules every new app is hidden too.
    Live(AppId),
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
        Self {
            moment: 0,
            hidden: BTreeMap::new(),
            views,
            marks: vec![[0; 3]; members],
            contested: 0,
            contested_starts: 0,
        }
    }

    pub(super) fn moment(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    fn hide(&mut self, member: usize, items: impl IntoIterator<Item = Item>) {
        let since = self.moment();
        self.hidden.extend(items.into_iter().map(|id| (id, Hidden { member, since, shown: None })));
    }

    /// Hides all that a member has.
    pub(super) fn hide_all(&mut self, member: usize, saved: &Saved) {
        self.hide(member, saved.containers.keys().flat_map(both));
        let homed = saved.apps.keys().filter(|&&app| !saved.federation.is_remote(app));
        self.hide(member, homed.flat_map(|&app| [Item::Running(app), Item::Live(app)]));
    }

    /// Whether the member `at` must know of what the member `other` has.
    fn counts(&self, at: usize, other: usize, item: Item) -> bool {
        let seen = |hidden: &Hidden| hidden.shown.is_some_and(|shown| shown < self.views[at].0);
        other == at || self.hidden.get(&item).is_none_or(seen)
    }

    pub(super) fn published(&mut self, member: usize, made: u64) {
        let now = self.moment();
        self.marks[member][1] = made;
        for hidden in
            self.hidden.values_mut().filter(|hidden| hidden.member == member && hidden.since < made)
        {
            hidden.shown.get_or_insert(now);
        }
    }

    pub(super) fn viewed(&mut self, member: usize, read: u64, config: Arc<Config>) {
        self.views[member] = (read, config);
        self.marks[member][0] = self.marks[member][1];
    }

    /// Whether every member has cut its quotas by this config.
    fn in_force(&self, config: &Arc<Config>) -> bool {
        self.views.iter().all(|(_, theirs)| Arc::ptr_eq(theirs, config))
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
        let shifts = |held: &SavedContainer| match &record.0 {
            Fact::App(id, app) => held.app == *id && saved.apps[id].queue != app.queue,
            Fact::Node(name, new) => {
                held.node == *name && saved.nodes[name].node.label != new.node.label
            }
            _ => false,
        };
        let shifted = saved.containers.iter().filter(|(_, held)| shifts(held));
        self.hide(at, shifted.clone().flat_map(|(id, _)| both(id)));
        if matches!(record.0, Fact::ContainerEnded(_)) || shifted.count() > 0 {
            self.marks[at][2] = self.moment();
        }
        match &record.0 {
            Fact::App(id, app) if !saved.federation.is_remote(*id) => {
                self.check_app(at, (*id, app), members, config);
            }
            _ => {}
        }
        let grant = if let Fact::Container(id, _) = record.0 { Some(id) } else { None };
        crate::verify::seeds::digest(&record);
        members[at].saved.apply(record);
        self.hide(at, grant.map(Item::OfUser));
        match grant {
            Some(id) if self.in_force(config) => {
                self.check_grant(at, id, members, config);
                self.check_user(at, id, members, config);
            }
            _ => self.hide(at, grant.map(Item::Container)),
        }
    }

    /// Comes before the record of an app is stored at its home.
    fn check_app(
        &mut self,
        at: usize,
        (id, app): (AppId, &SavedApp),
        members: &[Member],
        config: &Arc<Config>,
    ) {
        let old = members[at].saved.apps.get(&id);
        let starts = app.started.is_some() && old.is_none_or(|old| old.started.is_none());
        if old.is_none_or(|old| old.queue != app.queue) {
            self.hide(at, (old.is_some() || config.hadoop_rules).then_some(Item::Live(id)));
            self.hide(at, old.map(|_| Item::Running(id)));
        }
        if !self.in_force(config) || !Arc::ptr_eq(config, &members[at].config) {
            return self.hide(at, [Item::Running(id), Item::Live(id)]);
        }
        // An app with a master is admitted before it starts, so nothing that was ever hidden is sure
        // to have counted then.
        let in_doubt = |item| {
            app.app.master.is_some()
                && matches!(item, Item::Running(_))
                && self.hidden.contains_key(&item)
        };
        let count = |item: fn(AppId) -> Item, test: &dyn Fn(&SavedApp) -> bool| {
            let of_home = |(other, Member { saved, .. }): (usize, &Member)| {
                let homed = saved.apps.iter().filter(|app| !saved.federation.is_remote(*app.0));
                homed
                    .filter(|app| {
                        test(app.1)
                            && !in_doubt(item(*app.0))
                            && self.counts(at, other, item(*app.0))
                    })
                    .count() as u64
            };
            members.iter().enumerate().map(of_home).collect::<Vec<_>>()
        };
        let mut limits = Vec::new();
        for path in crate::config::lineage(&app.queue) {
            let Some(queue) = config.declared(path) else { continue };
            let below = |other: &SavedApp| is_within(&other.queue, path);
            let cluster = config.max_apps.filter(|_| path == "root");
            if let Some(cap) = queue.max_apps.into_iter().chain(cluster).min() {
                let live = count(Item::Live, &below);
                let within = old.is_some() || live.iter().sum::<u64>() < cap;
                assert!(within, "{id} is accepted beside {live:?} in {path}, with a cap of {cap}");
            }
            let running = || count(Item::Running, &|app| app.started.is_some() && below(app));
            limits.extend(queue.max_running_apps.map(|limit| (path, limit, running())));
        }
        let user = &app.app.user;
        let limit = config.users_max_running_apps.get(user).copied();
        let running =
            || count(Item::Running, &|app| app.started.is_some() && app.app.user == *user);
        limits.extend(
            limit.or(config.user_max_running_apps).map(|limit| (&**user, limit, running())),
        );
        let starts = starts && !in_doubt(Item::Running(id));
        for (who, limit, running) in limits.into_iter().filter(|_| starts) {
            let sum: u64 = running.iter().sum();
            assert!(
                sum < limit,
                "{id} starts beside {running:?} of {who}, with a limit of {limit}"
            );
            self.contested_starts += u64::from(sum > running[at]);
        }
    }

    fn check_grant(&mut self, at: usize, id: ContainerId, members: &[Member], config: &Config) {
        let saved = &members[at].saved;
        let grant = &saved.containers[&id];
        let (leaf, label) = (&saved.apps[&grant.app].queue, &saved.nodes[&grant.node].node.label);
        let paths = std::iter::successors(Some(&**leaf), |path| Some(path.rsplit_once('.')?.0));
        let needs = saved.asks[&(grant.app, grant.ask)].ask.size.iter().filter(|entry| entry.1 > 0);
        // Under Hadoop's rules no maximum counts borrowed room, and a plain one counts no label.
        let labels = match config.hadoop_rules {
            true if config.shared_labels.contains(label) => vec![],
            true => vec![(&**label, Some(&**label))],
            false => vec![("", None), (&**label, Some(&**label))],
        };
        for (resource, _) in needs {
            for (path, &(label, counted)) in
                paths.clone().flat_map(|path| labels.iter().map(move |label| (path, label)))
            {
                let Some(whole) = whole(config, path, label, resource) else { continue };
                let used = |(other, member): (usize, &Member)| {
                    let counts = |id: &ContainerId| self.counts(at, other, Item::Container(*id));
                    let counted_here = member.saved.containers.iter().filter(|(id, _)| counts(id));
                    counted_here
                        .map(|(_, held)| charge(&member.saved, held, (path, counted), resource))
                        .sum()
                };
                let used: Vec<u64> = members.iter().enumerate().map(used).collect();
                let sum: u64 = used.iter().sum();
                assert!(sum <= whole, "{id} takes {path} to {used:?} of {whole} {resource}");
                self.contested += u64::from(sum > used[at]);
            }
        }
    }

    /// A user who is known to be past the factor of their limit gets no more, except in place of
    /// what has just ended there.
    fn check_user(&self, at: usize, id: ContainerId, members: &[Member], config: &Config) {
        let (saved, [reported, _, ended]) = (&members[at].saved, self.marks[at]);
        let grant = &saved.containers[&id];
        let (app, label) = (&saved.apps[&grant.app], &saved.nodes[&grant.node].node.label);
        let Some((queue, guarantee)) = figure_guarantee(config, &app.queue) else { return };
        let Some((rule, factor)) =
            queue.user_limit.as_ref().and_then(|limit| Some((limit, limit.factor?)))
        else {
            return;
        };
        let ask = &saved.asks[&(grant.app, grant.ask)].ask;
        let viewed = members[at].site.as_ref().is_some_and(|site| site.viewed);
        if !viewed || ended > reported || !label.is_empty() || ask.gang.is_some() {
            return;
        }
        let held = |resource| {
            let of_member = |(other, Member { saved, .. }): (usize, &Member)| {
                let counted = saved.containers.iter().filter(|&(&held, container)| {
                    held != id
                        && saved.apps[&container.app].app.user == app.app.user
                        && self.counts(at, other, Item::OfUser(held))
                });
                counted
                    .map(|(_, held)| charge(saved, held, (&app.queue, Some("")), resource))
                    .sum::<u64>()
            };
            members.iter().enumerate().map(of_member).sum::<u64>()
        };
        let weight = rule.weights.get(&app.app.user).copied().unwrap_or(1.0);
        let within = |(resource, figure): (_, u64)| {
            let step = config.resources.minimum.get(resource);
            let limit = ((figure.max(step) as f64 * factor).ceil() + step as f64) * weight;
            limit > 0.0 && held(resource) as f64 <= limit
        };
        let user = &app.app.user;
        assert!(guarantee.iter().any(within), "{user} is past the user limit, and gets {id}");
    }

    /// The quotas that members may grant by never add up to more than the whole.
    pub(super) fn check_quotas(&self, members: &[Member], config: &Arc<Config>, now: Time) {
        let sites =
            members.iter().flat_map(|member| &member.site).filter(|_| self.in_force(config));
        let mut sums = BTreeMap::<_, u64>::new();
        for ((path, label), quota) in sites.flat_map(|site| site.scheduler.quotas(now)) {
            for (resource, amount) in quota.iter() {
                *sums.entry((path, label, resource)).or_default() += amount;
            }
        }
        for ((path, label, resource), sum) in sums {
            let whole = whole(config, path, label, resource).unwrap_or(u64::MAX);
            assert!(sum <= whole, "the quotas of {path} on {label:?} make {sum} of {whole}");
        }
    }
}

fn both(&id: &ContainerId) -> [Item; 2] {
    [Item::Container(id), Item::OfUser(id)]
}

/// A declared queue and its guarantee, if that is figures that stand as they are written.
pub(super) fn figure_guarantee<'a>(
    config: &'a Config,
    path: &str,
) -> Option<(&'a Queue, Resources)> {
    let (queue, parent) = (config.declared(path)?, config.declared(path.rsplit_once('.')?.0)?);
    let figure = |(name, portion): (_, &Portion)| match *portion {
        Portion::Absolute(figure) => Some((name, figure)),
        _ => None,
    };
    let figures: Resources = queue.guarantee.each.iter().map(figure).collect::<Option<_>>()?;
    let stands = parent.policy.as_ref().unwrap_or(&config.default_policy) != &PolicyName::Capacity;
    (stands && queue.guarantee.all.is_none() && !figures.is_zero()).then_some((queue, figures))
}

/// A declared queue's maximum, if it is a figure.
fn whole(config: &Config, path: &str, label: &str, resource: &str) -> Option<u64> {
    let queue = config.declared(path).filter(|_| config.resources.enforces(resource))?;
    let amounts = match label {
        "" => [&queue.max, &queue.guarantee],
        _ => queue.partitions.get(label).map(|partition| [&partition.max, &partition.guarantee])?,
    };
    let [max, guarantee] = amounts.map(|amount| match amount.portion(resource) {
        Some(Portion::Absolute(figure)) => Some(figure),
        _ => None,
    });
    Some(max?.max(guarantee.unwrap_or(0)))
}

fn is_within(leaf: &str, path: &str) -> bool {
    leaf.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// What a container counts for in one queue, on one label or on all.
fn charge(
    saved: &Saved,
    held: &SavedContainer,
    (path, label): (&str, Option<&str>),
    resource: &str,
) -> u64 {
    let counts = is_within(&saved.apps[&held.app].queue, path)
        && saved
            .nodes
            .get(&held.node)
            .is_some_and(|saved| label.is_none_or(|label| saved.node.label == label));
    u64::from(counts) * saved.asks[&(held.app, held.ask)].ask.size.get(resource)
}
