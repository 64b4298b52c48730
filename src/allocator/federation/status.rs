//! Makes an app's status that of the whole federation, and has each reason name its sub-cluster.

use crate::allocator::Allocator;
use crate::allocator::asks::AskSlot;
use crate::allocator::partitions::Lane;
use crate::config::Setting;
use crate::model::status::{AppStatus, WaitingAsk};
use crate::model::{QueueId, Reason, ReasonCode, SubClusterState, Vector};

impl Allocator {
    pub(in crate::allocator) fn locate(&self, reason: Reason, member: u32) -> Reason {
        if !self.is_member() {
            return reason;
        }
        Reason {
            text: format!("in sub-cluster {}: {}", self.member_name(member), reason.text),
            ..reason
        }
    }

    /// A reason that this sub-cluster itself gives.
    pub(in crate::allocator) fn own_reason(&self, reason: Reason) -> Reason {
        self.locate(reason, self.number())
    }

    /// Why a queue's quota of its plain maximum has no room for what could run in a lane otherwise.
    pub(in crate::allocator) fn explain_overall_quota(
        &self,
        id: QueueId,
        lane: Lane,
        asked: &Vector,
    ) -> Option<Reason> {
        let all = self.queues[id].overall.as_ref()?;
        if (all.used + *asked).fits(&all.quota) || !asked.fits(&self.lasting_max_in(id, lane)) {
            return None;
        }
        let (queue, whole) =
            (self.queues[id].path.as_str(), self.figures(&all.max, &all.used, asked));
        let figures = self.figures(&all.quota, &all.used, asked);
        let text = format!(
            "{queue} holds {} on all nodes here, and its quota of its maximum of {} is {}, which leaves no room for {}{}",
            figures.used,
            whole.limit,
            figures.limit,
            figures.asked,
            self.out_of_touch()
        );
        let key = self.config.key(Setting::Max { queue, label: "" });
        Some(
            Reason::wait(ReasonCode::QueueMax, text)
                .in_queue(queue)
                .with_key(key)
                .with_figures(figures),
        )
    }

    /// Adds what an app holds and waits for elsewhere to what it has here.
    pub(in crate::allocator) fn add_federation(&self, status: &mut AppStatus) {
        if !self.is_member() {
            return;
        }
        let app = &self.apps[self.app_slots[&status.id]];
        status.home = Some(self.member_name(app.id.home()).into());
        for own in &mut status.waiting {
            own.reason = self.reason_at_home(app.asks[&own.id], own.reason.clone());
            own.sub_cluster = Some(self.member_name(self.number()).into());
        }
        let remote_parts = self.federation.books.apps.get(&app.id);
        for (&id, remote_ask) in
            remote_parts.into_iter().flat_map(|remote_parts| &remote_parts.remote_asks)
        {
            let (slot, mut surplus) = (app.asks[&id], remote_ask.surplus);
            let size = &self.asks[slot].spec.size;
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
                    pending,
                    reason: self.reason_abroad(slot, part.holder),
                    sub_cluster: Some(self.member_name(part.holder).into()),
                }));
            }
        }
        status.waiting.sort_by_key(|own| self.asks[app.asks[&own.id]].key());
        status.reason = match status.reason.take() {
            Some(held) if status.started.is_none() => Some(self.own_reason(held)),
            _ => status.waiting.first().map(|own| own.reason.clone()),
        };
    }

    /// The holder's own word if it has sent any, or else what its last report shows.
    fn reason_abroad(&self, slot: AskSlot, holder: u32) -> Reason {
        let member =
            self.federation.view.as_ref().and_then(|view| view.member_list.numbered(holder));
        let move_history = self.federation.move_histories.get(&self.name_of(slot));
        let heard = move_history
            .and_then(|move_history| move_history.reasons.iter().find(|own| own.0 == holder));
        let size = &self.asks[slot].spec.size;
        let reason = match (member.filter(|_| self.is_in_touch()), heard) {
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
                if rooms.iter().any(|room| self.config.places(size, &room.spot) > 0) {
                    Reason::wait(ReasonCode::SubCluster, "it has been asked, and has yet to answer")
                } else {
                    Reason::wait(ReasonCode::NoRoom, format!("no node has {size} free"))
                }
            }
        };
        self.locate(reason, holder)
    }
}
