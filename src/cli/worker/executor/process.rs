//! The executor's own process. Whatever a task starts stays below it, since it adopts orphans.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::pause::Pause;
use super::{Command, Link, Reply, uptime};
use crate::cli::Failure;
use crate::cli::remote::refusal;
use crate::cli::worker::processes::{self, Processes};
use crate::server::wire::NOT_RUN;

/// What a task may send to its parent, or a machine that shuts down to everyone.
const IGNORED: [Signal; 7] = {
    use Signal::*;
    [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM]
};

pub(in crate::cli) fn run() -> Result<(), Failure> {
    processes::close_inherited_files();
    // A signal for the worker's terminal or process group must leave this one to clean up.
    nix::unistd::setsid().map_err(refusal)?;
    prctl::set_name(super::NAME).and(prctl::set_child_subreaper(true)).map_err(refusal)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let mut task = None;
    let outcome = runtime.and_then(|runtime| runtime.block_on(serve(&mut task)));
    kill_rest(task.as_ref());
    outcome.map_err(|why| refusal(format!("the task's executor has failed: {why}")))
}

/// Obeys the worker until that hangs up. `task` is the first process of the one that runs.
async fn serve(task: &mut Option<Child>) -> io::Result<()> {
    // They are caught, since tasks would inherit a mask or SIG_IGN.
    IGNORED.iter().try_for_each(|&sent| signal(SignalKind::from_raw(sent as i32)).map(drop))?;
    let mut deaths = signal(SignalKind::child())?;
    let mut worker = Link::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    // Unlike tokio's timers, this one counts the time for which the machine sleeps.
    let timer =
        TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK)?;
    let mut expiries =
        pipe::Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
    let (mut lease, mut has_notice, mut pause) = (Duration::ZERO, false, Pause::default());
    loop {
        let mut reply: Option<Reply> = None;
        tokio::select! {
            command = worker.receive::<Command>() => match command {
                None => return Ok(()),
                Some(Command::Lease(until)) => {
                    lease = until;
                    timer.set(Expiration::OneShot(until.into()), TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
                }
                Some(Command::Start(next)) => {
                    // The task before it may have changed the pipes that they share.
                    fcntl(io::stdout(), FcntlArg::F_SETFL(OFlag::empty()))?;
                    fcntl(io::stderr(), FcntlArg::F_SETFL(OFlag::empty()))?;
                    pause = Pause::new(next.cgroup.clone());
                    *task = next.start().map_err(|why| reply = Some(Err(why))).ok();
                }
                Some(Command::Stop) => {
                    has_notice = true;
                    signal_task(task.as_ref(), Signal::SIGTERM);
                }
            },
            _ = deaths.recv() => {
                // The shell that started a program must not cut that program's notice short.
                if let Some(status) = task.as_mut().map_or(Ok(None), reap)?
                    && (!has_notice || is_childless())
                {
                    kill_rest(task.take().as_ref());
                    reply = Some(Ok(status));
                }
            }
            Ok(_) = expiries.read_u64() => {}
            () = pause.resume() => {}
        }
        // The service may soon give the task to another node, and it must not run twice at once.
        pause.set(task.is_some() && lease <= uptime());
        if let Some(reply) = reply {
            worker.send(&reply).await;
        }
    }
}

fn signal_task(first: Option<&Child>, signal: Signal) {
    if let Some(first) = first {
        processes::signal_descendants(Pid::from_raw(first.id().cast_signed()), signal);
    }
}

/// A child that has died, which is left unreaped.
fn dead_child() -> nix::Result<WaitStatus> {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
}

fn is_childless() -> bool {
    dead_child() == Err(Errno::ECHILD)
}

/// Reaps the children that have died, and gives the status of the first process if that has.
fn reap(first: &mut Child) -> io::Result<Option<u8>> {
    loop {
        let (dead, end) = (dead_child(), first.try_wait()?);
        if let Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD) = dead {
            let status = end.map(|end| end.code().or(end.signal().map(|signal| 128 + signal)));
            return Ok(status.map(|status| status.map_or(NOT_RUN, |status| status as u8)));
        }
        let _ = waitpid(dead.ok().and_then(|dead| dead.pid()), Some(WaitPidFlag::WNOHANG));
    }
}

fn kill_rest(first: Option<&Child>) {
    // Most tasks leave nothing, and the search takes longer than a short task does.
    if !is_childless() {
        signal_task(first, Signal::SIGKILL);
        processes::kill_all(|| processes::descendants(&Processes::new()));
    }
}
