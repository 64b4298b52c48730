//! Apps as the ResourceManager remembers them, and the containers that would add up to that.
//!
//! It keeps memory-seconds, not containers. An app becomes a master for its whole run and a pool
//! of equal containers, as many as use the remaining memory-seconds within the run.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::findings::{Findings, date};
use super::json::Object;
use super::rest;
use super::sizes::{Sizes, size};
use crate::config::{Diagnostic, Place};
use crate::model::{MEMORY, Name};
use crate::sim::workload::file::{AppEntry, PoolEntry, Recorded, TaskGroup};
use crate::sim::workload::values::{Size, Span};

/// Each container's work is cut into this many tasks at most, so that an app with fewer containers
/// than it had slows in proportion and does not need a whole second round.
const ROUNDS: u64 = 10;
/// More containers than this at once means that the row's figures are wrong.
const WIDEST: f64 = 1e6;

pub(super) struct YarnApp {
    place: Place,
    /// With all but its master, tasks and the times in `recorded`.
    entry: AppEntry,
    recorded: Recorded,
    launched: Option<Span>,
    finished: Option<Span>,
    elapsed: Option<Span>,
    memory_seconds: Option<f64>,
    label: Option<Name>,
    /// Its master runs outside the cluster.
    unmanaged: bool,
}

impl YarnApp {
    /// Reads a row with the keys of a REST reply. Of two rows with one id, the later state is kept.
    pub(super) fn collect(row: Object<'_>, findings: &mut Findings) -> Result<(), Diagnostic> {
        let instant = |key| Ok::<_, Diagnostic>(row.millis(key)?.filter(|at| at.0 > 0));
        let (Some(id), Some(submit)) = (row.text("id"), instant("startedTime")?) else {
            findings.skipped(
                row.place,
                "the app has no id or no time of submission, which Hadoop hides from a caller \
                 who may not view the app",
            );
            return Ok(());
        };
        // Hadoop gives the app's label to a master that has none of its own.
        let keys = ["amNodeLabelExpression", "appNodeLabelExpression"];
        let master_label =
            keys.into_iter().find(|key| row.has(key)).and_then(|key| label(row, key));
        let app = Self {
            place: row.place.clone(),
            entry: AppEntry {
                name: id.clone(),
                user: row.text("user"),
                queue: row.text("queue"),
                priority: row.number("priority")?.map(|priority| priority as i32),
                submit,
                master_label,
                ..AppEntry::default()
            },
            recorded: recorded(row)?,
            launched: instant("launchTime")?,
            finished: instant("finishedTime")?,
            elapsed: row.millis("elapsedTime")?,
            memory_seconds: row.number("memorySeconds")?.filter(|&used| used >= 0.0),
            label: label(row, "appNodeLabelExpression"),
            unmanaged: row.value["unmanagedApplication"] == true,
        };
        let mut numbers = id.rsplit('_').map(|part| part.parse().unwrap_or(0));
        let (serial, cluster) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        // An id holds the ResourceManager's start, in milliseconds.
        if cluster / 100 > submit.0 {
            let message = "the time of submission is decades before the one in the app's id";
            let fix = "give times in milliseconds, as Hadoop writes them";
            return Err(Diagnostic::error(row.place.clone(), message).with_fix(fix));
        }
        let progress = |app: &Self| (app.finished, app.elapsed, app.launched);
        match findings.yarn_apps.entry((cluster, serial, id)) {
            Entry::Vacant(entry) => drop(entry.insert(app)),
            Entry::Occupied(mut old) if progress(old.get()) <= progress(&app) => {
                drop(old.insert(app))
            }
            Entry::Occupied(_) => {}
        }
        Ok(())
    }

    /// How long it held resources. Fills in the recorded wait and turnaround.
    fn run_time(&mut self, findings: &mut Findings) -> Span {
        let (place, submitted) = (&self.place, self.entry.submit);
        let waiting = self.recorded.is_waiting();
        if self.finished.is_some_and(|end| end < submitted) {
            findings.repaired(place, "it ends before it is submitted, so its elapsed time is used");
            self.finished = None;
        } else if self.finished.is_some() && (waiting || self.recorded.is_running()) {
            findings.repaired(place, "its state is unfinished but it has an end, which is used");
        } else if self.finished.is_none() && waiting {
            findings.repaired(place, "it has not started, so only its master is replayed");
            self.memory_seconds = Some(0.0);
            return Span(0);
        } else if self.finished.is_none() {
            findings.repaired(place, "it has not finished, so what it has used so far is replayed");
        }
        self.recorded.turnaround = self.finished.map(|end| Span(end.0 - submitted.0));
        let whole = self.recorded.turnaround.or(self.elapsed).unwrap_or_default();
        let wait =
            self.launched.map(|at| at.0.checked_sub(submitted.0).filter(|&wait| wait <= whole.0));
        if wait == Some(None) {
            findings.repaired(place, "its launch is outside its life, so its wait is unknown");
        }
        self.recorded.wait = wait.flatten().map(Span);
        let run = Span(whole.0 - wait.flatten().unwrap_or(0));
        if run.0 == 0 || self.memory_seconds == Some(0.0) {
            findings.repaired(place, "it ran for no time, so its master starts and ends at once");
            return Span(0);
        }
        run
    }

    fn into_entry(mut self, master: Size, container: Size, findings: &mut Findings) -> AppEntry {
        let run = self.run_time(findings);
        let asked = self.recorded.pending.first().filter(|_| self.recorded.is_waiting());
        let master = asked.and_then(|ask| ask.resources.clone()).unwrap_or(master);
        self.entry.master = Some(master).filter(|_| !self.unmanaged);
        if self.memory_seconds.is_none() && run.0 > 0 {
            findings
                .repaired(&self.place, "it has no memory-seconds, so only its master is replayed");
        }
        let master_memory = self.entry.master.as_ref().map_or(0, |size| size.0.get(MEMORY));
        let left =
            self.memory_seconds.unwrap_or(0.0) * 1000.0 - master_memory as f64 * run.0 as f64;
        // In container-milliseconds.
        let work = left / container.0.get(MEMORY).max(1) as f64;
        let mut busy = 0;
        if run.0 > 0 && work >= 1000.0 {
            let width = (work / run.0 as f64).ceil();
            if width > WIDEST {
                findings
                    .repaired(&self.place, "its memory-seconds cannot fit its time, and are cut");
            }
            let each = (work / width) as u64;
            let rounds = (each / 10_000).clamp(1, ROUNDS);
            let (name, width) = (Name::new("containers"), width.min(WIDEST) as u64);
            busy = each / rounds * rounds;
            self.entry.tasks = Box::new([TaskGroup {
                count: width * rounds,
                pool: Some(name.clone()),
                duration: Some(Span(each / rounds)),
                ..TaskGroup::default()
            }]);
            let (max, idle, label) = (Some(width), Some(Span(0)), self.label);
            let pool =
                PoolEntry { name, resources: container, max, idle, label, min: 0, slots: None };
            self.entry.pools = Box::new([pool]);
        }
        let linger = Some(Span(run.0.saturating_sub(busy)));
        AppEntry { linger, recorded: Some(Box::new(self.recorded)), ..self.entry }
    }
}

/// Hadoop writes `<Not set>` or `<DEFAULT_PARTITION>` for none.
fn label(row: Object<'_>, key: &str) -> Option<Name> {
    row.text(key).filter(|label| !label.starts_with('<'))
}

fn recorded(row: Object<'_>) -> Result<Recorded, Diagnostic> {
    let mut pending = Vec::new();
    for request in row.list("resourceRequests") {
        let count = request.amount("numContainers")?.unwrap_or(0);
        // Requests for nodes and racks repeat the one for any node. One with constraints has no name.
        if count > 0 && request.text("resourceName").is_none_or(|name| name == "*") {
            let group =
                TaskGroup::new(count, rest::resource(&[request.child("capability")])?, None);
            pending.push(TaskGroup { label: label(request, "nodeLabelExpression"), ..group });
        }
    }
    let vcores = row.amount("allocatedVCores")?.unwrap_or(0);
    Ok(Recorded {
        title: row.text("name"),
        kind: row.text("applicationType").map(|kind| kind.to_uppercase().into()),
        state: row.text("state").map(|state| state.to_uppercase().into()),
        allocated: row.amount("allocatedMB")?.map(|memory| size(memory, vcores)),
        containers: row.amount("runningContainers")?,
        pending: pending.into(),
        ..Recorded::default()
    })
}

/// Turns the collected rows into apps.
pub(super) fn model(sizes: &Sizes, findings: &mut Findings) -> Result<(), Diagnostic> {
    let apps = mem::take(&mut findings.yarn_apps);
    findings.groups_unknown |= !apps.is_empty();
    warn_of_gaps(&apps, findings);
    let mut assumed = BTreeMap::<Name, _>::new();
    let mut unknown_waits = 0;
    for app in apps.into_values() {
        let kind = app.recorded.kind.clone().unwrap_or("YARN".into());
        let memory = if kind == "SPARK" { 4096 } else { 2048 };
        let (master, container) = (sizes.master(&kind, 2048), sizes.container(&kind, memory));
        assumed.entry(kind).or_insert_with(|| (0, master.0.clone(), container.0.clone())).0 += 1;
        let place = app.place.clone();
        let entry = app.into_entry(master, container, findings);
        unknown_waits += usize::from(entry.recorded.as_ref().is_some_and(|r| r.wait.is_none()));
        findings.add_app(&place, entry)?;
    }
    let kinds: BTreeSet<_> = sizes.containers.keys().chain(sizes.masters.keys()).collect();
    for kind in kinds.into_iter().filter(|&kind| kind != "*" && !assumed.is_empty()) {
        if !assumed.contains_key(kind.as_str()) {
            let message = format!("a size is given for the type {kind:?}, which no app has");
            findings.warnings.push(Diagnostic::warning(None, message));
        }
    }
    for (kind, (count, master, container)) in assumed {
        let sizes = format!("a master of {master} and containers of {container}");
        findings
            .notes
            .push(format!("Assumed for {kind} apps ({count}): {sizes} (--master, --container)"));
    }
    if unknown_waits > 0 {
        findings
            .notes
            .push(format!("Apps with no launch time, whose wait is unknown: {unknown_waits}"));
    }
    Ok(())
}

/// A ResourceManager numbers its apps in order, so a missing number is an app that it forgot.
fn warn_of_gaps(apps: &BTreeMap<(u64, u64, Name), YarnApp>, findings: &mut Findings) {
    let pairs = apps.iter().zip(apps.iter().skip(1));
    let gaps = pairs.filter(|((a, _), (b, _))| a.0 == b.0 && b.1 - a.1 > 1);
    let gaps: Vec<_> =
        gaps.map(|((a, before), (b, after))| (b.1 - a.1 - 1, before, after)).collect();
    let Some((most, before, after)) = gaps.iter().max_by_key(|gap| gap.0) else { return };
    let missing = gaps.iter().fold(0, |sum: u64, gap| sum.saturating_add(gap.0));
    let (from, to) = (date(before.entry.submit), date(after.entry.submit));
    let message = format!(
        "{missing} app ids are missing, so the replay has less load than the cluster had; the \
         longest gap is of {most} apps from {from} to {to}"
    );
    let fix = "Hadoop keeps 1,000 finished apps: save the reply more often, and give every file";
    findings.warnings.push(Diagnostic::warning(None, message).with_fix(fix));
}
