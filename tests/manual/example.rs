//! `fairweave example` and `fairweave completions`.

use std::fs;
use std::path::Path;

use crate::shell::Shell;

#[test]
fn the_commands_that_it_suggests_work_whatever_the_folder_is_called() {
    for folder in ["", ".", "a/b/", "\"ann's \\$files\"", "-- -x"] {
        let shell = Shell::new();
        assert!(shell.run(&format!("fairweave example {folder}")), "{}", shell.logs());
        let advice = shell.log("script");
        assert!(shell.run(advice.split_once("Try:").unwrap().1), "{advice}{}", shell.logs());
        assert!(shell.log("script").contains("Who waits, and why"), "{advice}");
    }
}

#[test]
fn an_edited_file_is_kept_and_then_nothing_is_written() {
    let shell = Shell::new();
    assert!(shell.run("fairweave example; rm examples/easy/fifo.toml; fairweave example"));
    let [removed, edited] =
        ["examples/easy/fifo.toml", "examples/workloads/tez.toml"].map(|name| shell.path(name));
    fs::remove_file(&removed).unwrap();
    fs::write(&edited, "mine").unwrap();
    assert!(!shell.run("fairweave example"));
    assert!(shell.log("script").contains("tez.toml exists"), "{}", shell.logs());
    assert_eq!((fs::read_to_string(edited).unwrap().as_str(), removed.exists()), ("mine", false));
}

#[test]
fn it_writes_every_example_that_is_not_rust() {
    let (shell, top) = (Shell::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    assert!(shell.run("fairweave example"));
    let mut paths = vec![top.join("examples")];
    while let Some(path) = paths.pop() {
        let name = path.strip_prefix(top).unwrap().to_str().unwrap();
        if name.ends_with(".rs") || name.ends_with("__pycache__") || name.contains("/.") {
            continue;
        } else if path.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            assert!(shell.path(name).exists(), "add {name} to src/cli/example.rs");
        }
    }
}

#[test]
fn each_shell_is_told_of_the_commands_and_their_options() {
    for name in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let shell = Shell::new();
        assert!(shell.run(&format!("fairweave completions {name}")), "{}", shell.logs());
        assert!(["simulate", "fail-if"].iter().all(|word| shell.log("script").contains(word)));
    }
}
