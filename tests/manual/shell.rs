//! A shell in an empty folder, with the program on its path.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

/// A script that takes longer hangs.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Shell {
    folder: TempDir,
    /// `$LOGS` in a script.
    logs: TempDir,
}

impl Shell {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), logs: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Whether every command succeeded. What the script leaves running is killed.
    pub fn run(&self, script: &str) -> bool {
        let built = Path::new(env!("CARGO_BIN_EXE_fairweave")).with_file_name("");
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([built].into_iter().chain(env::split_paths(&inherited)));
        // No token, database or proxy of the caller's may reach the commands.
        let mut shell = Command::new("sh")
            .args(["-euc", &format!("exec >\"$LOGS/script\" 2>&1\n{script}")])
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", path.unwrap())
            .env("HOME", self.logs.path())
            .env("LOGS", self.logs.path())
            .stdin(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let (group, (ended, end)) = (shell.id(), mpsc::channel());
        thread::spawn(move || ended.send(shell.wait().unwrap().success()));
        let succeeded = end.recv_timeout(PATIENCE).unwrap_or(false);
        Command::new("sh").args(["-c", &format!("kill -s KILL -- -{group}")]).output().unwrap();
        succeeded
    }

    /// What the last script printed is in `script`.
    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.logs.path().join(name)).unwrap_or_default()
    }

    pub fn logs(&self) -> String {
        let names = fs::read_dir(&self.logs).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort_by_key(|name| name.parse::<usize>().ok());
        names.iter().map(|name| format!("== {name}\n{}", self.log(name))).collect()
    }
}
