//! The task that carries mail on the actors' thread. In each round it sorts what has come into one
//! bundle per actor, lets the actors run, and sends on what they wrote. It decides nothing.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::actors::{Actors, Desk, GATHER_TIME};
use super::passes::{AllocatorMail, Pass, Query, Receipts};
use super::routes::Routes;
use super::shared::{Caller, Shared};
use super::worker::{Line, Lines};
use crate::model::{AppId, CallId, Error, HashMap, QueueId};
use crate::node::{Directory, Heartbeat, NodeMachine};
use crate::protocol::{Answer, AppCall, Envelope, Outbox, ToHost, ToNode, ToQueue};
use crate::queue::{QueueMachine, Root};

/// Inputs taken in one round. It bounds the wait of an event behind a flood of calls.
const ROUND: usize = 1024;

/// What reaches the actors' thread from others.
pub(super) enum Input {
    Pass(Box<Pass>),
    /// With the room that it took in the intake.
    App(QueueId, AppId, AppCall, u32),
    Batch(QueueId, AppId, Vec<AppCall>, u32),
    /// With the room that it took among the releases.
    Heartbeat(Arc<Line>, Box<Heartbeat>, u32),
    Errand(Box<dyn FnOnce(&mut Post) + Send>),
    Stop,
}

/// What to do with the reply to a call.
type Then = Box<dyn FnOnce(&mut Post, Result<Answer, Error>)>;

pub(super) struct Post {
    pub(super) shared: Arc<Shared>,
    pub(super) directory: Directory,
    pub(super) routes: Routes,
    pub(super) lines: Lines,
    desk: Rc<Desk>,
    root: Actors<Root>,
    queues: Actors<QueueMachine>,
    nodes: Actors<NodeMachine>,
    calls: HashMap<CallId, Then>,
    last_call: u64,
    /// To leave with this round's batch for the allocator.
    queries: Vec<Query>,
    outgoing: Receipts,
    /// Back from the allocator, and due at the end of this round.
    returned: Receipts,
    stopping: bool,
}

/// The machines and tables that the actors' thread starts with.
pub(super) struct Staff {
    pub(super) root: Root,
    pub(super) queues: Vec<QueueMachine>,
    pub(super) nodes: Vec<NodeMachine>,
    pub(super) directory: Directory,
    pub(super) routes: Routes,
    pub(super) lines: Lines,
}

impl Post {
    /// Starts the actors on this thread.
    pub(super) fn new(shared: Arc<Shared>, staff: Staff) -> Self {
        let (out, now, idle) = Default::default();
        let desk = Rc::new(Desk { shared: shared.clone(), out, now, idle });
        Self {
            shared,
            directory: staff.directory,
            routes: staff.routes,
            lines: staff.lines,
            root: Actors::start(&desk, [staff.root]),
            queues: Actors::start(&desk, staff.queues),
            nodes: Actors::start(&desk, staff.nodes),
            desk,
            calls: HashMap::default(),
            last_call: 0,
            queries: Vec::new(),
            outgoing: Receipts::default(),
            returned: Receipts::default(),
            stopping: false,
        }
    }

    pub(super) async fn run(&mut self, inbox: &mut mpsc::UnboundedReceiver<Input>) {
        let (mut inputs, mut gathered) = (Vec::new(), pin!(sleep(GATHER_TIME)));
        loop {
            poll_fn(|context| {
                let mail = inbox.poll_recv_many(context, &mut inputs, ROUND).is_ready();
                let due = self.nodes.is_gathering() && gathered.as_mut().poll(context).is_ready();
                if due {
                    gathered.as_mut().reset(Instant::now() + GATHER_TIME);
                }
                if mail | due | self.lines.poll_sweep(context) || !self.desk.out.borrow().is_empty()
                {
                    self.desk.idle.set(None);
                    return Poll::Ready(());
                }
                self.desk.idle.set(Some(context.waker().clone()));
                Poll::Pending
            })
            .await;
            self.round(&mut inputs).await;
        }
    }

    async fn round(&mut self, inputs: &mut Vec<Input>) {
        let desk = self.desk.clone();
        desk.now.set(self.shared.now());
        self.sort(&mut desk.out.borrow_mut());
        inputs.drain(..).for_each(|input| self.accept(input));
        self.lines.sweep(desk.now.get(), |node| self.nodes.sort(node.index(), ToNode::Tick));
        // Queues go first: a host waits for their events, while it seldom waits for a node.
        if self.queues.send() | self.root.send() {
            let_others_run().await;
            self.tell_host(&mut desk.out.borrow_mut());
        }
        if self.nodes.send() {
            let_others_run().await;
        }
        let mut out = desk.out.borrow_mut();
        self.tell_host(&mut out);
        mem::take(&mut self.returned).redeem(&self.shared);
        if self.stopping && self.calls.is_empty() {
            self.stopping = false;
            // As the last query, it follows the answers to all others.
            self.query(Box::new(|_| Box::new(|shared| shared.halt(Error::Stopped))));
        }
        if !(out.allocator.is_empty() && self.queries.is_empty() && self.outgoing.is_empty()) {
            let (messages, queries) = (mem::take(&mut out.allocator), mem::take(&mut self.queries));
            let mut receipts = mem::take(&mut self.outgoing);
            receipts.sequels.splice(..0, self.routes.endings(&messages));
            self.shared.allocator.send(AllocatorMail::Batch(messages, queries, receipts));
        }
    }

    fn accept(&mut self, input: Input) {
        match input {
            Input::Pass(pass) => {
                let Pass { mut out, receipts, .. } = *pass;
                self.sort(&mut out);
                self.tell_host(&mut out);
                self.returned.add(receipts);
                let own = mem::take(&mut out.allocator);
                if !own.is_empty() {
                    let (queries, receipts) = Default::default();
                    self.shared.allocator.send(AllocatorMail::Batch(own, queries, receipts));
                }
                drop(self.shared.spare.push(out));
            }
            Input::App(home, app, call, weight) => {
                self.queues.sort(home.index(), ToQueue::App(app, call));
                self.outgoing.intake += weight;
            }
            Input::Batch(home, app, calls, weight) => {
                for call in calls {
                    self.queues.sort(home.index(), ToQueue::App(app, call));
                }
                self.outgoing.intake += weight;
            }
            Input::Heartbeat(line, heartbeat, weight) => {
                if let Some(node) = line.node() {
                    self.nodes.sort(node.index(), ToNode::Host(Box::new((*heartbeat).into())));
                }
                self.outgoing.releases += weight;
            }
            Input::Errand(errand) => errand(self),
            Input::Stop => self.stopping = true,
        }
    }

    fn sort(&mut self, out: &mut Outbox) {
        out.nodes.drain(..).for_each(|(node, message)| self.nodes.sort(node.index(), message));
        out.queues.drain(..).for_each(|(queue, message)| self.queues.sort(queue.index(), message));
        out.root.drain(..).for_each(|message| self.root.sort(0, message));
    }

    /// Replies go first, since one of them opens the route that an app's events take.
    fn tell_host(&mut self, out: &mut Outbox) {
        for message in out.host.drain(..) {
            match message {
                ToHost::Reply { call, outcome } => {
                    if let Some(then) = self.calls.remove(&call) {
                        then(self, outcome);
                    }
                }
                ToHost::Command { node, number, command } => {
                    self.lines.command(node, number, command);
                }
                ToHost::AskOfNotice { app, number, ask } => {
                    if let Ok(app) = self.routes.get(app)
                        && self.shared.is_claim(ask)
                    {
                        app.claims.lock().expect_notice(number);
                    }
                }
                ToHost::MessageBatch(to, batch) => {
                    self.shared.transport.as_ref().expect("only a member has batches")(&to, *batch);
                }
                ToHost::Vacant { node, register } => {
                    self.lines.close(node);
                    self.directory.vacate(node, register);
                }
            }
        }
        self.routes.deliver(&mut out.events, &self.shared);
    }

    pub(super) fn next_call(&mut self) -> CallId {
        self.last_call += 1;
        CallId(self.last_call)
    }

    /// Sends a letter that carries `call`, and runs `then` on the reply.
    pub(super) fn request(
        &mut self,
        call: CallId,
        letter: Envelope,
        then: impl FnOnce(&mut Self, Result<Answer, Error>) + 'static,
    ) {
        self.calls.insert(call, Box::new(then));
        self.send(letter);
    }

    pub(super) fn send(&mut self, letter: Envelope) {
        match letter {
            Envelope::Node(node, message) => self.nodes.sort(node.index(), message),
            Envelope::Queue(queue, message) => self.queues.sort(queue.index(), message),
            Envelope::Root(message) => self.root.sort(0, message),
            Envelope::Allocator(message) => self.desk.out.borrow_mut().allocator.push(message),
        }
    }

    /// Answers a caller. Success waits until the allocator has acted on it and it is stored.
    pub(super) fn confirm(&mut self, caller: Caller<()>, outcome: Result<Answer, Error>) {
        match outcome {
            Ok(_) => self.outgoing.sequels.push(Box::new(|shared| caller.answer(shared, Ok(())))),
            Err(error) => caller.answer(&self.shared, Err(error)),
        }
    }

    pub(super) fn query(&mut self, query: Query) {
        self.queries.push(query);
    }
}

/// Goes to the back of this thread's run queue, behind the actors that have just got mail. Tokio's
/// own yield would also poll its drivers.
async fn let_others_run() {
    let mut waited = false;
    poll_fn(|context| {
        if mem::replace(&mut waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
