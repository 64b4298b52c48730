//! Carries messages to and from each other sub-cluster: once each, in order, and over restarts.
//!
//! A message is stored when it is sent, and kept until the far end has stored its effect. A link
//! belongs to the two incarnations that it began with. When either end is fenced, both write off
//! all that went by it.

use std::collections::VecDeque;

use super::SubCluster;
use crate::model::federation::{Message, MessageBatch, Note, Session, View};
use crate::model::{AppEnd, AppId, AskId, Reason};
use crate::protocol::{Outbox, ToHost};

/// A batch takes no further message past about this many bytes.
const BATCH_BYTES: usize = 1 << 20;
/// Messages that may be on their way unanswered: several passes' worth for each trip.
const WINDOW: u64 = 1 << 15;

/// What a restart may forget of a link. Counts are of messages since the link began.
#[derive(Clone, Default)]
pub(super) struct Wire {
    sent: u64,
    /// What had been sent at the last beat. If any of it is unanswered at the next, it goes again.
    due: u64,
    acknowledged: u64,
    /// What had been acknowledged at the last beat.
    progress: u64,
    /// Whether the far end is to be told what has been received.
    owes_receipt: bool,
    /// Messages that have come and wait their turn, behind one whose remote app root has yet to place.
    inbox: VecDeque<Message>,
    reasons: Vec<(AppId, AskId, Reason)>,
}

impl SubCluster<'_> {
    /// With no link the message is dropped: the far end writes off all that it had from this one.
    pub(super) fn send(&mut self, to: u32, message: Message, out: &mut Outbox) {
        if self.member.books.links.contains_key(&to) {
            self.note(Note::Sent(to, message), out);
        }
    }

    pub(super) fn send_reason(&mut self, to: u32, reason: (AppId, AskId, Reason)) {
        if self.member.books.links.contains_key(&to) && self.local.queues.view().is_some() {
            self.member.wires.entry(to).or_default().reasons.push(reason);
        }
    }

    pub(super) fn send_batches(&mut self, out: &mut Outbox) {
        let (from, state) = (self.local.cx.number(), &mut *self.member);
        for (&to, link) in &state.books.links {
            let Some(member) =
                self.local.queues.view().and_then(|view| view.member_list.numbered(to))
            else {
                continue;
            };
            let wire = state.wires.entry(to).or_default();
            wire.acknowledged = wire.acknowledged.max(link.acknowledged);
            wire.sent = wire.sent.max(wire.acknowledged);
            let end =
                (link.acknowledged + link.outgoing.len() as u64).min(wire.acknowledged + WINDOW);
            while wire.sent < end || wire.owes_receipt || !wire.reasons.is_empty() {
                let at = |count: u64| (count - link.acknowledged) as usize;
                let mut bytes = 0;
                let unsent = link.outgoing.range(at(wire.sent)..at(end.max(wire.sent)));
                let fits = |message: &&Message| {
                    let before = bytes;
                    bytes += message.weight();
                    before == 0 || bytes <= BATCH_BYTES
                };
                let batch = MessageBatch {
                    from,
                    to,
                    session: link.session,
                    after: wire.sent,
                    messages: unsent.take_while(fits).cloned().collect(),
                    received: link.received,
                    reasons: std::mem::take(&mut wire.reasons),
                };
                wire.sent += batch.messages.len() as u64;
                wire.owes_receipt = false;
                out.host.push(ToHost::MessageBatch(member.info.clone(), Box::new(batch)));
            }
        }
    }

    pub(super) fn take_batch(&mut self, batch: MessageBatch, out: &mut Outbox) {
        let MessageBatch { from, to, session, after, messages, received, reasons } = batch;
        let link = self.member.books.links.get(&from);
        let current = |own: Session| to == self.local.cx.number() && own == (session.1, session.0);
        let Some(link) = link.filter(|link| current(link.session)) else { return };
        let wire = self.member.wires.entry(from).or_default();
        let written = link.acknowledged + link.outgoing.len() as u64;
        wire.acknowledged = wire.acknowledged.max(received.min(written));
        wire.owes_receipt |= !messages.is_empty();
        // After a gap nothing is taken, and the sender goes back to it.
        if let Some(known) = (link.received + wire.inbox.len() as u64).checked_sub(after) {
            let news: Vec<_> = messages.into_iter().skip(known as usize).collect();
            news.iter().for_each(|message| self.announce_remote_app(message, out));
            self.member.wires.entry(from).or_default().inbox.extend(news);
            self.read_inbox(from, out);
        }
        reasons.into_iter().for_each(|(app, id, reason)| self.hear_reason(from, (app, id), reason));
    }

    /// Acts on a link's messages, up to one that must wait for root.
    pub(super) fn read_inbox(&mut self, from: u32, out: &mut Outbox) {
        let Some(wire) = self.member.wires.get_mut(&from) else { return };
        let (mut inbox, mut count) = (std::mem::take(&mut wire.inbox), 0);
        while inbox.front().is_some_and(|next| self.is_remote_app_settled(next, out))
            && let Some(message) = inbox.pop_front()
        {
            count += 1;
            self.read_message(from, message, out);
        }
        let wire = self.member.wires.entry(from).or_default();
        (wire.inbox, wire.owes_receipt) = (inbox, wire.owes_receipt || count > 0);
        if let Some(link) = self.member.books.links.get(&from).filter(|_| count > 0) {
            self.note(Note::Received(from, link.received + count), out);
        }
    }

    fn read_message(&mut self, from: u32, message: Message, out: &mut Outbox) {
        match message {
            Message::More { remote_app, id, ask } => {
                self.remote_app_wants_more(&remote_app, id, ask, out)
            }
            Message::Less { app, id, count, to } => {
                self.remote_app_wants_less((app, id), count, to, out)
            }
            Message::Follow(remote_app) => self.remote_app_followed(&remote_app, out),
            Message::Release(containers) => self.local.stop_released(&containers, out),
            Message::End(app) => self.end_remote_app(app, out),
            Message::Event(app, event) => self.hear_event(app, event, out),
            Message::Returned { app, id, asked, count, to } => {
                self.take_back(from, (app, id), (asked, count), to, out);
            }
            Message::Bounced { app, id, count, reason } => {
                self.bar(from, (app, id), *reason);
                self.take_back(from, (app, id), (0, count), None, out);
            }
            Message::Left(app) => self.host_left(from, app, out),
        }
    }

    /// At each beat: drops what has been acknowledged, and goes back to what seems to be lost.
    pub(super) fn tend_links(&mut self, out: &mut Outbox) {
        let mut notes = Vec::new();
        for (&peer, link) in &self.member.books.links {
            let wire = self.member.wires.entry(peer).or_default();
            if wire.acknowledged > link.acknowledged {
                notes.push(Note::Acknowledged(peer, wire.acknowledged));
            }
            if wire.acknowledged < wire.due && wire.acknowledged == wire.progress {
                wire.sent = wire.acknowledged;
            }
            (wire.due, wire.progress) = (wire.sent, wire.acknowledged);
        }
        notes.into_iter().for_each(|note| self.note(note, out));
        self.explain_to_homes();
    }

    /// Ends the links that a fence has cut, and starts those that are missing.
    pub(super) fn follow_members(&mut self, view: &View, out: &mut Outbox) {
        let number = self.local.cx.number();
        let own = view.member_list.numbered(number).map_or(0, |own| own.info.incarnation);
        let session = |peer: u32| {
            let info = &view.member_list.numbered(peer)?.info;
            (!info.lost && peer != number).then_some((own, info.incarnation))
        };
        let links = self.member.books.links.iter();
        let cut = links.filter(|&(&peer, link)| session(peer) != Some(link.session));
        let cut: Vec<_> = cut.map(|(&peer, _)| peer).collect();
        for &peer in &cut {
            self.note(Note::Link(peer, None), out);
            self.member.wires.remove(&peer);
            self.member.placements.retain(|app, _| app.home() != peer);
            for remote_app in self.remote_apps(|home| home == peer) {
                self.local.end_app(remote_app, AppEnd::Killed, out);
            }
        }
        let orphans = if cut.is_empty() { Default::default() } else { self.write_off(&cut, out) };
        for peer in view.member_list.members.iter().map(|member| member.info.number) {
            if session(peer).is_some() && !self.member.books.links.contains_key(&peer) {
                self.note(Note::Link(peer, session(peer)), out);
            }
        }
        // Only now, or a part could go by a new link and be written off with the old one.
        orphans.into_iter().for_each(|(ask, count)| self.rehouse(ask, count, None, out));
    }
}
