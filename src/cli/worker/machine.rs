//! What this machine has to offer.

use std::io::ErrorKind;
use std::process::Command;
use std::{env, fs};

use super::cgroups;
use crate::cli::Failure;
use crate::cli::remote::refusal;

pub(super) fn cores() -> Result<u64, Failure> {
    let cores = std::thread::available_parallelism();
    Ok(cores.map_err(|why| refusal(format!("cannot count the cores: {why}; give --cpus")))?.get()
        as u64)
}

/// In MiB. A tenth is left to the system.
pub(super) fn memory() -> Result<u64, Failure> {
    let all = nix::sys::sysinfo::sysinfo().map_err(refusal)?.ram_total();
    let own = cgroups::of(nix::unistd::Pid::this());
    let limits = own.iter().flat_map(|own| own.ancestors()).map(|above| above.join("memory.max"));
    let limits = limits.chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()]);
    let limits = limits.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    Ok((limits.fold(all, u64::min) / 10 * 9) >> 20)
}

/// What CUDA calls each. If none is found, `count` stands for those that it numbers from 0.
pub(super) fn gpus(count: Option<usize>) -> Result<Vec<String>, Failure> {
    let found = match env::var("CUDA_VISIBLE_DEVICES") {
        _ if count == Some(0) => return Ok(Vec::new()),
        Ok(visible) => Some(visible),
        Err(_) => listed()?,
    };
    let Some(found) = found else {
        return Ok((0..count.unwrap_or(0).min(1024)).map(|index| index.to_string()).collect());
    };
    // CUDA too reads a list only up to its first entry that names no device, such as -1.
    let names = found.split([',', '\n']).map(str::trim);
    let is_device = |name: &&str| {
        name.parse::<u32>().is_ok() || name.starts_with("GPU-") || name.starts_with("MIG-")
    };
    let all: Vec<_> = names.take_while(is_device).map(String::from).collect();
    match count {
        Some(count) if count > all.len() => {
            Err(refusal(format!("--gpus is {count}, but {} were found", all.len())))
        }
        _ => Ok(all.into_iter().take(count.unwrap_or(usize::MAX)).collect()),
    }
}

/// By their ids, since CUDA may number them in another order. `None` without NVIDIA's driver.
fn listed() -> Result<Option<String>, Failure> {
    let query =
        Command::new("nvidia-smi").args(["--query-gpu=uuid", "--format=csv,noheader"]).output();
    let cause = match query {
        Ok(answer) if answer.status.success() => {
            return Ok(Some(String::from_utf8_lossy(&answer.stdout).into()));
        }
        Ok(answer) => {
            String::from_utf8_lossy(&[answer.stdout, answer.stderr].concat()).trim().to_owned()
        }
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => error.to_string(),
    };
    Err(refusal(format!("nvidia-smi fails: {cause}; mend that, or give --gpus 0")))
}
