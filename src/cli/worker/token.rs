//! Keeps the worker's token from its jobs.

use std::ffi::CStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use axum::http::Method;
use nix::unistd::{Pid, getuid};
use serde::de::IgnoredAny;

use super::accounts::Accounts;
use super::processes;
use crate::cli::Failure;
use crate::cli::daemon::block_on;
use crate::cli::remote::{DATA, Remote, RemoteOptions, TOKEN_FILE, refusal};
use crate::config::Diagnostic;

/// How long another process may show the token, as the shell that started the worker does until it ends.
const SHOWN: Duration = Duration::from_secs(2);

/// The name of a service's process, whatever its file is called.
pub(in crate::cli) const SERVICE: &CStr = c"fairweave";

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
    if let Some(file) = options.token_file().filter(|file| is_exposed(file, accounts)) {
        return refuse(format!("the token in {}", file.display()), fix);
    } else if accounts.is_shared()
        && let Some(secrets) = secrets_of_service(remote, accounts)?
    {
        return refuse(
            secrets,
            "run a worker for other users under another account than the service's",
        );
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

/// What a service has left open to this account. It waits for the worker's own to start.
fn secrets_of_service(remote: &Remote, accounts: &Accounts) -> Result<Option<String>, Failure> {
    let operators = Path::new(DATA).join(TOKEN_FILE);
    if is_exposed(&operators, accounts) {
        return Ok(Some(operators.display().to_string()));
    }
    let call = remote.insist::<IgnoredAny>((Method::GET, "/v1/whoami"), "", Duration::MAX);
    block_on(async { Ok(call.await?) })?;
    let own = format!("\nUid:\t{}\t", getuid());
    let serves = |&pid: &Pid| {
        processes::read(pid, "status").contains(&own)
            && processes::name(pid).as_bytes() == SERVICE.to_bytes()
            && processes::read(pid, "cmdline").split('\0').nth(1) == Some("serve")
    };
    Ok(processes::others()
        .find(serves)
        .map(|pid| format!("the data of the service in process {pid}")))
}

/// A pipe, or a file that has been removed, is not.
fn is_exposed(file: &Path, accounts: &Accounts) -> bool {
    let found = file.metadata().ok().filter(|found| found.is_file() && found.nlink() > 0);
    found.is_some_and(|found| match accounts.is_root {
        true => accounts.switches() && (found.mode() & 0o044 != 0 || found.uid() != 0),
        false => fs::File::open(file).is_ok(),
    })
}
