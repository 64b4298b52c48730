//! Apps whose home is elsewhere. A remote app waits for what its home forwards to it, in the same queue as at
//! home and under the same rules as any app here, except that nothing refuses it or holds it back:
//! its home has already admitted it.

use super::SubCluster;
use crate::allocator::apps::AskState;
use crate::allocator::ids::AskSlot;
use crate::model::federation::{Message, RemoteApp};
use crate::model::{
    AppEnd, AppId, Ask, AskId, ContainerId, EndCause, Error, EventKind, Reason, ReasonCode,
};
use crate::protocol::{AskMode, Outbox, ToRoot};

/// Waiting asks of remote apps whose reasons are sent home at one heartbeat. The others take their turn later.
const REASONS: usize = 256;

/// How far root has come with a remote app.
#[derive(Clone)]
pub(super) enum PlacementState {
    Asked,
    /// With why the remote app is not in its queue, if it is not.
    Answered(Option<Error>),
}

impl SubCluster<'_> {
    /// The remote apps whose homes pass a test, by id.
    pub(super) fn remote_apps(&self, test: impl Fn(u32) -> bool) -> Vec<AppId> {
        let ids = self.local.apps.iter().map(|(_, app)| app.id);
        let mut ids: Vec<_> =
            ids.filter(|&app| self.local.cx.is_remote(app) && test(app.home())).collect();
        ids.sort_unstable();
        ids
    }

    /// Asks root for a new remote app as soon as a message names it, so that many share one wait.
    pub(super) fn announce_remote_app(&mut self, message: &Message, out: &mut Outbox) {
        if let Message::More { remote_app, .. } = message
            && self.local.apps.find(remote_app.app).is_none()
        {
            self.request_placement(remote_app, out);
        }
    }

    /// False if the message must wait for root to make or move its remote app.
    pub(super) fn is_remote_app_settled(&mut self, message: &Message, out: &mut Outbox) -> bool {
        let (Message::More { remote_app, .. } | Message::Follow(remote_app)) = message else {
            return true;
        };
        let in_place = match self.local.apps.find(remote_app.app).map(|app| &self.local.apps[app]) {
            Some(app) => {
                app.ending.is_some() || self.local.queues[app.queue].path == remote_app.queue
            }
            None => matches!(message, Message::Follow(_)),
        };
        in_place || self.request_placement(remote_app, out)
    }

    /// True if root has answered.
    fn request_placement(&mut self, remote_app: &RemoteApp, out: &mut Outbox) -> bool {
        let placement = self.member.placements.entry(remote_app.app).or_insert_with(|| {
            out.root.push(ToRoot::RemoteApp(Box::new(remote_app.clone())));
            PlacementState::Asked
        });
        matches!(placement, PlacementState::Answered(_))
    }

    pub(crate) fn remote_app_placed(
        &mut self,
        app: AppId,
        refusal: Option<Error>,
        out: &mut Outbox,
    ) {
        if let Some(placement) = self.member.placements.get_mut(&app) {
            *placement = PlacementState::Answered(refusal);
            self.read_inbox(app.home(), out);
        }
    }

    /// Takes a remote app that has just been added. Its link may have been cut while it was on its way.
    pub(crate) fn remote_app_arrived(&mut self, app: AppId, out: &mut Outbox) {
        if !self.member.placements.contains_key(&app) {
            self.local.end_app(app, AppEnd::Killed, out);
        }
        self.remote_app_placed(app, None, out);
    }

    pub(super) fn remote_app_wants_more(
        &mut self,
        remote_app: &RemoteApp,
        id: AskId,
        spec: Box<Ask>,
        out: &mut Outbox,
    ) {
        let refusal = match self.member.placements.remove(&remote_app.app) {
            Some(PlacementState::Answered(Some(refusal))) => refusal.to_string(),
            _ => "the app's earlier containers there are still ending".into(),
        };
        let placed =
            |&app: &_| self.local.queues[self.local.apps[app].queue].path == remote_app.queue;
        let app = self.local.apps.live(remote_app.app).filter(placed).ok_or(refusal);
        let outcome = app.and_then(|app| match self.local.apps[app].asks.get(&id) {
            Some(&slot) => Ok(slot),
            None => {
                self.local
                    .apps
                    .check_new_ask((app, id), &spec, AskMode::Once)
                    .map_err(|full| full.to_string())?;
                let empty = Box::new(Ask { count: 0, ..(*spec).clone() });
                Ok(self.local.open_ask(app, id, empty, AskMode::Once, out))
            }
        });
        match outcome {
            Ok(slot) => self.local.set_pending(
                slot,
                self.local.asks()[slot].pending().saturating_add(spec.count),
                out,
            ),
            Err(why) => {
                let reason = Reason::lasting(ReasonCode::SubCluster, why);
                self.give_back((remote_app.app, id), spec.count, reason, out);
            }
        }
    }

    /// A remote app that could not follow its move gives back what it waits for, or the new queue's
    /// limits would miss those grants.
    pub(super) fn remote_app_followed(&mut self, remote_app: &RemoteApp, out: &mut Outbox) {
        let placement = self.member.placements.remove(&remote_app.app);
        let (Some(PlacementState::Answered(Some(refusal))), Some(app)) =
            (placement, self.local.apps.live(remote_app.app))
        else {
            return;
        };
        for slot in self.local.apps.asks_of(app) {
            let (id, count) = (self.local.asks()[slot].id, self.local.asks()[slot].pending());
            if count > 0 {
                let reason = Reason::lasting(ReasonCode::SubCluster, refusal.to_string());
                self.give_back((remote_app.app, id), count, reason, out);
                self.local.set_pending(slot, 0, out);
            }
        }
    }

    pub(super) fn remote_app_wants_less(
        &mut self,
        (app, id): (AppId, AskId),
        asked: u64,
        to: Option<u32>,
        out: &mut Outbox,
    ) {
        let slot = self.find_ask((app, id));
        let count = slot.map_or(0, |slot| self.local.asks()[slot].pending().min(asked));
        if let Some(slot) = slot.filter(|_| count > 0) {
            self.local.set_pending(slot, self.local.asks()[slot].pending() - count, out);
        }
        self.send(app.home(), Message::Returned { app, id, asked, count, to }, out);
    }

    /// Gives back all that a remote app's unschedulable ask waits for.
    pub(super) fn give_back_unschedulable(&mut self, slot: AskSlot, out: &mut Outbox) {
        let Some(obstacle) = self.local.lasting_obstacle(slot) else { return };
        let (ask, reason) = (&self.local.asks()[slot], self.local.explain(slot, obstacle));
        self.give_back((self.local.apps[ask.app].id, ask.id), ask.pending(), reason, out);
        self.local.set_pending(slot, 0, out);
    }

    fn give_back(
        &mut self,
        (app, id): (AppId, AskId),
        count: u64,
        reason: Reason,
        out: &mut Outbox,
    ) {
        let reason = Box::new(self.locate(reason, self.local.cx.number()));
        self.send(app.home(), Message::Bounced { app, id, count, reason }, out);
    }

    pub(super) fn end_remote_app(&mut self, app: AppId, out: &mut Outbox) {
        if self.local.apps.find(app).is_some() {
            self.local.end_app(app, AppEnd::Done, out);
        } else {
            self.send(app.home(), Message::Left(app), out);
        }
    }

    /// Passes on to a remote app's home what it needs to know of an event.
    #[inline(never)]
    pub(super) fn tell_home(&mut self, app: AppId, event: EventKind, out: &mut Outbox) {
        match event {
            EventKind::Finished(_) => self.send(app.home(), Message::Left(app), out),
            EventKind::Granted(_)
            | EventKind::Notice { .. }
            | EventKind::Spared { .. }
            | EventKind::Ended { .. } => self.send(app.home(), Message::Event(app, event), out),
            _ => {}
        }
    }

    /// A release makes no event, so a remote app's home must be told of one that did not come from it.
    pub(super) fn report_release(&mut self, container: ContainerId, out: &mut Outbox) {
        let Some(slot) = self.local.containers().find(container) else { return };
        let ask = &self.local.asks()[self.local.containers()[slot].ask];
        let (app, ask) = (self.local.apps[ask.app].id, ask.id);
        if self.local.cx.is_remote(app) {
            self.tell_home(
                app,
                EventKind::Ended { container, ask, cause: EndCause::Released },
                out,
            );
        }
    }

    pub(super) fn explain_to_homes(&mut self) {
        let waits = |&(_, ask): &(_, &AskState)| {
            ask.pending() > 0 && self.local.cx.is_remote(self.local.apps[ask.app].id)
        };
        let waiting: Vec<_> =
            self.local.asks().iter().filter(waits).map(|(slot, _)| slot).collect();
        let first = Some(self.member.explained).filter(|&at| at < waiting.len()).unwrap_or(0);
        self.member.explained = first + REASONS;
        for &slot in waiting.iter().skip(first).take(REASONS) {
            self.local.refresh_for(self.local.asks()[slot].app);
            let (app, id) =
                (self.local.apps[self.local.asks()[slot].app].id, self.local.asks()[slot].id);
            let reason = self.locate(
                self.local.explain(slot, self.local.reasons().obstacle(slot)),
                self.local.cx.number(),
            );
            self.send_reason(app.home(), (app, id, reason));
        }
    }
}
