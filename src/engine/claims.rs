//! One app's calls of `acquire` that wait, and the fate of the grants that they gave.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::shared::Shared;
use crate::model::{
    AskId, Container, ContainerId, EndCause, Error, Event, EventKind, HashMap, Time,
};

pub(super) type Containers = SmallVec<[Container; 1]>;

#[derive(Default)]
pub(super) struct Claims {
    waiting: HashMap<AskId, Waiter>,
    held: HashMap<ContainerId, Fate>,
    /// The numbers of the notices and withdrawals that are on their way to grants, dropped or not.
    notices: VecDeque<u64>,
    /// Set once the app is ending or the engine has stopped.
    over: Option<Error>,
    /// Empty except during an [`update`](Self::update).
    due: Vec<Sleeper>,
}

enum Sleeper {
    Caller(Waker),
    Watchers(Arc<Notify>),
}

struct Waiter {
    wanted: u64,
    patient: bool,
    granted: Containers,
    refusal: Option<Error>,
    waker: Option<Waker>,
}

/// What has become of a container that a grant holds.
#[derive(Default)]
pub(super) struct Fate {
    pub(super) notice: Option<Time>,
    pub(super) end: Option<Result<EndCause, Box<Error>>>,
    /// Made when somebody first waits.
    pub(super) news: Option<Arc<Notify>>,
}

impl Claims {
    /// Makes a change, and wakes those whom it concerns once the lock is free: an executor may poll
    /// or drop a task inside `wake`, and both take the lock.
    pub(super) fn update<T>(claims: &Mutex<Self>, change: impl FnOnce(&mut Self) -> T) -> T {
        let (outcome, due) = {
            let mut claims = claims.lock();
            (change(&mut claims), std::mem::take(&mut claims.due))
        };
        for sleeper in due {
            match sleeper {
                Sleeper::Caller(waker) => waker.wake(),
                Sleeper::Watchers(news) => news.notify_waiters(),
            }
        }
        outcome
    }

    /// Refuses once the app is over.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.over.clone().map_or(Ok(()), Err)
    }

    pub(super) fn open(&mut self, ask: AskId, wanted: u64, patient: bool) -> Result<(), Error> {
        self.check()?;
        let (granted, refusal, waker) = Default::default();
        self.waiting.insert(ask, Waiter { wanted, patient, granted, refusal, waker });
        Ok(())
    }

    /// On success the wait is over. After a failure the caller must [`abandon`](Self::abandon) it.
    pub(super) fn poll(&mut self, ask: AskId, waker: &Waker) -> Poll<Result<Containers, Error>> {
        self.check()?;
        let waiter = self.waiting.get_mut(&ask).expect("only its caller ends a wait");
        if waiter.granted.len() as u64 >= waiter.wanted {
            let granted = std::mem::take(&mut waiter.granted);
            self.waiting.remove(&ask);
            return Poll::Ready(Ok(granted));
        }
        if let Some(refusal) = waiter.refusal.take() {
            return Poll::Ready(Err(refusal));
        }
        waiter.waker = Some(waker.clone());
        Poll::Pending
    }

    /// Ends a wait, and releases what it had got so far.
    pub(super) fn abandon(&mut self, ask: AskId, shared: &Shared) {
        for container in self.waiting.remove(&ask).into_iter().flat_map(|waiter| waiter.granted) {
            self.release(container.id, shared);
        }
    }

    pub(super) fn hold(&mut self, container: ContainerId) {
        self.held.insert(container, Fate::default());
    }

    pub(super) fn release(&mut self, container: ContainerId, shared: &Shared) {
        if self.held.remove(&container).is_some_and(|fate| fate.end.is_none()) {
            shared.release_now(container);
        }
    }

    pub(super) fn fate(&mut self, container: ContainerId) -> &mut Fate {
        self.held.get_mut(&container).expect("a grant's entry lasts as long as the grant")
    }

    /// Keeps the event of this number from the stream, whatever has become of its grant by then.
    pub(super) fn expect_notice(&mut self, number: u64) {
        self.notices.push_back(number);
    }

    /// Acts on an event that concerns a claim, and hands any other back.
    pub(super) fn take(&mut self, event: Event, shared: &Shared) -> Option<Event> {
        let expected = self.notices.pop_front_if(|number| *number == event.number).is_some();
        match event.kind {
            EventKind::Granted(container) if shared.is_claim(container.ask) => {
                self.grant(container, shared);
            }
            EventKind::Refused { ask, reason } if shared.is_claim(ask) => {
                self.refuse(ask, Error::Refused(reason), |_| true);
            }
            EventKind::Stuck { ask, reason } if shared.is_claim(ask) => {
                self.refuse(ask, Error::Refused(reason), |waiter| !waiter.patient);
            }
            EventKind::Ended { container, ask, cause } if shared.is_claim(ask) => {
                self.tell(container, |fate| fate.end = Some(Ok(cause)));
            }
            EventKind::Notice { container, deadline } if expected => {
                self.tell(container, |fate| fate.notice = Some(deadline));
            }
            EventKind::Spared { container } if expected => {
                self.tell(container, |fate| fate.notice = None);
            }
            _ => return Some(event),
        }
        None
    }

    fn grant(&mut self, container: Container, shared: &Shared) {
        let Some(waiter) = self.waiting.get_mut(&container.ask) else {
            // The caller gave up while the grant was on its way.
            return shared.release_now(container.id);
        };
        self.held.insert(container.id, Fate::default());
        waiter.granted.push(container);
        if waiter.granted.len() as u64 >= waiter.wanted {
            self.due.extend(waiter.sleeper());
        }
    }

    fn refuse(&mut self, ask: AskId, error: Error, applies: impl FnOnce(&Waiter) -> bool) {
        if let Some(waiter) = self.waiting.get_mut(&ask).filter(|waiter| applies(waiter)) {
            waiter.refusal = Some(error);
            self.due.extend(waiter.sleeper());
        }
    }

    fn tell(&mut self, container: ContainerId, change: impl FnOnce(&mut Fate)) {
        if let Some(fate) = self.held.get_mut(&container) {
            change(fate);
            self.due.extend(fate.sleeper());
        }
    }

    /// Fails every wait with `error`, and ends every grant.
    pub(super) fn close(&mut self, error: Error) {
        self.due.extend(self.waiting.values_mut().filter_map(Waiter::sleeper));
        for fate in self.held.values_mut() {
            fate.end.get_or_insert_with(|| match &error {
                Error::UnknownApp(_) => Ok(EndCause::AppEnded),
                other => Err(Box::new(other.clone())),
            });
            self.due.extend(fate.sleeper());
        }
        self.over = Some(error);
    }
}

impl Waiter {
    fn sleeper(&mut self) -> Option<Sleeper> {
        self.waker.take().map(Sleeper::Caller)
    }
}

impl Fate {
    fn sleeper(&self) -> Option<Sleeper> {
        self.news.clone().map(Sleeper::Watchers)
    }
}
