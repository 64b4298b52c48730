//! Makes an app's status that of the whole federation, and has each reason name its sub-cluster.

use super::SubCluster;
use crate::allocator::cluster::located;
use crate::allocator::ids::AskSlot;
use crate::model::status::{AppStatus, WaitingAsk};
use crate::model::{Reason, ReasonCode, SubClusterState};

impl SubCluster<'_> {
    /// Adds what an app holds and waits for elsewhere to what it has here.
    pub(crate) fn add_federation(&self, status: &mut AppStatus) {
        let Some(app) = self.local.apps.find(status.id).map(|app| &self.local.apps[app]) else {
            return;
        };
        status.home = Some(self.member_name(app.id.home()).into());
        for ask in &mut status.waiting {
            ask.reason = self.reason_at_home(app.asks[&ask.id], ask.reason.clone());
            ask.sub_cluster = Some(self.member_name(self.local.cx.number()).into());
        }
        let remote_parts = self.member.books.apps.get(&app.id);
        for (&id, remote_ask) in
            remote_parts.into_iter().flat_map(|remote_parts| &remote_parts.remote_asks)
        {
            let (slot, mut surplus) = (app.asks[&id], remote_ask.surplus);
            let size = &self.local.asks()[slot].spec.size;
            status.running += remote_ask.running;
            status.used.add(size, remote_ask.running);
            for part in remote_ask.parts.iter().filter(|_| app.ending.is_none()) {
                let unwanted = surplus.min(part.pending - part.movable());
                surplus -= unwanted;
                let pending = part.pending - unwanted;
                status.pending = status.pending.saturating_add(pending);
                status.waiting.extend((pending > 0).then(|| WaitingAsk {
                    id,
                    size: size.clone(),
                    label: self.local.expression_of(slot).label.to_string(),
                    pending,
                    reason: self.reason_at_holder(slot, part.holder),
                    sub_cluster: Some(self.member_name(part.holder).into()),
                }));
            }
        }
        status.waiting.sort_by_key(|ask| self.local.asks()[app.asks[&ask.id]].key());
        status.reason = match status.reason.take() {
            Some(held) if status.started.is_none() => Some(self.local.own_reason(held)),
            _ => status.waiting.first().map(|ask| ask.reason.clone()),
        };
    }

    /// Why an ask waits: for the reason that it has `here`, or else in the first holder of a part.
    pub(crate) fn ask_reason(&self, slot: AskSlot, here: Option<Reason>) -> Option<Reason> {
        here.map(|here| self.reason_at_home(slot, here)).or_else(|| {
            let (app, ask) = self.name_of(slot);
            let parts = &self.member.books.apps.get(&app)?.remote_asks.get(&ask)?.parts;
            Some(self.reason_at_holder(slot, parts.iter().find(|part| part.pending > 0)?.holder))
        })
    }

    /// The holder's own word if it has sent any, or else what its last report shows.
    fn reason_at_holder(&self, slot: AskSlot, holder: u32) -> Reason {
        let member = self.local.queues.view().and_then(|view| view.member_list.numbered(holder));
        let move_history = self.member.move_histories.get(&self.name_of(slot));
        let heard = move_history
            .and_then(|move_history| move_history.reasons.iter().find(|heard| heard.0 == holder));
        let size = &self.local.asks()[slot].spec.size;
        let reason = match (member.filter(|_| self.local.queues.is_in_touch()), heard) {
            (None, _) => {
                let text =
                    "the app's home cannot reach the state store, so it has no news from there";
                Reason::wait(ReasonCode::SubCluster, text)
            }
            (Some(member), _) if member.state != SubClusterState::Running => {
                let text = format!(
                    "it is silent; what waits there moves once it is fenced, after {:?} of silence",
                    member.info.lost_after
                );
                Reason::wait(ReasonCode::SubCluster, text)
            }
            (_, Some((_, reason))) => return reason.clone(),
            (Some(member), None) => {
                let rooms = &member.info.report.rooms;
                if rooms.iter().any(|room| self.local.cx.config.places(size, &room.spot) > 0) {
                    Reason::wait(ReasonCode::SubCluster, "it has been asked, and has yet to answer")
                } else {
                    Reason::wait(ReasonCode::NoRoom, format!("no node has {size} free"))
                }
            }
        };
        self.locate(reason, holder)
    }
}
impl SubCluster<'_> {
    /// Has a reason name the sub-cluster with this number.
    pub(super) fn locate(&self, reason: Reason, member: u32) -> Reason {
        located(reason, &self.member_name(member))
    }
}
