//! What must hold of each reader for any bytes at all. The fuzzer in `.ci/fuzz` uses this file too.

use std::fs;
use std::path::Path;

use fairweave::config::{Diagnostics, Severity};
use fairweave::federation::{MachineList, StateStore, TableSource};
use fairweave::sim::{Import, Replay};
use fairweave::store::{Change, Database, Memory, Store, StoredState};
use fairweave::{App, Ask, AskId, Config, Engine, Node, Scheduler, Setup, Time};

/// Gives `bytes` to the reader with this initial, and says whether it took them.
pub fn read(reader: u8, bytes: &[u8], folder: &Path) -> bool {
    let (path, text) = (folder.join("input"), String::from_utf8_lossy(bytes));
    let saved = || fs::write(&path, bytes).map(|()| &path).unwrap();
    match reader {
        b'c' => config(saved()),
        b's' => {
            fs::write(folder.join("yarn-site.xml"), site(&text)).unwrap();
            config(folder)
        }
        b'w' => workload(Import::new([saved()]), is_small(&text), folder),
        b'g' => {
            let apps = folder.join("apps");
            fs::write(&apps, "{\"apps\": [{\"name\": \"a\", \"user\": \"ann\"}]}").unwrap();
            workload(Import::new([apps]).groups(saved()), true, folder)
        }
        b'm' => match MachineList::new(saved()).load() {
            Ok(loaded) => placed(&loaded.warnings, folder),
            Err(error) => !placed(error.downcast_ref().unwrap(), folder),
        },
        b'e' => schedule(Config::default(), &text),
        b'j' => journal(bytes),
        b'f' => federation_state(bytes),
        b'u' => url(&text),
        _ => false,
    }
}

/// Hadoop's XML from lines of `key=value`. A key without `yarn.` gets Capacity's prefix.
pub fn site(lines: &str) -> String {
    let property = |(key, value): (&str, &str)| {
        let prefix = if key.starts_with("yarn.") { "" } else { "yarn.scheduler.capacity." };
        format!("<property><name>{prefix}{key}</name><value>{value}</value></property>\n")
    };
    let lines = lines.replace('&', "&amp;").replace('<', "&lt;");
    let body: String =
        lines.lines().filter_map(|line| line.split_once('=')).map(property).collect();
    format!("<configuration>\n{body}</configuration>")
}

/// Each error has a place in its file, or else names the file. True if there is no error.
fn placed(problems: &Diagnostics, folder: &Path) -> bool {
    for problem in problems.iter() {
        let named = problem.message.contains(folder.to_str().unwrap());
        let right = match &problem.place {
            Some(place) => Path::new(place.file()).starts_with(folder) && place.line() > 0,
            None => named || problem.severity < Severity::Error,
        };
        assert!(right, "{problem:?}");
    }
    problems.worst() < Some(Severity::Error)
}

fn refused(problems: &Diagnostics, folder: &Path) -> bool {
    assert!(!placed(problems, folder), "a refusal with no error: {problems}");
    false
}

/// A config that loads can be written, reads back the same, and can be scheduled under.
fn config(path: &Path) -> bool {
    let loaded = match Config::load(path) {
        Ok(loaded) => loaded,
        Err(problems) => return refused(&problems, path),
    };
    assert!(placed(&loaded.warnings, path));
    let text = loaded.config.to_toml();
    let again = Config::from_toml(&text).unwrap_or_else(|problems| panic!("{problems}\n{text}"));
    assert_eq!(again.to_toml(), text);
    // A scheduler would open whatever file the input names.
    if !text.contains("machine_list") {
        schedule(loaded.config, "");
    }
    true
}

/// Whether every ask with this label expression was taken.
fn schedule(config: Config, expression: &str) -> bool {
    let Ok(mut scheduler) = Scheduler::new(Setup::new(config).check_promises()) else {
        return false;
    };
    let node = Node::new([("memory", 8192), ("vcores", 8)]).attribute("os", "linux");
    let _ = (scheduler.add_node("n", node.clone()), scheduler.add_node("g", node.label("gpu")));
    let mut taken = true;
    for app in [App::new("ann").queue("a"), App::new("bob").groups(["eng", "b"])] {
        let ask = Ask::many(3, [("memory", 2048), ("vcores", 1)]).label(expression);
        taken &= scheduler.submit(app).and_then(|app| scheduler.ask(app, AskId(1), ask)).is_ok();
    }
    scheduler.schedule(Time::from_secs(1));
    taken
}

/// Whether no number in it could make a long replay.
fn is_small(text: &str) -> bool {
    let large = |run: &[u8]| run.iter().all(|byte| b"0123456789_".contains(byte));
    let exponent = |run: &[u8]| run[0].is_ascii_digit() && b"eExXob".contains(&run[1]);
    !text.as_bytes().windows(4).any(large) && !text.as_bytes().windows(2).any(exponent)
}

fn workload(import: Import, replay: bool, folder: &Path) -> bool {
    let imported = match import.read() {
        Ok(imported) => imported,
        Err(problems) => return refused(&problems, folder),
    };
    assert!(placed(&imported.warnings, folder));
    // A reload would open whatever file the input names.
    let closed = || !format!("{:?}", imported.workload).contains("reload: Some");
    if replay && imported.workload.app_count() < 10 && closed() {
        let _ =
            Replay::new(Config::default(), &imported.workload).until(Time::from_secs(200)).run();
    }
    true
}

/// Reads `row` as a store's first. A gap comes next, so that no engine starts.
fn journal(row: &[u8]) -> bool {
    let mut store = Memory::default();
    let rows = [put(b"head", &[1, 0, 1]), put(b"row\0\0\0\0\0\0\0\0", row), put(b"rows", &[])];
    store.write(&rows).unwrap();
    let error = Engine::start_stored(Config::default(), store).err().unwrap().to_string();
    assert!(error.contains("damaged: row "), "{error}");
    error.contains("row 1 is missing")
}

/// A row that is taken is there in full, at the end of what was stored.
fn federation_state(row: &[u8]) -> bool {
    let mut store = Memory::default();
    store.write(&[put(b"state", &[1, 1]), put(b"state\0\0\0\0\0\0\0\x01", row)]).unwrap();
    let state = StoredState::open(store);
    match &state {
        Ok(state) => {
            assert!(state.list("").unwrap().iter().all(|stored| row.ends_with(&stored.value)))
        }
        Err(error) => assert!(error.to_string().contains("damaged"), "{error}"),
    }
    state.is_ok()
}

fn put(key: &[u8], value: &[u8]) -> Change {
    Change::Put { key: key.into(), value: value.into() }
}

/// Whatever follows a password, nothing shows it. No connection is made.
fn url(rest: &str) -> bool {
    // The first three would open whatever file the input names.
    if ["sslrootcert", "sslcert", "sslkey", "hunter"].iter().any(|word| rest.contains(word)) {
        return false;
    }
    let database = Database::new(&format!("postgres://ann:hunter2@{rest}"));
    assert!(!format!("{database:?}").contains("hunter2"));
    database.is_ok()
}
