//! The checker's own sums, and promise 2: the allocator's must equal them.

use std::collections::BTreeMap;

use super::{Step, promise};
use crate::config::Config;
use crate::model::record::{Fact, Record, Saved, SavedContainer};
use crate::model::{AppId, ContainerId, Name, Resources};

#[derive(Clone, Default)]
pub(super) struct Books {
    pub(super) saved: Saved,
    nodes: BTreeMap<Name, Resources>,
    /// By app and node.
    holdings: BTreeMap<AppId, BTreeMap<Name, Resources>>,
    /// The last container to end, if it had been told to stop.
    stopped: Option<ContainerId>,
    /// Names the resources that the allocator reports. It must report all that any node has.
    pub(super) known: Resources,
}

pub(super) fn sum<'a>(amounts: impl IntoIterator<Item = &'a Resources>) -> Resources {
    let mut amounts = amounts.into_iter();
    let mut sum = amounts.next().cloned().unwrap_or_default();
    for (name, amount) in amounts.flat_map(Resources::iter) {
        sum.set(name, sum.get(name).saturating_add(amount));
    }
    sum
}

/// Whether `amount` is within `room` in every enforced resource.
pub(super) fn fits(amount: &Resources, room: &Resources, config: &Config) -> bool {
    amount.iter().all(|(name, figure)| figure <= room.get(name) || !config.resources.enforces(name))
}

pub(super) fn is_within(path: &str, queue: &str) -> bool {
    path.strip_prefix(queue).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Books {
    pub(super) fn new(saved: &Saved) -> Self {
        let mut books = Self { saved: saved.clone(), ..Self::default() };
        saved.containers.values().for_each(|container| books.count(container, 1));
        books
    }

    pub(super) fn apply(&mut self, record: &Record) {
        match &record.0 {
            Fact::Container(_, container) => self.count(container, 1),
            Fact::ContainerEnded(id) => {
                let container = self.saved.containers[id].clone();
                self.stopped = container.stopping.map(|_| *id);
                self.count(&container, -1);
            }
            _ => {}
        }
        self.saved.apply(record.clone());
    }

    pub(super) fn was_stopping(&self, container: ContainerId) -> bool {
        self.stopped == Some(container)
    }

    fn count(&mut self, container: &SavedContainer, sign: i64) {
        let size = &self.saved.asks[&(container.app, container.ask)].ask.size;
        let holdings = self.holdings.entry(container.app).or_default();
        for sums in [&mut self.nodes, &mut *holdings] {
            let sum = sums.entry(container.node.clone()).or_default();
            size.iter().for_each(|(name, amount)| {
                sum.set(name, sum.get(name).strict_add_signed(sign * amount as i64))
            });
            if sum.is_zero() {
                sums.remove(&container.node);
            }
        }
        if holdings.is_empty() {
            self.holdings.remove(&container.app);
        }
    }

    pub(super) fn node(&self, name: &str) -> Resources {
        self.sum_known(self.nodes.get(name))
    }

    /// A container may hold what no node has, if that was not enforced at its grant.
    pub(super) fn sum_known<'a>(
        &self,
        amounts: impl IntoIterator<Item = &'a Resources>,
    ) -> Resources {
        let sum = sum(amounts);
        if sum.iter().all(|(name, _)| self.known.stated(name).is_some()) {
            return sum;
        }
        sum.iter().filter(|(name, _)| self.known.stated(name).is_some()).collect()
    }

    pub(super) fn app(&self, app: AppId) -> Resources {
        self.sum_known(self.holdings.get(&app).into_iter().flat_map(BTreeMap::values))
    }

    /// What the apps in or below a queue hold in a partition; with `user`, only that user's.
    pub(super) fn queue(&self, path: &str, label: &str, user: Option<&str>) -> Resources {
        let counts = |app: &AppId| {
            is_within(&self.saved.apps[app].queue, path)
                && user.is_none_or(|user| self.saved.apps[app].app.user == user)
        };
        let held = self.holdings.iter().filter(|(app, _)| counts(app)).flat_map(|(_, nodes)| nodes);
        self.sum_known(
            held.filter(|(node, _)| self.saved.nodes[*node].node.label == label)
                .map(|(_, amount)| amount),
        )
    }

    pub(super) fn compare(&self, step: &Step<'_>) {
        let status = step.status;
        let equal = |reported: &Resources, counted: &Resources| {
            fits(reported, counted, step.config) && fits(counted, reported, step.config)
        };
        promise!(
            2,
            status.nodes.iter().map(|node| node.name.as_str()).eq(self
                .saved
                .nodes
                .keys()
                .map(Name::as_str)),
            "the nodes are not those on record"
        );
        promise!(
            2,
            status.apps.iter().map(|app| &app.id).eq(self.saved.apps.keys()),
            "the apps are not those on record"
        );
        for node in &status.nodes {
            let counted = self.node(&node.name);
            let reported = node.size.iter().all(|(name, _)| self.known.stated(name).is_some());
            promise!(2, reported, "a resource of {} is not reported", node.name);
            promise!(
                2,
                equal(&node.used, &counted),
                "{} reports {}, and its containers hold {counted}",
                node.name,
                node.used
            );
        }
        for queue in &status.queues {
            for partition in &queue.partitions {
                let counted = self.queue(&queue.path, &partition.label, None);
                promise!(
                    2,
                    equal(&partition.used, &counted),
                    "{} reports {} on {:?}, and its containers hold {counted}",
                    queue.path,
                    partition.used,
                    partition.label
                );
            }
            let apps =
                self.saved.apps.values().filter(|app| is_within(&app.queue, &queue.path)).count();
            promise!(
                2,
                queue.apps == apps as u64,
                "{} reports {} apps, and has {apps}",
                queue.path,
                queue.apps
            );
        }
        for app in &status.apps {
            let counted = self.app(app.id);
            promise!(
                2,
                equal(&app.used, &counted),
                "{} reports {}, and its containers hold {counted}",
                app.id,
                app.used
            );
            promise!(
                2,
                app.queue == self.saved.apps[&app.id].queue,
                "{} is not in its recorded queue",
                app.id
            );
        }
    }
}
