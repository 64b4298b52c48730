//! Shares this machine's cores and memory among several tenants' child processes.
//!
//!     cargo run --example job_runner              # a demonstration
//!     cargo run --example job_runner -- JOBS      # a line a job: TENANT CORES MIB PROGRAM [ARG...]
//!
//! The tenant `paid` weighs three times as much as any other. CORES may be a fraction. The runner
//! decides when a job starts; it does not confine the job to what it asked for.

use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use fairweave::{AppHandle, Ask, Config, Engine, Queue};
use tokio::process::Command;
use tokio::task::JoinSet;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The argument with which the demonstration runs this program as a job.
const WORK: &str = "--work";
/// The memory to share where the system does not say how much it has.
const ASSUMED_MIB: u64 = 4096;

struct Job {
    tenant: String,
    millicores: u64,
    mib: u64,
    program: String,
    arguments: Vec<String>,
}

#[tokio::main]
async fn main() -> Outcome<ExitCode> {
    let (cores, mib) = (std::thread::available_parallelism()?.get() as u64, memory_mib());
    let jobs = match std::env::args().nth(1).as_deref() {
        Some(WORK) => {
            std::thread::sleep(Duration::from_millis(300));
            return Ok(ExitCode::SUCCESS);
        }
        Some(path) => read_jobs(path)?,
        None => demonstration(cores)?,
    };
    let config = Config::builder().queue("paid", Queue::new().weight(3.0));
    let engine = Engine::start(config.other_queues(Queue::new()).build()?)?;

    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    let mut failed = false;
    for (number, job) in (1..).zip(jobs) {
        if job.millicores > cores * 1000 || job.mib > mib {
            eprintln!("job {number} needs more than this machine's {cores} cores and {mib} MiB");
            failed = true;
            continue;
        }
        let app = engine.submit(job.tenant.as_str()).await?;
        tasks.spawn(async move { (number, run(app, number, job, start).await) });
    }
    // Every job is in line before the machine joins, so the first tenant gets no head start.
    while engine.status().await?.apps.iter().any(|app| app.pending == 0) {}
    println!("sharing {cores} cores and {mib} MiB");
    engine.add_node("localhost", [("millicores", cores * 1000), ("memory", mib)]).await?;
    for queue in engine.queues().await?.iter().filter(|queue| queue.path != "root") {
        let held = queue.used.get("millicores") as f64 / 1000.0;
        println!("{} begins with {held} cores", queue.path);
    }

    while let Some(ended) = tasks.join_next().await {
        match ended? {
            (_, Ok(status)) if status.success() => continue,
            (number, Ok(status)) => eprintln!("job {number} failed: {status}"),
            (number, Err(error)) => eprintln!("job {number} failed: {error}"),
        }
        failed = true;
    }
    engine.shutdown().await?;
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn run(app: AppHandle, number: usize, job: Job, start: Instant) -> Outcome<ExitStatus> {
    let ask = Ask::one([("millicores", job.millicores), ("memory", job.mib)]).patient();
    let grant = app.acquire(ask).await?;
    println!("{:5.2} s  job {number} of {:?} starts", start.elapsed().as_secs_f64(), job.tenant);
    let mut child = Command::new(job.program).args(job.arguments).kill_on_drop(true).spawn()?;
    tokio::select! {
        status = child.wait() => Ok(status?),
        cause = grant.revoked() => Err(format!("its grant was revoked: {:?}", cause?).into()),
    }
}

fn read_jobs(path: &str) -> Outcome<Vec<Job>> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    let jobs = lines.filter(|(line, _)| !line.trim().is_empty()).map(|(line, number)| {
        let expected = || format!("{path}:{number}: expected TENANT CORES MIB PROGRAM [ARG...]");
        parse_job(line).ok_or_else(|| expected().into())
    });
    jobs.collect()
}

fn parse_job(line: &str) -> Option<Job> {
    let mut words = line.split_whitespace().map(String::from);
    Some(Job {
        tenant: words.next()?,
        millicores: words
            .next()?
            .parse::<f64>()
            .ok()
            .filter(|&cores| cores >= 0.0)
            .map(|cores| (cores * 1000.0).ceil() as u64)?,
        mib: words.next()?.parse().ok()?,
        program: words.next()?,
        arguments: words.collect(),
    })
}

/// Its jobs only sleep, so each asks for a tenth of the cores: `paid` runs six to the others' two.
fn demonstration(cores: u64) -> Outcome<Vec<Job>> {
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let job = |tenant: &str| Job {
        tenant: tenant.into(),
        millicores: cores * 100,
        mib: 16,
        program: program.clone(),
        arguments: vec![WORK.into()],
    };
    Ok(["ann", "bob", "paid"].into_iter().flat_map(|tenant| [tenant; 12]).map(job).collect())
}

fn memory_mib() -> u64 {
    let report = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let total = report.lines().find_map(|line| line.strip_prefix("MemTotal:"));
    let kib = total.and_then(|text| text.split_whitespace().next()?.parse::<u64>().ok());
    kib.map_or(ASSUMED_MIB, |kib| kib / 1024)
}
