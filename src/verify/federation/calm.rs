//! What must hold once the faults stop: the members agree with the apps, all that can run does, and
//! nothing is left over.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::fleet::{Fleet, Member, NAMES, Troubles};
use super::maximums::figure_guarantee;
use super::site::BEAT;
use crate::config::{Config, Queue};
use crate::model::record::Saved;
use crate::model::status::AppStatus;
use crate::model::{App, AppId, Ask, AskId, EventKind, Node, NodeState, Resources, Time};
use crate::scheduler::Scheduler;

/// More than a fence takes, and than the longest pause between moves of an ask.
const PATIENCE: u32 = 150;
/// Beats with no grant after which the apps that are in the way are ended.
const IDLE_BEATS: u32 = 5;

impl Fleet {
    /// Stops the faults, waits until every message has been read, and compares the books.
    pub(super) fn lull(&mut self) {
        self.mishaps = None;
        self.members.iter_mut().for_each(|member| member.troubles = Troubles::default());
        for _ in 0..PATIENCE * 4 {
            self.tick();
            if self.members.iter().all(|member| self.is_heard(member)) {
                self.tenants.apps.keys().copied().collect::<Vec<_>>().into_iter().for_each(|app| {
                    self.check_app(app);
                });
                return self.check_remote_apps();
            }
        }
        panic!("the links never fall quiet");
    }

    /// Whether it has a link to each other member and to nobody else, and all that it sent is read.
    fn is_heard(&self, member: &Member) -> bool {
        let links = &member.saved.federation.links;
        let read = |other: &&Member| {
            let back = other.saved.federation.links.get(&member.number());
            links.get(&other.number()).zip(back).is_some_and(|(link, back)| {
                link.session == (back.session.1, back.session.0)
                    && link.acknowledged + link.outgoing.len() as u64 == back.received
            })
        };
        member.site.as_ref().is_some_and(|site| site.viewed)
            && links.len() + 1 == self.members.len()
            && self.members.iter().filter(read).count() == links.len()
    }

    pub(super) fn status(&mut self, app: AppId) -> AppStatus {
        self.reach(self.home(app)).and_then(|home| home.app(app)).expect("a live app has a status")
    }

    fn check_app(&mut self, app: AppId) {
        let home = self.home(app);
        if self.members[home].saved.apps[&app].ending.is_some() {
            return;
        }
        let (status, stores) = (self.status(app), self.members.iter().map(|member| &member.saved));
        let tenant = self.tenants.apps.get_mut(&app).expect("it is live");
        let running = stores.clone().flat_map(|saved| &saved.containers);
        let running = running.filter(|(_, own)| own.app == app);
        let all: BTreeSet<_> = running.clone().map(|(id, _)| id).collect();
        for (id, _) in running.filter(|(_, own)| own.stopping.is_none()) {
            assert!(tenant.held.contains_key(id), "{id} runs, and nobody holds it");
        }
        for id in tenant.held.keys() {
            assert!(all.contains(id), "{id} ended untold");
            let unheard = self.tenants.unheard.get(id).and_then(|events| events.front());
            assert_eq!(unheard, None, "an event never comes");
        }
        for (&id, want) in &mut tenant.asks {
            let mut total = want.granted;
            for (saved, name) in stores.clone().zip(NAMES) {
                let shown = status.waiting.iter().filter(|ask| ask.id == id);
                let shown = shown.filter(|ask| ask.sub_cluster.as_deref() == Some(name));
                let (shown, waits): (u64, _) =
                    (shown.map(|ask| ask.pending).sum(), waits(saved, app, id));
                assert_eq!(waits, shown, "the home of {app} errs on {id:?} in {name}");
                assert!(!want.cancelled || waits == 0, "a cancel misses {name}: {app}, {id:?}");
                total += waits;
            }
            assert!(
                (want.least..=want.most).contains(&total),
                "{total} are due to {app}: {want:?}"
            );
            (want.least, want.most) = (total, total);
        }
        for own in &status.waiting {
            let named =
                |name: &str| own.reason.text.starts_with(&format!("in sub-cluster {name}: "));
            // An ask that none can serve has the reason of the last that refused it.
            let refused = !own.reason.waiting_helps && NAMES.into_iter().any(named);
            assert!(refused || own.sub_cluster.as_deref().is_some_and(named), "no name in {own:?}");
        }
    }

    fn check_remote_apps(&self) {
        for (member, name) in self.members.iter().zip(NAMES) {
            for (app, own) in member.saved.apps.iter().filter(|(_, own)| own.ending.is_none()) {
                assert!(self.tenants.apps.contains_key(app), "{app} is left behind in {name}");
                let at_home = &self.members[self.home(*app)].saved.apps[app];
                assert_eq!(at_home.ending, None, "{app} runs on in {name}");
                // It may have had another config, with no such queue.
                let mut asks = member.saved.asks.keys().filter(|key| key.0 == *app);
                let idle = asks.all(|&(app, id)| waits(&member.saved, app, id) == 0);
                let follows = own.queue == at_home.queue || idle && self.reloads > 0;
                assert!(follows, "{app} does not follow its move in {name}");
            }
        }
    }

    /// While the reports stand still, the members' parts of a guarantee sum to it.
    fn check_guarantees(&mut self) {
        let config = self.config.clone();
        let paths = ["root.a", "root.b", "root.p", "root.p.c"].into_iter();
        let owed = paths.filter_map(|path| Some((path, figure_guarantee(&config, path)?.1)));
        let owed: Vec<_> = owed.collect();
        let mut beat = || {
            self.pass(BEAT);
            let reports = self.snapshot.0.members.iter().map(|peer| peer.info.report.clone());
            reports.map(|report| (report.usage, report.rooms)).collect::<Vec<_>>()
        };
        let reports: Vec<_> = (0..if owed.is_empty() { 0 } else { 4 }).map(|_| beat()).collect();
        if reports.windows(2).any(|two| two[0] != two[1])
            || self.members.iter().any(|member| !Arc::ptr_eq(&member.config, &config))
        {
            return;
        }
        let (mut members, mut total) = (Vec::new(), Resources::default());
        for at in 0..self.members.len() {
            members.push(self.reach(at).expect("it is up").queues());
            total.add(&members[at][0].partitions[0].guarantee, 1);
        }
        for (path, figures) in owed {
            for (resource, figure) in figures.iter().filter(|entry| total.get(entry.0) > 0) {
                let queues = members.iter().flatten().filter(|queue| queue.path == path);
                let parts: Vec<_> =
                    queues.map(|queue| queue.partitions[0].guarantee.get(resource)).collect();
                assert_eq!(
                    parts.iter().sum::<u64>(),
                    figure,
                    "{path} is owed {parts:?} {resource}"
                );
            }
        }
    }

    /// Ends tasks as they come, and an app only when it is done or has good cause to wait for ever.
    pub(super) fn drain(&mut self) {
        self.trace(|| "the faults stop".into());
        self.lull();
        self.check_guarantees();
        let mut idle = 0;
        while !self.tenants.apps.is_empty() {
            self.lull();
            let tasks = self.tasks();
            idle = if tasks.is_empty() { idle + 1 } else { 0 };
            tasks.into_iter().for_each(|(app, id)| self.release(app, id));
            if idle > 0 && idle % IDLE_BEATS == 0 {
                let over = self.over();
                idle = if over.is_empty() { idle } else { IDLE_BEATS - 2 };
                over.into_iter().for_each(|app| self.end(app, false));
            }
            if idle > PATIENCE {
                let apps: Vec<_> = self.tenants.apps.keys().copied().collect();
                let apps: Vec<_> = apps.into_iter().map(|app| self.status(app).waiting).collect();
                panic!("what fits is never granted: {apps:?}");
            }
            self.pass(BEAT / 2);
        }
        self.lull();
        self.pass(BEAT * 4);
        self.check_empty();
    }

    /// The apps to end when no task runs.
    fn over(&mut self) -> Vec<AppId> {
        let apps: Vec<_> = self.tenants.apps.keys().copied().collect();
        let apps: Vec<_> = apps.into_iter().map(|app| self.status(app)).collect();
        let hopeless = |app: &&AppStatus| {
            app.started.is_some() && !app.waiting.iter().any(|ask| self.fits(app, ask.id))
        };
        let over: Vec<_> = apps.iter().filter(hopeless).map(|app| app.id).collect();
        // Masters may fill the room that tasks need, and one that waits never leaves its home.
        let has_master = |app: &&AppStatus| {
            self.members[self.home(app.id)].saved.apps[&app.id].app.master.is_some()
        };
        if over.is_empty() {
            apps.iter().filter(has_master).take(1).map(|app| app.id).collect()
        } else {
            over
        }
    }

    /// Whether a sub-cluster that may have the ask would grant some of it, if it stood alone and empty.
    fn fits(&self, app: &AppStatus, id: AskId) -> bool {
        let home = self.home(app.id);
        let saved = &self.members[home].saved.asks[&(app.id, id)].ask;
        let count = app.waiting.iter().filter(|ask| ask.id == id).map(|ask| ask.pending).sum();
        let route = self.members[home].config.routing.of(&app.queue);
        let grants = |member: &Member| {
            let mut config = Config::clone(&member.config);
            drop_guarantees(&mut config.root);
            let mut alone = Scheduler::new(config).ok()?;
            for (name, own) in &member.saved.nodes {
                if own.state == NodeState::Running {
                    alone.add_node(name, Node { worker: None, ..own.node.clone() }).ok()?;
                }
            }
            let twin = alone.submit(App::new(&app.user).queue(&app.queue)).ok()?;
            alone.ask(twin, AskId(1), Ask { count, ..saved.clone() }).ok()?;
            (0..3).for_each(|step| alone.schedule(Time::from_secs(step * 5)));
            alone.events().find(|event| matches!(event.kind, EventKind::Granted(_)))
        };
        let open = |at: usize| at == home || saved.strict || route.for_asks(NAMES[at]) > 0.0;
        id != AskId::MASTER
            && (0..self.members.len()).any(|at| open(at) && grants(&self.members[at]).is_some())
    }

    fn check_empty(&self) {
        for (Member { saved, site, .. }, name) in self.members.iter().zip(NAMES) {
            let books = &saved.federation;
            let left = [
                ("apps", saved.apps.len()),
                ("asks", saved.asks.len()),
                ("containers", saved.containers.len()),
                ("remote apps", books.apps.len()),
                ("containers elsewhere", books.containers.len()),
                ("messages", books.links.values().map(|link| link.outgoing.len()).sum()),
                ("notes in memory", site.as_ref().expect("it is up").scheduler.leftovers()),
            ];
            assert!(left.iter().all(|&(_, count)| count == 0), "{name} is left with {left:?}");
        }
    }
}

/// How many containers of an ask wait in one sub-cluster.
fn waits(saved: &Saved, app: AppId, id: AskId) -> u64 {
    let open = saved.asks.get(&(app, id)).filter(|open| !open.cancelled);
    let live = open.filter(|_| saved.apps[&app].ending.is_none());
    live.map_or(0, |live| live.ask.count.saturating_sub(live.granted))
}

/// In one cluster any guarantee lifts a lower maximum, and in a federation only a figure does.
fn drop_guarantees(queue: &mut Queue) {
    queue.guarantee = Default::default();
    queue.partitions.values_mut().for_each(|partition| partition.guarantee = Default::default());
    queue.children.values_mut().chain(queue.other_queues.as_deref_mut()).for_each(drop_guarantees);
}
