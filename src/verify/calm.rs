//! The end of every run: the faults stop, evictions must stop too, and all that can run must run.

use std::time::Duration;

use super::world::{World, brief};
use crate::model::status::{AppStatus, Status};
use crate::model::{AppEnd, AppId, Ask, AskId, EndCause, Name, Reason, ReasonCode, ReasonKind};
use crate::protocol::{AppCall, AskMode};
use crate::scheduler::{Scheduler, Setup};

/// Far more deadlines than a few nodes and apps can need, unless they go in a circle.
const MOST_DEADLINES: usize = 300;
/// Each round of a drain ends a container or an app.
const MOST_ROUNDS: usize = 1000;

impl World {
    pub(super) fn calm_down(&mut self) {
        self.trace(|| "the faults stop".into());
        self.rest();
        for worker in self.host.workers.values_mut() {
            (worker.silent, worker.unhealthy) = (false, false);
        }
        for app in self.host.live_apps().collect::<Vec<_>>() {
            if self.tenant(app).paused {
                self.pause(app, false);
            }
        }
        self.hear_workers();
        let first = self.host.events.len();
        self.wait_out();
        self.check_against_fresh_start(&self.status());
        self.probe_queues();
        self.drain();
        let refused = self.host.ends(first, EndCause::LaunchRefused).next();
        assert_eq!(refused, None, "a node refuses a launch that nothing races with");
    }

    /// Settles, in the plain order.
    pub(super) fn rest(&mut self) {
        self.settle(|_| 0);
    }

    /// Lets the workers report until they have carried out every command.
    fn hear_workers(&mut self) {
        let has_worker = |(name, node): (&Name, &crate::model::record::SavedNode)| {
            node.node.worker.map(|_| name.clone())
        };
        let names: Vec<_> = self.saved.nodes.iter().filter_map(has_worker).collect();
        for _ in 0..MOST_ROUNDS {
            names.iter().for_each(|name| self.beat(name, true));
            self.rest();
            let node = |name: &Name| {
                let id = self.machines.directory.find(name).expect("a recorded node has a machine");
                &self.machines.nodes[id.index()]
            };
            if names.iter().any(|name| node(name).commands().next().is_some()) {
                continue;
            }
            for name in &names {
                let runs = self.host.workers[name].running.iter().copied();
                assert!(runs.eq(node(name).containers()), "{name} and its worker disagree");
            }
            let stopping = self.saved.containers.iter().find(|(_, one)| one.stopping.is_some());
            assert_eq!(stopping, None, "a container never stops");
            return self.check_agreement();
        }
        panic!("a worker's commands never end");
    }

    /// Lets time pass until the allocator expects nothing. As real apps do, each asks again for
    /// what it loses to preemption, so evictions that go in a circle never end.
    fn wait_out(&mut self) {
        let mut seen = self.host.events.len();
        for _ in 0..MOST_DEADLINES {
            let causes = [EndCause::Preempted, EndCause::GangBroken];
            let lost: Vec<_> =
                causes.iter().flat_map(|&cause| self.host.ends(seen, cause)).collect();
            seen = self.host.events.len();
            for &(app, id) in &lost {
                if let Some(saved) = self.saved.asks.get(&(app, id)).filter(|_| id != AskId::MASTER)
                {
                    let more = lost.iter().filter(|&&other| other == (app, id)).count() as u64;
                    let ask = Box::new(Ask { count: saved.ask.count + more, ..saved.ask.clone() });
                    self.tell(app, AppCall::Ask { id, ask, mode: AskMode::Total });
                }
            }
            match self.machines.allocator.deadline() {
                _ if !lost.is_empty() => {}
                Some(deadline) => self.now = deadline.max(self.now),
                None => return,
            }
            self.hear_workers();
        }
        panic!("promise 5 is broken: evictions or deadlines never end");
    }

    /// Each app's home must judge its asks by the queue that it is in now.
    fn probe_queues(&mut self) {
        let limited = |app: &AppId| {
            let (definitions, path) =
                (self.machines.root.definitions(), &self.saved.apps[app].queue);
            let queue = definitions.iter().find(|queue| queue.path == *path);
            queue.expect("an app's queue exists").settings.max_allocation.stated("memory").is_some()
        };
        let probes: Vec<_> = self.saved.apps.keys().map(|app| (*app, limited(app))).collect();
        for (app, limited) in probes {
            let id = self.host.new_ask();
            self.ask(app, id, Ask::many(0, [("memory", 1000)]), AskMode::Once);
            while let Some(&from) = self.wires.keys().next() {
                self.deliver(from);
            }
            assert_eq!(self.tenant(app).refused.contains(&id), limited, "{app} has stale rules");
        }
    }

    /// Ends tasks as they come, and an app only when it is done or has good cause to wait for ever.
    fn drain(&mut self) {
        for _ in 0..MOST_ROUNDS {
            let tasks = self.host.containers().filter(|&(_, ask)| ask != AskId::MASTER);
            let tasks: Vec<_> = tasks.map(|(id, _)| id).collect();
            if !tasks.is_empty() {
                self.release(tasks);
            } else if self.saved.apps.is_empty() {
                return self.check_empty();
            } else {
                for app in self.done_or_stuck(&self.status()) {
                    self.tell(app, AppCall::End { call: None, end: AppEnd::Done });
                }
            }
            self.hear_workers();
            if self.host.containers().all(|(_, ask)| ask == AskId::MASTER) {
                self.wait_out();
            }
        }
        panic!("the work never ends");
    }

    fn check_empty(&mut self) {
        // An idle queue may stay for a while.
        self.now = self.now + Duration::from_secs(100);
        self.hear_workers();
        assert_eq!(self.machines.deadline().filter(|_| self.host.workers.is_empty()), None);
        for queue in self.machines.root.definitions() {
            let lingers = queue.dynamic && (!queue.leaf || queue.settings.idle_expiry.is_none());
            let declared = self.config.declared(&queue.path).is_some();
            assert!(declared || lingers, "{} is never retired", queue.path);
        }
    }

    /// The apps to end when no task runs and nothing is due.
    fn done_or_stuck(&self, status: &Status) -> Vec<AppId> {
        let over = |app: &&AppStatus| {
            let hopeless = |ask: &crate::model::status::WaitingAsk| !ask.reason.waiting_helps;
            let no_master = app.waiting.iter().any(|ask| ask.id == AskId::MASTER && hopeless(ask));
            no_master || app.started.is_some() && app.waiting.iter().all(hopeless)
        };
        let over: Vec<_> = status.apps.iter().filter(over).map(|app| app.id).collect();
        if !over.is_empty() {
            return over;
        }
        self.check_no_deadlock(status);
        // A master may leave its own tasks too little, or be too large for its share.
        let in_the_way = |app: &&AppStatus| {
            !app.used.is_zero()
                || app.waiting.iter().any(|ask| ask.reason.code == ReasonCode::MasterLimit)
        };
        match status.apps.iter().find(in_the_way) {
            Some(app) => vec![app.id],
            None => panic!("apps wait on an empty cluster: {}", brief(&status.apps)),
        }
    }

    /// Promise 8: all are at a standstill, so none could run alone, unless a setting holds it back.
    fn check_no_deadlock(&self, status: &Status) {
        use ReasonCode::*;
        let queues = self.machines.root.definitions();
        let exempt =
            queues.iter().any(|queue| queue.settings.preemption.preemptable == Some(false));
        let by_setting = |reason: &Reason| {
            reason.code.kind() == ReasonKind::Limit && reason.code != QueueMax
                || reason.code == RoomForTasks && reason.key.is_some()
        };
        let held = |app: &AppStatus| {
            app.reason.iter().chain(app.waiting.iter().map(|ask| &ask.reason)).any(by_setting)
        };
        // A maximum can depend on which other queues exist.
        let fills_max = |app: &AppStatus| {
            let figures = app
                .reason
                .iter()
                .filter(|reason| reason.code == QueueMax)
                .flat_map(|reason| &reason.figures);
            figures
                .into_iter()
                .any(|figures| figures.used.iter().all(|(name, used)| used == app.used.get(name)))
        };
        let free = |app: &&AppStatus| {
            !self.config.hadoop_rules && !exempt && !held(app) && !fills_max(app)
        };
        for app in status.apps.iter().filter(free) {
            assert!(
                !self.runs_alone(app.id),
                "promise 8 is broken: {} waits for ever: {}",
                app.id,
                brief(&status.apps)
            );
        }
    }

    /// Whether an app would be granted a task on an empty cluster or, if it asks for none, its master.
    fn runs_alone(&self, app: AppId) -> bool {
        let mut saved = self.saved.clone();
        let master = saved.containers.values().any(|one| one.app == app);
        saved.asks.entry((app, AskId::MASTER)).and_modify(|ask| ask.ask.count += u64::from(master));
        saved.containers.clear();
        saved.asks.retain(|&(other, _), _| other == app);
        saved.apps.retain(|&other, _| other == app);
        saved.apps.values_mut().for_each(|app| app.app.lifetime = None);
        saved.nodes.values_mut().for_each(|node| node.node.worker = None);
        let mut alone = Scheduler::restore(Setup::new(self.config.clone()), &saved, self.now)
            .expect("it restores");
        (0..3).for_each(|step| alone.schedule(self.now + Duration::from_secs(10 * step)));
        alone.app(app).is_some_and(|app| app.running > 0 || app.waiting.is_empty())
    }
}
