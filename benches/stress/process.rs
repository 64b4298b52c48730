//! What this process uses, as Linux reports it.

use std::time::Duration;

use crate::common::Outcome;

/// A figure of `/proc/self/status` in megabytes: `VmRSS` for now, `VmHWM` for the peak.
pub fn megabytes(field: &str) -> Outcome<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(field)).ok_or("no such field")?;
    Ok(line.split_whitespace().nth(1).ok_or("no figure")?.parse::<u64>()? * 1024 / 1_000_000)
}

/// The processor time of all threads so far.
pub fn processor_time() -> Outcome<Duration> {
    let mut nanos = 0;
    for thread in std::fs::read_dir("/proc/self/task")? {
        let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += figures.split(' ').next().ok_or("no figure")?.parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}
