//! The actors of root, the queues and the nodes. They share a thread and one outbox, so that a
//! round of them sends one batch to the allocator and one to each event stream.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::shared::Shared;
use super::shell::{Driven, Mailbox};
use crate::model::{NodeId, Time};
use crate::node::NodeMachine;
use crate::protocol::{Outbox, ToNode, ToQueue, ToRoot};
use crate::queue::{QueueMachine, Root};

/// How long mail that [can wait](Machine::can_wait) gathers, and how much of it. Waking an actor
/// costs several times what one message does.
pub(super) const GATHER_TIME: Duration = Duration::from_millis(50);
const GATHER_MESSAGES: usize = 16;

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
    type Message: Send;
    const TICK: Self::Message;

    fn vacant(index: usize) -> Self;

    fn step(&mut self, now: Time, message: Self::Message, out: &mut Outbox);

    fn alarm(&self) -> Option<Time>;

    /// A chance to read ahead what a bundle will touch.
    fn prepare(&self, _: &[Self::Message]) {}

    /// Whether nobody waits for the message's effect.
    fn can_wait(_: &Self::Message) -> bool {
        false
    }
}

impl Machine for Root {
    type Message = ToRoot;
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

    fn prepare(&self, mail: &[ToNode]) {
        std::hint::black_box(mail.iter().fold(0, |sum, message| sum ^ self.warm(message)));
    }

    /// A node with no worker only keeps its books with these.
    #[inline]
    fn can_wait(message: &ToNode) -> bool {
        matches!(message, ToNode::Launch { command: None, .. } | ToNode::Forget { .. })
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
    type Mail = Vec<M::Message>;

    fn receive(&mut self, mail: Vec<M::Message>) {
        self.machine.prepare(&mail);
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
    trays: Vec<Tray<M::Message>>,
    /// The trays to empty in this round.
    ready: Vec<usize>,
    /// The trays whose mail can wait, and until when.
    gathering: VecDeque<(Time, usize)>,
}

/// One actor's unsent mail, in order.
struct Tray<T> {
    mail: Vec<T>,
    /// How much was last sent, as a guess at the next bundle's size.
    usual: u32,
    ready: bool,
    gathering: bool,
}

impl<M: Machine> Actors<M> {
    pub(super) fn start(desk: &Rc<Desk>, machines: impl IntoIterator<Item = M>) -> Self {
        let (mailboxes, trays, ready, gathering) = Default::default();
        let mut actors = Self { desk: desk.clone(), mailboxes, trays, ready, gathering };
        machines.into_iter().for_each(|machine| actors.seat(machine));
        actors
    }

    fn seat(&mut self, machine: M) {
        self.mailboxes.push(Mailbox::start(Seated { machine, desk: self.desk.clone() }));
        self.trays.push(Tray { mail: Vec::new(), usual: 0, ready: false, gathering: false });
    }

    /// Adds a message to an actor's next bundle. An actor starts at its first message.
    #[inline]
    pub(super) fn sort(&mut self, index: usize, message: M::Message) {
        while self.trays.len() <= index {
            self.seat(M::vacant(self.trays.len()));
        }
        let tray = &mut self.trays[index];
        if tray.mail.is_empty() {
            tray.mail.reserve_exact(tray.usual as usize);
        }
        let urgent = !M::can_wait(&message) || tray.mail.len() + 1 >= GATHER_MESSAGES;
        tray.mail.push(message);
        if urgent && !tray.ready {
            tray.ready = true;
            self.ready.push(index);
        } else if !urgent && !tray.gathering {
            tray.gathering = true;
            self.gathering.push_back((self.desk.now.get() + GATHER_TIME, index));
        }
    }

    pub(super) fn is_gathering(&self) -> bool {
        !self.gathering.is_empty()
    }

    /// Sends every bundle that is due. True if there was one.
    pub(super) fn send(&mut self) -> bool {
        let now = self.desk.now.get();
        while let Some((_, index)) = self.gathering.pop_front_if(|(until, _)| *until <= now) {
            self.trays[index].gathering = false;
            self.ready.push(index);
        }
        let any = !self.ready.is_empty();
        for index in self.ready.drain(..) {
            let tray = &mut self.trays[index];
            tray.ready = false;
            if !tray.mail.is_empty() {
                tray.usual = tray.mail.len().min(GATHER_MESSAGES) as u32;
                self.mailboxes[index].send(std::mem::take(&mut tray.mail));
            }
        }
        any
    }
}
