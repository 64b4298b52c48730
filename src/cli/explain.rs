//! `fairweave explain`.

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::config::ConfigOptions;
use super::output::{self, Table, harmless};
use super::progress::Progress;
use super::remote::RemoteOptions;
use super::simulate::instant;
use super::words::{amount, more, plural, seconds};
use super::workload::{WorkloadOptions, warn_of_unknown_groups};
use super::{Failure, diagnostics};
use crate::config::{Config, Diagnostic};
use crate::model::{ReasonCode, Resources, Time};
use crate::sim::explain::{Chapter, Diagnosis, Remedy, Story, saved};
use crate::sim::{AppState, Replay, Workload};

/// Rows of one table without `--all`.
const ROWS: usize = 10;

#[derive(clap::Args)]
#[command(mut_arg("workload", |own| own.required(false).required_unless_present("server")))]
#[command(mut_arg("server", |own| own
    .conflicts_with_all(["config", "workload", "replay", "until"])
    .help("Ask the running service at this URL, not files")))]
pub(super) struct Arguments {
    /// The app's id in a saved reply or a running service, or its name in a workload
    app: String,
    /// A TOML file, a scheduler's XML file or a Hadoop conf folder
    #[arg(long, required_unless_present = "server")]
    config: Option<PathBuf>,
    /// Tell its story in a replay, even if the saved reply shows it waiting or running
    #[arg(long)]
    replay: bool,
    /// Stop the replay after this instant: seconds, or a time such as 90m
    #[arg(long, value_name = "SECONDS", value_parser = instant)]
    until: Option<Time>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// List every wait and holder, however many
    #[arg(long, conflicts_with = "json")]
    all: bool,
    #[command(flatten)]
    workload: WorkloadOptions,
    #[command(flatten)]
    config_options: ConfigOptions,
    #[command(flatten)]
    remote: RemoteOptions,
}

/// Times are in seconds from the start of the replay.
#[derive(Serialize)]
struct Answer {
    app: String,
    user: String,
    queue: Option<String>,
    state: AppState,
    /// Of a running app whose requests the saved reply does not list.
    #[serde(skip_serializing_if = "Option::is_none")]
    assumed_request: Option<Resources>,
    /// `None` if the answer is from the saved state.
    replay: Option<Life>,
    #[serde(flatten)]
    diagnosis: Option<Diagnosis>,
}

#[derive(Serialize)]
struct Life {
    submitted: Option<f64>,
    first_container: Option<f64>,
    finished: Option<f64>,
    end: f64,
    recorded_wait: Option<f64>,
    most_containers: u64,
    preempted: u64,
    waits: Vec<Chapter>,
    /// The instant that the reason, holders and remedies are of.
    diagnosed: Option<f64>,
}

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    let Some(config) = &arguments.config else {
        return super::status::explain(
            &arguments.remote,
            arguments.app.trim(),
            arguments.json,
            out,
        );
    };
    let config = arguments.config_options.load(config)?.config;
    let imported = arguments.workload.load()?;
    let workload = &imported.workload;
    let app = find(workload, arguments.app.trim())?;
    let replayed = arguments.replay || arguments.until.is_some();
    let answer = if replayed || saved::live(workload.entry(app)).is_none() {
        warn_of_unknown_groups(&imported, [&config]);
        let replay = arguments.until.into_iter().fold(Replay::new(config, workload), Replay::until);
        from_replay(&replay, workload, app)?
    } else {
        from_saved_state(config, workload, app)?
    };
    if arguments.json {
        return Ok(output::json(out, &answer)?);
    }
    Ok(write(out, &answer, if arguments.all { usize::MAX } else { ROWS })?)
}

fn find(workload: &Workload, name: &str) -> Result<usize, Diagnostic> {
    let apps = 0..workload.app_count();
    apps.clone().find(|&app| workload.app_name(app) == name).ok_or_else(|| {
        let names: Vec<_> = apps.take(100_000).map(|app| workload.app_name(app)).collect();
        Diagnostic::error(None, format!("there is no app {name:?} in the workload"))
            .suggesting(name, names.iter().map(String::as_str))
    })
}

fn from_saved_state(config: Config, workload: &Workload, app: usize) -> Result<Answer, Failure> {
    let finding = saved::examine(config, workload, app)?;
    if !finding.unknown_queues.is_empty() {
        let queues = finding.unknown_queues.join(", ");
        let message = format!("apps run in queues that the config does not have: {queues}");
        diagnostics::show(&Diagnostic::warning(None, message).into());
    }
    Ok(Answer {
        app: workload.app_name(app),
        user: workload.entry(app).user().into(),
        queue: Some(finding.queue.into()),
        state: if finding.started { AppState::Running } else { AppState::Waiting },
        assumed_request: finding.assumed,
        replay: None,
        diagnosis: finding.diagnosis,
    })
}

fn from_replay(replay: &Replay<'_>, workload: &Workload, app: usize) -> Result<Answer, Failure> {
    let story = Story::new(replay, app, &mut &Progress::new(workload.app_count()))?;
    let Story { outcome, end, chapters, peak, diagnosis } = story;
    let (diagnosed, diagnosis) = diagnosis.unzip();
    let recorded = workload.entry(app).recorded.as_ref().and_then(|recorded| recorded.wait);
    let life = Life {
        submitted: outcome.submitted.map(Time::as_secs_f64),
        first_container: outcome.first_grant.map(Time::as_secs_f64),
        finished: outcome.finished.map(Time::as_secs_f64),
        end: end.as_secs_f64(),
        recorded_wait: recorded.map(|wait| wait.duration().as_secs_f64()),
        most_containers: peak,
        preempted: outcome.preempted,
        waits: chapters,
        diagnosed: diagnosed.map(Time::as_secs_f64),
    };
    Ok(Answer {
        app: workload.app_name(app),
        user: workload.entry(app).user().into(),
        queue: outcome.queue().map(String::from),
        state: outcome.state,
        assumed_request: None,
        replay: Some(life),
        diagnosis,
    })
}

fn say(out: &mut impl Write, line: impl AsRef<str>) -> io::Result<()> {
    writeln!(out, "{}", harmless(line.as_ref()))
}

fn write(out: &mut impl Write, answer: &Answer, rows: usize) -> io::Result<()> {
    let Answer { app, user, queue, state, .. } = answer;
    let place = queue.as_ref().map(|queue| format!(" in {queue}")).unwrap_or_default();
    let source = if answer.replay.is_some() { "replay" } else { "saved state" };
    say(out, format!("{app} of {user}{place}: {state} in the {source}."))?;
    if let Some(size) = &answer.assumed_request {
        let size = amount(size);
        say(
            out,
            format!("The reply lists no requests for it. Suppose that it wants {size} more."),
        )?;
    }
    if let Some(life) = &answer.replay {
        write_life(out, life, *state, rows)?;
    }
    match (&answer.diagnosis, &answer.replay) {
        (Some(diagnosis), life) => {
            let at = life.as_ref().and_then(|life| life.diagnosed);
            let when = at.map(|at| format!(" at {}", seconds(at))).unwrap_or_default();
            let verb = if *state == AppState::Rejected { "is rejected" } else { "waits" };
            writeln!(out, "\nWhy it {verb}{when} ({}):", diagnosis.reason.code)?;
            write_diagnosis(out, diagnosis, rows)
        }
        (None, Some(life)) if life.submitted.is_none() => Ok(()),
        (None, Some(_)) => writeln!(out, "\nIt never waits for the scheduler."),
        (None, None) => writeln!(
            out,
            "\nNo limit of this config holds it back, and there is room: it would get a container now.\n\
             If it does not, the cluster runs another config, or its containers have other sizes\n\
             than those assumed (--master, --container)."
        ),
    }
}

fn write_life(out: &mut impl Write, life: &Life, state: AppState, rows: usize) -> io::Result<()> {
    let Some(submitted) = life.submitted else {
        return writeln!(out, "The replay ends at {} before its time has come.", seconds(life.end));
    };
    let mut waits: Vec<_> = life.waits.iter().collect();
    waits.sort_by(|a, b| (b.to - b.from).total_cmp(&(a.to - a.from)));
    // By time, and then in the order in which things happen at one instant.
    let mut lines = vec![(submitted, 0, "submitted".to_owned())];
    for Chapter { from, to, running, reason, .. } in waits.iter().take(rows) {
        let what = if *running { "for more" } else { "to start" };
        let never_ends = life.finished.is_none() && *to >= life.end && !reason.waiting_helps;
        let time = if never_ends { "for ever".into() } else { seconds(to - from) };
        let line = format!("waits {time} {what} ({}): {}", reason.code, reason.text);
        lines.push((*from, 2, line));
    }
    if let Some(at) = life.first_container {
        let recorded = life.recorded_wait.map(|wait| format!(" ({} recorded)", seconds(wait)));
        let (wait, recorded) = (seconds(at - submitted), recorded.unwrap_or_default());
        lines.push((at, 1, format!("gets its first container, after {wait}{recorded}")));
    }
    if let Some(at) = life.finished {
        let held = plural(life.most_containers as usize, "container");
        let whole = seconds(at - submitted);
        lines.push((at, 3, format!("{state} after {whole}; it held up to {held} at once")));
    }
    lines.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let mut table = Table::new(["AT", "WHAT HAPPENS"]);
    lines.into_iter().for_each(|(at, _, line)| table.row([seconds(at), line]));
    writeln!(out)?;
    table.write(out)?;
    more(out, waits.len(), rows)?;
    if life.preempted > 0 {
        writeln!(out, "It loses {} to preemption.", plural(life.preempted as usize, "container"))?;
    }
    Ok(())
}

fn write_diagnosis(out: &mut impl Write, diagnosis: &Diagnosis, rows: usize) -> io::Result<()> {
    let Diagnosis { reason, holders, remedies } = diagnosis;
    say(out, format!("  {}", reason.text))?;
    if let Some(key) = &reason.key {
        say(out, format!("  setting: {key}"))?;
    }
    if !reason.waiting_helps {
        writeln!(out, "  Waiting will not help.")?;
    }
    if !holders.is_empty() {
        writeln!(out, "\nHeld by {}:", plural(holders.len(), "app"))?;
        let mut table = Table::new(["APP", "USER", "QUEUE", "HOLDS"]);
        for holder in holders.iter().take(rows) {
            table.row([&holder.name, &holder.user, &holder.queue, &amount(&holder.used)]);
        }
        table.write(out)?;
        more(out, holders.len(), rows)?;
    }
    match remedies.len() {
        0 if reason.code == ReasonCode::Locality || reason.key.is_none() => return Ok(()),
        0 => return writeln!(out, "\nNo higher limit was found that would admit it."),
        1 => writeln!(out, "\nThis admits it, as a trial shows:")?,
        _ => writeln!(out, "\nThese together admit it, as a trial shows:")?,
    }
    remedies.iter().try_for_each(|Remedy { setting, value }| match setting {
        Some(setting) => say(out, format!("  set {setting} to {value}")),
        None => say(out, format!("  add {value}")),
    })
}
