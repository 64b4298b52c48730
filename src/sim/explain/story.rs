//! One app's life in a replay. Its reason is read at every instant, so these times are exact.

use serde::Serialize;

use super::{Diagnosis, Subject};
use crate::Scheduler;
use crate::config::Diagnostics;
use crate::model::{AppId, Name, Reason, ReasonCode, Time};
use crate::sim::{AppOutcome, AppState, Happening, Observer, Replay};

pub(crate) struct Story {
    pub(crate) outcome: AppOutcome,
    /// When the replay ended.
    pub(crate) end: Time,
    pub(crate) chapters: Vec<Chapter>,
    /// The most containers that it held at once, its master included.
    pub(crate) peak: u64,
    /// Of its rejection, of the wait that it ends in, or else of its longest; and of which instant.
    pub(crate) diagnosis: Option<(Time, Diagnosis)>,
}

/// A time in which the app waited for one reason. Times are in seconds.
#[derive(Serialize)]
pub(crate) struct Chapter {
    pub(crate) from: f64,
    pub(crate) to: f64,
    /// Whether it had had a container by then, and waited for more.
    pub(crate) running: bool,
    /// As at its beginning.
    pub(crate) reason: Reason,
    #[serde(skip)]
    began: Time,
}

struct Listener<'a> {
    app: usize,
    progress: &'a mut dyn Observer,
    id: Option<AppId>,
    held: u64,
    peak: u64,
    /// What the last chapter is about, while it lasts.
    open: Option<(ReasonCode, Name, bool)>,
    chapters: Vec<Chapter>,
    rejected: Option<Time>,
}

impl Observer for Listener<'_> {
    fn happened(&mut self, now: Time, app: usize, what: Happening<'_>) {
        self.progress.happened(now, app, what);
        match what {
            _ if app != self.app => {}
            Happening::Submitted { id, .. } => self.id = Some(id),
            Happening::Granted { .. } => {
                self.held += 1;
                self.peak = self.peak.max(self.held);
            }
            Happening::Ended { .. } => self.held -= 1,
            Happening::Over { state, .. } => {
                self.id = None;
                self.rejected = (state == AppState::Rejected).then_some(now);
            }
            _ => {}
        }
    }

    fn instant_done(&mut self, now: Time, scheduler: &mut Scheduler) {
        let (running, at) = (self.peak > 0, now.as_secs_f64());
        let cause = self.id.and_then(|id| scheduler.wait_code(id));
        let cause = cause.map(|(code, queue)| (code, queue, running));
        if cause == self.open {
            return;
        }
        if let Some(last) = self.chapters.last_mut().filter(|_| self.open.is_some()) {
            last.to = at;
        }
        self.open = cause;
        if let Some(reason) = self.id.and_then(|id| scheduler.explain(id)) {
            self.chapters.push(Chapter { from: at, to: at, running, reason, began: now });
        }
    }
}

/// Keeps a copy of the scheduler as it is when a replay stops.
struct Camera(Time, Option<Scheduler>);

impl Observer for Camera {
    fn rests(&mut self, _: Time, until: Time, scheduler: &mut Scheduler) {
        if until > self.0 {
            self.1 = Some(scheduler.clone());
        }
    }
}

impl Story {
    /// Replays twice: once to hear the story, and again as far as the instant to diagnose.
    pub(crate) fn new(
        replay: &Replay<'_>,
        app: usize,
        progress: &mut dyn Observer,
    ) -> Result<Self, Diagnostics> {
        let mut heard = Listener {
            app,
            progress,
            id: None,
            held: 0,
            peak: 0,
            open: None,
            chapters: Vec::new(),
            rejected: None,
        };
        let mut whole = replay.run_with(&mut heard)?;
        let (outcome, end) = (whole.apps.swap_remove(app), whole.time);
        let Listener { mut chapters, peak, open, rejected, .. } = heard;
        if let Some(last) = chapters.last_mut().filter(|_| open.is_some()) {
            last.to = end.as_secs_f64().max(last.from);
        }
        let longest = chapters.iter().max_by(|a, b| (a.to - a.from).total_cmp(&(b.to - b.from)));
        let moment = rejected.or(open.map(|_| end)).or(longest.map(|chapter| chapter.began));
        let mut diagnosis = None;
        if let Some(moment) = moment {
            let mut camera = Camera(moment, None);
            replay.clone().until(moment).run_with(&mut camera)?;
            let mut scheduler = camera.1.expect("a replay rests after its last instant");
            scheduler.set_time(moment);
            let found = match outcome.id.filter(|_| rejected.is_none()) {
                Some(id) => scheduler.explain(id).map(|reason| (Subject::Waiting(id), reason)),
                None => outcome.reason.clone().map(|reason| (submission(replay, app), *reason)),
            };
            diagnosis = found.map(|(who, why)| (moment, Diagnosis::new(&mut scheduler, &who, why)));
        }
        Ok(Self { outcome, end, chapters, peak, diagnosis })
    }
}

fn submission(replay: &Replay<'_>, app: usize) -> Subject {
    let entry = replay.workload.entry(app);
    let tasks = entry.tasks.iter().filter(|group| group.pool.is_none() && group.count > 0);
    let asks =
        tasks.map(|group| group.ask(group.count)).chain(entry.pools.iter().map(|p| p.ask(1)));
    Subject::Rejected(Box::new(entry.app(replay.workload.app_name(app).into())), asks.collect())
}
