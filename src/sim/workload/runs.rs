//! Lays out the repetitions of apps, and links each to those that it needs.

use std::ops::Range;

use smol_str::format_smolstr;

use super::check::{List, Problem, find_cycle};
use super::file::{AppEntry, WorkloadFile};
use crate::model::{HashMap, Name, Time};

/// Links between apps, after repetition. Each takes a few bytes for the whole replay.
const LINKS: usize = 50_000_000;

/// One run for each app that is submitted, in the file's order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    /// The entry, and the repetition from 0.
    runs: Vec<(u32, u32)>,
    /// For a run that others need, those others.
    needed_by: HashMap<u32, Vec<u32>>,
    /// For each kill event, by its index, the run that it names.
    victims: HashMap<usize, usize>,
}

impl Runs {
    pub(super) fn new(file: &WorkloadFile) -> Result<Self, Problem> {
        let apps = &file.apps;
        let rounds = |(at, app): (usize, &AppEntry)| (0..app.times()).map(move |n| (at as u32, n));
        let mut runs =
            Self { runs: apps.iter().enumerate().flat_map(rounds).collect(), ..Self::default() };
        // The name of an entry that repeats stands for all of its runs.
        let mut names: HashMap<Name, Range<usize>> = HashMap::default();
        for (run, &(entry, round)) in runs.runs.iter().enumerate() {
            let app = &apps[entry as usize];
            let all = (round == 0 && app.repeat.is_some())
                .then(|| (app.name.clone(), run..run + app.times() as usize));
            for (name, range) in all.into_iter().chain([(runs.name(apps, run), run..run + 1)]) {
                if names.insert(name.clone(), range).is_some() {
                    let message = format!("two apps are named {name:?}");
                    return Err(Problem { list: List::Apps, index: entry as usize, message });
                }
            }
        }
        if apps.iter().any(|app| !app.needs.is_empty()) {
            runs.link(apps, &names)?;
        }
        for (index, event) in file.events.iter().enumerate() {
            let Some(name) = &event.kill else { continue };
            let message = match names.get(name) {
                None => format!("no app is named {name:?}"),
                Some(all) if all.len() > 1 => {
                    format!("{name:?} repeats: name one run, as \"{name}-1\"")
                }
                Some(one) if runs.due(apps, one.start) > Time::from_millis(event.at.0) => {
                    format!("app {name:?} is killed before it is submitted")
                }
                Some(one) => {
                    runs.victims.insert(index, one.start);
                    continue;
                }
            };
            return Err(Problem { list: List::Events, index, message });
        }
        Ok(runs)
    }

    fn link(
        &mut self,
        apps: &[AppEntry],
        names: &HashMap<Name, Range<usize>>,
    ) -> Result<(), Problem> {
        let mut entries_needed_by = vec![Vec::new(); apps.len()];
        let mut links = 0;
        for (index, app) in apps.iter().enumerate() {
            let problem = |message| Problem { list: List::Apps, index, message };
            let runs_of_app = &names[&app.name];
            for name in &app.needs {
                let missing =
                    || format!("app {:?} needs {name:?}, but no app has that name", app.name);
                let needed = names.get(name).ok_or_else(|| problem(missing()))?;
                entries_needed_by[self.entry(needed.start)].push(index as u32);
                links += runs_of_app.len() + needed.len();
                if links > LINKS {
                    return Err(problem(format!(
                        "needs between apps are past the limit of {LINKS}"
                    )));
                }
                // Each run needs its own stretch of the other's: one of 24, or 24 of 168.
                for (round, run) in runs_of_app.clone().enumerate() {
                    let from = round * needed.len() / runs_of_app.len();
                    for other in from..((round + 1) * needed.len()).div_ceil(runs_of_app.len()) {
                        self.needed_by
                            .entry((needed.start + other) as u32)
                            .or_default()
                            .push(run as u32);
                    }
                }
            }
        }
        find_cycle(&entries_needed_by).map_or(Ok(()), |cycle| {
            let names: Vec<_> = cycle.iter().map(|&at| format!("{:?}", apps[at].name)).collect();
            let message = format!("apps form a cycle: {}", names.join(" needs "));
            Err(Problem { list: List::Apps, index: cycle[0], message })
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.runs.len()
    }

    pub(crate) fn entry(&self, run: usize) -> usize {
        self.runs[run].0 as usize
    }

    pub(crate) fn name(&self, apps: &[AppEntry], run: usize) -> Name {
        let app = &apps[self.entry(run)];
        match app.repeat {
            Some(_) => format_smolstr!("{}-{}", app.name, self.runs[run].1 + 1),
            None => app.name.clone(),
        }
    }

    /// When it is submitted, unless it still needs another app then.
    pub(crate) fn due(&self, apps: &[AppEntry], run: usize) -> Time {
        let app = &apps[self.entry(run)];
        let every = app.repeat.as_ref().map_or(0, |repeat| repeat.every.0);
        Time::from_millis(app.submit.0 + every * u64::from(self.runs[run].1))
    }

    pub(crate) fn needed_by(&self, run: usize) -> impl Iterator<Item = usize> {
        self.needed_by.get(&(run as u32)).into_iter().flatten().map(|&other| other as usize)
    }

    /// The run that the event at this index kills.
    pub(crate) fn victim(&self, event: usize) -> Option<usize> {
        self.victims.get(&event).copied()
    }
}
