//! A comparison as one HTML file that needs no network. Its size does not grow with the apps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::Serialize;

use super::{Comparison, Document, Run};
use crate::model::{HashMap, Name};
use crate::sim::AppState;

/// How every report begins, which tells it from a file that must not be replaced.
pub(crate) const PAGE_START: &str = "<!doctype html>\n<!-- A fairweave report -->";

/// The apps that a page lists, for each run: this many of those that waited longest, ...
const LONGEST: usize = 500;
/// ... the worst few of each queue, ...
const PER_QUEUE: usize = 3;
/// ... and this many each of the failing, lost, gained, moved and unfinished.
const LISTED: usize = 100;
/// A series is drawn to this many parts of its peak, which is finer than a chart's pixels.
const LEVELS: f64 = 999.0;

macro_rules! asset {
    ($path:literal) => {
        include_str!(concat!("../../assets/", $path))
    };
}

#[derive(Serialize)]
struct Page<'a> {
    #[serde(flatten)]
    document: Document<'a>,
    charts: Vec<Charts<'a>>,
}

/// One run's time series.
#[derive(Serialize)]
struct Charts<'a> {
    /// In seconds.
    step: f64,
    resources: &'a [Name],
    /// Waiting apps, then each resource's use, share and guarantee.
    queues: BTreeMap<&'a str, Vec<Series>>,
}

/// The peak, and each step in [`LEVELS`] of it. A negative number repeats the one before so often.
#[derive(Serialize)]
struct Series(f32, Vec<i16>);

impl Series {
    fn new(values: &[f64]) -> Self {
        let peak = values.iter().copied().fold(0.0, f64::max);
        let level = |value: &f64| if peak > 0.0 { (value / peak * LEVELS).round() } else { 0.0 };
        let levels: Vec<_> = values.iter().map(|value| level(value).max(0.0) as i16).collect();
        let runs = levels.chunk_by(i16::eq).map(|run| (run[0], run.len() as i16 - 1));
        let packed = runs.flat_map(|(level, more)| [Some(level), (more > 0).then_some(-more)]);
        Self(peak as f32, packed.flatten().collect())
    }
}

pub(crate) fn write_page(out: &mut impl Write, comparison: &Comparison<'_>) -> io::Result<()> {
    let document = Document::of_apps(comparison, notable_apps(comparison), LISTED);
    let charts = comparison.runs.iter().map(|run| charts(comparison, run)).collect();
    // JSON has `<` only within strings, where its escape cannot end the script element.
    let data = serde_json::to_string(&Page { document, charts })?.replace('<', "\\u003c");
    writeln!(out, "{PAGE_START}\n{}", asset!("report/page.html"))?;
    writeln!(
        out,
        "<style>\n{}\n{}</style>",
        asset!("uplot/uPlot.min.css"),
        asset!("report/page.css")
    )?;
    writeln!(out, "<script id=\"data\" type=\"application/json\">{data}</script>")?;
    writeln!(out, "<!-- uPlot:\n{}-->", asset!("uplot/LICENSE"))?;
    let scripts = [
        asset!("uplot/uPlot.iife.min.js"),
        asset!("report/elements.js"),
        asset!("report/queue.js"),
        asset!("report/page.js"),
    ];
    scripts.iter().try_for_each(|script| writeln!(out, "<script>\n{script}</script>"))
}

fn charts<'a>(comparison: &'a Comparison<'_>, run: &'a Run) -> Charts<'a> {
    let usage = &run.usage;
    let queues = comparison.queues.iter().filter_map(|row| {
        let series = usage.series(usage.queue(&row.name)?)?;
        Some((row.name.as_str(), series.iter().map(|values| Series::new(values)).collect()))
    });
    let step = usage.step as f64 / 1000.0;
    Charts { step, resources: &usage.resources, queues: queues.collect() }
}

fn notable_apps(comparison: &Comparison<'_>) -> Vec<usize> {
    let mut chosen: BTreeSet<_> = comparison.failing().into_iter().take(LISTED).collect();
    for change in &comparison.changes {
        for list in [&change.lost, &change.gained, &change.moved] {
            chosen.extend(list.iter().take(LISTED));
        }
        chosen.extend(change.losers.iter().chain(&change.winners).filter_map(|shift| shift.app));
    }
    for run in comparison.runs {
        let mut apps: Vec<_> = comparison.submitted().collect();
        apps.sort_by_cached_key(|&app| {
            Reverse(run.waits.of(app).map(|(_, part)| part.to_start + part.for_more).sum::<u64>())
        });
        chosen.extend(apps.iter().take(LONGEST));
        let outcome = |app: usize| &run.outcome.apps[app];
        let unfinished = apps.iter().filter(|&&app| outcome(app).state != AppState::Finished);
        chosen.extend(unfinished.take(LISTED));
        let mut seen = HashMap::<_, usize>::default();
        chosen.extend(apps.iter().filter(|&&app| {
            let count = seen.entry(outcome(app).queue()).or_default();
            *count += 1;
            *count <= PER_QUEUE
        }));
    }
    chosen.into_iter().collect()
}
