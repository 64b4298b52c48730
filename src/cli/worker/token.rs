//! Keeps the worker's token from its jobs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::accounts::Accounts;
use super::processes;
use crate::cli::Failure;
use crate::cli::remote::{DATA, Remote, RemoteOptions, TOKEN_FILE, refusal};
use crate::config::Diagnostic;

/// How long another process may show the token, as the shell that started the worker does until it ends.
const SHOWN: Duration = Duration::from_secs(2);

/// Keeps other processes of the same account from this one's memory and environment.
pub(super) fn hide() -> Result<(), Failure> {
    nix::sys::prctl::set_dumpable(false).map_err(refusal)
}

/// Refuses a token that a job could read.
pub(super) fn check(
    options: &RemoteOptions,
    remote: &Remote,
    accounts: &Accounts,
) -> Result<(), Failure> {
    let refuse = |what: String, fix: &str| {
        Err(Diagnostic::error(None, format!("jobs could read {what}")).with_fix(fix).into())
    };
    let fix = match accounts.switches() {
        true => "put the node's token in a file of root's with mode 600, and give --token-file",
        false => {
            "set FAIRWEAVE_TOKEN for the worker alone, or pipe the token to --token-file /dev/stdin; \
             keep no copy where this account can read it"
        }
    };
    let operators = Path::new(DATA).join(TOKEN_FILE);
    if let Some(file) = options.token_file().filter(|file| is_exposed(file, accounts)) {
        return refuse(format!("the token in {}", file.display()), fix);
    } else if accounts.is_shared() && is_exposed(&operators, accounts) {
        let fix = "run a worker for other users under another account than the service's";
        return refuse(operators.display().to_string(), fix);
    }
    let (start, secret) = (Instant::now(), remote.secret().as_bytes());
    let shows = |file: &PathBuf| {
        is_exposed(file, accounts)
            && fs::read(file).is_ok_and(|all| all.windows(secret.len()).any(|part| part == secret))
    };
    let files = |pid| ["cmdline", "environ"].map(|file| format!("/proc/{pid}/{file}").into());
    while let Some(file) = processes::others().flat_map(files).find(shows) {
        if start.elapsed() > SHOWN {
            let name = fs::read_to_string(file.with_file_name("comm")).unwrap_or_default();
            return refuse(format!("the token in {} ({})", file.display(), name.trim()), fix);
        }
        std::thread::sleep(SHOWN / 20);
    }
    Ok(())
}

/// A pipe, or a file that has been removed, is not.
fn is_exposed(file: &Path, accounts: &Accounts) -> bool {
    let found = file.metadata().ok().filter(|found| found.is_file() && found.nlink() > 0);
    found.is_some_and(|found| match accounts.is_root {
        true => accounts.switches() && (found.mode() & 0o044 != 0 || found.uid() != 0),
        false => fs::File::open(file).is_ok(),
    })
}
