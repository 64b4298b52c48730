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
pub(super) struct LinkState {
    sent: u64,
    /// What had been sent at the last heartbeat. If any of it is unanswered at the next, it goes again.
    due: u64,
    acknowledged: u64,
    /// What had been acknowledged at the last heartbeat.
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
            self.member.link_states.entry(to).or_default().reasons.push(reason);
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
            let link_state = state.link_states.entry(to).or_default();
            link_state.acknowledged = link_state.acknowledged.max(link.acknowledged);
            link_state.sent = link_state.sent.max(link_state.acknowledged);
            let end = (link.acknowledged + link.outgoing.len() as u64)
                .min(link_state.acknowledged + WINDOW);
            while link_state.sent < end || link_state.owes_receipt || !link_state.reasons.is_empty()
            {
                let at = |count: u64| (count - link.acknowledged) as usize;
                let mut bytes = 0;
                let unsent = link.outgoing.range(at(link_state.sent)..at(end.max(link_state.sent)));
                let fits = |message: &&Message| {
                    let before = bytes;
                    bytes += message.weight();
                    before == 0 || bytes <= BATCH_BYTES
                };
                let batch = MessageBatch {
                    from,
                    to,
                    session: link.session,
                    after: link_state.sent,
                    messages: unsent.take_while(fits).cloned().collect(),
                    received: link.received,
                    reasons: std::mem::take(&mut link_state.reasons),
                };
                link_state.sent += batch.messages.len() as u64;
                link_state.owes_receipt = false;
                out.host.push(ToHost::MessageBatch(member.info.clone(), Box::new(batch)));
            }
        }
    }

    pub(super) fn take_batch(&mut self, batch: MessageBatch, out: &mut Outbox) {
        let MessageBatch { from, to, session, after, messages, received, reasons } = batch;
        let link = self.member.books.links.get(&from);
        let current =
            |stored: Session| to == self.local.cx.number() && stored == (session.1, session.0);
        let Some(link) = link.filter(|link| current(link.session)) else { return };
        let link_state = self.member.link_states.entry(from).or_default();
        let written = link.acknowledged + link.outgoing.len() as u64;
        link_state.acknowledged = link_state.acknowledged.max(received.min(written));
        link_state.owes_receipt |= !messages.is_empty();
        // After a gap nothing is taken, and the sender goes back to it.
        if let Some(known) = (link.received + link_state.inbox.len() as u64).checked_sub(after) {
            let news: Vec<_> = messages.into_iter().skip(known as usize).collect();
            news.iter().for_each(|message| self.announce_remote_app(message, out));
            self.member.link_states.entry(from).or_default().inbox.extend(news);
            self.read_inbox(from, out);
        }
        reasons.into_iter().for_each(|(app, id, reason)| self.hear_reason(from, (app, id), reason));
    }

    /// Acts on a link's messages, up to one that must wait for root.
    pub(super) fn read_inbox(&mut self, from: u32, out: &mut Outbox) {
        let Some(link_state) = self.member.link_states.get_mut(&from) else { return };
        let (mut inbox, mut count) = (std::mem::take(&mut link_state.inbox), 0);
        while inbox.front().is_some_and(|next| self.is_remote_app_settled(next, out))
            && let Some(message) = inbox.pop_front()
        {
            count += 1;
            self.read_message(from, message, out);
        }
        let link_state = self.member.link_states.entry(from).or_default();
        (link_state.inbox, link_state.owes_receipt) = (inbox, link_state.owes_receipt || count > 0);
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
            Message::Left(app) => self.holder_left(from, app, out),
        }
    }

    /// At each heartbeat: drops what has been acknowledged, and goes back to what seems to be lost.
    pub(super) fn tend_links(&mut self, out: &mut Outbox) {
        let mut notes = Vec::new();
        for (&peer, link) in &self.member.books.links {
            let link_state = self.member.link_states.entry(peer).or_default();
            if link_state.acknowledged > link.acknowledged {
                notes.push(Note::Acknowledged(peer, link_state.acknowledged));
            }
            if link_state.acknowledged < link_state.due
                && link_state.acknowledged == link_state.progress
            {
                link_state.sent = link_state.acknowledged;
            }
            (link_state.due, link_state.progress) = (link_state.sent, link_state.acknowledged);
        }
        notes.into_iter().for_each(|note| self.note(note, out));
        self.explain_to_homes();
    }

    /// Ends the links that a fence has cut, and starts those that are missing.
    pub(super) fn follow_members(&mut self, view: &View, out: &mut Outbox) {
        let number = self.local.cx.number();
        let incarnation =
            view.member_list.numbered(number).map_or(0, |member| member.info.incarnation);
        let session = |peer: u32| {
            let info = &view.member_list.numbered(peer)?.info;
            (!info.lost && peer != number).then_some((incarnation, info.incarnation))
        };
        let links = self.member.books.links.iter();
        let cut = links.filter(|&(&peer, link)| session(peer) != Some(link.session));
        let cut: Vec<_> = cut.map(|(&peer, _)| peer).collect();
        for &peer in &cut {
            self.note(Note::Link(peer, None), out);
            self.member.link_states.remove(&peer);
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
        orphans.into_iter().for_each(|(ask, count)| self.reassign(ask, count, None, out));
    }
}
