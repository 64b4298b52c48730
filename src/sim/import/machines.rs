//! The machine file of the Alea simulator: id, name, nodes, CPUs each, speed, and KiB of memory.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::findings::Findings;
use super::format::lines;
use super::sizes::size;
use crate::config::{Diagnostic, Source};
use crate::sim::workload::file::NodeEntry;
use crate::sim::workload::span_within;

fn entry(line: &str) -> Option<NodeEntry> {
    let fields: Vec<_> = line.split_whitespace().take(6).collect();
    let [id, name, count, cpus, _speed, memory] = fields[..] else { return None };
    id.parse::<u32>().ok()?;
    Some(NodeEntry {
        name: format_smolstr!("{name}-"),
        count: Some(count.parse().ok()?),
        rack: Some(name.into()),
        resources: size(memory.parse::<u64>().ok()? / 1024, cpus.parse().ok()?),
        ..NodeEntry::default()
    })
}

pub(super) fn is_row(line: &str) -> bool {
    entry(line).is_some()
}

pub(super) fn read(source: &Arc<Source>, findings: &mut Findings) -> Result<(), Diagnostic> {
    for line in lines(&source.text).filter(|line| !line.starts_with([';', '#'])) {
        let place = source.at(span_within(&source.text, line));
        match entry(line) {
            Some(entry) => findings.add_nodes(&place, entry)?,
            None => findings.skipped(&place, "expected id, name, nodes, CPUs, speed and memory"),
        }
    }
    Ok(())
}
