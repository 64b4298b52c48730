//! `fairweave convert`. It writes only new files.

use std::fs;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use super::config::ConfigOptions;
use super::files::create;
use super::{Failure, diagnostics, output};
use crate::Resources;
use crate::config::yarn::convert::{self, Cluster, Converted};
use crate::config::{Diagnostic, Dialect, Loaded, read_source};

const SITE: &str = "yarn-site.xml";
/// Queues named in one note.
const MOST_NAMED: usize = 20;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, a scheduler's XML file or a Hadoop conf folder
    config: PathBuf,
    /// The format to write
    #[arg(long)]
    to: Format,
    /// The new file (toml; stdout without it) or the new folder (capacity)
    #[arg(short, long, value_name = "OUT", required_if_eq("to", "capacity"))]
    output: Option<PathBuf>,
    /// The cluster's nodes, in any file that `simulate` takes; lets minimums carry over to Capacity
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    #[command(flatten)]
    options: ConfigOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One file that means the same
    Toml,
    /// A conf folder for Hadoop's Capacity scheduler, from a Fair config
    Capacity,
}

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    let loaded = arguments.options.load(&arguments.config)?;
    match (arguments.to, &arguments.output) {
        (Format::Toml, None) => return Ok(out.write_all(toml(loaded).as_bytes())?),
        (Format::Toml, Some(path)) => create(path, toml(loaded).as_bytes())?,
        (Format::Capacity, folder) => {
            capacity(arguments, &loaded, folder.as_deref().expect("clap requires it"), out)?;
        }
    }
    arguments.output.iter().for_each(|path| output::note(format!("Wrote {}", path.display())));
    Ok(())
}

fn toml(Loaded { mut config, .. }: Loaded) -> String {
    // The new file may be anywhere, and a relative path would start from there.
    if let Some(list) = &mut config.federation.machine_list
        && let Ok(absolute) = std::path::absolute(&list)
    {
        *list = absolute;
    }
    config.to_toml()
}

fn capacity(
    arguments: &Arguments,
    loaded: &Loaded,
    folder: &Path,
    out: &mut impl Write,
) -> Result<(), Failure> {
    if loaded.config.dialect != Dialect::Fair {
        let message = format!("{} is not a Fair scheduler config", arguments.config.display());
        return Err(Diagnostic::error(None, message)
            .with_fix("only `--to toml` takes others")
            .into());
    }
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        let error = Diagnostic::error(None, format!("{} is not empty", folder.display()));
        return Err(error.with_fix("name a new folder").into());
    }
    let cluster = arguments.nodes.as_deref().map(cluster).transpose()?;
    let converted = convert::to_capacity(&loaded.config, cluster.as_ref())?;
    for (name, text) in files(&arguments.config, loaded, &converted)? {
        create(&folder.join(name), &text)?;
    }
    writeln!(out, "What changes under Capacity:")?;
    for (change, queues) in &converted.changes {
        writeln!(out, "- {change}")?;
        let mut named: Vec<_> = queues.iter().take(MOST_NAMED).cloned().collect();
        named.extend(
            (queues.len() > MOST_NAMED).then(|| format!("{} more", queues.len() - MOST_NAMED)),
        );
        if !named.is_empty() {
            writeln!(out, "    in {}", output::harmless(&named.join(", ")))?;
        }
    }
    Ok(())
}

fn cluster(path: &Path) -> Result<Cluster, Failure> {
    let (nodes, warnings) = crate::sim::read_nodes(path)?;
    diagnostics::show(&warnings);
    let mut total = Resources::default();
    for (name, amount) in nodes.iter().flat_map(|node| node.size.iter()) {
        total.set(name, total.get(name).saturating_add(amount));
    }
    Ok(Cluster { total, nodes: nodes.len() })
}

/// The new folder: the scheduler's file, the site's with its edits, and the other files in use.
fn files(
    from: &Path,
    loaded: &Loaded,
    converted: &Converted,
) -> Result<Vec<(PathBuf, Vec<u8>)>, Diagnostic> {
    let mut site = convert::new_file(&converted.site);
    let mut files = Vec::new();
    let inside = |name: &Path| name.components().all(|step| matches!(step, Component::Normal(_)));
    let others = loaded.files.iter().filter(|path| *path != Path::new(&loaded.source.name));
    for path in others.chain(&loaded.config.federation.machine_list) {
        let Some(name) = path.strip_prefix(from).ok().filter(|name| inside(name)) else { continue };
        if name == Path::new(SITE) {
            site = convert::with_settings(&read_source(path)?, &converted.site)?;
        } else if path.is_file()
            && let Ok(bytes) = fs::read(path)
        {
            files.push((name.to_owned(), bytes));
        }
    }
    files.push((SITE.into(), site.into()));
    files.push(("capacity-scheduler.xml".into(), convert::new_file(&converted.scheduler).into()));
    Ok(files)
}
