//! What each app has asked for and been told, kept apart from the schedulers' books.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::model::record::Fact;
use crate::model::{AppId, Ask, AskId, ContainerId, EndCause, Event, EventKind};
use crate::protocol::AskMode;

/// A call that was answered, or an event.
#[derive(Debug)]
pub(super) enum Deed {
    Submitted(AppId),
    Asked(AppId, AskId, Box<Ask>, AskMode),
    Cancelled(AppId, AskId),
    Released(AppId, ContainerId),
    Heard(Event),
}

#[derive(Default)]
pub(super) struct Tenants {
    /// Those that have not finished.
    pub(super) apps: BTreeMap<AppId, Tenant>,
    /// What holders have said of remote apps' containers, and the apps have yet to hear.
    pub(super) unheard: BTreeMap<ContainerId, VecDeque<EventKind>>,
    /// Every container that an app was told of.
    pub(super) granted: BTreeSet<ContainerId>,
    /// The causes of the ends that apps heard of, away from their homes.
    pub(super) ends: Vec<EndCause>,
    /// How many masters were evicted to end a deadlock.
    pub(super) deadlocks: u64,
}

#[derive(Default)]
pub(super) struct Tenant {
    pub(super) asks: BTreeMap<AskId, Want>,
    pub(super) held: BTreeMap<ContainerId, AskId>,
    last_event: u64,
}

/// A grant may be on its way when a count is lowered, so the total that is due has two bounds.
#[derive(Debug)]
pub(super) struct Want {
    pub(super) ask: Ask,
    pub(super) mode: AskMode,
    pub(super) granted: u64,
    pub(super) least: u64,
    pub(super) most: u64,
    pub(super) cancelled: bool,
}

impl Tenants {
    /// Drops the apps of a home whose store is gone.
    pub(super) fn forget(&mut self, home: u32) {
        self.apps.retain(|app, _| app.home() != home);
    }

    /// Takes a record of the member with this number.
    pub(super) fn overhear(&mut self, member: u32, fact: &Fact) {
        if let Fact::Event(Event { app, kind, .. }) = fact
            && let Some(container) = subject(kind).filter(|_| app.home() != member)
        {
            self.unheard.entry(container).or_default().push_back(kind.clone());
        }
    }

    /// `fenced` is whether any member has been.
    pub(super) fn note(&mut self, deed: Deed, fenced: bool) {
        match deed {
            Deed::Submitted(app) => {
                assert!(self.apps.insert(app, Tenant::default()).is_none(), "{app} is made twice");
            }
            Deed::Asked(app, id, ask, mode) => self.with(app, |tenant| tenant.ask(id, *ask, mode)),
            Deed::Cancelled(app, id) => self.with(app, |tenant| {
                tenant.asks.entry(id).and_modify(|want| (want.least, want.cancelled) = (0, true));
            }),
            Deed::Released(app, id) => {
                self.with(app, |tenant| tenant.held.retain(|&held, _| held != id))
            }
            Deed::Heard(event) => self.hear(event, fenced),
        }
    }

    fn with(&mut self, app: AppId, change: impl FnOnce(&mut Tenant)) {
        self.apps.get_mut(&app).map(change);
    }

    fn hear(&mut self, Event { app, number, kind }: Event, fenced: bool) {
        let tenant = self.apps.get_mut(&app).unwrap_or_else(|| panic!("{app} is gone: {kind:?}"));
        tenant.last_event += 1;
        assert_eq!(number, tenant.last_event, "an event of {app} is out of turn");
        if let Some(id) = subject(&kind).filter(|id| id.sub_cluster != app.home()) {
            let said = self.unheard.entry(id).or_default().pop_front();
            let lost = matches!(kind, EventKind::Ended { cause: EndCause::NodeLost, .. });
            assert!(said.as_ref() == Some(&kind) || lost && fenced, "{said:?} came as {kind:?}");
            if let EventKind::Ended { cause, .. } = kind {
                self.ends.push(cause);
            }
        }
        match kind {
            EventKind::Granted(container) => {
                assert!(self.granted.insert(container.id), "{container:?} is granted twice");
                tenant.held.insert(container.id, container.ask);
                if container.ask != AskId::MASTER {
                    let want = tenant.asks.get_mut(&container.ask).expect("a grant has an ask");
                    want.granted += 1;
                    assert!(want.granted <= want.most, "too many are granted to {app}: {want:?}");
                }
            }
            // One that ended here before the app's release came is still reported.
            EventKind::Ended { container, cause, .. } => {
                tenant.held.remove(&container);
                self.deadlocks += u64::from(cause == EndCause::Deadlock);
            }
            EventKind::Refused { ask, .. } => {
                tenant.asks.entry(ask).and_modify(|want| want.least = 0);
            }
            EventKind::Finished(_) => drop(self.apps.remove(&app)),
            _ => {}
        }
    }
}

impl Tenant {
    fn ask(&mut self, id: AskId, ask: Ask, mode: AskMode) {
        let new = Want { ask: ask.clone(), mode, granted: 0, least: 0, most: 0, cancelled: false };
        let want = self.asks.entry(id).or_insert(new);
        match mode {
            AskMode::Outstanding => {
                (want.least, want.cancelled) = (want.granted + ask.count, false)
            }
            _ if want.cancelled => return,
            _ => want.least = want.least.max(ask.count),
        }
        (want.most, want.ask) = (want.most.max(want.least), ask);
    }
}

fn subject(kind: &EventKind) -> Option<ContainerId> {
    match *kind {
        EventKind::Granted(ref container) => Some(container.id),
        EventKind::Notice { container, .. }
        | EventKind::Spared { container }
        | EventKind::Ended { container, .. } => Some(container),
        _ => None,
    }
}
