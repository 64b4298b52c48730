//! `fairweave example`: the files that the manual's commands use.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use super::Failure;
use super::files::{create, unwritable};
use super::output::harmless;
use crate::config::Diagnostic;

macro_rules! bundle {
    ($($name:literal,)*) => { &[$(($name, include_bytes!(concat!("../../examples/", $name)))),*] };
}

/// Each file's path below the folder, and its content.
const FILES: &[(&str, &[u8])] = bundle![
    "easy/fifo.toml",
    "easy/jobs.swf",
    "python/api.py",
    "python/client.py",
    "python/worker.py",
    "replay/capacity-scheduler.xml",
    "replay/workload.toml",
    "what-if/apps.json",
    "what-if/conf/fair-scheduler.xml",
    "what-if/nodes.json",
    "workloads/mapreduce.toml",
    "workloads/pipeline.toml",
    "workloads/spark.toml",
    "workloads/tez.toml",
];

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Where to write them. No file is replaced
    #[arg(default_value = "examples")]
    folder: PathBuf,
}

pub(super) fn run(Arguments { folder }: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    let mut missing = Vec::new();
    for &(name, content) in FILES {
        let path = folder.join(name);
        let same_size = |file: &fs::Metadata| file.len() == content.len() as u64;
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => missing.push((path, content)),
            Err(error) => return Err(unwritable(&path, error).into()),
            Ok(file) if same_size(&file) && fs::read(&path).is_ok_and(|file| file == content) => {}
            Ok(_) => {
                let message = format!("{} exists, and is not the example's", path.display());
                return Err(Diagnostic::error(None, message)
                    .with_fix("name another folder")
                    .into());
            }
        }
    }
    missing.iter().try_for_each(|(path, content)| create(path, content))?;

    let at = quoted(&harmless(&folder.to_string_lossy()));
    writeln!(out, "The examples are in {at}. Try:\n")?;
    writeln!(out, "fairweave simulate --config {at}/replay --workload {at}/replay/workload.toml")?;
    writeln!(out, "fairweave check {at}/replay")?;
    writeln!(
        out,
        "fairweave compare {at}/what-if/conf --size 80% --workload {at}/what-if/apps.json \
         --nodes {at}/what-if/nodes.json"
    )?;
    Ok(())
}

/// A path as one word of a shell's command, which no program takes for an option.
fn quoted(path: &str) -> String {
    let path =
        format!("{}{}", if path.starts_with('-') { "./" } else { "" }, path.trim_end_matches('/'));
    let plain = path.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c));
    if plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
