//! Marks the processes of a worker's tasks, and finds them again once they have lost their executor.

use std::path::Path;

use nix::sys::resource::Resource::RLIMIT_LOCKS;
use nix::sys::resource::{getrlimit, rlim_t, setrlimit};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::processes::{Processes, below, kill_all, others, parent, read, threads};
use crate::server::common::fingerprint;
use crate::server::wire::variables::{CONTAINER, WORKER};

/// The limit on file locks that stands for a worker's folder. Linux passes it on even to a process
/// with a new environment, but does not enforce it.
fn mark(folder: &Path) -> rlim_t {
    let digits = &fingerprint(&folder.to_string_lossy())[..15];
    u64::from_str_radix(digits, 16).expect("it is in hex") as rlim_t
}

/// Marks this process and all that it starts, unless a hard limit forbids it.
pub(super) fn set(folder: &Path) {
    let _ =
        getrlimit(RLIMIT_LOCKS).and_then(|(_, most)| setrlimit(RLIMIT_LOCKS, mark(folder), most));
}

fn has_mark(folder: &Path) -> impl Fn(&Pid) -> bool {
    let mark = format!(" {} ", mark(folder));
    move |&pid| read(pid, "limits").contains(&mark)
}

/// Those that have a worker's mark or, since `su` resets limits, the variables of one of its tasks.
/// And all below them.
pub(super) fn find(folder: &Path) -> Processes {
    let variables = [format!("\0{WORKER}={}\0", folder.display()), format!("\0{CONTAINER}=")];
    let has_mark = has_mark(folder);
    let has_variables = |&pid: &Pid| {
        let all = format!("\0{}", read(pid, "environ"));
        variables.iter().all(|text| all.contains(text))
    };
    marked_by(|pid| has_mark(pid) || has_variables(pid))
}

/// Those that are marked and all below them, if they live and can be killed.
fn marked_by(is_marked: impl Fn(&Pid) -> bool) -> Processes {
    let marked: Vec<_> = others().filter(is_marked).collect();
    let all = below(marked.clone(), &Processes::new()).into_iter().chain(marked);
    all.filter(|&pid| kill(pid, None).is_ok() && threads(pid).next().is_some()).collect()
}

/// Kills those that have a worker's mark, but for any that is a `keeper` or is below one. The variables
/// do not count, since a healthy task may have passed them to a daemon such as Docker's.
pub(super) fn kill_unless_below(folder: &Path, keeper: impl Fn(Pid) -> bool) {
    // The line ends at 0, unless an ancestor dies meanwhile. The process is then left for the next time.
    let has_none = |&process: &Pid| {
        let line = std::iter::successors(Some(process), |pid| parent(*pid));
        line.take_while(|&pid| !keeper(pid)).any(|pid| pid.as_raw() == 0)
    };
    kill_all(|| marked_by(has_mark(folder)).into_iter().filter(has_none).collect());
}
