//! The guard: a process that kills the tasks for which neither the worker nor an executor can answer.
//! That is all once the worker has ended and, while it is silent, any whose executor is dead or stopped.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::sleep;

use super::program::{self, Program};
use super::{executor, marks, processes};
use crate::cli::Failure;
use crate::cli::remote::{RETRY, refusal};

/// It shares no word with the worker's command or the executors', so that a kill by name misses it.
const NAME: &CStr = c"task-guard";
/// The guard wakes this often in a node's timeout.
const TICKS: u32 = 60;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[arg(long)]
    orphaned: bool,
}

/// The worker's side. To the guard, its drop is the worker's end.
pub(super) struct Guard {
    /// The folder's. The guard keeps it until it is done, so it cannot kill the next worker's tasks.
    lock: File,
    link: UnixStream,
    tick: Duration,
}

impl Guard {
    pub(super) fn start(program: &Program, lock: File, timeout: Duration) -> io::Result<Self> {
        let tick = timeout / TICKS;
        Ok(Self { link: spawn(program, &lock, tick)?, lock, tick })
    }

    /// Tells it that the `lease` is being renewed, and replaces it if it is killed. It never returns.
    pub(super) async fn keep(&mut self, program: &Program, mut lease: watch::Receiver<Duration>) {
        loop {
            tokio::select! {
                _ = self.link.read_u8() => self.replace(program).await,
                Ok(()) = lease.changed() => {
                    let _ = self.link.try_write(&[0]);
                    sleep(self.tick).await;
                }
            }
        }
    }

    async fn replace(&mut self, program: &Program) {
        sleep(RETRY).await;
        match spawn(program, &self.lock, self.tick) {
            Ok(link) => {
                tracing::warn!("the tasks' guard was killed, and has been replaced");
                self.link = link;
            }
            Err(cause) => tracing::warn!(%cause, "cannot replace the tasks' guard yet"),
        }
        // Meanwhile the worker adopted nothing, not even the tasks of an executor that was killed.
        marks::kill_unless_below(&program.folder, |pid| pid == Pid::this());
    }
}

fn spawn(program: &Program, lock: &File, tick: Duration) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let (theirs, mut command) = (theirs.into_std()?, program.command(NAME));
    theirs.set_nonblocking(false).and(theirs.set_read_timeout(Some(tick)))?;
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
    if !arguments.orphaned {
        // As an orphan, it outlives a kill of the worker's children.
        let mut orphan = program::again(NAME);
        orphan.args(["guard", "--orphaned"]).stderr(Stdio::null());
        return orphan.spawn().map(drop).map_err(refusal);
    }
    SigSet::all().thread_block().map_err(refusal)?;
    let mut silent_ticks = 0_u32;
    loop {
        match io::stdin().read(&mut [0; 64]).map_err(|why| why.kind()) {
            Ok(1..) => silent_ticks = 0,
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                silent_ticks = silent_ticks.saturating_add(1)
            }
            Ok(0) | Err(_) => break,
        }
        if silent_ticks > TICKS / 3 {
            marks::kill_unless_below(&folder, |pid| processes::runs_as(pid, executor::NAME));
        }
    }
    processes::kill_all(|| marks::find(&folder));
    Ok(())
}
