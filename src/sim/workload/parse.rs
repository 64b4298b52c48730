//! Turns JSON or TOML into a [`WorkloadFile`], and finds the line of what is wrong with it.

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::check::{List, Problem};
use super::file::WorkloadFile;
use crate::config::{Diagnostic, Diagnostics, Place, Source};

/// TOML is parsed into a tree some forty times its size. JSON streams.
const TOML_BYTES: usize = 32 << 20;
/// Objects in JSON, told by their braces. An empty one takes a hundred times its text.
const OBJECTS: usize = 32_000_000;

impl WorkloadFile {
    pub(crate) fn parse(source: &Arc<Source>) -> Result<Self, Diagnostic> {
        if is_json(source) {
            if source.text.len() > OBJECTS
                && let Some((at, _)) = source.text.match_indices('{').nth(OBJECTS)
            {
                let message = format!("the objects in this file are past the limit of {OBJECTS}");
                return Err(Diagnostic::error(source.at(at..at + 1), message));
            }
            return serde_json::from_str(&source.text).map_err(|error| json_error(source, &error));
        }
        if source.text.len() > TOML_BYTES {
            let limit = TOML_BYTES >> 20;
            let message = format!("{} is past the limit of {limit} MiB for TOML", source.name);
            return Err(Diagnostic::error(None, message).with_fix("write it as JSON"));
        }
        toml::from_str(&source.text)
            .map_err(|error| explain(source.at(error.span().unwrap_or(0..0)), error.message()))
    }
}

fn is_json(source: &Source) -> bool {
    source.text.trim_start().starts_with('{')
}

/// The error of a JSON parser that read all of `source`, at its place.
pub(crate) fn json_error(source: &Arc<Source>, error: &serde_json::Error) -> Diagnostic {
    let lines = source.text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let end = lines.map(str::len).sum::<usize>() + error.column();
    let text = error.to_string();
    let message = text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message);
    let start = source.text.floor_char_boundary(end.saturating_sub(1));
    explain(source.at(start..source.text.ceil_char_boundary(end)), message)
}

/// Says "key" where serde says "field", and offers the nearest known key.
fn explain(place: Place, message: &str) -> Diagnostic {
    let Some(rest) = message.strip_prefix("unknown field ") else {
        let message = message.replacen("missing field", "missing key", 1);
        return Diagnostic::error(place, message.replacen("duplicate field", "duplicate key", 1));
    };
    let (key, known) = rest.rsplit_once(", expected ").unwrap_or((rest, ""));
    let written = key.trim_matches('`').to_lowercase();
    let scored = known.split('`').skip(1).step_by(2).map(|key| (strsim::jaro(key, &written), key));
    let fix = match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, key)) if score > 0.8 => format!("did you mean `{key}`?"),
        _ => format!("expected {known}"),
    };
    Diagnostic::error(place, format!("unknown key {key}")).with_fix(fix)
}

/// The entries of a file's lists, as `T`.
#[derive(Deserialize)]
struct Lists<T> {
    #[serde(default = "Vec::new")]
    nodes: Vec<T>,
    #[serde(default = "Vec::new")]
    apps: Vec<T>,
    #[serde(default = "Vec::new")]
    events: Vec<T>,
}

impl<T> Lists<T> {
    fn map<U>(self, convert: impl Fn(T) -> U) -> Lists<U> {
        let list = |entries: Vec<T>| entries.into_iter().map(&convert).collect();
        Lists { nodes: list(self.nodes), apps: list(self.apps), events: list(self.events) }
    }
}

/// Parses the file again for the place of each entry, so that a good file need not keep them.
fn spans(source: &Source) -> Option<Lists<Range<usize>>> {
    let text = source.text.as_str();
    if is_json(source) {
        let lists: Lists<&RawValue> = serde_json::from_str(text).ok()?;
        return Some(lists.map(|entry| span_within(text, entry.get())));
    }
    Some(toml::from_str::<Lists<toml::Spanned<IgnoredAny>>>(text).ok()?.map(|entry| entry.span()))
}

/// Where the nodes, apps and events of a workload are written, as far as that is known.
#[derive(Default)]
pub(crate) struct Places {
    pub(crate) nodes: Vec<Place>,
    pub(crate) apps: Vec<Place>,
    pub(crate) events: Vec<Place>,
}

impl Places {
    pub(super) fn in_file(source: &Arc<Source>) -> Self {
        let lists = spans(source).map(|lists| lists.map(|span| source.at(span)));
        lists.map(|Lists { nodes, apps, events }| Self { nodes, apps, events }).unwrap_or_default()
    }

    pub(super) fn locate(&self, problems: Vec<Problem>) -> Diagnostics {
        let mut diagnostics = Diagnostics::default();
        for Problem { list, index, message } in problems {
            let entries = match list {
                List::Nodes => &self.nodes,
                List::Apps => &self.apps,
                List::Events => &self.events,
            };
            diagnostics.push(Diagnostic::error(entries.get(index).cloned(), message));
        }
        diagnostics
    }
}

/// Where `part`, a slice of `text`, lies in it.
pub(crate) fn span_within(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
