//! The same jobs, in each format of workload and trace, replay the same.

use fairweave::Config;
use fairweave::sim::{Import, Replay};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{cases, resaved, saved};

const NODES: &str = "nodes = [{ name = 'n', resources = { memory = '1 TiB', vcores = 999 } }]";

/// Its number, its submission and its run time in seconds, and its containers.
type Job = (usize, u64, u64, u64);

/// A row of a REST reply. The app has a master of 2 GiB and as much in each container.
fn yarn((number, submit, run, width): Job) -> Value {
    json!({
        "id": format!("application_1_{number}"), "user": "ann", "startedTime": submit * 1000,
        "finishedTime": ((submit + run) * 1000).to_string(), "memorySeconds": 2048 * (width + 1) * run,
    })
}

fn summary(job: Job) -> String {
    let row = yarn(job);
    let [id, start, end, used] = ["id", "startedTime", "finishedTime", "memorySeconds"]
        .map(|key| row[key].to_string().replace('"', ""));
    format!(
        "INFO appId={id},name=a\\,finishTime=1,user=ann,startTime={start},finishTime={end},memorySeconds={used}"
    )
}

fn native((number, submit, run, width): Job) -> Value {
    let task =
        json!({"count": width, "duration": format!("{run}s"), "resources": {"Memory": "1g"}});
    json!({"name": format!("job-{number}"), "submit": submit, "tasks": [task]})
}

fn csv(jobs: &[Job], way: u8) -> String {
    let line = |mut cells: [String; 4]| {
        cells.rotate_left(usize::from(way % 4));
        cells.join([",", ";", "\t", " | "][usize::from(way / 4 % 4)]) + "\n\n"
    };
    let row = |&(_, submit, run, width): &Job| {
        let run = format!("{}:{:02}:{:02}", run / 3600, run / 60 % 60, run % 60);
        line([submit.to_string(), run, format!("{width}.0"), "1 GiB".into()])
    };
    let headings = line(["Submit Time", "RUNTIME", "tasks", "memory_mb"].map(String::from));
    format!("Last week\n{headings}{}", jobs.iter().map(row).collect::<String>())
}

fn spellings(jobs: &[Job], way: u8) -> [String; 7] {
    let each = |row: fn(Job) -> Value| jobs.iter().copied().map(row).collect::<Vec<_>>();
    let lines = |row: fn(Job) -> String| jobs.iter().map(|&job| row(job) + "\n").collect();
    let swf = |(number, submit, run, width): Job| {
        format!(" {number}\t{submit} -1 {run}  {width}{}", " -1".repeat(13))
    };
    let sls = |(_, submit, run, width): Job| {
        let task =
            json!({"count": width, "container.start.ms": 7, "container.end.ms": run * 1000 + 7});
        format!("{:#}", json!({"job.start.ms": (submit * 1000).to_string(), "job.tasks": [task]}))
    };
    let file = json!({"apps": each(native)});
    [
        file.to_string(),
        toml::to_string(&file).unwrap(),
        csv(jobs, way),
        lines(swf),
        lines(sls),
        json!({"apps": {"app": each(yarn)}}).to_string(),
        lines(summary),
    ]
}

proptest! {
    #![proptest_config(cases(32))]

    #[test]
    fn every_format_gives_each_job_its_times(
        jobs in vec((1..99_999_u64, 1..999_u64, 1..9_u64), 1..5),
        way: u8,
    ) {
        // A trace of YARN's is cut into ten rounds, so times that ten divides come back exactly.
        let job = |(at, &(submit, run, width)): (usize, &(u64, u64, u64))| (at + 1, submit, run * 100, width);
        let jobs: Vec<Job> = jobs.iter().enumerate().map(job).collect();
        let wanted: Vec<_> = jobs.iter().map(|job| [job.1, job.1 + job.2].map(|at| at * 1000)).collect();
        for text in spellings(&jobs, way) {
            let read = |path: &std::path::Path| saved(NODES, |nodes| Import::new([path]).nodes(nodes).read());
            let imported = saved(resaved(&text, way), read).unwrap();
            let apps = Replay::new(Config::default(), &imported.workload).run().unwrap().apps;
            let times = apps.iter().map(|app| [app.submitted, app.finished].map(|at| at.unwrap().as_millis()));
            prop_assert_eq!(&times.collect::<Vec<_>>(), &wanted, "{}", text);
        }
    }

    #[test]
    #[cfg(feature = "cli")]
    fn what_import_writes_reads_back(name in "(?s).{1,9}", millis in 0..1_u64 << 44, amount in 0..1_u64 << 50) {
        let task = json!({"count": 1, "resources": {&name: amount}, "duration": millis as f64 / 1000.0});
        let text = json!({"apps": [{"name": name, "tasks": [task]}]}).to_string();
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("in"), &text).unwrap();
        for (from, to) in [("in", "one.toml"), ("one.toml", "two.json")] {
            let mut import = std::process::Command::new(env!("CARGO_BIN_EXE_fairweave"));
            import.current_dir(&folder).args(["import", "--workload", from, "-o", to]);
            prop_assert!(import.output().unwrap().status.success());
        }
        let read = |name| format!("{:?}", fairweave::sim::Workload::load(folder.path().join(name)).unwrap());
        prop_assert_eq!(read("two.json"), read("in"));
    }
}
