//! Rules about the source itself: the machines are pure, and imports point one way.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may name itself and those of the layers before its own. ARCHITECTURE.md has this order.
const LAYERS: [&[&str]; 12] = [
    &["model", "sync"],
    &["config"],
    &["policy"],
    &["protocol"],
    &["promises", "queue", "node", "federation"],
    &["allocator"],
    &["scheduler"],
    &["engine", "sim"],
    &["store"],
    &["server"],
    &["cli"],
    &["verify"],
];

const PURE: [&str; 8] =
    ["model", "policy", "protocol", "promises", "allocator", "node", "queue", "scheduler"];

/// Clocks, I/O, locks, threads, async and actors.
const IMPURE: [&str; 20] = [
    "Instant",
    "SystemTime",
    "fs",
    "io",
    "net",
    "env",
    "process",
    "println",
    "eprintln",
    "Mutex",
    "RwLock",
    "atomic",
    "thread",
    "async",
    "await",
    "actix",
    "actix_rt",
    "tokio",
    "parking_lot",
    "crossbeam",
];

struct Source {
    path: PathBuf,
    module: String,
    /// Without comments, string literals and unit tests.
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut paths, mut found) = (vec![root.clone()], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|end| end == "rs") && !path.ends_with("tests.rs") {
            let top = Path::new(path.strip_prefix(&root).unwrap().iter().next().unwrap());
            let module = top.file_stem().unwrap().to_string_lossy().into_owned();
            found.push(Source { code: code(&fs::read_to_string(&path).unwrap()), path, module });
        }
    }
    found.retain(|source| !["lib", "main"].contains(&source.module.as_str()));
    assert!(found.iter().any(|source| source.module == "allocator"));
    found
}

fn code(text: &str) -> String {
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    let outside_strings = |line: &str| line.split('"').step_by(2).collect::<String>();
    lines.map(|line| outside_strings(line).split("//").next().unwrap().to_owned() + "\n").collect()
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

#[test]
fn machines_have_no_clock_io_lock_or_async() {
    let pure = |source: &&Source| {
        PURE.contains(&source.module.as_str()) || source.path.ends_with("federation/resolver.rs")
    };
    for source in sources().iter().filter(pure) {
        let found = words(&source.code).find(|word| IMPURE.contains(word));
        assert_eq!(found, None, "in {}", source.path.display());
    }
}

/// The module behind a name at the crate's root. The model's names need no entry: all may use them.
fn exporter(name: &str) -> &str {
    match name {
        "Config" | "Queue" => "config",
        "Heartbeat" => "node",
        "Reconciled" | "Scheduler" | "Setup" => "scheduler",
        "AppHandle" | "Engine" | "Events" | "ResolverHandle" | "Grant" | "Router" | "Wait"
        | "Worker" => "engine",
        module => module,
    }
}

#[test]
fn imports_point_one_way() {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    for Source { path, module, code } in sources() {
        let own = layer(&module).unwrap_or_else(|| panic!("give {module} a place in LAYERS"));
        for rest in code.split("crate::").skip(1) {
            let names = match rest.strip_prefix('{') {
                Some(group) => group.split(';').next().unwrap(),
                None => words(rest).next().unwrap(),
            };
            let others = words(names).map(exporter).filter(|&name| name != module);
            for used in others.filter_map(layer) {
                assert!(used < own, "{} names crate::{names}", path.display());
            }
        }
    }
}

#[test]
fn only_the_engine_knows_actix() {
    for source in sources().iter().filter(|source| source.module != "engine") {
        let found = words(&source.code).find(|word| word.starts_with("actix"));
        assert_eq!(found, None, "in {}", source.path.display());
    }
}
