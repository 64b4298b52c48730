//! Limits on containers, where the system has given the worker a cgroup (version 2) of its own.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::Pid;

use crate::model::{MEMORY, Resources, VCORES};

const MOUNT: &str = "/sys/fs/cgroup";

/// The worker's cgroup. Its own processes are in a child, beside one for each container.
pub(super) struct Cgroups(PathBuf);

/// One container's.
pub(super) struct Cgroup(pub(super) PathBuf);

/// The cgroup that a process is in.
pub(super) fn of(process: Pid) -> Option<PathBuf> {
    let all = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    let path = Path::new(MOUNT).join(all.lines().find_map(|line| line.strip_prefix("0::/"))?);
    path.join("cgroup.controllers").exists().then_some(path)
}

impl Cgroups {
    /// Takes over this process's cgroup, if it is alone there and may write to it.
    pub(super) fn adopt() -> Option<Self> {
        let adopt = || {
            let own =
                of(Pid::this()).ok_or_else(|| io::Error::other("the system has no cgroup v2"))?;
            let offered = fs::read_to_string(own.join("cgroup.controllers"))?;
            let wanted = offered.split_whitespace().filter(|name| ["cpu", "memory"].contains(name));
            let wanted: Vec<_> = wanted.map(|name| format!("+{name}")).collect();
            if fs::read_to_string(own.join("cgroup.procs"))?.lines().count() != 1 {
                return Err(io::Error::other("the worker shares its cgroup with other processes"));
            } else if !offered.contains(MEMORY) {
                return Err(io::Error::other("the worker's cgroup has no memory controller"));
            }
            // A cgroup that shares its resources among children can hold no process itself.
            fs::create_dir_all(own.join("worker"))?;
            join(&own.join("worker"))?;
            fs::write(own.join("cgroup.subtree_control"), wanted.join(" "))?;
            Ok(Self(own))
        };
        let unenforced = |cause: &io::Error| tracing::info!(%cause, "tasks are not held to their memory and cores");
        adopt().inspect_err(unenforced).ok()
    }

    pub(super) fn make(&self, name: &str, size: &Resources) -> io::Result<Cgroup> {
        let cgroup = Cgroup(self.0.join(name));
        fs::create_dir_all(&cgroup.0)?;
        let set = |file: &str, value: u64| fs::write(cgroup.0.join(file), value.to_string());
        if size.get(MEMORY) > 0 {
            set("memory.max", size.get(MEMORY).saturating_mul(1 << 20))?;
        }
        // A system may lack these.
        let _ = set("memory.swap.max", 0);
        let _ = set("cpu.weight", size.get(VCORES).saturating_mul(10).clamp(1, 10_000));
        Ok(cgroup)
    }
}

/// Moves this process to a cgroup.
pub(super) fn join(cgroup: &Path) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0")
}

pub(super) fn freeze(cgroup: &Path, frozen: bool) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.freeze"), if frozen { "1" } else { "0" })
}

impl Cgroup {
    /// How many of its processes were killed for want of memory.
    pub(super) fn memory_kills(&self) -> u64 {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }

    /// Kills all that is left in it, and removes it. True once that is done.
    pub(super) fn remove(&self) -> bool {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
        fs::remove_dir(&self.0)
            .err()
            .is_none_or(|error| error.kind() != io::ErrorKind::ResourceBusy)
    }
}
