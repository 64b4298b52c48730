//! An app's life over HTTP: its submission, asks, events, lease and end.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::access::{Rights, steered_app};
use super::sessions::Ledger;
use super::{KEY_LOCKS, Local};
use crate::engine::check_id;
use crate::model::{App, AppEnd, AppId, Ask, AskId, ContainerId, Error, Name, QueueName};
use crate::protocol::{AppCall, AskMode};
use crate::server::common::{check_batch, submitted_app};
use crate::server::limits;
use crate::server::wire::{
    self, Allocate, Allocated, AppNews, Fault, Identity, Move, Problem, Submission, Submitted,
};

/// The time between looks at the leases, and so the most by which an app outlives its own.
const SWEEP: Duration = Duration::from_secs(1);

/// What one `allocate` tells the engine.
#[derive(Default)]
struct Exchange {
    calls: Vec<(AppId, AppCall)>,
    releases: Vec<ContainerId>,
}

impl Local {
    pub(super) async fn submit(
        self: Arc<Self>,
        who: Identity,
        submission: Submission,
    ) -> Result<Submitted, Problem> {
        let key = Name::new(&submission.key);
        let app = submitted_app(&who, submission, &self.config())?;
        let key = (app.user.clone(), key);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&key);
        let _turn = self.key_locks[hash as usize % KEY_LOCKS].lock().await;
        let known = self.journal.ledger().keys.get(&key).copied();
        let id = match known {
            Some(id) => id,
            None => self.engine.submit(app).await?.detach(),
        };
        let mut ledger = self.journal.ledger();
        ledger.observer.renew_lease(id, self.engine.now());
        let app = ledger.app(id).ok_or(Error::UnknownApp(id))?;
        let lease_ms = lease(&app.app).as_millis() as u64;
        Ok(Submitted { app: id.0, queue: app.queue.to_string(), lease_ms })
    }

    pub(super) async fn allocate(
        &self,
        who: Identity,
        call: Allocate,
    ) -> Result<Allocated, Problem> {
        who.check_person()?;
        check_batch(call.items())?;
        self.engine.check_running()?;
        let mut patience = Duration::from_millis(call.wait_ms).min(limits::WAIT);
        let (mut exchange, mut readers, mut apps) = (Exchange::default(), Vec::new(), Vec::new());
        {
            let mut ledger = self.journal.ledger();
            for part in call.apps {
                let app = part.app;
                match self.take_part(&who, part, &mut ledger, &mut exchange) {
                    Ok(lease) => {
                        patience = patience.min(lease / 2);
                        readers.push(AppId(app));
                    }
                    Err(problem) => apps.push(AppNews::refused(app, problem)),
                }
            }
        }
        let until = Instant::now() + patience;
        if !(exchange.calls.is_empty() && exchange.releases.is_empty()) {
            self.engine.exchange(exchange.calls, exchange.releases).await?;
        }
        let news = (!patience.is_zero() && !readers.is_empty()).then(|| Arc::new(Notify::new()));
        while self.collect(&readers, &mut apps, news.as_ref())
            && let Some(news) = &news
            && self.wait(news, until).await
        {}
        Ok(Allocated { apps })
    }

    /// Checks one app's part of a call and adds it to `exchange`. Returns the app's lease.
    fn take_part(
        &self,
        who: &Identity,
        call: wire::AppCall,
        ledger: &mut Ledger,
        exchange: &mut Exchange,
    ) -> Result<Duration, Problem> {
        let id = AppId(call.app);
        let lease = lease(&steered_app(who, ledger, id)?.app);
        let stored = ledger.apps.get(&id).ok_or(Error::UnknownApp(id))?;
        ledger.observer.renew_lease(id, self.engine.now());
        let last = stored.account.last_event;
        if call.after > last {
            let text = format!("`after` is {}, but the last event of {id} is {last}", call.after);
            return Err(Fault::Refused.because(text));
        }
        self.journal.confirm(ledger, id, call.after);
        let stored = &ledger.apps[&id];
        if stored.account.finished.is_some() && stored.account.unread.is_empty() {
            return Err(Fault::Refused.because(format!("{id} has finished")));
        } else if !call.asks.is_empty() {
            Error::within("unread events", stored.account.unread.len(), limits::UNREAD)?;
        }
        let asks = call.asks.into_iter().map(|ask| {
            let (id, ask): (AskId, Ask) = ask.into();
            ask.check()?;
            check_id(id)?;
            Ok(AppCall::Ask { id, ask: Box::new(ask), mode: AskMode::Total })
        });
        let cancel =
            |id| check_id(AskId(id)).map(|()| AppCall::Cancel { id: AskId(id), forget: false });
        let calls: Result<Vec<_>, Error> =
            asks.chain(call.cancel.into_iter().map(cancel)).collect();
        exchange.calls.extend(calls?.into_iter().map(|call| (id, call)));
        let released = call.release.into_iter().map(|container| container.0);
        exchange
            .releases
            .extend(released.filter(|container| stored.containers.contains(container)));
        Ok(lease)
    }

    /// Adds the apps' unread events. True if the reply is still empty; then `news` hears of the next.
    fn collect(
        &self,
        readers: &[AppId],
        to: &mut Vec<AppNews>,
        news: Option<&Arc<Notify>>,
    ) -> bool {
        let (mut ledger, mut room) = (self.journal.ledger(), limits::EVENTS);
        for id in readers {
            let unread = ledger.apps.get(id).into_iter().flat_map(|stored| &stored.account.unread);
            let events: Vec<_> = unread.take(room).map(wire::Event::from).collect();
            room -= events.len();
            if !events.is_empty() {
                to.push(AppNews { app: id.0, events, problem: None });
            }
        }
        if let Some(news) = news.filter(|_| to.is_empty()) {
            for &id in readers {
                ledger.observer.watch_app(id, news);
            }
        }
        to.is_empty()
    }

    pub(super) async fn end(&self, who: Identity, id: AppId, end: AppEnd) -> Result<(), Problem> {
        if end == AppEnd::Killed {
            Rights::new(&who, self.config()).find(&self.journal.ledger(), id)?;
            tracing::info!(app = %id, token = ?who.name, "killing an app");
        } else {
            steered_app(&who, &self.journal.ledger(), id)?;
        }
        Ok(self.engine.exchange(vec![(id, AppCall::End { call: None, end })], Vec::new()).await?)
    }

    pub(super) async fn move_app(&self, who: Identity, id: AppId, to: Move) -> Result<(), Problem> {
        let to = match (to.queue, to.tenant) {
            (Some(path), None) => QueueName::path(path),
            (None, Some(tenant)) => QueueName::tenant(tenant),
            _ => return Err(Fault::Refused.because("give either `queue` or `tenant`")),
        };
        Error::check_name("a queue's name", to.text())?;
        let mut rights = Rights::new(&who, self.config());
        rights.find(&self.journal.ledger(), id)?;
        let rule = "only an operator or an administrator of the new queue may move an app there";
        who.check(rights.administers(&to.full_path()), rule)?;
        Ok(self.engine.move_app(id, to).await?)
    }

    /// Ends the apps whose clients have been silent for too long.
    async fn expire(&self) -> Result<(), Error> {
        self.engine.check_running()?;
        let (now, mut calls) = (self.engine.now(), Vec::new());
        {
            let ledger = self.journal.ledger();
            for (id, app) in ledger.live(AppId(0)).filter(|(_, app)| app.ending.is_none()) {
                if ledger.observer.last_heard(*id) + lease(&app.app) <= now {
                    tracing::info!(app = %id, "its lease ran out");
                    calls.push((*id, AppCall::End { call: None, end: AppEnd::Expired }));
                }
            }
        }
        if calls.is_empty() { Ok(()) } else { self.engine.exchange(calls, Vec::new()).await }
    }
}

pub(super) async fn watch_leases(service: Weak<Local>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(service) = service.upgrade() else { return };
        if service.expire().await.is_err() {
            return;
        }
    }
}

fn lease(app: &App) -> Duration {
    app.client.as_ref().map_or(Duration::MAX, |client| client.lease)
}
