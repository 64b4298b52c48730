//! Finds and signals the processes of tasks, even those that have left their process group. All
//! calls block.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid};

use crate::server::wire::variables::WORKER;

/// How long processes get to obey a signal. One that hangs in the kernel runs none of its own code
/// before it does.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Processes = BTreeSet<Pid>;

/// Closes the files that whoever started the worker left open, so that no task inherits them. Call it
/// before any is opened.
pub(super) fn close_inherited_files() {
    let open: Vec<_> = numbers_in("/proc/self/fd").filter(|&file| file > 2).collect();
    open.into_iter().for_each(|file| _ = nix::unistd::close(file));
}

fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// All but this one.
pub(super) fn others() -> impl Iterator<Item = Pid> {
    let own = getpid();
    numbers_in("/proc").map(Pid::from_raw).filter(move |&pid| pid != own)
}

/// Those whose environment names a worker's folder, and all below them.
pub(super) fn of_worker(folder: &Path) -> Processes {
    let mark = [WORKER.as_bytes(), b"=", folder.as_os_str().as_bytes()].concat();
    let is_marked = |pid: &Pid| {
        let all = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        all.split(|&byte| byte == 0).any(|variable| variable == mark)
    };
    let marked: Processes = others().filter(is_marked).collect();
    &below(marked.iter().copied().collect(), &Processes::new()) | &marked
}

/// Those below this one, but for the `spared` and theirs. Some may be dead, and not yet reaped.
pub(super) fn descendants(spared: &Processes) -> Processes {
    below(vec![getpid()], spared)
}

fn below(mut parents: Vec<Pid>, spared: &Processes) -> Processes {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for pid in others().filter(|pid| !spared.contains(pid)) {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        // The program's name comes first, in brackets, and may hold any bytes.
        let stat =
            String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
        if let Some(Ok(parent)) = stat.split_whitespace().nth(1).map(str::parse) {
            children.entry(Pid::from_raw(parent)).or_default().push(pid);
        }
    }
    let mut found = Processes::new();
    while let Some(parent) = parents.pop() {
        let own = children.remove(&parent).unwrap_or_default();
        parents.extend(&own);
        found.extend(own);
    }
    found
}

/// Signals each process below this one once, also those that start meanwhile.
pub(super) fn signal_descendants(signal: Signal) {
    let (start, mut told) = (Instant::now(), Processes::new());
    loop {
        let new = &descendants(&Processes::new()) - &told;
        new.iter().for_each(|&pid| _ = kill(pid, signal));
        // Those that go on may start others for ever, and these need no signal.
        if new.is_empty() || signal == Signal::SIGCONT || start.elapsed() > PATIENCE {
            return;
        }
        told.extend(new);
    }
}

/// Kills what `find` finds, and reaps those that are children, until it finds nothing. Returns how
/// many there were.
pub(super) fn kill_all(find: impl Fn() -> Processes) -> usize {
    let (start, mut killed) = (Instant::now(), Processes::new());
    loop {
        let found = find();
        if found.is_empty() || start.elapsed() > PATIENCE {
            return killed.len();
        }
        found.iter().for_each(|&pid| _ = kill(pid, Signal::SIGKILL));
        std::thread::sleep(Duration::from_millis(1));
        found.iter().for_each(|&pid| _ = waitpid(pid, Some(WaitPidFlag::WNOHANG)));
        killed.extend(found);
    }
}
