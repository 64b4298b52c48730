//! Starts one task. If it must enter a cgroup or change its account first, this program is started
//! in its place, does that, and then becomes the task.

use std::collections::BTreeMap;
use std::env;
use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::errno::Errno;
use nix::unistd::{Gid, Uid, User, initgroups, setgid, setuid};
use serde::{Deserialize, Serialize};

use super::{cgroups, program};
use crate::cli::{Failure, output};
use crate::server::wire::NOT_RUN;

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) dir: PathBuf,
    pub(super) cgroup: Option<PathBuf>,
    /// Its name, and the numbers of its user and group.
    account: Option<(String, u32, u32)>,
}

/// Why a task did not start, and the status that stands for that.
pub(super) type Unstarted = (u8, String);

impl Task {
    pub(super) fn new(
        command: Vec<String>,
        env: BTreeMap<String, String>,
        account: Option<&User>,
    ) -> Self {
        let account = account.map(|it| (it.name.clone(), it.uid.as_raw(), it.gid.as_raw()));
        Self { command, env, dir: PathBuf::new(), cgroup: None, account }
    }

    /// The user and group that it changes to.
    pub(super) fn ids(&self) -> Option<(u32, u32)> {
        self.account.as_ref().map(|&(_, user, group)| (user, group))
    }

    /// Sets the variables that a login would, unless the job gives them.
    pub(super) fn describe_account(&mut self, account: Option<&User>) {
        let Some(User { dir, name: user, .. }) = account else { return };
        for (name, value) in [("HOME", &*dir.to_string_lossy()), ("USER", user), ("LOGNAME", user)]
        {
            self.env.entry(name.into()).or_insert_with(|| value.into());
        }
    }

    /// In a process group of its own.
    pub(super) fn start(&self) -> Result<Child, Unstarted> {
        let mut command = if self.cgroup.is_none() && self.account.is_none() {
            self.command()?
        } else {
            // The job's own variables, such as LD_PRELOAD, must not reach a process of root's.
            let mut command = program::again(c"fw-launch");
            command.arg("launch").stdin(Stdio::piped());
            command
        };
        let mut child = command.process_group(0).spawn().map_err(|why| self.unstarted(&why))?;
        if let Some(mut pipe) = child.stdin.take() {
            // If this fails the child has ended, and its status says why.
            let _ = pipe.write_all(&serde_json::to_vec(self).unwrap_or_default());
        }
        Ok(child)
    }

    fn command(&self) -> Result<Command, Unstarted> {
        let (program, arguments) =
            self.command.split_first().ok_or((NOT_RUN, "it has no program".into()))?;
        let mut command = Command::new(program);
        command.args(arguments).envs(&self.env).current_dir(&self.dir).stdin(Stdio::null());
        Ok(command)
    }

    /// The statuses are those of a shell.
    fn unstarted(&self, error: &io::Error) -> Unstarted {
        if let Err(why) = self.dir.join(".").metadata() {
            return (NOT_RUN, format!("cannot enter {}: {why}", self.dir.display()));
        }
        let program = &self.command[0];
        let status = match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ENOENT) => 127,
            // Some folder of the worker's PATH is closed to the job's account.
            Some(Errno::EACCES) if !program.contains('/') && !self.is_on_path(program) => {
                return self.unstarted(&Errno::ENOENT.into());
            }
            Some(Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE) => NOT_RUN,
            _ => 126,
        };
        (status, format!("cannot run {program}: {error}"))
    }

    fn is_on_path(&self, program: &str) -> bool {
        let path = self.env.get("PATH").map(Into::into).or_else(|| env::var_os("PATH"));
        let mut folders = env::split_paths(path.as_deref().unwrap_or_default());
        folders.any(|folder| self.dir.join(folder).join(program).exists())
    }

    fn enter(&self) -> io::Result<()> {
        self.cgroup.as_deref().map_or(Ok(()), cgroups::join)?;
        let Some((name, user, group)) = &self.account else { return Ok(()) };
        initgroups(&CString::new(name.as_str())?, Gid::from_raw(*group))?;
        setgid(Gid::from_raw(*group))?;
        Ok(setuid(Uid::from_raw(*user))?)
    }
}

/// Becomes the task that stdin describes.
pub(in crate::cli) fn run() -> Result<(), Failure> {
    let become_task = || {
        let unprepared = |why: io::Error| (NOT_RUN, format!("cannot set the task up: {why}"));
        let task: Task =
            serde_json::from_reader(io::stdin().lock()).map_err(|why| unprepared(why.into()))?;
        task.enter().map_err(unprepared)?;
        Ok(task.unstarted(&task.command()?.exec()))
    };
    let (Ok((status, why)) | Err((status, why))): Result<Unstarted, Unstarted> = become_task();
    output::note(format!("fairweave: {why}"));
    Err(Failure::Status(status))
}
