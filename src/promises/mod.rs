//! Checks the scheduler's promises against books of its own, and panics when one is broken.
//!
//! The books are made from the allocator's records alone, by name and with no index. They share no
//! code with the allocator, and are compared with what it reports after each of its steps. That
//! takes time in proportion to the whole state, so it is for tests and for hunting faults.

mod books;
mod grants;
mod progress;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use books::Books;

use crate::config::{Amount, Config, Queue};
use crate::model::record::{Fact, Record, Saved};
use crate::model::status::Status;
use crate::model::{AppId, AskId, ContainerId, EndCause, Event, EventKind, Name, Time};

/// Panics with the number of the promise and what broke it.
macro_rules! promise {
    ($number:literal, $holds:expr, $($why:tt)+) => {
        assert!($holds, "promise {} is broken: {}", $number, format_args!($($why)+))
    };
}
use promise;

/// The allocator after one step.
pub(crate) struct Step<'a> {
    pub(crate) now: Time,
    pub(crate) kind: StepKind,
    pub(crate) records: &'a [Record],
    pub(crate) status: &'a Status,
    pub(crate) config: &'a Config,
    /// Whether room is kept for an ask because it has waited longest.
    pub(crate) overdue: bool,
    /// The queues in which other sub-clusters have asked that no master start.
    pub(crate) held_elsewhere: Vec<&'a Name>,
    /// The settings of each queue, by path.
    pub(crate) queues: &'a BTreeMap<Name, Arc<Queue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepKind {
    /// Its containers, if any, were adopted and not granted.
    Message,
    Pass,
    /// A pass over all nodes that left nothing to do.
    LastPass,
}

#[derive(Clone, Default)]
pub(crate) struct Checker {
    books: Books,
    ids: BTreeSet<ContainerId>,
    notices: BTreeMap<ContainerId, Time>,
    reserved: BTreeSet<String>,
}

impl Checker {
    /// A checker for a scheduler that starts from `saved`.
    pub(crate) fn resume(saved: &Saved) -> Self {
        Self {
            books: Books::new(saved),
            ids: saved.containers.keys().copied().collect(),
            ..Self::default()
        }
    }

    pub(crate) fn check(&mut self, step: &Step<'_>) {
        self.books.known.clone_from(&step.status.queues[0].used);
        for record in step.records {
            match &record.0 {
                Fact::Container(id, container) => {
                    promise!(2, self.ids.insert(*id), "{id} was used before");
                    if step.kind != StepKind::Message {
                        grants::check_grant(&self.books, step, container);
                        progress::check_master(&self.books, step, container);
                    }
                }
                Fact::App(id, app) if app.started.is_some() => {
                    grants::check_start(&self.books, step, *id, app)
                }
                Fact::Stopping(id, cause) => {
                    progress::check_eviction(
                        &self.books,
                        step,
                        self.books.saved.containers[id].app,
                        *cause,
                    );
                    self.check_eviction(*id, *cause, step);
                }
                Fact::ContainerEnded(id) => {
                    promise!(2, self.books.saved.containers.contains_key(id), "{id} ends twice");
                }
                Fact::Event(event) => self.check_event(event, step),
                _ => {}
            }
            self.books.apply(record);
        }
        grants::check_gangs(&self.books, step);
        self.books.compare(step);
        self.check_notices(step);
        if step.kind == StepKind::LastPass {
            waits::check_reasons(&self.books, step);
        }
        if step.kind != StepKind::Message {
            waits::check_reservations(&self.books, step, &mut self.reserved);
        }
    }

    fn check_event(&mut self, event: &Event, step: &Step<'_>) {
        let last = self.books.saved.last_events.get(&event.app).copied().unwrap_or(0);
        promise!(
            2,
            event.number == last + 1,
            "{}'s event {} follows {last}",
            event.app,
            event.number
        );
        let here = self.books.saved.federation.joined.as_ref().map(|&(_, number)| number);
        match event.kind {
            // Its holder's checker has seen it.
            EventKind::Notice { container, .. }
            | EventKind::Spared { container }
            | EventKind::Ended { container, .. }
                if here.is_some_and(|here| here != container.sub_cluster) => {}
            EventKind::Notice { container, deadline } => {
                let notice = step.config.preemption.as_ref().map(|rules| step.now + rules.notice);
                promise!(
                    5,
                    notice == Some(deadline),
                    "{container} has notice until {deadline:?}, not {notice:?}"
                );
                let queue = &self.books.saved.apps[&event.app].queue;
                let exempt = step.queues[queue].preemption.preemptable == Some(false)
                    || self.books.saved.containers[&container].ask == AskId::MASTER
                        && step.config.preemption.as_ref().is_some_and(|rules| !rules.masters);
                promise!(5, !exempt, "{container} has notice, but is exempt from preemption");
                self.notices.insert(container, deadline);
            }
            EventKind::Spared { container } => {
                promise!(
                    5,
                    self.notices.remove(&container).is_some(),
                    "{container} is spared with no notice"
                );
            }
            EventKind::Ended { container, cause, .. } if !self.books.was_stopping(container) => {
                progress::check_eviction(&self.books, step, event.app, cause);
                self.check_eviction(container, cause, step);
            }
            EventKind::Finished(_) => {
                promise!(
                    2,
                    self.books.app(event.app).is_zero(),
                    "{} finishes while it holds containers",
                    event.app
                );
            }
            _ => {}
        }
    }

    fn check_eviction(&self, container: ContainerId, cause: EndCause, step: &Step<'_>) {
        let warned = self.notices.get(&container).is_some_and(|&deadline| deadline <= step.now);
        promise!(
            5,
            cause != EndCause::Preempted || warned,
            "{container} is evicted before its notice is up"
        );
    }

    /// Each victim's node must be held for an ask that fits there once the victims are gone.
    fn check_notices(&mut self, step: &Step<'_>) {
        let saved = &self.books.saved;
        self.notices.retain(|id, _| saved.containers.contains_key(id));
        let is_new = |id: &ContainerId| {
            let told = |record: &Record| matches!(&record.0, Fact::Event(Event { kind: EventKind::Notice { container, .. }, .. }) if container == id);
            step.records.iter().any(told)
        };
        for id in self.notices.keys() {
            let victim = &saved.containers[id];
            // Under a maximum that it shares with a claimant, it may make room on any node.
            let shares_maximum = |&(app, _): &(AppId, AskId)| {
                let capped = |(path, _): (&str, _)| {
                    let Queue { max, partitions, .. } = &*step.queues[path];
                    books::is_within(&saved.apps[&app].queue, path)
                        && partitions
                            .values()
                            .map(|limits| &limits.max)
                            .chain([max])
                            .any(|max| *max != Amount::default())
                };
                app != victim.app
                    && grants::accounts(step, &saved.apps[&victim.app].queue, "").any(capped)
            };
            let mut reservations = step.status.nodes.iter().flat_map(|node| &node.reserved_for);
            let distant = !step.config.hadoop_rules && reservations.any(shares_maximum);
            if victim.gang.is_some() || victim.stopping.is_some() || distant {
                continue;
            }
            let node = step
                .status
                .nodes
                .iter()
                .find(|node| node.name == victim.node)
                .expect("totals were compared");
            promise!(
                5,
                !node.reserved_for.is_empty(),
                "{id} has notice, but {} is held for nobody",
                node.name
            );
            if is_new(id) {
                let stays = saved.containers.iter().filter(|(id, one)| {
                    one.node == victim.node
                        && one.stopping.is_none()
                        && !self.notices.contains_key(id)
                });
                let asks = stays
                    .map(|(_, one)| (one.app, one.ask))
                    .chain(node.reserved_for.iter().copied());
                let then = self.books.sum_known(asks.map(|ask| &saved.asks[&ask].ask.size));
                promise!(
                    5,
                    books::fits(&then, &node.size, step.config),
                    "evictions on {} leave no room for its holds",
                    node.name
                );
            }
        }
    }
}
