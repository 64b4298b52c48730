//! The actors of root, the queues and the nodes. They share a thread and one outbox, so that a
//! round of them sends one batch to the allocator and one to each event stream.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::shared::Shared;
use super::shell::{Driven, Mailbox};
use crate::model::{NodeId, Time};
use crate::node::NodeMachine;
use crate::protocol::{Outbox, ToNode, ToQueue, ToRoot};
use crate::queue::{QueueMachine, Root};

/// What the actors of one thread have in common.
pub(super) struct Desk {
    pub(super) shared: Arc<Shared>,
    pub(super) out: RefCell<Outbox>,
    /// Read from the clock once a round.
    pub(super) now: Cell<Time>,
    /// Set while nobody is about to empty `out`.
    pub(super) idle: Cell<Option<Waker>>,
}

/// A machine that runs at a [`Desk`].
pub(super) trait Machine: Unpin + 'static {
    type Message;
    /// All of one round's messages for one machine.
    type Bundle: Default + Send + Extend<Self::Message> + IntoIterator<Item = Self::Message>;
    const TICK: Self::Message;

    fn vacant(index: usize) -> Self;

    fn step(&mut self, now: Time, message: Self::Message, out: &mut Outbox);

    fn alarm(&self) -> Option<Time>;

    fn push(bundle: &mut Self::Bundle, message: Self::Message) {
        bundle.extend([message]);
    }
}

impl Machine for Root {
    type Message = ToRoot;
    type Bundle = Vec<ToRoot>;
    const TICK: ToRoot = ToRoot::Tick;

    fn vacant(_: usize) -> Self {
        unreachable!("there is one root, made at the start")
    }

    fn step(&mut self, now: Time, message: ToRoot, out: &mut Outbox) {
        self.handle(now, message, out);
    }

    fn alarm(&self) -> Option<Time> {
        self.deadline()
    }
}

impl Machine for QueueMachine {
    type Message = ToQueue;
    type Bundle = Vec<ToQueue>;
    const TICK: ToQueue = ToQueue::Tick;

    fn vacant(_: usize) -> Self {
        Self::default()
    }

    fn step(&mut self, now: Time, message: ToQueue, out: &mut Outbox) {
        self.handle(now, message, out);
    }

    fn alarm(&self) -> Option<Time> {
        self.deadline()
    }
}

impl Machine for NodeMachine {
    type Message = ToNode;
    /// An end and a launch, as a rule.
    type Bundle = SmallVec<[ToNode; 2]>;
    const TICK: ToNode = ToNode::Tick;

    fn vacant(index: usize) -> Self {
        Self::new(NodeId(index as u32))
    }

    fn step(&mut self, now: Time, message: ToNode, out: &mut Outbox) {
        self.handle(now, message, out);
    }

    /// One sweep stands in for the timers of all nodes.
    fn alarm(&self) -> Option<Time> {
        None
    }

    fn push(bundle: &mut Self::Bundle, message: ToNode) {
        bundle.push(message);
    }
}

struct Seated<M> {
    machine: M,
    desk: Rc<Desk>,
}

impl<M: Machine> Seated<M> {
    fn work(&mut self, messages: impl IntoIterator<Item = M::Message>) {
        let (now, mut out) = (self.desk.now.get(), self.desk.out.borrow_mut());
        for message in messages {
            self.machine.step(now, message, &mut out);
        }
        if let Some(post) = self.desk.idle.take() {
            post.wake();
        }
    }
}

impl<M: Machine> Driven for Seated<M> {
    type Mail = M::Bundle;

    fn receive(&mut self, mail: M::Bundle) {
        self.work(mail);
    }

    fn wake(&mut self) {
        self.desk.now.set(self.desk.shared.now());
        self.work([M::TICK]);
    }

    fn deadline(&self) -> Option<Time> {
        self.machine.alarm()
    }

    fn shared(&self) -> &Shared {
        &self.desk.shared
    }
}

/// The actors of one kind, and the mail that is being sorted for them.
pub(super) struct Actors<M: Machine> {
    desk: Rc<Desk>,
    mailboxes: Vec<Mailbox<Seated<M>>>,
    /// By actor: the place of its bundle plus one, or 0.
    places: Vec<u32>,
    bundles: Vec<(usize, M::Bundle)>,
}

impl<M: Machine> Actors<M> {
    pub(super) fn start(desk: &Rc<Desk>, machines: impl IntoIterator<Item = M>) -> Self {
        let (mailboxes, places, bundles) = Default::default();
        let mut actors = Self { desk: desk.clone(), mailboxes, places, bundles };
        machines.into_iter().for_each(|machine| actors.seat(machine));
        actors
    }

    fn seat(&mut self, machine: M) {
        self.mailboxes.push(Mailbox::start(Seated { machine, desk: self.desk.clone() }));
        self.places.push(0);
    }

    /// Adds a message to an actor's bundle. An actor starts at its first message.
    #[inline]
    pub(super) fn sort(&mut self, index: usize, message: M::Message) {
        while self.places.len() <= index {
            self.seat(M::vacant(self.places.len()));
        }
        if self.places[index] == 0 {
            self.bundles.push((index, M::Bundle::default()));
            self.places[index] = self.bundles.len() as u32;
        }
        M::push(&mut self.bundles[self.places[index] as usize - 1].1, message);
    }

    /// Sends every bundle. True if there was one.
    pub(super) fn send(&mut self) -> bool {
        let any = !self.bundles.is_empty();
        for (index, bundle) in self.bundles.drain(..) {
            self.places[index] = 0;
            self.mailboxes[index].send(bundle);
        }
        any
    }
}
