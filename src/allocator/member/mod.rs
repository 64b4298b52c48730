//! The allocator as a member of a federation.
//!
//! An app has one home, which keeps each of its asks and forwards parts to other sub-clusters
//! ([`remote_asks`], [`splitting`]). There it is a [remote app](remote_apps), and its events go back to be
//! numbered at home. The member shares the allocator's outbox, so a grant, the message about it and the
//! count of messages read ([`links`]) are stored together or not at all.
//!
//! At each heartbeat it makes a [`report`], and is then shown the others' in a view.

mod admission;
mod deadlock;
mod links;
mod maximums;
mod moving;
mod remote_apps;
mod remote_asks;
mod report;
mod splitting;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use deadlock::Search;
use links::LinkState;
use maximums::LocalQuota;
use moving::MoveHistory;
use remote_apps::PlacementState;
use splitting::Taken;

use super::ids::PartitionId;
use super::local::Local;
use super::queues::FederatedUpdate;
use crate::model::federation::{Books, Note, Peer, View};
use crate::model::record::Fact;
use crate::model::{AppId, AskId, HashMap, Name, QueueId, Time};
use crate::protocol::{Answer, Outbox, Signal};

/// What only a member of a federation keeps.
#[derive(Clone, Default)]
pub(crate) struct Member {
    /// The only part that is stored. It changes through [`SubCluster::note`].
    books: Books,
    /// How many views it has had.
    heartbeats: u64,
    link_states: BTreeMap<u32, LinkState>,
    /// The remote apps that root has been asked to make or move.
    placements: HashMap<AppId, PlacementState>,
    move_histories: HashMap<(AppId, AskId), MoveHistory>,
    taken: Taken,
    /// How many splits it has made, which varies their rounding.
    turns: u64,
    local_quotas: HashMap<(Name, Name), LocalQuota>,
    /// The turn of each leaf that waits for a quota large enough for one grant.
    tickets: HashMap<(QueueId, PartitionId), u64>,
    deadlock: Search,
    /// The version of the nodes that it last listed in a report.
    listed_nodes: Option<u64>,
    /// Where the next heartbeat goes on telling homes why their asks wait.
    explained: usize,
}

/// A member at work on its allocator.
pub(crate) struct SubCluster<'a> {
    member: &'a mut Member,
    local: &'a mut Local,
}

impl Member {
    pub(crate) fn with<'a>(&'a mut self, local: &'a mut Local) -> SubCluster<'a> {
        SubCluster { member: self, local }
    }

    /// When its view runs out.
    pub(crate) fn deadline(local: &Local) -> Option<Time> {
        local.queues.view().filter(|_| local.queues.is_in_touch()).map(|view| view.until)
    }

    #[cfg(test)]
    pub(crate) fn leftovers(&self, local: &Local) -> usize {
        let Self { books, placements, move_histories, .. } = self;
        books.apps.len()
            + placements.len()
            + move_histories.len()
            + usize::from(local.has_unschedulable())
            + local.queues.remote_counts()
    }

    /// What it may use of each maximum at `now`, by the queue's path and the label.
    #[cfg(test)]
    pub(crate) fn quotas(
        &self,
        local: &Local,
        now: Time,
    ) -> impl Iterator<Item = (&(Name, Name), &crate::model::Resources)> + use<'_> {
        let holds = Self::deadline(local).is_some_and(|until| now < until);
        self.local_quotas.iter().filter(move |_| holds).map(|(key, part)| (key, &part.quota))
    }
}

impl SubCluster<'_> {
    /// The other sub-clusters that were not lost at its last view.
    fn peers(&self) -> impl Iterator<Item = &Peer> {
        let all = self.local.queues.view().into_iter().flat_map(|view| view.member_list.present());
        all.filter(|member| member.info.number != self.local.cx.number())
    }

    /// Puts its name and number on record, unless they are there.
    pub(crate) fn join(&mut self, out: &mut Outbox) {
        if let Some(name) =
            self.local.cx.options.member.clone().filter(|_| self.member.books.joined.is_none())
        {
            self.note(Note::Joined(name, self.local.cx.number()), out);
        }
    }

    /// Takes up the stored state of a restored allocator.
    pub(crate) fn restore(&mut self, books: &Books, out: &mut Outbox) {
        self.member.books = books.clone();
        for (&id, parts) in BTreeMap::from_iter(&books.apps) {
            if let Some(app) = self.local.apps.find(id).filter(|_| !parts.hosts.is_empty()) {
                self.local.set_has_holders(app, true, out);
            }
        }
        self.local.asks().slots().into_iter().for_each(|ask| self.note_remote_part(ask, out));
    }

    fn note(&mut self, note: Note, out: &mut Outbox) {
        self.relay(out);
        self.local.cx.record(out, || Fact::Federation(Box::new(note.clone())));
        self.member.books.apply(note);
    }

    /// Acts on the events that the allocator has made since the last call. It comes before any note, so
    /// that each link carries all in the order in which it happened.
    pub(crate) fn relay(&mut self, out: &mut Outbox) {
        for (app, event) in self.local.take_relayed() {
            if self.local.cx.is_remote(app) {
                self.tell_home(app, event, out);
            } else {
                self.member.books.apps.remove(&app);
            }
        }
    }

    pub(crate) fn signal(&mut self, signal: Signal, out: &mut Outbox) {
        match signal {
            Signal::Beat(call) => {
                self.tend_links(out);
                out.reply(call, Ok(Answer::Report(Box::new(self.report()))));
            }
            Signal::View(view) => self.take_view(view, out),
            Signal::MessageBatch(batch) => self.take_batch(batch, out),
            Signal::Unplaced(app, refusal) => self.remote_app_placed(app, Some(refusal), out),
        }
    }

    fn take_view(&mut self, view: View, out: &mut Outbox) {
        let listed = view.member_list.numbered(self.local.cx.number());
        if view.until <= self.local.cx.now || listed.is_none_or(|member| member.info.lost) {
            return;
        }
        let view = Arc::new(view);
        self.local.update_federated(FederatedUpdate::View(view.clone()));
        self.member.heartbeats += 1;
        self.member.taken = Default::default();
        self.set_touch(true, out);
        self.follow_members(&view, out);
        self.recut_maximums(&view);
        self.local.update_federated(FederatedUpdate::Usage);
        self.local.refresh_bounds();
        self.recut_app_limits(&view, out);
        self.move_waiting(out);
        self.follow_deadlocks(out);
    }

    /// Remote apps and quotas depend on the others, so neither gets a grant out of touch.
    fn set_touch(&mut self, in_touch: bool, out: &mut Outbox) {
        if self.local.queues.is_in_touch() != in_touch {
            self.local.update_federated(FederatedUpdate::InTouch(in_touch));
            self.remote_apps(|_| true)
                .into_iter()
                .for_each(|app| self.local.pause(app, !in_touch, out));
            if !in_touch {
                self.member.local_quotas.clear();
                self.apply_quotas();
            }
        }
    }

    /// Comes before a pass makes any grant.
    pub(crate) fn begin_pass(&mut self, out: &mut Outbox) {
        if Member::deadline(self.local).is_some_and(|until| until <= self.local.cx.now) {
            self.set_touch(false, out);
        }
        if self.local.is_search_due() {
            self.search_for_deadlock(out);
        }
    }

    /// Comes after a pass has made its grants.
    pub(crate) fn end_pass(&mut self, out: &mut Outbox) {
        self.member.taken.at_home.clear();
        self.settle_unschedulable(out);
        self.relay(out);
        self.send_batches(out);
    }

    /// The name of a sub-cluster, for a reason.
    fn member_name(&self, number: u32) -> Name {
        let known = self.local.queues.view().and_then(|view| view.member_list.numbered(number));
        let here =
            self.local.cx.options.member.as_ref().filter(|_| number == self.local.cx.number());
        let name = here.or(known.map(|member| &member.info.name)).cloned();
        name.unwrap_or_else(|| format!("number {number}").into())
    }
}
