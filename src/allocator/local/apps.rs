//! Apps: their arrival, their place in a queue, their events and their end.

use super::Local;
use crate::allocator::apps::{AppPartition, AppState};
use crate::allocator::change::Change;
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::AppSlot;
use crate::model::record::{Fact, SavedApp};
use crate::model::{AppEnd, AppId, AppStage, AskId, EndCause, Error, EventKind, QueueId, Vector};
use crate::policy::Ordering;
use crate::protocol::{AskMode, NewApp, Outbox, ToHost, ToQueue};

impl Local {
    pub(crate) fn add_app(&mut self, new: NewApp, out: &mut Outbox) {
        let (id, queue, master, stage) = (new.id, new.queue, new.app.master_ask(), new.stage);
        if !self.cx.is_remote(id) {
            let outcome = match stage {
                AppStage::Placed => self.check_caps(&new.app.user, queue, None).map_err(Box::new),
                AppStage::Accepted | AppStage::Started => Ok(()),
            };
            let refused = outcome.is_err();
            out.queues.push((queue, ToQueue::Decided { app: id, outcome }));
            if refused {
                return;
            }
        }
        let app = self.insert_app(new);
        if stage == AppStage::Started {
            self.cluster.apps.start(app, self.cluster.cx.now);
        }
        self.record_app(app, out);
        // A remote app's master runs at its home.
        if let Some(ask) = master.filter(|_| !self.cx.is_remote(id)) {
            self.open_ask(app, AskId::MASTER, Box::new(ask), AskMode::Total, out);
        }
        self.attach(app, out);
        self.warnings.note_app(&self.cluster, id);
    }

    /// Adds an app that is not yet in its queue.
    pub(super) fn insert_app(&mut self, new: NewApp) -> AppSlot {
        let paused = self.cx.is_remote(new.id) && !self.queues.is_in_touch();
        let slot = self.cluster.apps.insert(new, paused);
        self.waiting.reset_app(slot);
        slot
    }

    /// Puts an app in its queue, with all that it holds and asks for.
    pub(super) fn attach(&mut self, app: AppSlot, out: &mut Outbox) {
        self.enter_queue(app);
        self.admit(app, out);
    }

    pub(super) fn enter_queue(&mut self, slot: AppSlot) {
        let Cluster { apps, queues, .. } = &mut self.cluster;
        let app = &apps[slot];
        let (user, urgent) = queues.join_user(app.queue, &app.spec.user, slot, app.priority);
        apps.set_user(slot, user, queues[app.queue].settings.user_limit.is_some(), urgent);
        self.join_group(slot);
        self.count_app(slot, 1);
    }

    /// Groups the apps of a user whose new app is the first to differ in priority.
    fn join_group(&mut self, slot: AppSlot) {
        let (app, user) = (&self.apps[slot], &self.users()[self.apps[slot].user]);
        let leaf = &self.queues[app.queue];
        let Some(other) =
            user.apps.iter().find(|&&other| other != slot).map(|&other| &self.apps[other])
        else {
            return;
        };
        let fair = leaf.timed && matches!(leaf.ordering, Ordering::Memory | Ordering::Dominant);
        let joining = match other.grouped {
            true => vec![slot],
            false if fair && other.priority != app.priority => user.apps.iter().copied().collect(),
            false => return,
        };
        for app in joining {
            self.waiting.restart_standings(&self.cluster, app);
            self.cluster.apps.set_grouped(app, true);
        }
    }

    /// Takes an app out of its queue. It keeps its containers, asks and reservations.
    pub(super) fn detach(&mut self, app: AppSlot) {
        self.apps.asks_of(app).into_iter().for_each(|ask| self.withdraw(ask));
        self.waiting.publish_app(&self.cluster, app);
        if self.apps[app].grouped {
            self.cluster.apps.set_grouped(app, false);
            self.waiting.leave_group(&self.cluster, app);
        }
        self.revoke_admission(app);
        self.count_app(app, -1);
        self.apply(|cluster| cluster.queues.leave_user(cluster.apps[app].user, app));
    }

    /// Adds an app and what it holds to its queues, or with `-1` takes them out.
    fn count_app(&mut self, app: AppSlot, sign: i64) {
        let AppState { queue, user, .. } = self.apps[app];
        let signed = |amount: Vector| Vector::from_fn(|at| sign * amount[at]);
        for at in 0..self.apps[app].app_partitions.len() {
            let AppPartition { partition, used, master, reserved, .. } =
                self.apps[app].app_partitions[at];
            self.wake(Change::AppMoved);
            self.apply(|cluster| {
                cluster.queues.count_reserved(queue, partition, &signed(reserved))
            });
            self.apply(|cluster| cluster.queues.count_masters(user, partition, &signed(master)));
            self.charge_queues(app, partition, &signed(used), sign < 0);
        }
        self.cluster.queues.count_app(queue, sign);
    }

    /// True unless the app was in that queue already.
    pub(crate) fn move_app(
        &mut self,
        id: AppId,
        to: QueueId,
        out: &mut Outbox,
    ) -> Result<bool, Error> {
        let app = self.apps.live(id).ok_or(Error::UnknownApp(id))?;
        let (from, user) = (self.apps[app].queue, self.apps[app].spec.user.clone());
        if from == to {
            return Ok(false);
        }
        if !self.cx.is_remote(id) {
            self.check_caps(&user, to, Some(from))?;
            self.refresh_bounds();
            self.check_move(app, to)?;
        }
        self.spare_distant_around(app, out);
        self.detach(app);
        self.cluster.apps.set_queue(app, to);
        self.waiting.restart_standings(&self.cluster, app);
        self.record_app(app, out);
        self.tell(app, EventKind::Moved { queue: self.queues[to].path.to_string() }, out);
        self.attach(app, out);
        self.admit_held(from, &user, out);
        self.warnings.note_app(&self.cluster, id);
        Ok(true)
    }

    pub(crate) fn set_priority(&mut self, id: AppId, priority: i32, out: &mut Outbox) {
        let changes = |&app: &AppSlot| self.apps[app].priority != priority;
        let Some(app) = self.apps.live(id).filter(changes) else { return };
        let (leaf, user) = (self.apps[app].queue, self.apps[app].spec.user.clone());
        self.detach(app);
        self.cluster.apps.set_priority(app, priority);
        self.record_app(app, out);
        self.attach(app, out);
        self.admit_held(leaf, &user, out);
    }

    pub(crate) fn pause(&mut self, id: AppId, paused: bool, out: &mut Outbox) {
        if let Some(app) = self.apps.live(id).filter(|&app| self.apps[app].paused != paused) {
            self.cluster.apps.set_paused(app, paused);
            self.review_app(app, out);
        }
    }

    pub(super) fn start_app(&mut self, app: AppSlot, out: &mut Outbox) {
        self.cluster.apps.start(app, self.cluster.cx.now);
        self.record_app(app, out);
        self.tell(app, EventKind::Started, out);
    }

    pub(crate) fn end_app(&mut self, id: AppId, end: AppEnd, out: &mut Outbox) {
        let Some(app) = self.apps.live(id) else { return };
        self.cluster.apps.end(app, end);
        self.end_silence(app);
        self.review_app(app, out);
        let containers = self.containers().listed(&self.apps[app].container_list);
        if containers.is_empty() && !self.apps[app].has_holders {
            return self.finish_if_empty(app, out);
        }
        self.record_app(app, out);
        containers.into_iter().for_each(|container| self.stop(container, EndCause::AppEnded, out));
    }

    /// Notes whether another sub-cluster may still have any of an app. The app may then finish.
    pub(crate) fn set_has_holders(&mut self, app: AppSlot, has_holders: bool, out: &mut Outbox) {
        self.cluster.apps.set_has_holders(app, has_holders);
        self.finish_if_empty(app, out);
    }

    /// Removes an ending app once its last container has ended, in every sub-cluster.
    pub(super) fn finish_if_empty(&mut self, slot: AppSlot, out: &mut Outbox) {
        let app = &self.apps[slot];
        let Some(end) = app.ending.filter(|_| app.container_list.live == 0 && !app.has_holders)
        else {
            return;
        };
        self.detach(slot);
        self.apps.asks_of(slot).into_iter().for_each(|ask| self.discard_ask(ask));
        self.tell(slot, EventKind::Finished(end), out);
        let app = self.cluster.apps.remove(slot);
        self.waiting.reset_app(slot);
        self.admit_held(app.queue, &app.spec.user, out);
    }

    /// Sends an app its next event.
    pub(crate) fn tell(&mut self, app: AppSlot, kind: EventKind, out: &mut Outbox) {
        self.tell_inline(app, kind, out);
    }

    /// The same, for a grant. Passing its event through memory stalls the processor.
    #[inline(always)]
    pub(super) fn tell_inline(&mut self, app: AppSlot, kind: EventKind, out: &mut Outbox) {
        let (queue, event) = self.cluster.apps.next_event(app, kind);
        self.cx.record(out, || Fact::Event(event.clone()));
        if self.cx.is_remote(event.app)
            || self.cx.is_member() && matches!(event.kind, EventKind::Finished(_))
        {
            self.relayed.push((event.app, event.kind.clone()));
        } else if let EventKind::Notice { container, .. } | EventKind::Spared { container } =
            event.kind
            && let Some(slot) = self.containers().find(container)
        {
            let ask = self.asks()[self.containers()[slot].ask].id;
            out.host.push(ToHost::AskOfNotice { app: event.app, number: event.number, ask });
        }
        out.queues.push((queue, ToQueue::Event(event)));
    }

    fn record_app(&self, app: AppSlot, out: &mut Outbox) {
        let AppState { id, queue, submitted, started, ending, ref spec, .. } = self.apps[app];
        let queue = self.queues[queue].path.clone();
        self.cx.record(out, || {
            Fact::App(
                id,
                Box::new(SavedApp { app: (**spec).clone(), queue, submitted, started, ending }),
            )
        });
    }
}
