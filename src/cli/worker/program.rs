//! Runs this program again, as an executor or as the guard, so that a kill of the worker misses those.

use std::ffi::{CStr, OsStr};
use std::fs::{File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::processes;
use crate::cli::Failure;
use crate::cli::remote::refusal;
use crate::server::wire::variables::WORKER;

/// The program that is running, even if its file has since been replaced.
const OWN: &str = "/proc/self/exe";
/// What tasks inherit of the worker's environment. The rest may hold secrets.
const INHERITED: [&str; 8] =
    ["PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "TZ", "HOME", "USER", "LOGNAME"];

pub(super) struct Program {
    file: File,
    /// The worker's.
    pub(super) folder: PathBuf,
}

impl Program {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        // A system may forbid programs in memory.
        let file = copy().or_else(|_| File::open(OWN))?;
        Ok(Self { file, folder: folder.into() })
    }

    pub(super) fn command(&self, name: &CStr) -> Command {
        let mut command = named(&format!("/proc/self/fd/{}", self.file.as_raw_fd()), name);
        let inherited = INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?)));
        command.env_clear().envs(inherited).env(WORKER, &self.folder);
        command
    }
}

/// A kill of all that run the program's file misses those that run this.
fn copy() -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut copy = File::from(memfd_create(c"program", flags)?);
    copy.set_permissions(Permissions::from_mode(0o500))?;
    io::copy(&mut File::open(OWN)?, &mut copy)?;
    // A task can reach it through /proc, and root may run it next.
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&copy, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(copy)
}

fn named(file: &str, name: &CStr) -> Command {
    let mut command = Command::new(file);
    command.arg0(OsStr::from_bytes(name.to_bytes()));
    command
}

/// The file that this process runs, with its environment.
pub(super) fn again(name: &CStr) -> Command {
    named(OWN, name)
}

/// The first step of a process that a worker has started. Returns the worker's folder.
pub(super) fn begin(name: &CStr) -> Result<PathBuf, Failure> {
    processes::close_inherited_files();
    // A signal for the worker's terminal or process group must leave this one to clean up.
    nix::unistd::setsid().and(nix::sys::prctl::set_name(name)).map_err(refusal)?;
    env::var_os(WORKER).map(PathBuf::from).ok_or_else(|| refusal("only a worker runs this command"))
}
