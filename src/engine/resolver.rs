//! The resolver's actor, and the handle that starts it. Loads run on threads of their own, and
//! readers never pass through the mailbox.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, System};
use crossbeam::channel::{Receiver, Sender};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::wait::Wait;
use crate::config::{Config, Diagnostic, Diagnostics, FederationSettings};
use crate::federation::{
    Facade, Failure, Input, Registry, Reloaded, Resolver, ResolverError, ResolverMachine, Table,
    TableSource, Task,
};
use crate::model::Time;

/// The time between looks at the source's revision.
const FOLLOW_TIME: Duration = Duration::from_millis(500);

/// The source's revision when the last load began.
type Revision = Arc<Mutex<Option<u64>>>;
type Outcome = Result<Reloaded, ResolverError>;
type Caller = oneshot::Sender<Outcome>;

/// Runs the sub-cluster resolver, and hands the same one to all who ask.
///
/// An [`Engine`](crate::Engine::federation) starts its own. Dropping it stops the reloads. Its
/// [`Resolver`]s go on answering from the last table.
///
/// ```
/// use fairweave::{Config, ResolverHandle, Wait, federation::Registry};
///
/// # let folder = tempfile::tempdir()?;
/// # let list = folder.path().join("machines");
/// std::fs::write(&list, "host-1, east, rack-1")?;
/// let config = Config::builder().machine_list(&list).build()?;
/// let federation = ResolverHandle::start(&config, &Registry::default())?;
/// let resolver = federation.resolver();
/// assert_eq!(resolver.sub_cluster_of_node("HOST-1")?, "east");
///
/// std::fs::write(&list, "host-1, west, rack-1")?;
/// federation.reload().wait()?;
/// assert_eq!(resolver.sub_cluster_of_node("host-1")?, "west");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct ResolverHandle {
    resolver: Resolver,
    warnings: Diagnostics,
    actor: Addr<ResolverActor>,
    system: System,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// Dropping it ends the thread that follows the source.
    following: Mutex<Option<Sender<()>>>,
    settings: FederationSettings,
}

impl ResolverHandle {
    /// Builds the resolver that the config names, and blocks until its first table is loaded.
    pub fn start(config: &Config, registry: &Registry) -> Result<Self, ResolverError> {
        let facade = Facade::new(config, registry)?;
        let resolver = facade.publisher.resolver();
        let (source, loaded) = (facade.source.clone(), Arc::new(Mutex::new(None)));
        let revision = Arc::clone(&loaded);
        let (ready, started) = crossbeam::channel::bounded(1);
        // A System cannot be made inside the host's runtime, so it gets a thread.
        let thread = thread::Builder::new().name("fairweave-resolver".into()).spawn(move || {
            let runner = System::new();
            let shell = ResolverActor {
                machine: ResolverMachine::new(),
                facade,
                origin: Instant::now(),
                timer: None,
                revision,
            };
            let _ = ready.send(runner.block_on(async { (shell.start(), System::current()) }));
            let _ = runner.run();
        });
        let thread = Mutex::new(Some(thread.map_err(|_| ResolverError::Stopped)?));
        let (actor, system) = started.recv().map_err(|_| ResolverError::Stopped)?;
        let (warnings, settings) = (Diagnostics::default(), config.federation.clone());
        let (following, stopped) = crossbeam::channel::bounded(0);
        let (address, following) = (actor.clone(), Mutex::new(Some(following)));
        let mut this = Self { resolver, warnings, actor, system, thread, following, settings };
        this.warnings = this.reload().wait()?.warnings;
        if loaded.lock().is_some() {
            let work = move || follow(&*source, &loaded, &address, &stopped);
            let thread = thread::Builder::new().name("fairweave-follow".into()).spawn(work);
            thread.map_err(|_| ResolverError::Stopped)?;
        }
        Ok(this)
    }

    /// As [`start`](Self::start), but a config that says nothing of a resolver gets none.
    pub(crate) fn configured(
        config: &Config,
        registry: &Registry,
    ) -> Result<Option<Self>, ResolverError> {
        let named = config.federation != FederationSettings::default();
        named.then(|| Self::start(config, registry)).transpose()
    }

    pub(super) fn settings(&self) -> &FederationSettings {
        &self.settings
    }

    /// Replaces the tables of the nodes that have registered, and blocks until readers see them.
    pub(super) fn learn(&self, tables: Vec<Arc<Table>>) {
        // It fails only once the resolver has stopped.
        let _ = self.actor.send(Step(Input::Learnt(tables))).wait();
    }

    pub(super) fn stop(&self) {
        *self.following.lock() = None;
        let Some(thread) = self.thread.lock().take() else { return };
        self.system.stop();
        if thread.join().is_err() {
            tracing::error!("the resolver's thread panicked");
        }
    }

    /// A reader for any thread.
    pub fn resolver(&self) -> Resolver {
        self.resolver.clone()
    }

    /// The entries that the first load skipped, or found in conflict.
    pub fn start_warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// Loads a new table. Once this succeeds every reader sees it; if it fails the old one stays.
    pub async fn reload(&self) -> Result<Reloaded, ResolverError> {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(Step(Input::Reload(reply)));
        answer.await.unwrap_or(Err(ResolverError::Stopped))
    }
}

impl Drop for ResolverHandle {
    fn drop(&mut self) {
        self.stop();
    }
}

struct ResolverActor {
    machine: ResolverMachine<Caller>,
    facade: Facade,
    origin: Instant,
    timer: Option<SpawnHandle>,
    revision: Revision,
}

struct Step(Input<Caller, Diagnostics>);

impl Message for Step {
    type Result = ();
}

impl Actor for ResolverActor {
    type Context = Context<Self>;
}

impl Handler<Step> for ResolverActor {
    type Result = ();

    fn handle(&mut self, Step(input): Step, context: &mut Context<Self>) {
        let now = Time::ZERO + self.origin.elapsed();
        let mut effects = Vec::new();
        self.machine.handle(now, input, &mut effects);
        let Facade { source, publisher } = &mut self.facade;
        publisher.apply(effects, |task| match task {
            Task::Load(load) => {
                start_load(load, Arc::clone(source), self.revision.clone(), context.address())
            }
            Task::Answer { callers, outcome } => answer(callers, outcome),
        });
        // Deadlines only move later, so a timer that is set fires early at worst.
        if let (None, Some(deadline)) = (self.timer, self.machine.deadline()) {
            self.timer = Some(context.run_later(deadline - now, |actor, context| {
                actor.timer = None;
                context.address().do_send(Step(Input::Tick));
            }));
        }
    }
}

fn answer(callers: Vec<Caller>, outcome: Result<(u64, Diagnostics), Failure<Diagnostics>>) {
    let outcome = match outcome {
        Ok((version, warnings)) => Ok(Reloaded { version, warnings }),
        Err(Failure::Source(problems)) => Err(ResolverError::Load(problems)),
        Err(Failure::TimedOut(time)) => Err(ResolverError::TimedOut(time)),
        Err(Failure::Busy(waiting)) => Err(ResolverError::Busy(waiting)),
        Err(Failure::Hung(loads)) => Err(ResolverError::Hung(loads)),
    };
    match &outcome {
        Ok(reloaded) => {
            tracing::info!(reloaded.version, "the resolver has a new table");
            reloaded.warnings.iter().for_each(|warning| tracing::warn!(%warning));
        }
        Err(error) => tracing::warn!(%error, "the resolver keeps its table"),
    }
    callers.into_iter().for_each(|caller| drop(caller.send(outcome.clone())));
}

/// Asks for a reload whenever the source has a new revision that has stopped changing. A file that
/// is still being written has not.
fn follow(
    source: &dyn TableSource,
    loaded: &Revision,
    actor: &Addr<ResolverActor>,
    stop: &Receiver<()>,
) {
    let mut before = None;
    while stop.recv_timeout(FOLLOW_TIME).is_err_and(|error| error.is_timeout()) {
        let now = source.revision();
        if std::mem::replace(&mut before, now) == now
            && std::mem::replace(&mut *loaded.lock(), now) != now
        {
            actor.do_send(Step(Input::Reload(oneshot::channel().0)));
        }
    }
}

fn start_load(
    load: u64,
    source: Arc<dyn TableSource>,
    revision: Revision,
    actor: Addr<ResolverActor>,
) {
    let reply = actor.clone();
    let work = move || {
        reply.do_send(Step(Input::Loaded { load, outcome: load_from(&*source, &revision) }))
    };
    if let Err(error) = thread::Builder::new().name("fairweave-load".into()).spawn(work) {
        let outcome = Err(problem(format!("cannot start a thread to load the table: {error}")));
        actor.do_send(Step(Input::Loaded { load, outcome }));
    }
}

fn load_from(
    source: &dyn TableSource,
    revision: &Revision,
) -> Result<(Table, Diagnostics), Diagnostics> {
    let load = || {
        // It is read first, so that an edit during the load causes another.
        let now = source.revision();
        *revision.lock() = now;
        source.load()
    };
    match catch_unwind(AssertUnwindSafe(load)) {
        Ok(Ok(loaded)) => Ok((loaded.table, loaded.warnings)),
        Ok(Err(error)) => {
            Err(error.downcast().map_or_else(|e| problem(e.to_string()), |problems| *problems))
        }
        Err(_) => Err(problem("the resolver's source panicked".into())),
    }
}

fn problem(message: String) -> Diagnostics {
    Diagnostic::error(None, message).into()
}
