//! The task that carries mail on the actors' thread. In each round it sorts what has come into one
//! batch per actor, waits until the actors have handled those, and sends on what they wrote. It
//! decides nothing.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::mpsc;

use super::actors::{ActorContext, Actors};
use super::halt::catch;
use super::intake::Caller;
use super::mail::{AllocatorMail, Pass, Query, Receipts};
use super::shared::Shared;
use super::subscribers::Subscribers;
use super::worker_channel::{WorkerChannel, WorkerChannels};
use crate::model::federation::{MessageBatch, SubClusterInfo};
use crate::model::{AppId, CallId, Error, HashMap, Name, QueueId};
use crate::node::{Directory, Heartbeat, NodeMachine};
use crate::protocol::{Answer, AppCall, Envelope, Outbox, ToHost, ToNode, ToQueue};
use crate::queue::{QueueMachine, Root};
use crate::scheduler::requests::{Reply, Request};

/// Inputs taken in one round. It bounds the wait of an event behind a flood of calls.
const ROUND: usize = 1024;

/// Takes a batch to the sub-cluster with this info, or drops it. It must not block.
pub(crate) type Transport = Arc<dyn Fn(&SubClusterInfo, MessageBatch) + Send + Sync>;

/// What reaches the dispatcher from other threads. A `u32` is the permits that the input took.
pub(super) enum Input {
    Pass(Box<Pass>),
    App(QueueId, AppId, AppCall, u32),
    Asks(QueueId, AppId, Vec<AppCall>, u32),
    Heartbeat(Arc<WorkerChannel>, Box<Heartbeat>, u32),
    Task(Box<dyn FnOnce(&mut Dispatcher) + Send>),
    Stop,
}

type OnReply = Box<dyn FnOnce(&mut Dispatcher, Result<Answer, Error>)>;

pub(super) struct Dispatcher {
    shared: Arc<Shared>,
    directory: Directory,
    subscribers: Subscribers,
    workers: WorkerChannels,
    transport: Option<Transport>,
    context: Rc<ActorContext>,
    root: Actors<Root>,
    queues: Actors<QueueMachine>,
    nodes: Actors<NodeMachine>,
    calls: HashMap<CallId, OnReply>,
    last_call: u64,
    /// To leave with this round's batch for the allocator.
    queries: Vec<Query>,
    outgoing: Receipts,
    /// Back from the allocator, and due at the end of this round.
    returned: Receipts,
    stopping: bool,
}

/// The machines and tables that a dispatcher starts with. Unlike it, they can change threads.
pub(super) struct Parts {
    pub(super) root: Root,
    pub(super) queues: Vec<QueueMachine>,
    pub(super) nodes: Vec<NodeMachine>,
    /// Whether nodes issue commands to their workers.
    pub(super) commands: bool,
    pub(super) directory: Directory,
    pub(super) subscribers: Subscribers,
    pub(super) workers: WorkerChannels,
    /// Set if the engine is a member of a federation.
    pub(super) transport: Option<Transport>,
}

impl Dispatcher {
    /// Starts the actors on this thread.
    pub(super) fn new(shared: Arc<Shared>, parts: Parts) -> Self {
        let context = Rc::new(ActorContext::new(shared.clone(), parts.commands));
        Self {
            shared,
            directory: parts.directory,
            subscribers: parts.subscribers,
            workers: parts.workers,
            transport: parts.transport,
            root: Actors::start(&context, [parts.root]),
            queues: Actors::start(&context, parts.queues),
            nodes: Actors::start(&context, parts.nodes),
            context,
            calls: HashMap::default(),
            last_call: 0,
            queries: Vec::new(),
            outgoing: Receipts::default(),
            returned: Receipts::default(),
            stopping: false,
        }
    }

    /// Carries mail until the engine halts, which a panic here makes it do.
    pub(super) async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Input>) {
        let shared = self.shared.clone();
        {
            let mut rounds = pin!(self.rounds(&mut inbox));
            let failure = poll_fn(|task| match catch(|| rounds.as_mut().poll(task)) {
                Ok(_) => Poll::Pending,
                Err(error) => Poll::Ready(error),
            });
            if let Ok(error) = shared.halt.or_fail(failure).await {
                shared.halt_with(error);
            }
        }
        self.subscribers.close(&shared.halt.error());
    }

    async fn rounds(&mut self, inbox: &mut mpsc::UnboundedReceiver<Input>) {
        let mut inputs = Vec::new();
        loop {
            poll_fn(|task| {
                let mail = inbox.poll_recv_many(task, &mut inputs, ROUND).is_ready();
                if mail | self.workers.poll_sweep(task) || self.context.poll_output(task) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            self.round(&mut inputs).await;
        }
    }

    /// The round's receipts and queries leave for the allocator together with all that the actors
    /// made of its inputs. That is why a call is stored before it is answered.
    async fn round(&mut self, inputs: &mut Vec<Input>) {
        let context = self.context.clone();
        let now = context.advance_time();
        self.sort(&mut context.outbox());
        inputs.drain(..).for_each(|input| self.accept(input));
        self.workers.sweep(now, |node| self.nodes.sort(node.index(), ToNode::Tick));
        // Queues go first: a host waits for their events, while it seldom waits for a node.
        if self.queues.send() | self.root.send() {
            context.all_handled().await;
            self.tell_host(&mut context.outbox());
        }
        if self.nodes.send() {
            context.all_handled().await;
        }
        let mut out = context.outbox();
        self.tell_host(&mut out);
        mem::take(&mut self.returned).complete(&self.shared.intake);
        if self.stopping && self.calls.is_empty() {
            self.stopping = false;
            // As the last query, it follows the answers to all others.
            let shared = self.shared.clone();
            self.query(Box::new(|_| Box::new(move || shared.halt_with(Error::Stopped))));
        }
        if !(out.allocator.is_empty() && self.queries.is_empty() && self.outgoing.is_empty()) {
            let (messages, queries) = (mem::take(&mut out.allocator), mem::take(&mut self.queries));
            let mut receipts = mem::take(&mut self.outgoing);
            receipts.callbacks.splice(..0, self.subscribers.endings(&messages));
            self.shared.allocator.send(AllocatorMail::Round(messages, queries, receipts));
        }
    }

    fn accept(&mut self, input: Input) {
        match input {
            Input::Pass(pass) => {
                let Pass { mut out, receipts, .. } = *pass;
                self.sort(&mut out);
                self.tell_host(&mut out);
                self.returned.add(receipts);
                let to_itself = mem::take(&mut out.allocator);
                if !to_itself.is_empty() {
                    let (queries, receipts) = Default::default();
                    self.shared.allocator.send(AllocatorMail::Round(to_itself, queries, receipts));
                }
                drop(self.shared.spare.push(out));
            }
            Input::App(home, app, call, permits) => {
                self.queues.sort(home.index(), ToQueue::App(app, call));
                self.outgoing.call_permits += permits;
            }
            Input::Asks(home, app, calls, permits) => {
                for call in calls {
                    self.queues.sort(home.index(), ToQueue::App(app, call));
                }
                self.outgoing.call_permits += permits;
            }
            Input::Heartbeat(channel, heartbeat, permits) => {
                if let Some(node) = channel.node() {
                    self.nodes.sort(node.index(), ToNode::Host(Box::new((*heartbeat).into())));
                }
                self.outgoing.release_permits += permits;
            }
            Input::Task(task) => task(self),
            Input::Stop => self.stopping = true,
        }
    }

    fn sort(&mut self, out: &mut Outbox) {
        out.nodes.drain(..).for_each(|(node, message)| self.nodes.sort(node.index(), message));
        out.queues.drain(..).for_each(|(queue, message)| self.queues.sort(queue.index(), message));
        out.root.drain(..).for_each(|message| self.root.sort(0, message));
    }

    /// Replies go first, since one of them adds the subscriber that an app's events go to.
    fn tell_host(&mut self, out: &mut Outbox) {
        for message in out.host.drain(..) {
            match message {
                ToHost::Reply { call, outcome } => {
                    if let Some(on_reply) = self.calls.remove(&call) {
                        on_reply(self, outcome);
                    }
                }
                ToHost::Command { node, number, command } => {
                    self.workers.command(node, number, command);
                }
                ToHost::AskOfNotice { app, number, ask } => {
                    if let Ok(app) = self.subscribers.get(app)
                        && self.shared.ask_ids.contains(ask)
                    {
                        app.waiters().expect_notice(number);
                    }
                }
                ToHost::MessageBatch(to, batch) => {
                    self.transport.as_ref().expect("only a member has batches")(&to, *batch);
                }
                ToHost::Vacant { node, register } => {
                    self.workers.close(node);
                    self.directory.vacate(node, register);
                }
            }
        }
        self.subscribers.deliver(&mut out.events, &self.shared);
    }

    /// Sends a request that was checked, and runs `then` on its outcome.
    pub(super) fn request<R: Request>(
        &mut self,
        request: R,
        then: impl FnOnce(&mut Self, Result<R::Reply, Error>) + 'static,
    ) {
        self.last_call += 1;
        let call = CallId(self.last_call);
        match request.envelope(call, &mut self.directory) {
            Ok(envelope) => {
                let on_reply = |this: &mut Self, outcome| then(this, Reply::from_outcome(outcome));
                self.calls.insert(call, Box::new(on_reply));
                self.send(envelope);
            }
            Err(error) => then(self, Err(error)),
        }
    }

    pub(super) fn send(&mut self, envelope: Envelope) {
        match envelope {
            Envelope::Node(node, message) => self.nodes.sort(node.index(), message),
            Envelope::Queue(queue, message) => self.queues.sort(queue.index(), message),
            Envelope::Root(message) => self.root.sort(0, message),
            Envelope::Allocator(message) => self.context.outbox().allocator.push(message),
        }
    }

    /// Answers a caller. Success waits until the allocator has acted on it and it is stored.
    pub(super) fn confirm(&mut self, caller: Caller<()>, outcome: Result<(), Error>) {
        match outcome {
            Ok(()) => self.outgoing.callbacks.push(Box::new(|| caller.answer(Ok(())))),
            Err(error) => caller.answer(Err(error)),
        }
    }

    pub(super) fn query(&mut self, query: Query) {
        self.queries.push(query);
    }

    /// Takes note that a node has registered, with the timeout of its worker if it has one.
    pub(super) fn register_worker(
        &mut self,
        name: &Name,
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        self.workers.register(self.directory.find(name)?, name, timeout, self.shared.clock.now());
        Ok(())
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.directory
    }

    pub(super) fn subscribers(&mut self) -> &mut Subscribers {
        &mut self.subscribers
    }

    pub(super) fn workers(&mut self) -> &mut WorkerChannels {
        &mut self.workers
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;
    use crate::config::Config;
    use crate::engine::ask_ids::AskIds;
    use crate::engine::clock::Clock;
    use crate::engine::mail::AllocatorAddress;
    use crate::engine::shell::{Driven, Mailbox};
    use crate::model::{App, AppEnd, Node, Time};
    use crate::protocol::{ToAllocator, ToRoot};
    use crate::scheduler::requests::AddNode;
    use crate::scheduler::{Machines, Setup};

    /// Stands in for the allocator's actor, and passes its mail to the test.
    struct Recorder(Arc<Shared>, mpsc::UnboundedSender<AllocatorMail>);

    impl Driven for Recorder {
        type Mail = AllocatorMail;

        fn receive(&mut self, mail: AllocatorMail) {
            drop(self.1.send(mail));
        }

        fn wake(&mut self) {}

        fn deadline(&self) -> Option<Time> {
            None
        }

        fn shared(&self) -> &Shared {
            &self.0
        }
    }

    /// A dispatcher with one app, and the mail that it sends to the allocator.
    fn with_one_app() -> (Dispatcher, QueueId, mpsc::UnboundedReceiver<AllocatorMail>) {
        let (setup, mut out) = (Setup::new(Config::default()), Outbox::default());
        let config = setup.config.clone();
        let mut machines = Machines::new(Time::ZERO, setup, None, &mut out).unwrap();
        out.root.push(ToRoot::Submit { call: CallId(0), app: Box::new(App::tenant("ann")) });
        machines.settle(Time::ZERO, &mut out);
        let Machines { root, queues, nodes, directory, .. } = machines;
        let home = root.home(AppId(1)).unwrap();

        let ((mailbox, unstarted), (record, mail)) = (Mailbox::new(), mpsc::unbounded_channel());
        let allocator = AllocatorAddress::new(mailbox.recipient());
        let shared = Arc::new(Shared::new(Clock::start(), AskIds::after([]), allocator, config));
        unstarted.start(Recorder(shared.clone(), record));
        let (subscribers, workers) = (Subscribers::new(true), WorkerChannels::default());
        let (commands, transport) = (true, None);
        let parts =
            Parts { root, queues, nodes, commands, directory, subscribers, workers, transport };
        (Dispatcher::new(shared, parts), home, mail)
    }

    /// Runs a round as a runtime would that polls the dispatcher many times before any actor. Gives
    /// the messages that left for the allocator with the round's callback.
    fn sent_with_the_callback(input: impl FnOnce(QueueId) -> Input) -> Vec<ToAllocator> {
        actix_rt::Runtime::new().unwrap().block_on(async {
            let (mut dispatcher, home, mut mail) = with_one_app();
            let confirm = |this: &mut Dispatcher| this.outgoing.callbacks.push(Box::new(|| ()));
            let mut inputs = vec![input(home), Input::Task(Box::new(confirm))];
            let mut round = pin!(dispatcher.round(&mut inputs));
            let mut task = Context::from_waker(Waker::noop());
            if (0..100).all(|_| round.as_mut().poll(&mut task).is_pending()) {
                round.await;
            }
            let Some(AllocatorMail::Round(messages, _, receipts)) = mail.recv().await else {
                panic!("the allocator got other mail than a round")
            };
            assert!(!receipts.callbacks.is_empty());
            messages
        })
    }

    #[test]
    fn an_answer_never_leaves_ahead_of_what_a_queue_makes_of_the_call() {
        let end = AppCall::End { call: None, end: AppEnd::Done };
        let messages = sent_with_the_callback(|home| Input::App(home, AppId(1), end, 0));
        assert!(matches!(messages[..], [ToAllocator::EndApp { .. }]), "{messages:?}");
    }

    #[test]
    fn an_answer_never_leaves_ahead_of_what_a_node_makes_of_the_call() {
        let add = AddNode { name: "n1".into(), node: Node::new([("slots", 1)]) };
        let task = |dispatcher: &mut Dispatcher| dispatcher.request(add, |_, _| ());
        let messages = sent_with_the_callback(|_| Input::Task(Box::new(task)));
        assert!(matches!(messages[..], [ToAllocator::Node(_)]), "{messages:?}");
    }
}
