//! The allocator: the one machine that knows what is used, and decides who gets what.
//!
//! It owns usage, shares, order, placement, reservations, preemption and every limit that makes an
//! app wait. It knows nothing of files, sockets or ACLs.
//!
//! A message only updates the books and notes what went stale. Grants are made in a [`pass`]: it
//! walks from root to the most deserving ask that is ready ([`lines`]), tests its [`limits`] and
//! looks for a node ([`placement`]). What cannot run is hidden until its obstacle changes
//! ([`parking`]), so the cost of a pass does not depend on how much waits.

mod accounts;
mod admission;
mod apps;
mod asks;
mod audit;
mod best_fit;
mod booking;
mod containers;
mod credit;
mod explain;
mod federation;
mod hdrf;
mod headroom;
mod history;
mod index;
mod limits;
mod lines;
mod masters;
mod maximums;
mod nodes;
mod obstacles;
mod overdue;
mod parking;
mod partitions;
mod pass;
mod placement;
mod preemption;
mod priorities;
mod progress;
mod queues;
mod reservations;
mod restore;
mod routes;
mod shares;
mod shrinking;
mod status;
mod users;
mod virtual_time;
mod warnings;

use std::collections::BTreeSet;
use std::sync::Arc;

use admission::Runner;
use apps::{AppSlot, AppState};
use asks::{AskSlot, AskState};
use containers::Containers;
use index::Slab;
use nodes::{NodeEntry, Rack};
use partitions::Partition;
use pass::Stale;
use queues::{Features, QueueState};
use routes::{Route, RouteSlot};
use users::{UserSlot, UserState};

use crate::config::Config;
use crate::model::record::{Fact, Override, Record};
use crate::model::status::Work;
use crate::model::{AppId, Error, HashMap, Name, NodeId, QueueId, ResourceNames, Time, Vector};
use crate::policy::Policies;
use crate::promises::{Checker, StepKind};
use crate::protocol::{Outbox, QueueDefinition, ToAllocator, ToRoot};

/// What an allocator is started with, apart from its config.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) policies: Policies,
    /// Whether it emits records.
    pub(crate) records: bool,
    /// The first part of its container ids.
    pub(crate) sub_cluster: u32,
    /// Its name in a federation, where `sub_cluster` is its number.
    pub(crate) member: Option<Name>,
    /// Whether it runs under the checker of the promises.
    pub(crate) check: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Allocator {
    options: Options,
    checker: Option<Box<Checker>>,
    config: Arc<Config>,
    features: Features,
    names: ResourceNames,
    /// No limit in each resource that is not enforced, zero in the others.
    unenforced: Vector,
    /// The config's minimum allocation.
    minimum: Vector,

    queues: Slab<QueueId, QueueState>,
    /// The unlabelled one is first. None is ever removed.
    partitions: Vec<Partition>,
    nodes: Slab<NodeId, NodeEntry>,
    node_ids: HashMap<Name, NodeId>,
    racks: HashMap<Name, Rack>,
    apps: Slab<AppSlot, AppState>,
    app_slots: HashMap<AppId, AppSlot>,
    /// A user's standing in one leaf.
    users: Slab<UserSlot, UserState>,
    /// A user's standing in the whole cluster.
    runners: HashMap<Name, Runner>,
    asks: Slab<AskSlot, AskState>,
    routes: Slab<RouteSlot, Route>,
    containers: Containers,
    preemption: preemption::State,
    progress: progress::State,
    overdue: overdue::State,
    federation: federation::State,
    shrinking: shrinking::State,
    warnings: warnings::State,

    /// Waiting asks that a change of nodes can affect: those that are stuck or name places.
    watching_nodes: BTreeSet<AskSlot>,
    /// When asks stop holding out for their preferred places.
    relaxations: BTreeSet<(Time, AskSlot)>,
    /// Leaves with apps that wait for the master limit.
    limited_leaves: BTreeSet<QueueId>,
    /// Queues that hide asks for the sake of other asks' room, which any change may release.
    guarded_queues: BTreeSet<QueueId>,
    stale: Stale,
    /// The only nodes that the running pass may use.
    offered: Option<Vec<NodeId>>,

    now: Time,
    /// The source of every rising number: arrivals of queues and asks, and parking tickets.
    sequence: u64,
    /// That of the newest ask.
    last_age: u32,
    past: history::State,
    work: Work,
}

impl Allocator {
    /// `tree` lists parents first. Fails on an unknown policy or too many resources.
    pub(crate) fn new(
        config: Arc<Config>,
        tree: Vec<QueueDefinition>,
        options: Options,
    ) -> Result<Self, Error> {
        let mut allocator =
            Self { options, partitions: vec![Partition::default()], ..Self::default() };
        allocator.containers.sub_cluster = allocator.options.sub_cluster;
        allocator.checker = allocator.options.check.then(Box::default);
        allocator.reload(config, tree, &mut Outbox::default())?;
        allocator.follow_subjects();
        Ok(allocator)
    }

    /// Takes note of one message. Grants wait for [`Self::pass`].
    pub(crate) fn handle(&mut self, now: Time, message: ToAllocator, out: &mut Outbox) {
        self.advance(now);
        self.work.messages += 1;
        let first = out.records.len();
        match message {
            ToAllocator::Reload { config, tree } => {
                let before = self.config.clone();
                let outcome = self.reload(config, tree, out);
                self.record_overrides(&before.overrides.list, out);
                self.log_new_subjects();
                out.root.push(ToRoot::Committed(outcome));
            }
            ToAllocator::AddQueue(definition) => self.add_queue(*definition),
            ToAllocator::RemoveQueue(queue) => self.remove_queue(queue),
            ToAllocator::Move { app, to } => {
                let outcome = self.move_app(app, to, out);
                self.remote_app_placed(app, outcome.clone().err(), out);
                self.note_app(app);
                out.root.push(ToRoot::Committed(outcome));
            }
            ToAllocator::AddApp(app) => {
                let id = app.id;
                self.add_app(*app, out);
                self.note_app(id);
            }
            ToAllocator::Ask { app, id, ask, mode } => self.ask(app, id, ask, mode, out),
            ToAllocator::Refuse { app, id, reason } => self.refuse(app, id, reason, out),
            ToAllocator::Cancel { app, id, forget } => self.cancel(app, id, forget, out),
            ToAllocator::EndApp { app, end } => self.end_app(app, end, out),
            ToAllocator::Adopt { call, app, id, ask, node } => {
                self.adopt(call, (app, id), ask, &node, out)
            }
            ToAllocator::Node(report) => self.node_reported(*report, out),
            ToAllocator::RemoveNode(node) => self.remove_node(node, out),
            ToAllocator::Ended { container, cause } => self.container_ended(container, cause, out),
            ToAllocator::Release(containers) => self.take_releases(&containers, out),
            ToAllocator::Pause { app, paused } => self.pause(app, paused, out),
            ToAllocator::Federation(signal) => self.signal(*signal, out),
        }
        self.audit(StepKind::Message, first, out);
    }

    pub(crate) fn work(&self) -> Work {
        self.work
    }

    /// A clock that steps back must not undo a timeout.
    #[inline]
    fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.preemption.note_change();
        self.progress.deadlock.note_change(self.now);
    }

    /// `before` is what the records hold so far.
    fn record_overrides(&self, before: &[Override], out: &mut Outbox) {
        let overrides = &self.config.overrides.list;
        if overrides != before {
            self.record(out, || Fact::Overrides(overrides.clone()));
        }
    }

    fn next_number(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    #[inline]
    fn record(&self, out: &mut Outbox, fact: impl FnOnce() -> Fact) {
        if self.options.records || self.options.check {
            out.records.push(Record(fact()));
        }
    }
}
