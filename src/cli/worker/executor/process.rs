//! The executor's own process. Whatever a task starts stays below it, since it adopts orphans.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::{Command, Link, Reply, uptime};
use crate::cli::Failure;
use crate::cli::remote::refusal;
use crate::cli::worker::processes::{self, Processes};
use crate::server::wire::NOT_RUN;

pub(in crate::cli) fn run() -> Result<(), Failure> {
    processes::close_inherited_files();
    // A signal for the worker's terminal or process group must leave this one to clean up.
    nix::unistd::setsid().map_err(refusal)?;
    prctl::set_name(super::NAME).and(prctl::set_child_subreaper(true)).map_err(refusal)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
    let mut task = None;
    let outcome = runtime.and_then(|runtime| runtime.block_on(serve(&mut task)));
    kill_rest(task.as_ref());
    outcome.map_err(|why| refusal(format!("the task's executor has failed: {why}")))
}

/// Obeys the worker until that hangs up. `task` is the first process of the one that runs.
async fn serve(task: &mut Option<Child>) -> io::Result<()> {
    // When a machine shuts down, the worker must still be able to give notice.
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        drop(signal(kind)?);
    }
    let mut deaths = signal(SignalKind::child())?;
    let mut worker = Link::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    // Unlike tokio's timers, this one counts the time for which the machine sleeps.
    let timer =
        TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK)?;
    let mut expiries =
        pipe::Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
    let (mut lease, mut paused) = (Duration::ZERO, false);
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
                    *task = next.start().map_err(|why| reply = Some(Err(why))).ok();
                }
                Some(Command::Stop) => signal_group(task.as_ref(), Signal::SIGTERM),
            },
            _ = deaths.recv() => {
                if let Some(status) = task.as_mut().map_or(Ok(None), reap)? {
                    kill_rest(task.take().as_ref());
                    (reply, paused) = (Some(Ok(status)), false);
                }
            }
            Ok(_) = expiries.read_u64() => {}
        }
        // The service may soon give the task to another node, and it must not run twice at once.
        if task.is_some() && paused != (lease <= uptime()) {
            paused = !paused;
            let signal = if paused { Signal::SIGSTOP } else { Signal::SIGCONT };
            signal_group(task.as_ref(), signal);
            processes::signal_descendants(signal);
        }
        if let Some(reply) = reply {
            worker.send(&reply).await;
        }
    }
}

fn signal_group(first: Option<&Child>, signal: Signal) {
    first.inspect(|first| _ = killpg(Pid::from_raw(first.id().cast_signed()), signal));
}

/// A child that has died, which is left unreaped.
fn dead_child() -> nix::Result<WaitStatus> {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
}

/// Reaps the orphans that have died, and gives the status of the first process if that has.
fn reap(first: &mut Child) -> io::Result<Option<u8>> {
    loop {
        let dead = dead_child();
        if let Some(end) = first.try_wait()? {
            let status = end.code().or(end.signal().map(|signal| 128 + signal));
            return Ok(Some(status.map_or(NOT_RUN, |status| status as u8)));
        } else if dead == Ok(WaitStatus::StillAlive) {
            return Ok(None);
        }
        let _ = waitpid(dead.ok().and_then(|dead| dead.pid()), Some(WaitPidFlag::WNOHANG));
    }
}

fn kill_rest(first: Option<&Child>) {
    // Most tasks leave nothing, and the search takes longer than a short task does.
    if dead_child() != Err(Errno::ECHILD) {
        signal_group(first, Signal::SIGKILL);
        processes::kill_all(|| processes::descendants(&Processes::new()));
    }
}
