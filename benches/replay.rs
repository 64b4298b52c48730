//! Replays generated days of a 5,000-node cluster through the program, report included.
//!
//!     cargo bench --bench replay -- [DAYS [FOLDER]] [--overload]
//!
//! A day has 100,000 apps and 10 million containers, from 2,000 users in 500 queues. Its load fills
//! the cluster at noon. With `--overload` there are half as many nodes, and the apps ask for a fifth more
//! than those can run. With a folder, the inputs and the report are kept there.

use std::error::Error;
use std::f64::consts::TAU;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

const NODES: u64 = 5000;
const APPS_PER_DAY: u64 = 100_000;
const PARENTS: u64 = 20;
const LEAVES: u64 = 25;

/// It is seeded, so that the workload is the same everywhere.
struct Random(SplitMix64);

impl Random {
    /// From 0 up to 1.
    fn next(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1_u64 << 53) as f64
    }

    fn exponential(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.next()).ln()
    }
}

fn write_config(out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "<allocations><defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>")?;
    for parent in 0..PARENTS {
        writeln!(out, "<queue name='p{parent}'><weight>{}</weight>", 1 + parent % 3)?;
        for leaf in 0..LEAVES {
            let limit = match leaf % 5 {
                0 => "<maxRunningApps>10</maxRunningApps>",
                1 => "<maxResources>2000000 mb, 1000 vcores</maxResources>",
                2 => "<minResources>500000 mb, 150 vcores</minResources>",
                _ => "",
            };
            writeln!(out, "<queue name='q{leaf}'>{limit}</queue>")?;
        }
        writeln!(out, "</queue>")?;
    }
    writeln!(out, "</allocations>")
}

/// Each app has a master, a first stage, and a second that needs the first.
fn write_workload(out: &mut impl Write, days: u64, nodes: u64) -> io::Result<()> {
    let mut random = Random(SplitMix64::seed_from_u64(7));
    let size = |memory: u64| format!(r#"{{"memory":{memory},"vcores":1}}"#);
    let node = r#"{"memory":131072,"vcores":32}"#;
    write!(out, r#"{{"nodes":[{{"name":"n","count":{nodes},"resources":{node}}}],"apps":["#)?;
    for app in 0..days * APPS_PER_DAY {
        let even = app as f64 / APPS_PER_DAY as f64;
        let submit = (even + 0.3 * (even * TAU).sin() / TAU) * 86_400.0;
        let user = (random.next().powf(1.3) * 2000.0) as u64;
        let queue = format!("root.p{}.q{}", user % PARENTS, user / PARENTS % LEAVES);
        let tasks = 2 + random.exponential(98.0) as u64;
        let second = tasks.div_ceil(5);
        let mut stage = |count: u64| {
            let memory = size(2048 << (random.next() * 2.5) as u64);
            let duration = 30.0 + random.exponential(900.0);
            format!(r#""count":{count},"resources":{memory},"duration":{duration:.3}"#)
        };
        let (map, reduce, master) = (stage(tasks - second), stage(second), size(2048));
        writeln!(
            out,
            r#"{}{{"name":"app-{app}","user":"u{user}","queue":"{queue}","submit":{submit:.3},"master":{master},"tasks":[{{"name":"map",{map}}},{{"needs":["map"],{reduce}}}]}}"#,
            if app == 0 { "" } else { "," },
        )?;
    }
    writeln!(out, "]}}")
}

/// The most memory that a process has had, in MB. Only Linux tells.
fn peak_memory(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024 / 1_000_000)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, arguments): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
    let nodes = if flags.iter().any(|flag| flag == "--overload") { NODES / 2 } else { NODES };
    let days = arguments.first().map_or(Ok(1), |days| days.parse())?;
    let scratch = tempfile::tempdir()?;
    let folder = arguments.get(1).map_or(scratch.path(), Path::new);
    fs::create_dir_all(folder)?;
    write_config(&mut File::create(folder.join("fair-scheduler.xml"))?)?;
    let mut workload = BufWriter::new(File::create(folder.join("workload.json"))?);
    write_workload(&mut workload, days, nodes)?;
    workload.flush()?;

    let began = Instant::now();
    let mut child = Command::new(env!("CARGO_BIN_EXE_fairweave"))
        .args("simulate --config fair-scheduler.xml --workload workload.json".split(' '))
        .args(["--report", "report.html"])
        .current_dir(folder)
        .stdout(File::create(folder.join("result.txt"))?)
        .spawn()?;
    let mut peak = None;
    while child.try_wait()?.is_none() {
        peak = peak.max(peak_memory(child.id()));
        std::thread::sleep(Duration::from_millis(20));
    }
    let seconds = began.elapsed().as_secs_f64();
    let result = fs::read_to_string(folder.join("result.txt"))?;
    let headline = result.lines().next().unwrap_or_default();
    if !headline.ends_with(&format!("Apps: {} finished.", days * APPS_PER_DAY)) {
        return Err(format!("not every app finished: {headline}").into());
    }
    let memory = peak.map_or("unknown".into(), |peak| format!("{peak} MB"));
    println!("{headline}\nReplayed in {seconds:.1} s; peak memory {memory}");
    Ok(())
}
