//! Follows each live app, to tell the books of use and of waits what changes.

use super::usage::{Amounts, AppTracks, Usage};
use super::waits::Waits;
use crate::Scheduler;
use crate::config::ResourceRules;
use crate::model::{AppId, AskId, ContainerId, HashMap, Resources, Time};
use crate::sim::{Happening, Observer, Replay, Workload};

pub(super) struct Recorder<'a> {
    workload: &'a Workload,
    rules: &'a ResourceRules,
    progress: &'a mut dyn Observer,
    live: HashMap<usize, Live>,
    waits: Waits,
    usage: Usage,
}

struct Live {
    id: AppId,
    app_tracks: AppTracks,
    started: bool,
    has_had_a_container: bool,
    master: Option<ContainerId>,
    /// The asks that are still owed containers, and how many.
    owed: HashMap<AskId, u64>,
    waiting: bool,
    /// The last size that was rounded, as asked and as it counts. The next is usually the same.
    size: (Resources, Amounts),
}

impl Live {
    fn counted(&mut self, size: &Resources, rules: &ResourceRules, usage: &Usage) -> Amounts {
        if self.size.0 != *size {
            let mut rounded = size.clone();
            rules.round(&mut rounded, |resource| rules.maximum.stated(resource));
            self.size = (size.clone(), usage.amounts(&rounded));
        }
        self.size.1
    }
}

impl<'a> Recorder<'a> {
    pub(super) fn new(replay: &'a Replay<'a>, progress: &'a mut dyn Observer) -> Self {
        let (workload, rules) = (replay.workload, &replay.config.resources);
        let (waits, usage) = (Waits::new(workload.app_count()), Usage::new(replay));
        Self { workload, rules, progress, live: HashMap::default(), waits, usage }
    }

    pub(super) fn finish(mut self, end: Time) -> (Waits, Usage) {
        for (&index, app) in self.live.iter().filter(|(_, app)| app.waiting) {
            self.waits.end(end, index);
            self.usage.set_waiting(end, app.app_tracks, false);
        }
        self.usage.finish(end);
        (self.waits, self.usage)
    }
}

impl Observer for Recorder<'_> {
    fn happened(&mut self, now: Time, index: usize, what: Happening<'_>) {
        self.progress.happened(now, index, what);
        let (usage, waits) = (&mut self.usage, &mut self.waits);
        if let Happening::Submitted { id, queue } = what {
            let app = Live {
                id,
                app_tracks: usage.app_tracks(now, queue, self.workload.entry(index).user()),
                started: false,
                has_had_a_container: false,
                master: None,
                owed: HashMap::default(),
                waiting: false,
                size: Default::default(),
            };
            self.live.insert(index, app);
        }
        let Some(app) = self.live.get_mut(&index) else { return };
        let over = matches!(what, Happening::Over { .. });
        match what {
            Happening::Submitted { .. } | Happening::Over { .. } => {}
            Happening::Started => app.started = true,
            Happening::Asked { ask, outstanding: 0 } => drop(app.owed.remove(&ask)),
            Happening::Asked { ask, outstanding } => drop(app.owed.insert(ask, outstanding)),
            Happening::Granted { container, size } => {
                let size = app.counted(size, self.rules, usage);
                usage.hold(now, app.app_tracks, &size, 1.0);
                if !std::mem::replace(&mut app.has_had_a_container, true) {
                    waits.first_container(now, index);
                }
                if container.ask == AskId::MASTER {
                    app.master = Some(container.id);
                }
                match app.owed.get_mut(&container.ask) {
                    Some(owed @ 2..) => *owed -= 1,
                    _ => drop(app.owed.remove(&container.ask)),
                }
            }
            Happening::Ended { container, size, .. } => {
                let size = app.counted(size, self.rules, usage);
                usage.hold(now, app.app_tracks, &size, -1.0);
                if app.master == Some(container) {
                    app.owed.insert(AskId::MASTER, 1);
                }
            }
            Happening::Preempted { size, lost } => {
                let size = app.counted(size, self.rules, usage);
                usage.lose(app.app_tracks, &size, lost);
            }
        }
        let waiting = !over && (!app.started || !app.owed.is_empty());
        if waiting != std::mem::replace(&mut app.waiting, waiting) {
            usage.set_waiting(now, app.app_tracks, waiting);
            if waiting {
                waits.begin(now, index, app.id, app.has_had_a_container);
            } else {
                waits.end(now, index);
            }
        }
        if over {
            self.live.remove(&index);
        }
    }

    fn rests(&mut self, now: Time, until: Time, scheduler: &mut Scheduler) {
        self.waits.sample(now, until, scheduler);
        self.usage.sample(now, until, scheduler);
    }
}
