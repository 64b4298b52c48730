//! What the journal's entries add up to. An entry is applied only once it is stored, so whatever is
//! read here may be told to a client.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use super::entry::{Account, Entry, StoredConfig, Token};
use crate::engine::Brake;
use crate::model::federation::Note;
use crate::model::record::{Fact, Record, Saved, SavedApp, SavedContainer};
use crate::model::{
    AppId, AskId, ContainerId, EndCause, Event, EventKind, HashMap, MEMORY, Name, Time, VCORES,
};

/// Finished apps that are remembered. The one that finished first is forgotten first.
pub(crate) const HISTORY_APPS: usize = 10_000;
/// Unread events of all finished apps. Past it, the oldest of those apps are forgotten early.
const HISTORY_EVENTS: usize = 1 << 20;
/// Unread events past which an app gets no grants until half are read.
pub(crate) const UNREAD: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) saved: Saved,
    /// Live apps, and the finished ones that are remembered.
    pub(crate) apps: HashMap<AppId, AppPage>,
    /// Apps by their user and the key of their submission.
    pub(crate) keys: HashMap<(Name, Name), AppId>,
    /// By the time of their end.
    pub(crate) history: BTreeSet<(Time, AppId)>,
    history_events: usize,
    /// The nodes that have a worker.
    pub(crate) workers: HashMap<Name, WorkerPage>,
    pub(crate) instances: BTreeMap<Name, Name>,
    pub(crate) tokens: BTreeMap<Name, Token>,
    /// The name of each token, by its digest.
    pub(crate) digests: HashMap<String, Name>,
    pub(crate) config: Option<StoredConfig>,
    pub(crate) given: Option<StoredConfig>,
    pub(crate) founded: Time,
    clock: Time,
    /// Whether clients read their events here, not from the engine's streams.
    pub(super) keeps_events: bool,
    brake: Option<Brake>,
}

#[derive(Default)]
pub(crate) struct AppPage {
    pub(crate) account: Account,
    /// In every sub-cluster, if this is its home.
    pub(crate) containers: HashSet<ContainerId, foldhash::fast::RandomState>,
    /// When its client was last heard from. It is not stored: leases restart with the process.
    pub(crate) heard: Time,
    pub(crate) watchers: Watchers,
    paused: bool,
}

#[derive(Default)]
pub(crate) struct WorkerPage {
    pub(crate) containers: BTreeSet<ContainerId>,
    pub(crate) watchers: Watchers,
}

/// The calls that wait for a page's next change.
#[derive(Default)]
pub(crate) struct Watchers(Vec<Weak<Notify>>);

impl Watchers {
    pub(crate) fn add(&mut self, watcher: &Arc<Notify>) {
        let watcher = Arc::downgrade(watcher);
        self.0.retain(|old| old.strong_count() > 0 && !old.ptr_eq(&watcher));
        self.0.push(watcher);
    }

    fn wake(&mut self) {
        self.0.drain(..).filter_map(|watcher| watcher.upgrade()).for_each(|own| own.notify_one());
    }
}

impl Ledger {
    /// The record of a live or remembered app. A remote app is not this sub-cluster's app.
    pub(crate) fn app(&self, id: AppId) -> Option<&SavedApp> {
        let finished = || Some(&*self.apps.get(&id)?.account.finished.as_ref()?.1);
        self.saved.apps.get(&id).or_else(finished).filter(|_| !self.saved.federation.is_remote(id))
    }

    /// The live apps from this id on, without the remote apps.
    pub(crate) fn live(&self, from: AppId) -> impl Iterator<Item = (&AppId, &SavedApp)> {
        self.saved.apps.range(from..).filter(|(id, _)| !self.saved.federation.is_remote(**id))
    }

    pub(crate) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Fact(fact) => {
                self.follow(&fact);
                self.saved.apply(Record(fact));
            }
            Entry::Clock(time) => self.clock = self.clock.max(time),
            Entry::Founded(time) => self.founded = time,
            Entry::Config(config) => self.config = Some(*config),
            Entry::Given(config) => self.given = Some(*config),
            Entry::Token(name, token) => {
                self.revoke(&name);
                self.digests.insert(token.digest.clone(), name.clone());
                self.tokens.insert(name, *token);
            }
            Entry::Revoked(name) => self.revoke(&name),
            Entry::Read(app, number) => drop(self.read(app, number)),
            Entry::Instance(node, instance) => drop(self.instances.insert(node, instance)),
            Entry::LastApp(id) => self.saved.last_app = self.saved.last_app.max(id),
            Entry::Account(id, account) => {
                if let Some((_, app)) = &account.finished {
                    self.open(id, app);
                } else if account.last_event > 0 {
                    self.saved.last_events.insert(id, account.last_event);
                }
                self.apps.entry(id).or_default().account = *account;
                self.remember(id);
            }
        }
    }

    /// Entries that rebuild this ledger. Containers come before their asks, which count them already.
    pub(crate) fn snapshot(&self, mut emit: impl FnMut(Entry)) {
        let Saved {
            epoch,
            last_app,
            nodes,
            apps,
            asks,
            containers,
            last_events: _,
            federation,
            overrides,
            past_use,
        } = &self.saved;
        let start = [Entry::Clock(self.clock), Entry::Founded(self.founded)];
        start.into_iter().chain([Entry::LastApp(*last_app)]).for_each(&mut emit);
        self.config.iter().for_each(|config| emit(Entry::Config(Box::new(config.clone()))));
        self.given.iter().for_each(|config| emit(Entry::Given(Box::new(config.clone()))));
        for (name, token) in &self.tokens {
            emit(Entry::Token(name.clone(), Box::new(token.clone())));
        }
        for (node, instance) in &self.instances {
            emit(Entry::Instance(node.clone(), instance.clone()));
        }
        let mut fact = |fact| emit(Entry::Fact(fact));
        fact(Fact::Epoch(*epoch));
        fact(Fact::Overrides(overrides.clone()));
        for ((of, label), past) in past_use {
            fact(Fact::PastUse(of.clone(), label.clone(), Some(*past)));
        }
        nodes.iter().for_each(|(name, node)| fact(Fact::Node(name.clone(), node.clone().into())));
        apps.iter().for_each(|(&id, app)| fact(Fact::App(id, app.clone().into())));
        containers.iter().for_each(|(&id, container)| fact(Fact::Container(id, container.clone())));
        asks.iter().for_each(|(&(app, id), ask)| fact(Fact::Ask(app, id, ask.clone().into())));
        federation.notes(|note| fact(Fact::Federation(Box::new(note))));
        for &id in apps.keys().chain(self.history.iter().map(|(_, id)| id)) {
            emit(Entry::Account(id, Box::new(self.apps[&id].account.clone())));
        }
    }

    /// Drops an app's events up to `number`. True if there were any.
    pub(super) fn read(&mut self, app: AppId, number: u64) -> bool {
        let Some(page) = self.apps.get_mut(&app) else { return false };
        let unread = &mut page.account.unread;
        let count = unread.partition_point(|event| event.number <= number);
        unread.drain(..count);
        if unread.is_empty() && unread.capacity() > 64 {
            unread.shrink_to_fit();
        }
        if page.account.finished.is_some() {
            self.history_events -= count;
        }
        page.regulate(app, self.brake.as_ref());
        count > 0
    }

    /// From now on, pauses the apps that do not read their events. Every lease starts afresh.
    pub(super) fn attach(&mut self, brake: Brake, now: Time) {
        for &id in self.saved.apps.keys() {
            let page = self.apps.entry(id).or_default();
            page.heard = now;
            page.regulate(id, Some(&brake));
        }
        self.brake = Some(brake);
    }

    fn revoke(&mut self, name: &str) {
        if let Some(token) = self.tokens.remove(name) {
            self.digests.remove(&token.digest);
        }
    }

    /// Brings the pages up to date with a fact that `saved` has yet to take.
    fn follow(&mut self, fact: &Fact) {
        match fact {
            Fact::Node(name, node) if node.node.worker.is_some() => {
                self.workers.entry(name.clone()).or_default();
            }
            Fact::NodeRemoved(name) => {
                self.instances.remove(name);
                self.workers.remove(name).iter_mut().for_each(|page| page.watchers.wake());
            }
            Fact::App(id, app) => self.open(*id, app),
            Fact::Container(id, container) => self.count(*id, container, true),
            Fact::ContainerEnded(id) => {
                if let Some(container) = self.saved.containers.get(id).cloned() {
                    self.count(*id, &container, false);
                }
            }
            Fact::Stopping(id, _) => {
                let node = self.saved.containers.get(id).map(|container| &container.node);
                if let Some(page) = node.and_then(|node| self.workers.get_mut(node)) {
                    page.watchers.wake();
                }
            }
            Fact::Event(event) => self.tell(event),
            Fact::Federation(note) => {
                if let Note::RemoteContainer(id, new) = &**note
                    && let Some(away) = new.as_ref().or(self.saved.federation.containers.get(id))
                {
                    self.count_for_app(*id, (away.app, away.ask), new.is_some());
                }
            }
            Fact::Epoch(_) | Fact::Node(..) | Fact::Ask(..) | Fact::AskForgotten(..) => {}
            Fact::Overrides(_) | Fact::PastUse(..) => {}
        }
    }

    fn open(&mut self, id: AppId, app: &SavedApp) {
        self.apps.entry(id).or_insert_with(|| AppPage { heard: self.clock, ..AppPage::default() });
        self.keys.extend(key(app).map(|key| (key, id)));
    }

    fn count(&mut self, id: ContainerId, container: &SavedContainer, starts: bool) {
        if let Some(page) = self.workers.get_mut(&container.node) {
            let _ = if starts { page.containers.insert(id) } else { page.containers.remove(&id) };
            page.watchers.wake();
        }
        self.count_for_app(id, (container.app, container.ask), starts);
    }

    fn count_for_app(&mut self, id: ContainerId, ask: (AppId, AskId), starts: bool) {
        let Some(page) = self.apps.get_mut(&ask.0) else { return };
        let _ = if starts { page.containers.insert(id) } else { page.containers.remove(&id) };
        let Some(ask) = self.saved.asks.get(&ask) else { return };
        page.account.granted += u64::from(starts);
        let (memory, vcores) = &mut page.account.meters;
        for (meter, resource) in [(memory, MEMORY), (vcores, VCORES)] {
            let amount = ask.ask.size.get(resource);
            let (more, less) = if starts { (amount, 0) } else { (0, amount) };
            meter.change(self.clock, more, less);
        }
    }

    fn tell(&mut self, event: &Event) {
        let Some(page) = self.apps.get_mut(&event.app) else { return };
        page.account.last_event = event.number;
        // A remote app's client and history are at its home.
        if self.saved.federation.is_remote(event.app) {
            if let EventKind::Finished(_) = event.kind {
                self.apps.remove(&event.app);
            }
            return;
        }
        if self.keeps_events {
            page.account.unread.push_back(event.clone());
            page.regulate(event.app, self.brake.as_ref());
            page.watchers.wake();
        }
        match event.kind {
            EventKind::Ended { cause: EndCause::Preempted, .. } => page.account.preempted += 1,
            EventKind::Finished(end) => {
                let Some(app) = self.saved.apps.get(&event.app) else { return };
                let last = SavedApp { ending: Some(end), ..app.clone() };
                page.account.finished = Some((self.clock, Box::new(last)));
                page.containers.shrink_to_fit();
                self.remember(event.app);
            }
            _ => {}
        }
    }

    /// Adds an app to the history if it has finished, and keeps the history within its bounds.
    fn remember(&mut self, id: AppId) {
        let account = &self.apps[&id].account;
        let Some((at, _)) = account.finished else { return };
        self.history.insert((at, id));
        self.history_events += account.unread.len();
        while (self.history.len() > HISTORY_APPS || self.history_events > HISTORY_EVENTS)
            && let Some((_, oldest)) = self.history.pop_first()
            && let Some(page) = self.apps.remove(&oldest)
        {
            self.history_events -= page.account.unread.len();
            let key = page.account.finished.and_then(|(_, app)| key(&app));
            if let Some(key) = key.filter(|key| self.keys.get(key) == Some(&oldest)) {
                self.keys.remove(&key);
            }
        }
    }
}

impl AppPage {
    /// It is called under the ledger's lock, which keeps pauses and resumptions in order.
    fn regulate(&mut self, app: AppId, brake: Option<&Brake>) {
        let limit = if self.paused { UNREAD / 2 } else { UNREAD };
        let paused = self.account.unread.len() > limit;
        if let Some(brake) = brake.filter(|_| paused != self.paused) {
            self.paused = paused;
            brake.set(app, paused);
        }
    }
}

fn key(app: &SavedApp) -> Option<(Name, Name)> {
    app.app.client.as_ref().map(|client| (app.app.user.clone(), client.key.clone()))
}
