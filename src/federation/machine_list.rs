//! Reads Hadoop's machine list: lines of `node, subcluster, rack`.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Loaded, Table, TableSource};
use crate::config::{Diagnostic, Diagnostics, Source};
use crate::model::limits;

/// Room for a million nodes with long host names.
const FILE_BYTES: u64 = 256 << 20;
/// Lines that name a node. A short one takes some thirty times its text.
const ENTRIES: usize = 2_000_000;
/// Lines reported one by one. The rest are counted.
const REPORTED: usize = 100;

/// The built-in [`TableSource`]: a file with one `node, subcluster, rack` on each line.
#[derive(Clone, Debug)]
pub struct MachineList {
    path: Option<PathBuf>,
}

impl MachineList {
    /// The list in this file, which each load reads afresh.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()) }
    }

    pub(super) fn configured(path: Option<&Path>) -> Self {
        Self { path: path.map(Path::to_owned) }
    }
}

impl TableSource for MachineList {
    fn load(&self) -> Result<Loaded, Box<dyn std::error::Error + Send + Sync>> {
        let Some(path) = &self.path else {
            let mut empty = Loaded::default();
            empty.warn("yarn.federation.machine-list is not set, so no node or rack is known");
            return Ok(empty);
        };
        let name = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read the machine list {name}: {error}"))?;
        if bytes.len() as u64 > FILE_BYTES {
            return Err(format!("{name} is past the limit of {} MiB", FILE_BYTES >> 20).into());
        }
        Ok(parse(&Source::decode(name.to_string(), &bytes))?)
    }

    fn revision(&self) -> Option<u64> {
        let file = self.path.as_ref()?.metadata().ok();
        let stamp = file.map(|file| (file.len(), file.modified().ok()));
        Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(stamp))
    }
}

fn parse(source: &Arc<Source>) -> Result<Loaded, Diagnostics> {
    let mut builder = Table::builder();
    let mut warnings = Diagnostics::default();
    let (mut start, mut entries, mut problems) = (0, 0, 0);
    for line in source.text.split_inclusive(['\n', '\r']) {
        let span = start..start + line.trim_end().len();
        start += line.len();
        let refuse = |cause: String| Err(Diagnostic::error(source.at(span.clone()), cause).into());
        let entry = entry(line);
        if let Ok(Some(names)) = entry {
            let column = |title| names.iter().position(|name| name.eq_ignore_ascii_case(title));
            match (column("node"), column("rack")) {
                (Some(0), Some(2)) => continue,
                (Some(_), Some(_)) => {
                    return refuse("put the columns in the order `node, subcluster, rack`".into());
                }
                _ if entries == ENTRIES => {
                    return refuse(format!("the list is past the limit of {ENTRIES} nodes"));
                }
                _ => entries += 1,
            }
        }
        let problem = match entry {
            Ok(None) => continue,
            Ok(Some([node, sub_cluster, rack])) => match builder.insert(node, sub_cluster, rack) {
                None => continue,
                Some((old, old_rack)) => format!(
                    "node {node:?} was already listed in {old:?}, rack {old_rack:?}; this line wins"
                ),
            },
            Err(why) => format!("line skipped: {why}"),
        };
        problems += 1;
        if problems <= REPORTED {
            warnings.push(Diagnostic::warning(source.at(span), problem));
        }
    }
    if problems > REPORTED {
        let more = format!("{} more lines are skipped or conflict", problems - REPORTED);
        warnings.push(Diagnostic::warning(None, format!("{}: {more}", source.name)));
    }
    let table = builder.build();
    // An empty list is most often a file caught in the middle of being written.
    if table.node_count() == 0 {
        let error = Diagnostic::error(source.at(0..0), "the machine list names no node");
        warnings.push(error.with_fix("write one `node, subcluster, rack` on each line"));
        return Err(warnings);
    }
    Ok(Loaded { table, warnings })
}

/// A line's three names; `None` for a blank line or a comment.
fn entry(line: &str) -> Result<Option<[&str; 3]>, String> {
    let blank = |c: char| c.is_whitespace() || c == '"';
    let separator = [',', ';', '\t'].into_iter().find(|&c| line.contains(c)).unwrap_or(',');
    let line = line.trim_end_matches(|c| blank(c) || c == separator);
    if line.is_empty() || line.trim_start().starts_with('#') {
        return Ok(None);
    }
    let mut fields = line.split(separator).map(|field| field.trim_matches(blank));
    let (Some(node), Some(sub_cluster), Some(rack), None) =
        (fields.next(), fields.next(), fields.next(), fields.next())
    else {
        let found = line.split(separator).count();
        return Err(format!("expected the 3 fields `node, subcluster, rack`, found {found}"));
    };
    let names = [node, sub_cluster, rack];
    if names.contains(&"") {
        return Err("a field is empty".into());
    }
    if names.iter().any(|name| name.len() > limits::NAME_BYTES) {
        return Err(format!("a name is past the limit of {} bytes", limits::NAME_BYTES));
    }
    if names.iter().any(|name| name.contains(char::is_control)) {
        return Err("a name holds a control character".into());
    }
    Ok(Some(names))
}
