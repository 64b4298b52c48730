//! The actors of root, the queues and the nodes. They share a thread and one outbox, so that a
//! round of them sends one batch to the allocator and one to each event stream.

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::shared::Shared;
use super::shell::{Driven, Mailbox};
use crate::model::{NodeId, Time};
use crate::node::NodeMachine;
use crate::protocol::{Outbox, ToNode, ToQueue, ToRoot};
use crate::queue::{QueueMachine, Root};

/// What the actors of one thread have in common.
pub(super) struct ActorContext {
    shared: Arc<Shared>,
    /// Whether nodes issue commands to their workers.
    commands: bool,
    out: RefCell<Outbox>,
    /// Read from the clock once a round.
    now: Cell<Time>,
    /// The batches that were sent and that their actors have yet to handle.
    unhandled: Cell<usize>,
    /// Set while the dispatcher waits for the actors.
    dispatcher: Cell<Option<Waker>>,
}

impl ActorContext {
    pub(super) fn new(shared: Arc<Shared>, commands: bool) -> Self {
        let (out, now, unhandled, dispatcher) = Default::default();
        Self { shared, commands, out, now, unhandled, dispatcher }
    }

    /// What the actors have written. It must not be held while they run.
    pub(super) fn outbox(&self) -> RefMut<'_, Outbox> {
        self.out.borrow_mut()
    }

    /// Reads the clock, and makes that the time of the actors' next steps.
    pub(super) fn advance_time(&self) -> Time {
        self.now.set(self.shared.clock.now());
        self.now.get()
    }

    /// Whether the outbox holds anything. If not, the task is woken after an actor's next step.
    pub(super) fn poll_output(&self, task: &Context<'_>) -> bool {
        let idle = self.out.borrow().is_empty();
        self.dispatcher.set(idle.then(|| task.waker().clone()));
        !idle
    }

    /// Waits until every batch that was sent has been handled, in whatever order the runtime runs
    /// its tasks. The outbox then holds all of their effects.
    pub(super) async fn all_handled(&self) {
        poll_fn(|task| {
            if self.unhandled.get() == 0 {
                return Poll::Ready(());
            }
            self.dispatcher.set(Some(task.waker().clone()));
            Poll::Pending
        })
        .await;
    }
}

/// A machine that runs in an [`ActorContext`].
pub(super) trait Machine: Unpin + 'static {
    type Message: Send;
    const TICK: Self::Message;

    /// The machine for an id that gets its first message.
    fn vacant(index: usize, context: &ActorContext) -> Self;

    fn step(&mut self, now: Time, message: Self::Message, out: &mut Outbox);

    fn next_tick(&self) -> Option<Time>;
}

impl Machine for Root {
    type Message = ToRoot;
    const TICK: ToRoot = ToRoot::Tick;

    fn vacant(_: usize, _: &ActorContext) -> Self {
        unreachable!("there is one root, made at the start")
    }

    fn step(&mut self, now: Time, message: ToRoot, out: &mut Outbox) {
        self.handle(now, message, out);
    }

    fn next_tick(&self) -> Option<Time> {
        self.deadline()
    }
}

impl Machine for QueueMachine {
    type Message = ToQueue;
    const TICK: ToQueue = ToQueue::Tick;

    fn vacant(_: usize, _: &ActorContext) -> Self {
        Self::default()
    }

    fn step(&mut self, now: Time, message: ToQueue, out: &mut Outbox) {
        self.handle(now, message, out);
    }

    fn next_tick(&self) -> Option<Time> {
        self.deadline()
    }
}

impl Machine for NodeMachine {
    type Message = ToNode;
    const TICK: ToNode = ToNode::Tick;

    fn vacant(index: usize, context: &ActorContext) -> Self {
        Self::new(NodeId(index as u32), context.commands)
    }

    fn step(&mut self, now: Time, message: ToNode, out: &mut Outbox) {
        self.handle(now, message, out);
    }

    /// One sweep stands in for the timers of all nodes.
    fn next_tick(&self) -> Option<Time> {
        None
    }
}

struct MachineActor<M> {
    machine: M,
    context: Rc<ActorContext>,
}

impl<M: Machine> MachineActor<M> {
    fn work(&mut self, messages: impl IntoIterator<Item = M::Message>) {
        let (now, mut out) = (self.context.now.get(), self.context.out.borrow_mut());
        for message in messages {
            self.machine.step(now, message, &mut out);
        }
        if self.context.unhandled.get() == 0
            && let Some(dispatcher) = self.context.dispatcher.take()
        {
            dispatcher.wake();
        }
    }
}

impl<M: Machine> Driven for MachineActor<M> {
    type Mail = Vec<M::Message>;

    fn receive(&mut self, mail: Vec<M::Message>) {
        self.context.unhandled.update(|batches| batches - 1);
        self.work(mail);
    }

    fn wake(&mut self) {
        self.context.advance_time();
        self.work([M::TICK]);
    }

    fn deadline(&self) -> Option<Time> {
        self.machine.next_tick()
    }

    fn shared(&self) -> &Shared {
        &self.context.shared
    }
}

/// The actors of one kind, and the mail that is being sorted for them.
pub(super) struct Actors<M: Machine> {
    context: Rc<ActorContext>,
    mailboxes: Vec<Mailbox<MachineActor<M>>>,
    /// Each actor's unsent mail, in order.
    batches: Vec<Vec<M::Message>>,
    /// The batches that are not empty.
    ready: Vec<usize>,
}

impl<M: Machine> Actors<M> {
    pub(super) fn start(context: &Rc<ActorContext>, machines: impl IntoIterator<Item = M>) -> Self {
        let (mailboxes, batches, ready) = Default::default();
        let mut actors = Self { context: context.clone(), mailboxes, batches, ready };
        machines.into_iter().for_each(|machine| actors.add(machine));
        actors
    }

    fn add(&mut self, machine: M) {
        self.mailboxes
            .push(Mailbox::start(MachineActor { machine, context: self.context.clone() }));
        self.batches.push(Vec::new());
    }

    /// Adds a message to an actor's next batch. An actor starts at its first message.
    #[inline]
    pub(super) fn sort(&mut self, index: usize, message: M::Message) {
        while self.batches.len() <= index {
            self.add(M::vacant(self.batches.len(), &self.context));
        }
        if self.batches[index].is_empty() {
            self.ready.push(index);
        }
        self.batches[index].push(message);
    }

    /// Sends every batch. True if there was one.
    pub(super) fn send(&mut self) -> bool {
        let any = !self.ready.is_empty();
        self.context.unhandled.update(|batches| batches + self.ready.len());
        for index in self.ready.drain(..) {
            self.mailboxes[index].send(std::mem::take(&mut self.batches[index]));
        }
        any
    }
}
