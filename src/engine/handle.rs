//! The engine's own handle: nodes, submissions, an operator's calls, status and shutdown.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fmt, io};

use super::events::Stream;
use super::passes::{AllocatorMail, Sequel};
use super::post::Input;
use super::shared::{Link, Shared};
use super::{AppHandle, Events, ResolverHandle, Worker, start};
use crate::allocator::Allocator;
use crate::config::{Amount, Config, Diagnostics, QueueChange};
use crate::model::record::{Record, Saved};
use crate::model::status::{AppStatus, QueueStatus, Status, Work};
use crate::model::{
    App, AppId, CallId, ContainerId, Error, Name, Node, QueueName, Resources, Time, limits,
};
use crate::protocol::{Answer, Envelope, NodeCall, ToNode, ToRoot};
use crate::scheduler::Setup;

/// How old [`Engine::recent_status`] gets before a reader causes a new one to be made.
const STALE: Duration = Duration::from_secs(1);

/// A scheduler that runs on threads of its own.
///
/// Its calls work from any async runtime, and from plain threads through [`Wait`](crate::Wait).
/// Clones are cheap. It stops when the last handle of any kind is dropped, but only
/// [`shutdown`](Self::shutdown) waits until it has, and its store is closed.
///
/// ```
/// use fairweave::{Ask, Config, Engine};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), fairweave::Error> {
/// let engine = Engine::start(Config::default())?;
/// engine.add_node("worker-1", [("slots", 8)]).await?;
/// let app = engine.submit("ann@example.com").await?;
/// let grant = app.acquire(Ask::one([("slots", 1)])).await?;
/// assert_eq!(grant.node(), "worker-1");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine {
    pub(super) link: Arc<Link>,
}

impl Engine {
    /// Starts an engine with no nodes and no apps. If the config names a machine list or a resolver
    /// class, it blocks until the [resolver](Self::federation) has its first table.
    pub fn start(setup: impl Into<Setup>) -> Result<Self, Error> {
        Ok(Self { link: Arc::new(start::start(setup.into(), None, None)?) })
    }

    /// Starts from `saved`, which is empty the first time, and gives every batch of records to
    /// `store` on a thread of its own. No answer, event or command leaves before the records behind
    /// it are stored. If `store` fails, so does the engine.
    pub fn start_durable(
        setup: impl Into<Setup>,
        saved: &Saved,
        mut store: impl FnMut(Vec<Record>) -> io::Result<()> + Send + 'static,
    ) -> Result<Self, Error> {
        let sink =
            move |records: Vec<_>, _| if records.is_empty() { Ok(()) } else { store(records) };
        let durable = start::Durable { saved, sink: Box::new(sink), streams: true };
        Ok(Self { link: Arc::new(start::start(setup.into(), Some(durable), None)?) })
    }

    /// The engine's clock, against which deadlines are given.
    pub fn now(&self) -> Time {
        self.link.now()
    }

    /// The sub-cluster resolver, if the config at the start named a machine list or a class.
    pub fn federation(&self) -> Option<&ResolverHandle> {
        self.link.federation.as_deref()
    }

    /// Adds a node, brings back a lost one, or restates a live one, which keeps its containers.
    /// A sub-cluster refuses the node of another, unless that sub-cluster is lost.
    pub async fn add_node(&self, name: &str, node: impl Into<Node>) -> Result<(), Error> {
        let (name, node) = (Name::new(name), node.into());
        Error::check_name("a node's name", &name)?;
        node.check()?;
        tracing::debug!(node = %name, size = %node.size, "adding a node");
        let alone = self.link.ownership.is_none();
        match self.link.register(name.clone(), node.clone(), alone).await {
            Err(Error::UnknownNode(_)) if !alone => self.link.change_owner(name, Some(node)).await,
            outcome => outcome,
        }
    }

    /// The line to a node that was added with a [worker](Node::worker).
    pub async fn worker(&self, node: &str) -> Result<Worker, Error> {
        let (link, name) = (self.link.clone(), Name::new(node));
        let line = self.link.call(move |post, caller| {
            let none = || Error::Invalid(format!("node {name:?} has no worker"));
            let line =
                post.directory.find(&name).and_then(|id| post.lines.get(id).ok_or_else(none));
            caller.answer(&post.shared, line.map(|line| Worker { link, name, line }));
        });
        line.await
    }

    /// Changes a node's size. Containers that no longer fit run on.
    pub async fn resize_node(&self, name: &str, size: impl Into<Resources>) -> Result<(), Error> {
        let size = size.into();
        size.check()?;
        self.link.command_node(name, |call| NodeCall::Resize { call, size }).await
    }

    /// Moves a node and its containers to a label's partition; `""` is the unlabelled one.
    pub async fn relabel_node(&self, name: &str, label: &str) -> Result<(), Error> {
        Error::check_text("a node's label", label)?;
        let label = Name::new(label);
        self.link.command_node(name, |call| NodeCall::Relabel { call, label }).await
    }

    /// Stops grants on a node, or lets them go on. Its containers run on.
    pub async fn drain_node(&self, name: &str, draining: bool) -> Result<(), Error> {
        self.link.command_node(name, move |call| NodeCall::Drain { call, draining }).await
    }

    /// Removes a node and ends its containers.
    pub async fn remove_node(&self, name: &str) -> Result<(), Error> {
        tracing::debug!(node = name, "removing a node");
        let removed = self.link.command_node(name, |call| NodeCall::Remove { call }).await;
        // An earlier try may have removed it, and failed to give it up.
        if let Ok(()) | Err(Error::UnknownNode(_)) = removed {
            self.link.change_owner(Name::new(name), None).await?;
        }
        removed
    }

    /// Places an app in a queue, or says why none takes it. A plain string is a tenant.
    pub async fn submit(&self, app: impl Into<App>) -> Result<AppHandle, Error> {
        self.submit_with(app.into(), None).await
    }

    /// A new stream for the events of many apps. See [`submit_to`](Self::submit_to).
    pub fn new_stream(&self) -> Events {
        let stream = Arc::new(Stream::of_engines(vec![self.link.0.clone()]));
        Events { link: self.link.clone(), stream }
    }

    /// As [`submit`](Self::submit), with the app's events going to a shared stream.
    pub async fn submit_to(&self, app: impl Into<App>, to: &Events) -> Result<AppHandle, Error> {
        self.submit_with(app.into(), Some(self.shared_stream(to)?)).await
    }

    /// A detached handle to a live app, such as one that was restored.
    pub async fn app(&self, id: AppId) -> Result<AppHandle, Error> {
        let link = self.link.clone();
        let handle = self.link.call(move |post, caller| {
            let handle = post.routes.get(id).map(|state| AppHandle::new(link, state, true));
            caller.answer(&post.shared, handle);
        });
        handle.await
    }

    /// Gives back containers of any apps. Unknown and repeated ids are ignored. It waits only for
    /// room, and asks never take that room. A [`Grant`](super::Grant) is not told: drop it instead.
    pub async fn release(
        &self,
        containers: impl IntoIterator<Item = ContainerId>,
    ) -> Result<(), Error> {
        let containers: Vec<_> = containers.into_iter().collect();
        Error::within("containers in a release", containers.len(), limits::CONTAINERS)?;
        let weight = self.link.enter(&self.link.releases, containers.len()).await?;
        self.link.allocator.send(AllocatorMail::Release(containers, weight));
        Ok(())
    }

    /// Ends an app against its will.
    pub async fn kill(&self, app: AppId) -> Result<(), Error> {
        tracing::info!(%app, "killing an app");
        self.link.command(move |call| Envelope::Root(ToRoot::Kill { call, app })).await
    }

    /// Moves an app, with its containers and asks, to a tenant or any [named](QueueName) leaf.
    pub async fn move_app(&self, app: AppId, queue: impl Into<QueueName>) -> Result<(), Error> {
        let to = queue.into();
        tracing::info!(%app, queue = to.text(), "moving an app");
        let attempt =
            |to| self.link.command(move |call| Envelope::Root(ToRoot::Move { call, app, to }));
        self.link.until_quota(|| attempt(to.clone())).await
    }

    /// Replaces the config. A removed queue drains. A refused reload changes nothing. One that names
    /// another machine list or resolver class is refused.
    pub async fn reload(&self, config: impl Into<Arc<Config>>) -> Result<(), Error> {
        let config = config.into();
        self.check_alone()?;
        self.check_resolver(&config)?;
        self.link.reload(config).await
    }

    /// Changes the weight of a tenant, or of any [named](QueueName) queue.
    ///
    /// The value outlasts reloads and restores, until a config changes that same setting of that
    /// queue or the config's own value is set again. It may be for a tenant or a resource that has yet
    /// to come; until then it is among the [`warnings`](Self::warnings).
    pub async fn set_weight(&self, queue: impl Into<QueueName>, weight: f64) -> Result<(), Error> {
        self.change(queue.into(), QueueChange::Weight(weight)).await
    }

    /// Changes a queue's guarantee, as [`set_weight`](Self::set_weight) does its weight.
    pub async fn set_guarantee(
        &self,
        queue: impl Into<QueueName>,
        amount: impl Into<Amount>,
    ) -> Result<(), Error> {
        self.change(queue.into(), QueueChange::Guarantee(amount.into())).await
    }

    /// Changes a queue's maximum, as [`set_weight`](Self::set_weight) does its weight.
    pub async fn set_max(
        &self,
        queue: impl Into<QueueName>,
        amount: impl Into<Amount>,
    ) -> Result<(), Error> {
        self.change(queue.into(), QueueChange::Max(amount.into())).await
    }

    /// Every queue, node and live app, one pass after all calls made so far have arrived.
    pub async fn status(&self) -> Result<Arc<Status>, Error> {
        let status = self.query(|allocator| Arc::new(allocator.status())).await?;
        publish(&self.link, status.clone());
        Ok(status)
    }

    /// The last [`status`](Self::status), without waiting. If it is over a second old a new one is
    /// made for the next reader, so any number of readers cost the allocator one a second.
    pub fn recent_status(&self) -> Arc<Status> {
        let (made, status) = self.link.view.read().clone();
        if self.now() - made >= STALE && !self.link.refreshing.swap(true, Ordering::AcqRel) {
            let refresh = |allocator: &mut Allocator| -> Sequel {
                let status = Arc::new(allocator.status());
                Box::new(|shared| {
                    publish(shared, status);
                    shared.refreshing.store(false, Ordering::Release);
                })
            };
            self.link.send(Input::Errand(Box::new(move |post| post.query(Box::new(refresh)))));
        }
        status
    }

    /// The queues of [`status`](Self::status).
    pub async fn queues(&self) -> Result<Vec<QueueStatus>, Error> {
        self.query(Allocator::queue_statuses).await
    }

    /// A live app, with a reason for each ask that waits.
    pub async fn app_status(&self, app: AppId) -> Result<AppStatus, Error> {
        self.query(move |allocator| allocator.app_status(app)).await?.ok_or(Error::UnknownApp(app))
    }

    /// The settings that have no effect so far: those for a resource that no node has, and for a
    /// tenant or user who has had no app since. Each has the nearest known name, if one is near.
    pub async fn warnings(&self) -> Result<Diagnostics, Error> {
        self.query(|allocator| allocator.warnings()).await
    }

    /// The work done so far.
    pub async fn work(&self) -> Result<Work, Error> {
        self.query(|allocator| allocator.work()).await
    }

    /// Refuses new calls, completes and stores those already made, and waits for the threads. All
    /// that still waits gets [`Error::Stopped`]. It fails if the engine had failed.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.link.stop();
        self.stopped().await
    }

    /// Waits until the engine has been shut down or has failed.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.link.exited.wait().await;
        match self.link.error() {
            Error::Stopped => Ok(()),
            failure => Err(failure),
        }
    }

    /// The config in force.
    pub(crate) fn config(&self) -> Arc<Config> {
        self.link.config()
    }

    /// A stream that may take one more app.
    fn shared_stream(&self, events: &Events) -> Result<Arc<Stream>, Error> {
        if !events.stream.takes_apps_of(&self.link.0) {
            return Err(Error::Invalid("the stream is not from this engine's new_stream".into()));
        }
        events.stream.check_backlog().map(|()| events.stream.clone())
    }

    fn check_alone(&self) -> Result<(), Error> {
        let why = "a sub-cluster has its federation's config; change that through a router";
        self.link.transport.as_ref().map_or(Ok(()), |_| Err(Error::Invalid(why.into())))
    }

    pub(super) fn check_resolver(&self, config: &Config) -> Result<(), Error> {
        if self.federation().map_or(&Default::default(), ResolverHandle::settings)
            != &config.federation
        {
            // Nothing would try them before a restart from the stored config.
            if config.federation != Default::default() {
                let why = "a reload cannot change the federation's machine list or resolver class";
                return Err(Error::Invalid(why.into()));
            }
            tracing::warn!("the resolver keeps the machine list and class that it started with");
        }
        Ok(())
    }

    async fn submit_with(&self, app: App, stream: Option<Arc<Stream>>) -> Result<AppHandle, Error> {
        if self.link.transport.is_none() {
            return self.submit_once(app, stream).await;
        }
        self.link.until_quota(|| self.submit_once(app.clone(), stream.clone())).await
    }

    async fn submit_once(&self, app: App, stream: Option<Arc<Stream>>) -> Result<AppHandle, Error> {
        app.check()?;
        let link = self.link.clone();
        let submission = self.link.call(move |post, caller| {
            let (call, user) = (post.next_call(), app.user.clone());
            let submit = Envelope::Root(ToRoot::Submit { call, app: Box::new(app) });
            post.request(call, submit, move |post, outcome| {
                let handle = outcome.map(|answer| {
                    let Answer::Submitted { app, home, path } = answer else {
                        unreachable!("a submission was answered with {answer:?}")
                    };
                    tracing::debug!(%app, ?user, queue = ?path, "accepted an app");
                    AppHandle::new(link, post.routes.open(app, home, path, stream), false)
                });
                if let Err(error) = &handle {
                    tracing::debug!(?user, ?error, "refused an app");
                }
                caller.answer(&post.shared, handle);
            });
        });
        submission.await
    }

    async fn change(&self, queue: QueueName, change: QueueChange) -> Result<(), Error> {
        self.check_alone()?;
        self.change_here(queue, change).await
    }

    pub(super) async fn change_here(
        &self,
        queue: QueueName,
        change: QueueChange,
    ) -> Result<(), Error> {
        tracing::info!(queue = queue.text(), ?change, "changing a queue");
        let change = Box::new(change);
        self.link.command(|call| Envelope::Root(ToRoot::Change { call, queue, change })).await
    }

    async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Allocator) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let query = self.link.call(|post, caller| {
            post.query(Box::new(|allocator| {
                let found = read(allocator);
                Box::new(|shared| caller.answer(shared, Ok(found)))
            }));
        });
        query.await
    }
}

impl Shared {
    pub(super) async fn register(
        &self,
        name: Name,
        node: Node,
        may_be_new: bool,
    ) -> Result<(), Error> {
        let registration = self.call(move |post, caller| {
            if !may_be_new && let Err(unknown) = post.directory.find(&name) {
                return post.confirm(caller, Err(unknown));
            }
            let (call, worker) = (post.next_call(), node.worker);
            let id = match post.directory.register(&name, call) {
                Ok(id) => id,
                Err(error) => return post.confirm(caller, Err(error)),
            };
            let register = ToNode::Host(Box::new(NodeCall::Register { call, name, node }));
            post.request(call, Envelope::Node(id, register), move |post, outcome| {
                if outcome.is_ok() {
                    post.lines.register(id, worker, post.shared.now());
                }
                post.confirm(caller, outcome);
            });
        });
        registration.await
    }

    pub(super) async fn command_node(
        &self,
        name: &str,
        request: impl FnOnce(CallId) -> NodeCall + Send + 'static,
    ) -> Result<(), Error> {
        let name = Name::new(name);
        let command = self.call(move |post, caller| match post.directory.find(&name) {
            Ok(node) => {
                let call = post.next_call();
                let letter = Envelope::Node(node, ToNode::Host(Box::new(request(call))));
                post.request(call, letter, |post, outcome| post.confirm(caller, outcome));
            }
            Err(error) => post.confirm(caller, Err(error)),
        });
        command.await
    }
}

fn publish(shared: &Shared, status: Arc<Status>) {
    let fresh = (shared.now(), status);
    // The old one is freed after the lock is.
    let _old = std::mem::replace(&mut *shared.view.write(), fresh);
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("halted", &self.link.is_halted()).finish_non_exhaustive()
    }
}
