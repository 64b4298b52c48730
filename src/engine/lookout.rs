//! What a router knows of its federation. It is only a copy of the state store, read again and
//! again by a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crossbeam::channel::{self, RecvTimeoutError};
use tokio::sync::{oneshot, watch};

use super::Federation;
use crate::config::Config;
use crate::federation::{
    Choice, Registry, Rolls, StateStore, Watch, forget, policies, unreachable,
};
use crate::model::federation::{Board, Card};
use crate::model::record::Override;
use crate::model::{App, Error, Name, SubClusterState, Time};

/// Reads of the board that a submission waits for, if no sub-cluster has a node for its master.
/// One that has just registered shows by then.
const SECOND_LOOKS: usize = 8;
/// How long the running sub-clusters have to answer for a new config.
const ADOPTION: Duration = Duration::from_secs(60);

type Errand = Box<dyn FnOnce(&(dyn StateStore + 'static)) + Send>;

pub(crate) struct Lookout {
    resolver: Arc<Federation>,
    sights: watch::Receiver<Arc<Sight>>,
    /// Dropping it ends the thread.
    errands: Option<channel::Sender<Errand>>,
    thread: Option<JoinHandle<()>>,
    turn: AtomicU64,
}

/// The federation as it was last read.
#[derive(Clone, Default)]
pub(crate) struct Sight {
    pub(crate) board: Board,
    /// The default one until a sub-cluster has joined.
    pub(crate) config: Arc<Config>,
    version: u64,
    /// Set if the latest read failed, and the rest is from an earlier one.
    pub(crate) trouble: Option<String>,
}

struct Reader {
    state: Arc<dyn StateStore>,
    origin: Instant,
    watch: Watch,
    rolls: Rolls,
    sight: Sight,
}

impl Lookout {
    /// Blocks until it has read the store once. The resolver has the settings of `own` if that has
    /// any, or else the federation's. `beat` is as in [`Joining`](super::Joining).
    pub(crate) fn start(
        state: Arc<dyn StateStore>,
        own: &Config,
        registry: &Registry,
        beat: Duration,
    ) -> Result<Self, Error> {
        let (origin, watch, rolls, sight) =
            (Instant::now(), Watch::default(), Rolls::default(), Sight::default());
        let mut reader = Reader { state, origin, watch, rolls, sight };
        reader.read(None).map_err(unreachable)?;
        let settings =
            if own.federation == Default::default() { &reader.sight.config } else { own };
        let resolver = Federation::start(settings, registry);
        let resolver = Arc::new(resolver.map_err(|error| Error::Invalid(error.to_string()))?);
        reader.read(Some(&resolver)).map_err(unreachable)?;
        let (shown, sights) = watch::channel(Arc::new(reader.sight.clone()));
        let ((errands, inbox), learner) = (channel::unbounded::<Errand>(), resolver.clone());
        let work = move || {
            loop {
                match inbox.recv_timeout(reader.sight.config.routing.beat.unwrap_or(beat) / 2) {
                    Ok(errand) => errand(&*reader.state),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                reader.sight.trouble = reader.read(Some(&learner)).err().map(|own| own.to_string());
                shown.send_replace(Arc::new(reader.sight.clone()));
            }
        };
        let thread = thread::Builder::new().name("fw-lookout".into()).spawn(work);
        let thread = thread
            .map_err(|error| Error::Failed(format!("a thread could not be started: {error}")))?;
        // Routers that start together must not all take the same turns.
        let turn = u64::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos());
        Ok(Self {
            resolver,
            sights,
            errands: Some(errands),
            thread: Some(thread),
            turn: turn.into(),
        })
    }

    pub(crate) fn resolver(&self) -> &Arc<Federation> {
        &self.resolver
    }

    pub(crate) fn sight(&self) -> Arc<Sight> {
        self.sights.borrow().clone()
    }

    /// Waits for the next read, which comes within half a beat.
    pub(crate) async fn next_sight(&self) -> Result<Arc<Sight>, Error> {
        let mut sights = self.sights.clone();
        sights.mark_unchanged();
        sights.changed().await.map_err(|_| Error::Stopped)?;
        Ok(self.sight())
    }

    /// The sub-cluster to submit an app to, by its queue's route.
    pub(crate) async fn home(&self, app: &App, near: &[Name]) -> Result<Arc<Card>, Error> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let (mut sight, mut looks) = (self.sight(), 0);
        loop {
            let atlas = &self.resolver.resolver().snapshot();
            let choice = Choice { config: &sight.config, board: &sight.board, atlas, turn };
            let (home, suits) = choice.home(app, near)?;
            if suits || looks == SECOND_LOOKS {
                return Ok(home.card.clone());
            }
            (sight, looks) = (self.next_sight().await?, looks + 1);
        }
    }

    /// As [`replace`](Self::replace), keeping the overrides that the config leaves in force.
    pub(crate) async fn reload(&self, config: Arc<Config>) -> Result<(), Error> {
        self.replace(move |overrides| config.clone().keeping(overrides)).await
    }

    /// Makes a config the federation's, and waits until every running sub-cluster has it. If one
    /// refuses it, the one before is put back. The others take it when they return.
    pub(super) async fn replace(
        &self,
        make: impl Fn(&[Override]) -> Arc<Config> + Send + 'static,
    ) -> Result<(), Error> {
        let (version, old) = self.run(move |state| policies::replace(state, make)).await?;
        let Some((refusal, old)) = self.adoption(version).await?.zip(old) else { return Ok(()) };
        let undone = self.run(move |state| policies::publish(state, &old, Some(version))).await?;
        if let Some(version) = undone {
            self.adoption(version).await?;
        }
        Err(Error::Invalid(refusal))
    }

    /// Takes a lost sub-cluster off the board, and waits until it is out of sight.
    pub(crate) async fn forget(&self, name: &str) -> Result<(), Error> {
        let name = Name::new(name);
        self.run(move |state| forget(state, &name)).await??;
        // Errands take their turns, each followed by a read.
        self.run(|_| Ok(())).await
    }

    /// Waits until every running sub-cluster has tried a config. Gives a refusal, if there is one.
    async fn adoption(&self, version: u64) -> Result<Option<String>, Error> {
        let start = Instant::now();
        while start.elapsed() < ADOPTION {
            let sight = self.next_sight().await?;
            let running =
                sight.board.members.iter().filter(|own| own.state == SubClusterState::Running);
            let mut cards = running.map(|member| &member.card);
            if sight.trouble.is_none()
                && sight.version >= version
                && cards.clone().all(|card| card.config >= version)
            {
                let refusal = |card: &Arc<Card>| {
                    let why = card.refusal.as_ref().filter(|_| card.config == version)?;
                    Some(format!("in sub-cluster {}: {why}", card.name))
                };
                return Ok(cards.find_map(refusal));
            }
        }
        Err(Error::Failed(format!(
            "the config is stored, but not all sub-clusters took it in {ADOPTION:?}"
        )))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&(dyn StateStore + 'static)) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        if let Some(errands) = &self.errands {
            let _ = errands.send(Box::new(move |state| drop(reply.send(work(state)))));
        }
        answer.await.map_err(|_| Error::Stopped)?.map_err(unreachable)
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.errands = None;
        self.thread.take().into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Reader {
    fn read(&mut self, resolver: Option<&Federation>) -> io::Result<()> {
        self.sight.board = self.watch.read(&*self.state, &|| Time::ZERO + self.origin.elapsed())?;
        if let Some((version, config)) = policies::fetch(&*self.state, self.sight.version)? {
            (self.sight.version, self.sight.config) = (version, Arc::new(config));
        }
        if let Some(resolver) = resolver
            && let Some(tables) = self.rolls.follow(&*self.state, &self.sight.board)?
        {
            resolver.learn(tables);
        }
        Ok(())
    }
}
