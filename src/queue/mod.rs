//! The queue machines. A queue accepts or refuses apps, and is the home of those that it admitted:
//! it checks their asks, ends them when their time is up and delivers their events. [`Root`] places
//! apps and keeps the tree. Neither knows which node is free.

mod reload;
mod remote_apps;
mod root;
mod rules;
mod settings;
mod tree;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use root::Root;
pub use settings::QueueSettings;

use crate::model::record::SavedApp;
use crate::model::{
    AppEnd, AppId, AppStage, Ask, AskId, CallId, Error, EventKind, HashMap, Reason, ReasonCode,
    Time,
};
use crate::protocol::{
    Answer, AppCall, AskMode, NewApp, Outbox, QueueRules, Submission, ToAllocator, ToQueue, ToRoot,
};

/// One queue below root.
#[derive(Clone, Debug, Default)]
pub(crate) struct QueueMachine {
    /// `None` until root defines it.
    rules: Option<Arc<QueueRules>>,
    apps: HashMap<AppId, Resident>,
    expiries: BTreeSet<(Time, AppId)>,
}

/// An app whose home this is.
#[derive(Clone, Debug)]
struct Resident {
    /// The rules of the queue that it was moved to.
    away: Option<Arc<QueueRules>>,
    expiry: Option<Time>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The allocator has yet to accept the app that this call submitted.
    Offered(CallId),
    Live,
    /// Its last containers are stopping.
    Ending,
}

impl QueueMachine {
    /// Takes back an app from the records.
    pub(crate) fn restore(&mut self, id: AppId, saved: &SavedApp) {
        let stage = if saved.ending.is_some() { Stage::Ending } else { Stage::Live };
        let expiry = saved.app.lifetime.map(|lifetime| saved.submitted + lifetime);
        self.expiries.extend(expiry.map(|at| (at, id)));
        self.apps.insert(id, Resident { away: None, expiry, stage });
    }

    #[inline]
    pub(crate) fn handle(&mut self, now: Time, message: ToQueue, out: &mut Outbox) {
        match message {
            ToQueue::Event(event) => {
                if let EventKind::Finished(_) = event.kind {
                    self.forget(event.app, out);
                }
                out.events.push(event);
            }
            ToQueue::App(app, call) => self.serve(app, call, out),
            ToQueue::Submit(submission) => self.submit(submission, out),
            ToQueue::RemoteApp(app) => {
                self.apps.insert(app.id, Resident { away: None, expiry: None, stage: Stage::Live });
                out.allocator.push(ToAllocator::AddApp(app));
            }
            ToQueue::Decided { app, outcome } => self.decided(app, outcome, out),
            ToQueue::Define(rules) => self.rules = Some(rules),
            ToQueue::Follow { app, rules } => {
                let home = self.rules.as_ref().is_some_and(|at_home| Arc::ptr_eq(at_home, &rules));
                self.apps.entry(app).and_modify(|app| app.away = (!home).then_some(rules));
            }
            ToQueue::Tick => {
                while let Some(&(_, app)) = self.expiries.first().filter(|&&(at, _)| at <= now) {
                    self.expiries.pop_first();
                    self.serve(app, AppCall::End { call: None, end: AppEnd::Expired }, out);
                }
            }
        }
    }

    /// When the next lifetime runs out.
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.expiries.first().map(|&(at, _)| at)
    }

    fn submit(&mut self, mut submission: Box<Submission>, out: &mut Outbox) {
        let rules = self.rules.as_ref().expect("root defines a queue before it uses it");
        let (call, id) = (submission.call, submission.id);
        if self.apps.contains_key(&id) {
            return;
        }
        let mut verdict = match submission.stage {
            Some(stage) => rules.readmit(&mut submission.app, stage),
            None => rules.let_through(&mut submission),
        };
        if verdict.is_ok() && submission.stage.is_none() {
            if let Some(next) = submission.route.pop() {
                return out.queues.push((next, ToQueue::Submit(submission)));
            }
            verdict = rules.admit(&mut submission);
        }
        if let Err(reason) = verdict {
            out.root.push(ToRoot::Gone(id));
            return out.reply(call, Err(Error::Refused(reason)));
        }
        let Submission { app, submitted, stage, .. } = *submission;
        let expiry = app.lifetime.map(|lifetime| submitted + lifetime);
        self.apps.insert(id, Resident { away: None, expiry, stage: Stage::Offered(call) });
        let (queue, stage) = (rules.queue.id, stage.unwrap_or(AppStage::Placed));
        out.allocator.push(ToAllocator::AddApp(Box::new(NewApp {
            id,
            queue,
            app,
            submitted,
            stage,
        })));
    }

    fn decided(&mut self, id: AppId, outcome: Result<(), Box<Error>>, out: &mut Outbox) {
        let (Some(app), Some(rules)) = (self.apps.get_mut(&id), &self.rules) else { return };
        let Stage::Offered(call) = app.stage else { return };
        match outcome {
            Ok(()) => {
                app.stage = Stage::Live;
                self.expiries.extend(app.expiry.map(|at| (at, id)));
                let (home, path) = (rules.queue.id, rules.queue.path.clone());
                out.reply(call, Ok(Answer::Submitted { app: id, home, path }));
            }
            Err(error) => {
                self.forget(id, out);
                out.reply(call, Err(*error));
            }
        }
    }

    fn forget(&mut self, id: AppId, out: &mut Outbox) {
        if let Some(app) = self.apps.remove(&id) {
            if let Some(at) = app.expiry {
                self.expiries.remove(&(at, id));
            }
            out.root.push(ToRoot::Gone(id));
        }
    }

    fn serve(&mut self, app: AppId, call: AppCall, out: &mut Outbox) {
        let resident = self.apps.get_mut(&app);
        let stage = resident.as_ref().map(|resident| resident.stage);
        let Some(resident) = resident.filter(|resident| resident.stage == Stage::Live) else {
            return match call {
                AppCall::End { call: Some(call), .. } if stage == Some(Stage::Ending) => {
                    out.reply(call, Ok(Answer::Done));
                }
                AppCall::End { call: Some(call), .. } | AppCall::Adopt { call, .. } => {
                    out.reply(call, Err(Error::UnknownApp(app)));
                }
                AppCall::End { .. } | AppCall::Ask { .. } | AppCall::Cancel { .. } => {}
            };
        };
        let rules = resident.away.as_ref().or(self.rules.as_ref());
        let rules = rules.expect("root defines a queue before it uses it");
        match call {
            AppCall::Ask { id, mut ask, mode } => {
                let invalid =
                    |error: Error| Reason::lasting(ReasonCode::Invalid, error.to_string());
                let checked = check_ask(id, &ask, mode).map_err(|error| Box::new(invalid(error)));
                let fitted = checked.and_then(|()| match mode {
                    // An ask can be withdrawn even if its queue would no longer take it.
                    AskMode::Replace if ask.count == 0 => Ok(()),
                    AskMode::Replace => rules.check_size(&ask.size),
                    _ => rules.fit(&mut ask.size),
                });
                out.allocator.push(match fitted {
                    Ok(()) => ToAllocator::Ask { app, id, ask, mode },
                    Err(reason) => ToAllocator::Refuse { app, id, reason },
                });
            }
            AppCall::Cancel { id, forget } => {
                if id != AskId::MASTER {
                    out.allocator.push(ToAllocator::Cancel { app, id, forget });
                }
            }
            AppCall::Adopt { call, id, mut ask, node } => match ask.check() {
                Ok(()) => {
                    if id != AskId::MASTER {
                        rules.round(&mut ask.size);
                    }
                    out.allocator.push(ToAllocator::Adopt { call, app, id, ask, node });
                }
                Err(error) => out.reply(call, Err(error)),
            },
            AppCall::End { call, end } => {
                resident.stage = Stage::Ending;
                out.allocator.push(ToAllocator::EndApp { app, end });
                if let Some(call) = call {
                    out.reply(call, Ok(Answer::Done));
                }
            }
        }
    }
}

/// Refuses an ask that no config would take.
pub(crate) fn check_ask(id: AskId, ask: &Ask, mode: AskMode) -> Result<(), Error> {
    if id == AskId::MASTER && mode != AskMode::Replace {
        return Err(Error::Invalid(format!("ask id {} is kept for the app's master", id.0)));
    } else if id == AskId::MASTER && (ask.count > 1 || ask.gang.is_some()) {
        return Err(Error::Invalid("an app has one master at a time".into()));
    }
    ask.check()
}
