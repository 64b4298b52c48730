//! The allocator as a member of a federation.
//!
//! An app has one home, which keeps each of its asks and lends parts to other sub-clusters
//! ([`remote_asks`], [`dealing`]). There the app is a remote app ([`remote_apps`]), and its events go back to be
//! numbered at home. All of it is in the allocator, so that a grant, the message about it and the
//! count of messages read ([`links`]) are stored together or not at all.
//!
//! At each beat it makes a [`report`], and is then shown the others' in a view.

mod admission;
mod dealing;
mod links;
mod maximums;
mod moving;
mod remote_apps;
mod remote_asks;
mod report;
mod shares;
mod status;
mod usage;
mod users;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use usage::Whole;

use super::Allocator;
use super::asks::AskSlot;
use super::partitions::PartitionId;
use crate::model::federation::{Books, Member, Note, SubClusterInfo, View};
use crate::model::record::Fact;
use crate::model::{AppId, AskId, HashMap, Name, QueueId, Time};
use crate::promises::StepKind;
use crate::protocol::{Answer, Outbox, Signal};

/// All that is only for a federation. Outside one it stays as it starts.
#[derive(Clone, Default)]
pub(super) struct State {
    /// The only part that is stored. It changes through [`Allocator::note`].
    pub(super) books: Books,
    view: Option<Arc<View>>,
    /// Its own info in the view before that.
    earlier: Option<Arc<SubClusterInfo>>,
    /// By partition, from its first view on.
    wholes: Vec<Whole>,
    /// Whether the view's time has yet to run out. If not, others may have taken over.
    in_touch: bool,
    /// How many views it has had.
    beats: u64,
    wires: BTreeMap<u32, links::Wire>,
    /// The remote apps that root has been asked to make or move.
    placements: HashMap<AppId, remote_apps::PlacementState>,
    /// Asks that have been found stuck in this pass.
    pub(super) stuck: Vec<AskSlot>,
    move_histories: HashMap<(AppId, AskId), moving::MoveHistory>,
    taken: dealing::Taken,
    /// How many splits it has made, which varies their rounding.
    turns: u64,
    local_quotas: HashMap<(Name, Name), maximums::LocalQuota>,
    /// The place in line of each leaf that waits for a quota large enough for one grant.
    tickets: HashMap<(QueueId, PartitionId), u64>,
    counts: admission::Counts,
    /// Whether the last report with a list of nodes still holds.
    pub(super) roll_reported: bool,
    /// Where the next beat goes on telling homes why their asks wait.
    explained: usize,
}

impl Allocator {
    #[inline]
    pub(super) fn is_member(&self) -> bool {
        self.options.member.is_some()
    }

    #[inline]
    pub(super) fn is_remote(&self, app: AppId) -> bool {
        self.is_member() && app.home() != self.number()
    }

    fn number(&self) -> u32 {
        self.options.sub_cluster
    }

    /// The other sub-clusters that were not lost at its last view.
    fn peers(&self) -> impl Iterator<Item = &Member> {
        let all = self.federation.view.iter().flat_map(|view| view.member_list.present());
        all.filter(|member| member.info.number != self.number())
    }

    /// Puts its name and number on record, unless they are there.
    pub(crate) fn join(&mut self, out: &mut Outbox) {
        let name = self.options.member.clone().filter(|_| self.federation.books.joined.is_none());
        if let Some(name) = name {
            let first = out.records.len();
            self.note(Note::Joined(name, self.number()), out);
            self.audit(StepKind::Message, first, out);
        }
    }

    fn note(&mut self, note: Note, out: &mut Outbox) {
        self.record(out, || Fact::Federation(Box::new(note.clone())));
        self.federation.books.apply(note);
    }

    pub(super) fn signal(&mut self, signal: Signal, out: &mut Outbox) {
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
        let own = view.member_list.numbered(self.number());
        if view.until <= self.now || own.is_none_or(|own| own.info.lost) {
            return;
        }
        let view = Arc::new(view);
        let earlier = self.federation.view.replace(view.clone());
        self.federation.earlier =
            earlier.and_then(|view| Some(view.member_list.numbered(self.number())?.info.clone()));
        self.federation.beats += 1;
        self.federation.taken = Default::default();
        self.set_touch(true, out);
        self.follow_members(&view, out);
        self.recut_maximums(&view);
        self.follow_usage();
        self.recut_app_limits(&view, out);
        self.move_waiting(out);
    }

    /// Remote apps and quotas are on remote ask from the others, so neither gets a grant out of touch.
    fn set_touch(&mut self, in_touch: bool, out: &mut Outbox) {
        if std::mem::replace(&mut self.federation.in_touch, in_touch) != in_touch {
            self.remote_apps(|_| true).into_iter().for_each(|app| self.pause(app, !in_touch, out));
            if !in_touch {
                self.give_up_quotas();
                self.federation.counts.quotas.clear();
            }
        }
    }

    pub(super) fn is_in_touch(&self) -> bool {
        self.federation.in_touch
    }

    /// When its view runs out.
    pub(super) fn federation_deadline(&self) -> Option<Time> {
        self.federation.view.as_ref().filter(|_| self.federation.in_touch).map(|view| view.until)
    }

    /// Comes before a pass makes any grant.
    #[inline]
    pub(super) fn check_touch(&mut self, out: &mut Outbox) {
        if self.federation_deadline().is_some_and(|until| until <= self.now) {
            self.set_touch(false, out);
        }
    }

    /// Comes after a pass has made its grants.
    #[inline]
    pub(super) fn conclude_pass(&mut self, out: &mut Outbox) {
        if self.is_member() {
            self.federation.taken.at_home.clear();
            self.settle_stuck(out);
            self.send_batches(out);
        }
    }

    #[cfg(test)]
    pub(crate) fn leftovers(&self) -> usize {
        let State { books, placements, stuck, move_histories, counts, .. } = &self.federation;
        books.apps.len()
            + placements.len()
            + stuck.len()
            + move_histories.len()
            + counts.remote_apps.len()
    }

    /// The name of a sub-cluster, for a reason.
    fn member_name(&self, number: u32) -> Name {
        let known =
            self.federation.view.as_ref().and_then(|view| view.member_list.numbered(number));
        let own = self.options.member.as_ref().filter(|_| number == self.number());
        let name = own.or(known.map(|member| &member.info.name)).cloned();
        name.unwrap_or_else(|| format!("number {number}").into())
    }
}
