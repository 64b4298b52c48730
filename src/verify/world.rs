//! The production machines, the messages in flight between them, and a host.
//!
//! Each sender has one wire, which holds its outboxes in field order. Any wire may deliver next.
//! That gives every order that mailboxes allow: a machine's outputs depend only on the order of its
//! inputs, so to wait in a mailbox is the same as to have one's effects wait on the wire.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::sync::Arc;

use super::host::Host;
use crate::config::Config;
use crate::model::record::{Record, Saved};
use crate::model::status::Status;
use crate::model::{Error, Event, NodeId, QueueId, Time};
use crate::protocol::{Envelope, Outbox, ToAllocator, ToHost, ToRoot};
use crate::scheduler::{Machines, Setup};

/// More deliveries and passes than this, with no call and no time between them, never end.
const MOST_STEPS: usize = 3000;

/// A machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Party {
    Allocator,
    Root,
    Queue(QueueId),
    Node(NodeId),
}

#[derive(Clone, Debug)]
pub(super) enum Message {
    Envelope(Envelope),
    Event(Event),
    Host(ToHost),
}

/// What a world does besides running.
#[derive(Clone, Copy, Default)]
pub(super) struct Watch {
    pub(super) promises: bool,
    /// Prints each step.
    pub(super) trace: bool,
    /// Keeps a hash of each machine's inputs.
    pub(super) histories: bool,
}

#[derive(Clone)]
pub(super) struct World {
    pub(super) machines: Machines,
    pub(super) host: Host,
    pub(super) now: Time,
    /// The last that the allocator accepted.
    pub(super) config: Arc<Config>,
    /// What the store holds, and the records that it was made of.
    pub(super) saved: Saved,
    pub(super) log: Vec<Record>,
    stored_config: Arc<Config>,
    /// None is empty.
    pub(super) wires: BTreeMap<Party, VecDeque<Message>>,
    /// Whether the allocator's steps share one outbox until [`Self::store`].
    pub(super) batching: bool,
    batch: Outbox,
    /// Whether the allocator has had a message since its last pass, or wants another.
    unsettled: bool,
    pub(super) histories: BTreeMap<Party, u64>,
    pub(super) watch: Watch,
}

impl World {
    pub(super) fn new(config: Config, watch: Watch) -> Self {
        let (config, mut batch) = (Arc::new(config), Outbox::default());
        let machines = Machines::new(Time::ZERO, setup(&config, watch), None, &mut batch);
        let world = Self {
            machines: machines.expect("the config is valid"),
            host: Host::default(),
            now: Time::ZERO,
            stored_config: config.clone(),
            config,
            saved: Saved::default(),
            log: Vec::new(),
            wires: BTreeMap::new(),
            batching: false,
            batch,
            unsettled: false,
            histories: BTreeMap::new(),
            watch,
        };
        world.trace(|| world.config.to_toml());
        world
    }

    pub(super) fn trace(&self, line: impl FnOnce() -> String) {
        if self.watch.trace {
            println!("{:>4}s {}", self.now.as_millis() / 1000, line());
        }
    }

    /// Hands a message to its machine now.
    pub(super) fn send(&mut self, envelope: Envelope) {
        let party = match envelope {
            Envelope::Allocator(_) => Party::Allocator,
            Envelope::Root(_) => Party::Root,
            Envelope::Queue(id, _) => Party::Queue(id),
            Envelope::Node(id, _) => Party::Node(id),
        };
        self.remember(party, &envelope);
        self.trace(|| format!("{envelope:?}").chars().take(130).collect());
        if party != Party::Allocator {
            let mut out = Outbox::default();
            self.machines.deliver(self.now, envelope, &mut out);
            return self.post(party, out);
        }
        let reload = match &envelope {
            Envelope::Allocator(ToAllocator::Reload { config, .. }) => Some(config.clone()),
            _ => None,
        };
        self.machines.deliver(self.now, envelope, &mut self.batch);
        if let (Some(config), Some(ToRoot::Committed(Ok(())))) = (reload, self.batch.root.last()) {
            self.trace(|| config.to_toml());
            self.config = config;
        }
        self.end_step(true);
    }

    /// Delivers the next message of a sender.
    pub(super) fn deliver(&mut self, from: Party) {
        let wire = self.wires.get_mut(&from).expect("the sender has a message in flight");
        let post = wire.pop_front().expect("no wire is empty");
        if wire.is_empty() {
            self.wires.remove(&from);
        }
        match post {
            Message::Envelope(envelope) => self.send(envelope),
            Message::Event(event) => self.host.take_event(event),
            Message::Host(ToHost::Reply { call, outcome }) => self.host.take_reply(call, outcome),
            Message::Host(ToHost::Vacant { node, register }) => {
                self.machines.directory.vacate(node, register);
            }
            // Workers read them from the node, which keeps them until they are acknowledged.
            Message::Host(ToHost::Command { .. } | ToHost::MessageBatch(..)) => {}
            Message::Host(ToHost::AskOfNotice { .. }) => {}
        }
    }

    pub(super) fn wants_pass(&self) -> bool {
        self.unsettled || self.machines.allocator.deadline().is_some_and(|at| at <= self.now)
    }

    pub(super) fn pass(&mut self) {
        self.remember(Party::Allocator, &"pass");
        self.trace(|| "pass".into());
        let more = self.machines.allocator.pass(self.now, &mut self.batch);
        self.end_step(more);
    }

    pub(super) fn pass_on(&mut self, offered: &[NodeId]) {
        self.trace(|| format!("pass on {offered:?}"));
        self.machines.allocator.pass_on(self.now, offered, &mut self.batch);
        self.end_step(true);
    }

    fn end_step(&mut self, unsettled: bool) {
        self.unsettled = unsettled;
        if !self.batching {
            self.store();
        }
    }

    /// Stores the allocator's batch of records, which lets the effects behind it go. This is the
    /// only way for either to leave, so a store that fails is one that drops the batch here.
    pub(super) fn store(&mut self) {
        let mut batch = mem::take(&mut self.batch);
        self.stored_config = self.config.clone();
        for record in batch.records.drain(..) {
            self.trace(|| format!("    {}", brief(&record)));
            self.saved.apply(record.clone());
            super::seeds::digest(&record);
            self.log.push(record);
        }
        self.post(Party::Allocator, batch);
    }

    /// The store fails to take the batch, or a reload in it. Only a rebuild can follow.
    pub(super) fn lose_batch(&mut self) {
        self.trace(|| format!("the store loses {} records", self.batch.records.len()));
        (self.batch, self.config) = (Outbox::default(), self.stored_config.clone());
    }

    fn post(&mut self, from: Party, out: Outbox) {
        assert!(out.records.is_empty(), "only the allocator makes records");
        if out.is_empty() {
            return;
        }
        let envelopes = (out.allocator.into_iter().map(Envelope::Allocator))
            .chain(out.nodes.into_iter().map(|(id, message)| Envelope::Node(id, message)))
            .chain(out.queues.into_iter().map(|(id, message)| Envelope::Queue(id, message)))
            .chain(out.root.into_iter().map(Envelope::Root));
        let wire = self.wires.entry(from).or_default();
        wire.extend(envelopes.map(Message::Envelope));
        wire.extend(out.events.into_iter().map(Message::Event));
        wire.extend(out.host.into_iter().map(Message::Host));
    }

    /// Delivers, ticks and passes until nothing is left to do at this instant. `choose` picks one
    /// of so many senders.
    pub(super) fn settle(&mut self, mut choose: impl FnMut(usize) -> usize) {
        self.batching = false;
        self.store();
        for _ in 0..MOST_STEPS {
            if !self.wires.is_empty() {
                let from = self.wires.keys().nth(choose(self.wires.len()));
                self.deliver(*from.expect("the choice is in range"));
            } else if let Some(tick) = self.machines.due(self.now) {
                self.send(tick);
            } else if self.wants_pass() {
                self.pass();
            } else {
                return;
            }
        }
        panic!("messages, ticks or passes never end");
    }

    /// Loses every machine and all that is in flight, and starts again from the store.
    pub(super) fn rebuild(&mut self, config: Arc<Config>) -> Result<(), Error> {
        self.store();
        let mut batch = Outbox::default();
        let setup = setup(&config, self.watch);
        self.trace(|| {
            format!("rebuild\n{}", if config == self.config { "".into() } else { config.to_toml() })
        });
        self.machines = Machines::new(self.now, setup, Some(&self.saved), &mut batch)?;
        (self.config, self.batch) = (self.machines.root.config().clone(), batch);
        self.wires.clear();
        self.host.resume(&self.saved, &self.machines);
        self.end_step(true);
        Ok(())
    }

    /// Reading refreshes what is stale, which on the allocator itself could hide a fault.
    pub(super) fn status(&self) -> Status {
        self.machines.allocator.clone().status()
    }

    fn remember(&mut self, party: Party, input: &impl Debug) {
        if self.watch.histories {
            let (history, mut hasher) =
                (self.histories.entry(party).or_default(), DefaultHasher::new());
            (*history, self.now, format!("{input:?}")).hash(&mut hasher);
            *history = hasher.finish();
        }
    }
}

pub(super) fn setup(config: &Arc<Config>, watch: Watch) -> Setup {
    let setup = Setup::new(config.clone()).records();
    if watch.promises { setup.check_promises() } else { setup }
}

/// A value on one line, without its empty fields.
pub(super) fn brief(value: &impl serde::Serialize) -> String {
    use serde_json::Value;
    fn prune(value: &mut Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| prune(field));
                !fields.is_empty()
            }
            Value::Array(items) => items.iter_mut().map(prune).count() > 0,
            Value::String(text) => !text.is_empty(),
            Value::Number(number) => number.as_u64() != Some(0),
            Value::Bool(set) => *set,
            Value::Null => false,
        }
    }
    let mut value = serde_json::to_value(value).expect("it is plain data");
    prune(&mut value);
    value.to_string().replace('"', "")
}
