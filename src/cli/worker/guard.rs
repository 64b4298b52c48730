//! The guard: a process that waits for the worker to end, and then kills what is left of its tasks.
//! Nothing else would, if their executors were stopped or killed together with the worker.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use nix::sys::prctl;
use nix::sys::signal::SigSet;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::processes;
use super::program::{self, Program};
use crate::cli::Failure;
use crate::cli::remote::{RETRY, refusal};

/// It shares no word with the worker's command or the executors', so that a kill by name misses it.
const NAME: &CStr = c"task-guard";

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[arg(long)]
    orphaned: bool,
}

/// The worker's side. The guard acts once this is dropped.
pub(super) struct Guard {
    /// The folder's. The guard keeps it until it is done, so it cannot kill the next worker's tasks.
    lock: File,
    link: UnixStream,
}

impl Guard {
    pub(super) fn start(program: &Program, lock: File) -> io::Result<Self> {
        Ok(Self { link: spawn(program, &lock)?, lock })
    }

    /// Starts another whenever it is killed. It never returns.
    pub(super) async fn keep(&mut self, program: &Program) {
        loop {
            let _ = self.link.read_u8().await;
            tokio::time::sleep(RETRY).await;
            match spawn(program, &self.lock) {
                Ok(link) => {
                    tracing::warn!("the tasks' guard was killed, and has been replaced");
                    self.link = link;
                }
                Err(cause) => tracing::warn!(%cause, "cannot replace the tasks' guard yet"),
            }
            // Meanwhile the worker adopted nothing, not even the tasks of an executor that was killed.
            let all = || processes::of_worker(&program.folder).into_iter();
            processes::kill_all(|| all().filter(|&pid| processes::is_outside(pid)).collect());
        }
    }
}

fn spawn(program: &Program, lock: &File) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let (theirs, mut command) = (theirs.into_std()?, program.command(NAME));
    theirs.set_nonblocking(false)?;
    command.arg("guard").stdin(OwnedFd::from(theirs)).stdout(lock.try_clone()?);
    let adopts = prctl::get_child_subreaper()?;
    let status = prctl::set_child_subreaper(false).map(|()| command.status());
    match prctl::set_child_subreaper(adopts).and(status)?? {
        status if status.success() => Ok(ours),
        status => Err(io::Error::other(format!("their guard ends with {status}"))),
    }
}

pub(in crate::cli) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let folder = program::begin(NAME)?;
    if arguments.orphaned {
        SigSet::all().thread_block().map_err(refusal)?;
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        processes::kill_all(|| processes::of_worker(&folder));
        return Ok(());
    }
    // As an orphan, it outlives a kill of the worker's children.
    let mut orphan = program::again(NAME);
    orphan.args(["guard", "--orphaned"]).stderr(Stdio::null()).spawn().map(drop).map_err(refusal)
}
