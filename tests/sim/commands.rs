//! `fairweave simulate` and `fairweave import`, as processes.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

/// The exit code, stdout and stderr.
pub(crate) fn fairweave(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_fairweave")).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn simulate(workload: &str, more: &[&str]) -> (i32, String, String) {
    fairweave(
        &[&["simulate", "--config", "examples/replay", "--workload", workload], more].concat(),
    )
}

const EXAMPLE: &str = "examples/replay/workload.toml";

#[test]
fn the_bundled_example_says_who_waits_and_why() {
    let (code, tables, notes) = simulate(EXAMPLE, &["--check-promises"]);
    assert_eq!(code, 0, "{notes}");
    assert!(notes.contains("capacity-scheduler.xml") && !notes.contains("warning"), "{notes}");
    for line in [
        "backfill (queue-max)",
        "notebook (user-limit)",
        "dashboard (master-limit)",
        "tune (queue-running-apps)",
        "report (no-queue)",
    ] {
        assert!(tables.contains(line), "{tables}");
    }
}

#[test]
fn json_holds_the_state_at_the_time_asked_for() {
    let result: Value =
        serde_json::from_str(&simulate(EXAMPLE, &["--json", "--until", "15m"]).1).unwrap();
    let expected = json!([{
        "name": "nightly-load", "user": "ann", "queue": "root.etl", "state": "running",
        "running": 47, "pending": 26, "preempted": 0, "submitted": 0, "started": 0,
        "finished": null, "wait": 0, "reason": result["apps"][0]["reason"],
        "waited": [{
            "code": "queue-max", "to_start": 0.0, "for_more": 900.0,
            "setting": "yarn.scheduler.capacity.root.etl.maximum-capacity",
        }],
    }]);
    assert_eq!(result["apps"], expected);
    assert_eq!(result["apps"][0]["reason"]["code"], "queue-max");
    assert_eq!(result["queues"][0]["used"], json!({ "memory": 194_560, "vcores": 48 }));
    assert_eq!(result["nodes"].as_array().unwrap().len(), 10);
}

#[test]
fn bad_input_exits_with_1_and_bad_usage_with_2() {
    let (code, out, error) = simulate("missing.json", &[]);
    assert_eq!((code, &*out), (1, ""));
    assert!(error.contains("cannot read missing.json"), "{error}");
    assert_eq!(simulate(EXAMPLE, &["--until", "soon"]).0, 2);
    assert_eq!(simulate(EXAMPLE, &["--container", "SPARK:big"]).0, 2);
}

#[test]
fn an_imported_file_replays_as_its_source_and_replaces_nothing_unasked() {
    let folder = tempfile::tempdir().unwrap();
    for (source, name) in [("spark", "a.toml"), ("pipeline", "b.json"), ("mapreduce", "c.toml")] {
        let source = format!("examples/workloads/{source}.toml");
        let copy = folder.path().join(name);
        let import = ["import", "--workload", &source, "-o", copy.to_str().unwrap()];
        assert_eq!(fairweave(&import).0, 0);
        assert_eq!(simulate(import[4], &["--json"]).1, simulate(&source, &["--json"]).1);
        fs::write(&copy, "mine").unwrap();
        assert_eq!((fairweave(&import).0, fs::read_to_string(&copy).unwrap()), (1, "mine".into()));
        assert_eq!(fairweave(&[&import[..], &["--force"]].concat()).0, 0);
    }
}

#[test]
fn names_cannot_steer_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.json");
    let app = json!({ "name": "a\u{1b}[2J", "user": "\u{1b}", "queue": "q\u{1b}" });
    fs::write(&path, json!({ "nodes": [], "apps": [app] }).to_string()).unwrap();
    let (code, out, notes) = simulate(path.to_str().unwrap(), &[]);
    assert_eq!(code, 0);
    assert!(out.contains("a\\u{1b}[2J") && !(out + &notes).contains('\u{1b}'));
}

#[test]
fn a_rule_on_groups_draws_a_warning_until_they_are_given() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let config = file(
        "fair.xml",
        "<allocations><queuePlacementPolicy><rule name='primaryGroup'/></queuePlacementPolicy></allocations>",
    );
    let jobs = file("jobs.csv", "name,user,submit,duration,memory\na,ann,0,1,1024");
    let groups = file("groups", "eng:x:7:ann");
    let command = ["simulate", "--config", &config, "--workload", &jobs, "--nodes", "4"];
    assert!(fairweave(&command).2.contains("--groups"));
    let (_, tables, notes) = fairweave(&[&command[..], &["--groups", &groups]].concat());
    assert!(tables.contains("root.eng") && !notes.contains("--groups"), "{tables}{notes}");
}

#[test]
fn names_that_the_replay_never_has_are_warnings() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    let (config, workload) = (path("c.toml"), path("w.json"));
    let notes = |command: &[&str], [asked, limited, tenant]: [&str; 3]| {
        let text = format!("[other_queues]\n[presets.{tenant}]\nmax = {{ {limited} = 1 }}");
        fs::write(&config, text).unwrap();
        let tasks = [json!({"count": 1, "resources": {asked: 1}, "duration": 1})];
        let file = json!({
            "nodes": [{"name": "n", "resources": {"gpus": 1}}],
            "events": [{"at": 5, "add_nodes": {"name": "late", "resources": {"fpgas": 1}}}],
            "apps": [{"name": "job", "user": "alice", "tasks": tasks}],
        });
        fs::write(&workload, file.to_string()).unwrap();
        let (code, _, notes) = fairweave(command);
        assert_eq!(code, 0, "{notes}");
        (notes.matches("warning:").count(), notes)
    };
    let simulate = ["simulate", "--config", &config, "--workload", &workload];
    let check = ["check", &config, "--nodes", &workload];
    assert_eq!(notes(&simulate, ["fpgas", "fpgas", "alice"]).0, 0);
    assert_eq!(notes(&check, ["gpus", "gpus", "alice"]).0, 0);
    for (command, names, cause, nearest) in [
        (
            &simulate[..],
            ["gpu", "gpus", "alice"],
            "app \"job\" asks for the resource \"gpu\"",
            "gpus",
        ),
        (
            &simulate,
            ["gpus", "gpu", "alice"],
            "presets.alice.max names the resource \"gpu\"",
            "gpus",
        ),
        (&simulate, ["gpus", "gpus", "alcie"], "the tenant \"alcie\"", "alice"),
        (&check, ["gpus", "gpu", "alice"], "c.toml:3", "gpus"),
    ] {
        let (count, notes) = notes(command, names);
        let suggests = notes.contains(&format!("did you mean `{nearest}`?"));
        assert!(count == 1 && notes.contains(cause) && suggests, "{notes}");
    }
}
