//! Limits on the number of apps: caps, which reject, and limits on running apps, which hold back.

use std::collections::BTreeSet;

use super::Allocator;
use super::apps::AppSlot;
use super::partitions::Lane;
use crate::config::Setting;
use crate::model::federation::Scope;
use crate::model::{AppId, Error, Figures, Name, QueueId, Reason, ReasonCode, Vector, limits};
use crate::policy::bounds::{AppCaps, app_caps};
use crate::protocol::Outbox;

/// How far an app has come towards having its asks served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    /// In no queue, for the length of a move or reload.
    Detached,
    Held(Holder),
    /// Runnable, but its master would pass the master limit.
    Inactive,
    Active,
}

/// Whose limit on running apps holds an app back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Queue(QueueId),
    User,
}

/// A cap on apps, and how many count against it in all sub-clusters.
pub(super) struct Cap {
    pub(super) queue: QueueId,
    pub(super) scope: Scope,
    pub(super) limit: u64,
    pub(super) held: u64,
}

/// A user's apps over all queues.
#[derive(Clone, Default)]
pub(super) struct Runner {
    pub(super) runnable: u64,
    held: Held,
}

/// The apps that one limit holds back: each one's turn and id.
pub(super) type Held = BTreeSet<(AppId, AppId)>;

/// The figures of a limit on a count of apps.
pub(super) fn app_figures(limit: u64, used: u64) -> Figures {
    Figures {
        limit: [("apps", limit)].into(),
        used: [("apps", used)].into(),
        asked: [("apps", 1)].into(),
    }
}

impl Allocator {
    /// Refuses one more app of `user` in `leaf`. `from` is where it is now, if it moves.
    pub(super) fn check_caps(
        &mut self,
        user: &Name,
        leaf: QueueId,
        from: Option<QueueId>,
    ) -> Result<(), Error> {
        Error::within(
            "live apps",
            self.app_slots.len() + usize::from(from.is_none()),
            limits::APPS,
        )?;
        if self.config.divide_max_apps {
            self.refresh_bounds();
        }
        let caps: Vec<_> = self.entered(leaf, from).flat_map(|id| self.caps_in(id, user)).collect();
        let Some(Cap { queue, scope, limit, held }) = caps.iter().find(|cap| cap.held >= cap.limit)
        else {
            return self.check_cap_quotas(caps);
        };
        let path = self.queues[*queue].path.as_str();
        let (holder, setting) = match (scope, self.cap_of(*queue)) {
            (Scope::Live(_), Some((_, Setting::ClusterMaxApps))) => {
                ("the cluster".into(), Setting::ClusterMaxApps)
            }
            (Scope::Live(_), _) => (path.into(), Setting::MaxApps { queue: path }),
            _ => (format!("{user} in {path}"), Setting::MaxApps { queue: path }),
        };
        let text = format!("{holder} is at its cap on apps: {held} of {limit}");
        let reason = Reason { waiting_helps: *limit > 0, ..Reason::wait(ReasonCode::AppCap, text) };
        Err(reason
            .in_queue(path)
            .with_key(self.config.key(setting))
            .with_figures(app_figures(*limit, *held))
            .into())
    }

    fn app_caps(&self, id: QueueId) -> AppCaps {
        let queue = &self.queues[id];
        let fraction = queue.accounts.iter().map(|own| own.bounds.fraction).fold(0.0, f64::max);
        app_caps(&self.config, &queue.settings, queue.leaf, fraction)
    }

    /// The cap on the apps in or below a queue, and the setting that it comes from.
    pub(super) fn cap_of(&self, id: QueueId) -> Option<(u64, Setting<'_>)> {
        let own = self
            .app_caps(id)
            .queue
            .map(|cap| (cap, Setting::MaxApps { queue: &self.queues[id].path }));
        let cluster = self.config.max_apps.filter(|_| id == QueueId::ROOT);
        own.into_iter()
            .chain(cluster.map(|cap| (cap, Setting::ClusterMaxApps)))
            .min_by_key(|own| own.0)
    }

    /// The caps of one queue that an app of `user` counts against.
    fn caps_in(&self, id: QueueId, user: &Name) -> impl Iterator<Item = Cap> + use<> {
        let queue = &self.queues[id];
        let cap = |limit, scope: Scope, here| Cap {
            queue: id,
            limit,
            held: self.count_everywhere(here, || scope.clone()),
            scope,
        };
        let whole = self
            .cap_of(id)
            .map(|(limit, _)| cap(limit, Scope::Live(queue.path.clone()), queue.apps));
        let of_user = self.app_caps(id).per_user.filter(|_| queue.leaf).map(|limit| {
            // As in Hadoop, apps that are held back count for the queue but not for their user.
            let own = queue.users.get(user).map(|&user| &self.users[user]);
            let own = own.map_or(0, |user| (user.apps.len() - user.held.len()) as u64);
            cap(limit, Scope::UserIn(queue.path.clone(), user.clone()), own)
        });
        whole.into_iter().chain(of_user)
    }

    /// The queues that an app enters when it comes to `leaf`.
    fn entered(&self, leaf: QueueId, from: Option<QueueId>) -> impl Iterator<Item = QueueId> {
        let shared =
            move |queue| from.is_some_and(|from| self.lineage(from).any(|above| above == queue));
        self.lineage(leaf).take_while(move |&queue| !shared(queue))
    }

    /// Refuses to move a started app where it would pass a maximum or a limit on running apps.
    pub(super) fn check_move(&mut self, app: AppSlot, to: QueueId) -> Result<(), Error> {
        self.refresh_bounds();
        let state = &self.apps[app];
        for queue in self.entered(to, Some(state.queue)).filter(|_| state.started.is_some()) {
            if self.is_full(Holder::Queue(queue), &state.spec.user) {
                return Err(self.explain_hold(app, Holder::Queue(queue)).into());
            }
            for seat in state.seats.iter().filter(|seat| !seat.used.is_zero()) {
                let account = self.account(queue, seat.partition);
                if !(account.used + seat.used).fits(&self.lasting_max(queue, seat.partition)) {
                    return Err(self
                        .explain_max(queue, Lane::own(seat.partition), &seat.used)
                        .into());
                }
            }
            let held = state.seats.iter().fold(Vector::ZERO, |sum, seat| sum + seat.used);
            if let Some(overall) = self.overall_excess(queue, &held).filter(|_| !held.is_zero()) {
                return Err(self.explain_overall(queue, overall, &held).into());
            }
        }
        Ok(())
    }

    /// A limit on running apps, if it is set, and what counts against it.
    pub(super) fn running_apps(&self, holder: Holder, user: &Name) -> (Option<u64>, u64) {
        let (limit, here) = match holder {
            Holder::Queue(queue) => {
                (self.queues[queue].settings.max_running_apps, self.queues[queue].runnable)
            }
            Holder::User => (
                self.config
                    .users_max_running_apps
                    .get(user)
                    .copied()
                    .or(self.config.user_max_running_apps),
                self.runners.get(user).map_or(0, |runner| runner.runnable),
            ),
        };
        (limit, self.running_everywhere(holder, user, here))
    }

    fn is_full(&self, holder: Holder, user: &Name) -> bool {
        let (limit, running) = self.running_apps(holder, user);
        limit.is_some_and(|limit| running >= limit)
    }

    fn holders(&self, leaf: QueueId) -> impl Iterator<Item = Holder> {
        [Holder::User].into_iter().chain(self.lineage(leaf).map(Holder::Queue))
    }

    /// The limit that would hold an app back. One that is reached says more than a quota of one.
    pub(super) fn holder_of(&self, app: AppSlot) -> Option<Holder> {
        let (leaf, user) = (self.apps[app].queue, &self.apps[app].spec.user);
        let full = self.holders(leaf).find(|&holder| self.is_full(holder, user));
        full.or_else(|| self.holders(leaf).find(|&holder| self.fills_quota(holder, user)))
    }

    fn held_by(&mut self, holder: Holder, user: &Name) -> &mut Held {
        match holder {
            Holder::Queue(queue) => &mut self.queues[queue].held,
            Holder::User => &mut self.runners.entry(user.clone()).or_default().held,
        }
    }

    /// Makes an app runnable, or holds it back. One that has started is never held.
    pub(super) fn admit(&mut self, app: AppSlot, out: &mut Outbox) {
        let state = &self.apps[app];
        let (id, user) = ((state.turn, state.id), state.spec.user.clone());
        if let Some(holder) = self.holder_of(app).filter(|_| state.started.is_none()) {
            self.held_by(holder, &user).insert(id);
            self.set_admission(app, Admission::Held(holder));
            self.reroute_app(app, out);
        } else {
            self.count_runnable(app, 1);
            self.activate(app, out);
        }
    }

    pub(super) fn revoke_admission(&mut self, app: AppSlot) {
        let state = &self.apps[app];
        let (id, user) = ((state.turn, state.id), state.spec.user.clone());
        match self.apps[app].admission {
            Admission::Detached => {}
            Admission::Held(holder) => drop(self.held_by(holder, &user).remove(&id)),
            Admission::Inactive | Admission::Active => {
                self.deactivate(app);
                self.count_runnable(app, -1);
            }
        }
        self.set_admission(app, Admission::Detached);
        if self
            .runners
            .get(&user)
            .is_some_and(|runner| runner.runnable == 0 && runner.held.is_empty())
        {
            self.runners.remove(&user);
        }
    }

    fn count_runnable(&mut self, app: AppSlot, change: i64) {
        self.count_in_federation(app, change);
        let runner = self.runners.entry(self.apps[app].spec.user.clone()).or_default();
        runner.runnable = runner.runnable.strict_add_signed(change);
        let mut next = Some(self.apps[app].queue);
        while let Some(queue) = next {
            let queue = &mut self.queues[queue];
            let was_active = queue.runnable > 0;
            queue.runnable = queue.runnable.strict_add_signed(change);
            next = queue.parent;
            if was_active != (queue.runnable > 0) {
                self.stale.shares.extend(next);
            }
        }
    }

    /// Admits, oldest first, the apps that waited for one of `user` to leave `leaf`.
    pub(super) fn admit_held(&mut self, leaf: QueueId, user: &Name, out: &mut Outbox) {
        loop {
            let oldest = |holder| match holder {
                Holder::Queue(queue) => self.queues[queue].held.first(),
                Holder::User => self.runners.get(user)?.held.first(),
            };
            let open = self.holders(leaf).filter_map(|holder| Some((*oldest(holder)?, holder)));
            let open = open.filter(|&(_, holder)| !self.fills_quota(holder, user));
            let next =
                open.filter(|&(_, holder)| !self.is_full(holder, user)).min_by_key(|&(id, _)| id);
            let Some(((_, id), _)) = next else { return };
            self.readmit(self.app_slots[&id], out);
        }
    }

    /// Gives a held app its turn. Its user's highest priority in the leaf takes that, in exchange for its own.
    pub(super) fn readmit(&mut self, app: AppSlot, out: &mut Outbox) {
        let best = self.users[self.apps[app].user].held.first().map(|(_, id)| self.app_slots[id]);
        let best = best
            .filter(|_| !self.config.hadoop_rules && self.holder_of(app).is_none())
            .unwrap_or(app);
        self.revoke_admission(best);
        if let Admission::Held(holder) = self.apps[app].admission {
            let (later, state) = (self.apps[best].turn, &mut self.apps[app]);
            let (turn, id) = (std::mem::replace(&mut state.turn, later), state.id);
            let user = state.spec.user.clone();
            self.apps[best].turn = turn;
            let held = self.held_by(holder, &user);
            held.remove(&(turn, id));
            held.insert((later, id));
        }
        self.admit(best, out);
    }
}
