//! Apps whose home is elsewhere. A guest waits for what its home lends it, in the same queue as at
//! home and under the same rules as any app here, except that nothing refuses it or holds it back:
//! its home has already admitted it.

use crate::allocator::Allocator;
use crate::allocator::asks::AskSlot;
use crate::model::federation::{Guest, Message};
use crate::model::{
    AppEnd, AppId, Ask, AskId, ContainerId, EndCause, Error, EventKind, Reason, ReasonCode,
};
use crate::protocol::{AskMode, Outbox, ToRoot};

/// Waiting asks of guests whose reasons are sent home at one beat. The others take their turn later.
const REASONS: usize = 256;

/// How far root has come with a guest.
#[derive(Clone)]
pub(super) enum Visa {
    Asked,
    /// With why the guest is not in its queue, if it is not.
    Answered(Option<Error>),
}

impl Allocator {
    /// The guests whose homes pass a test, by id.
    pub(super) fn guests(&self, test: impl Fn(u32) -> bool) -> Vec<AppId> {
        let ids = self.app_slots.keys().copied();
        let mut ids: Vec<_> = ids.filter(|&app| self.is_guest(app) && test(app.home())).collect();
        ids.sort_unstable();
        ids
    }

    /// Asks root for a new guest as soon as a message names it, so that many share one wait.
    pub(super) fn announce_guest(&mut self, message: &Message, out: &mut Outbox) {
        if let Message::More { guest, .. } = message
            && !self.app_slots.contains_key(&guest.app)
        {
            self.apply_for_visa(guest, out);
        }
    }

    /// False if the message must wait for root to make or move its guest.
    pub(super) fn is_guest_settled(&mut self, message: &Message, out: &mut Outbox) -> bool {
        let (Message::More { guest, .. } | Message::Follow(guest)) = message else { return true };
        let in_place = match self.app_slots.get(&guest.app).map(|&app| &self.apps[app]) {
            Some(app) => app.ending.is_some() || self.queues[app.queue].path == guest.queue,
            None => matches!(message, Message::Follow(_)),
        };
        in_place || self.apply_for_visa(guest, out)
    }

    /// True if root has answered.
    fn apply_for_visa(&mut self, guest: &Guest, out: &mut Outbox) -> bool {
        let visa = self.federation.visas.entry(guest.app).or_insert_with(|| {
            out.root.push(ToRoot::Guest(Box::new(guest.clone())));
            Visa::Asked
        });
        matches!(visa, Visa::Answered(_))
    }

    pub(in crate::allocator) fn guest_placed(
        &mut self,
        app: AppId,
        refusal: Option<Error>,
        out: &mut Outbox,
    ) {
        if let Some(visa) = self.federation.visas.get_mut(&app) {
            *visa = Visa::Answered(refusal);
            self.read_inbox(app.home(), out);
        }
    }

    /// Takes a guest that has just been added. Its link may have been cut while it was on its way.
    pub(in crate::allocator) fn guest_arrived(&mut self, app: AppId, out: &mut Outbox) {
        if !self.federation.visas.contains_key(&app) {
            self.end_app(app, AppEnd::Killed, out);
        }
        self.guest_placed(app, None, out);
    }

    pub(super) fn guest_wants_more(
        &mut self,
        guest: &Guest,
        id: AskId,
        spec: Box<Ask>,
        out: &mut Outbox,
    ) {
        let refusal = match self.federation.visas.remove(&guest.app) {
            Some(Visa::Answered(Some(refusal))) => refusal.to_string(),
            _ => "the app's earlier containers there are still ending".into(),
        };
        let placed = |&app: &_| self.queues[self.apps[app].queue].path == guest.queue;
        let app = self.live_app(guest.app).filter(placed).ok_or(refusal);
        let outcome = app.and_then(|app| match self.apps[app].asks.get(&id) {
            Some(&slot) => Ok(slot),
            None => {
                self.check_ask_count(app, &spec, AskMode::Once).map_err(|full| full.to_string())?;
                let empty = Box::new(Ask { count: 0, ..(*spec).clone() });
                Ok(self.open_ask(app, id, empty, AskMode::Once, out))
            }
        });
        match outcome {
            Ok(slot) => {
                self.set_pending(slot, self.asks[slot].pending().saturating_add(spec.count), out)
            }
            Err(why) => {
                let reason = Reason::lasting(ReasonCode::SubCluster, why);
                self.bounce((guest.app, id), spec.count, reason, out);
            }
        }
    }

    /// A guest that could not follow its move gives back what it waits for, or the new queue's
    /// limits would miss those grants.
    pub(super) fn guest_followed(&mut self, guest: &Guest, out: &mut Outbox) {
        let visa = self.federation.visas.remove(&guest.app);
        let (Some(Visa::Answered(Some(refusal))), Some(app)) = (visa, self.live_app(guest.app))
        else {
            return;
        };
        for slot in self.asks_of(app) {
            let (id, count) = (self.asks[slot].id, self.asks[slot].pending());
            if count > 0 {
                let reason = Reason::lasting(ReasonCode::SubCluster, refusal.to_string());
                self.bounce((guest.app, id), count, reason, out);
                self.set_pending(slot, 0, out);
            }
        }
    }

    pub(super) fn guest_wants_less(
        &mut self,
        (app, id): (AppId, AskId),
        asked: u64,
        to: Option<u32>,
        out: &mut Outbox,
    ) {
        let slot = self.find_ask((app, id));
        let count = slot.map_or(0, |slot| self.asks[slot].pending().min(asked));
        if let Some(slot) = slot.filter(|_| count > 0) {
            self.set_pending(slot, self.asks[slot].pending() - count, out);
        }
        self.send(app.home(), Message::Returned { app, id, asked, count, to }, out);
    }

    /// Gives back all that a guest's stuck ask waits for.
    pub(super) fn bounce_stuck(&mut self, slot: AskSlot, out: &mut Outbox) {
        let Some(obstacle) = self.lasting_obstacle(slot) else { return };
        let (ask, reason) = (&self.asks[slot], self.explain(slot, obstacle));
        self.bounce((self.apps[ask.app].id, ask.id), ask.pending(), reason, out);
        self.set_pending(slot, 0, out);
    }

    fn bounce(&mut self, (app, id): (AppId, AskId), count: u64, reason: Reason, out: &mut Outbox) {
        let reason = Box::new(self.locate(reason, self.number()));
        self.send(app.home(), Message::Bounced { app, id, count, reason }, out);
    }

    pub(super) fn end_guest(&mut self, app: AppId, out: &mut Outbox) {
        if self.app_slots.contains_key(&app) {
            self.end_app(app, AppEnd::Done, out);
        } else {
            self.send(app.home(), Message::Left(app), out);
        }
    }

    /// Passes on to a guest's home what it needs to know of an event.
    #[inline(never)]
    pub(in crate::allocator) fn tell_home(
        &mut self,
        app: AppId,
        event: EventKind,
        out: &mut Outbox,
    ) {
        match event {
            EventKind::Finished(_) => self.send(app.home(), Message::Left(app), out),
            EventKind::Granted(_)
            | EventKind::Notice { .. }
            | EventKind::Spared { .. }
            | EventKind::Ended { .. } => self.send(app.home(), Message::Event(app, event), out),
            _ => {}
        }
    }

    /// A release makes no event, so a guest's home must be told of one that did not come from it.
    pub(super) fn report_release(&mut self, container: ContainerId, out: &mut Outbox) {
        let Some(slot) = self.containers.find(container) else { return };
        let ask = &self.asks[self.containers[slot].ask];
        let (app, ask) = (self.apps[ask.app].id, ask.id);
        if self.is_guest(app) {
            self.tell_home(
                app,
                EventKind::Ended { container, ask, cause: EndCause::Released },
                out,
            );
        }
    }

    pub(super) fn explain_to_homes(&mut self) {
        let waits = |&(_, ask): &(_, &crate::allocator::asks::AskState)| {
            ask.pending() > 0 && self.is_guest(self.apps[ask.app].id)
        };
        let waiting: Vec<_> = self.asks.iter().filter(waits).map(|(slot, _)| slot).collect();
        let first = Some(self.federation.explained).filter(|&at| at < waiting.len()).unwrap_or(0);
        self.federation.explained = first + REASONS;
        for &slot in waiting.iter().skip(first).take(REASONS) {
            self.refresh_for(self.asks[slot].app);
            let (app, id) = (self.apps[self.asks[slot].app].id, self.asks[slot].id);
            let reason = self.locate(self.explain(slot, self.obstacle(slot)), self.number());
            self.send_reason(app.home(), (app, id, reason));
        }
    }
}
