//! Pauses a task in ways that its programs do not notice: by freezing its cgroup, and by tracing any
//! process outside that. SIGSTOP will not do, since a parent hears of it and may take it for an end.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nix::sys::ptrace;
use nix::unistd::{Pid, gettid};
use rustix::thread::{Gid, Uid, set_thread_res_gid, set_thread_res_uid};

use crate::cli::worker::cgroups;
use crate::cli::worker::launch::Task;
use crate::cli::worker::processes::{self, PATIENCE, Processes};

/// How long a thread may refuse to be traced, as it does while it changes its account.
const REFUSAL: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(1);

/// The task goes on when it is dropped. Until then no child may be waited for, since a traced one
/// would report its stop.
pub(super) struct Pause {
    frozen: Option<PathBuf>,
    /// The thread that traces. It ends once the sender is dropped, which lets all its tracees go.
    tracer: Option<(Pid, mpsc::Sender<()>)>,
    /// Why a part of the task still runs, if one does.
    pub(super) failure: Option<String>,
}

impl Pause {
    pub(super) fn begin(task: &Task) -> io::Result<Self> {
        // Linux before 5.2 cannot freeze one.
        let frozen = task.cgroup.clone().filter(|cgroup| cgroups::freeze(cgroup, true).is_ok());
        let ((say, said), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let (cgroup, ids) = (frozen.clone(), task.ids());
        thread::Builder::new().spawn(move || {
            // In a container root may lack the right to trace other accounts.
            if let Some((user, group)) = ids {
                let _ = set_thread_res_gid(Gid::from_raw(group), None, None);
                let _ = set_thread_res_uid(Uid::from_raw(user), None, None);
            }
            let _ = say.send((gettid(), trace_descendants(cgroup.as_deref()).err()));
            let _ = ended.recv();
        })?;
        let (tracer, failure) = said.recv().map_err(io::Error::other)?;
        Ok(Self { frozen, tracer: Some((tracer, end)), failure })
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let _ = self.frozen.as_ref().map(|cgroup| cgroups::freeze(cgroup, false));
        let tracer = self.tracer.take().map(|(tracer, _)| format!("/proc/self/task/{tracer}"));
        // A join would return before the tracees are let go.
        while tracer.as_ref().is_some_and(|tracer| Path::new(tracer).exists()) {
            thread::sleep(POLL);
        }
    }
}

/// Stops every thread below this process that is not in the `frozen` cgroup. `su` and
/// `systemd-run --scope`, among others, move to another.
fn trace_descendants(frozen: Option<&Path>) -> Result<(), String> {
    let is_frozen =
        |pid| frozen.is_some_and(|own| cgroups::of(pid).is_some_and(|its| its.starts_with(own)));
    let start = Instant::now();
    loop {
        let (is_late, mut is_settled) = (start.elapsed() > REFUSAL, true);
        let all = processes::descendants(&Processes::new());
        for pid in all.into_iter().filter(|&pid| !is_frozen(pid)) {
            for (id, state) in processes::threads(pid) {
                let seized = ptrace::seize(id, ptrace::Options::empty());
                let is_held = ptrace::interrupt(id).is_ok();
                // One that had not stopped may have started another since the search.
                is_settled &= is_held && seized.is_err() && !b"RS".contains(&state);
                if let Err(why) = seized
                    && (is_late && !is_held)
                    && processes::threads(pid).any(|(live, _)| live == id)
                {
                    let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                    return Err(format!("{} cannot be traced: {}", name.trim(), why.desc()));
                }
            }
        }
        if is_settled || is_late && start.elapsed() > PATIENCE {
            return Ok(());
        }
        thread::sleep(POLL);
    }
}
