//! Figures of one replay, against values that are plain from the workload.

use serde_json::{Value, json};

use crate::{Workdir, named, workload};

fn simulate(config: &str, workload: &str, more: &str) -> Value {
    let workdir = Workdir::new(&[("c.toml", config), ("w.toml", workload)]);
    workdir.json(&format!("simulate --config c.toml --workload w.toml{more}"))
}

#[test]
fn a_wait_is_split_by_reason_and_the_costliest_setting_is_named() {
    // `late` is held by the limit until `first` ends at 100 s, and then finds `hog` everywhere.
    let apps = ["first a 0 1 100", "hog b 1 2 1000", "late a 10 1 5"];
    let result = simulate(
        "[queues.a]\nmax_running_apps = 1\n[queues.b]\nweight = 2",
        &workload(1, &apps).replace("name = 'hog'", "name = 'hog'\npriority = 1"),
        "",
    );
    let late = named(&result["apps"], "late");
    let parts = late["waited"].as_array().unwrap();
    let sum: f64 = parts.iter().map(|part| part["to_start"].as_f64().unwrap()).sum();
    assert_eq!(Some(sum), late["wait"].as_f64());
    let held = json!({
        "code": "queue-running-apps", "setting": "queues.a.max_running_apps",
        "to_start": 90.0, "for_more": 0.0,
    });
    assert_eq!((&parts[0]["code"], &parts[1]), (&json!("no-room"), &held));
    assert_eq!(result["by_queue"]["root.a"]["costliest"], held);
    assert_eq!(result["by_queue"]["root.b"]["costliest"], Value::Null);
}

#[test]
fn waiting_for_more_containers_counts_apart_from_the_wait_to_start() {
    let result = simulate("[queues.a]\nmax = ONE", &workload(4, &["x a 0 3 10"]), "");
    let capped =
        json!({"code": "queue-max", "setting": "queues.a.max", "to_start": 0.0, "for_more": 20.0});
    assert_eq!(result["apps"][0]["waited"], json!([capped]));
    assert_eq!(result["by_queue"]["root"]["utilisation"], 0.25);
    assert_eq!(result["by_user"]["x"]["utilisation"], 0.25);
}

#[test]
fn a_wait_that_is_still_open_counts_up_to_the_end() {
    let apps = workload(1, &["x a 0 1 500", "y a 20 1 1"]);
    let result = simulate("[queues.a]", &apps, " --until 300");
    assert_eq!(result["apps"][1]["waited"][0]["to_start"], 280.0);
    assert_eq!(result["by_queue"]["root"]["utilisation"], 1.0);
}

#[test]
fn percentiles_are_by_nearest_rank() {
    let apps: Vec<_> = (0..20).map(|app| format!("x{app} a 0 1 10")).collect();
    let apps: Vec<_> = apps.iter().map(String::as_str).collect();
    let result = simulate("[queues.a]", &workload(1, &apps), "");
    let waits = json!({"apps": 20, "mean": 95.0, "p50": 90.0, "p95": 180.0, "max": 190.0});
    assert_eq!(result["by_queue"]["root.a"]["wait"], waits);
}

#[test]
fn a_queue_is_below_its_guarantee_only_while_it_wants_more() {
    let apps = workload(4, &["hog b 0 4 100", "owed a 30 1 50"]);
    let result = simulate("[queues.a]\nguarantee = { slots = 2 }\n[queues.b]", &apps, "");
    assert_eq!(result["by_queue"]["root.a"]["below_guarantee"], 70.0);
    assert_eq!(result["by_queue"]["root"]["below_guarantee"], 70.0);
    assert_eq!(result["by_user"]["owed"]["below_guarantee"], 70.0);
    assert_eq!(result["by_queue"]["root.b"]["below_guarantee"], 0.0);
}

#[test]
fn use_counts_containers_as_the_config_rounds_them() {
    let config = "[resources]\nmin_allocation = { slots = 2 }\n[queues.a]";
    let result = simulate(config, &workload(4, &["x a 0 1 10"]), "");
    assert_eq!(result["by_queue"]["root.a"]["utilisation"], 0.5);
}

#[test]
fn preemption_wastes_only_the_task_that_runs() {
    let config = "[preemption]\ninterval = 1\nnotice = 0\n[queues.b]\n\
                  [queues.a]\nguarantee = ONE\nguarantee_timeout = 0";
    let plain = workload(2, &["victim b 0 2 1000", "owed a 250 1 5"]);
    let pooled = plain.replace(
        "tasks = [{ count = 2, resources = ONE, duration = 1000 }]",
        "pools = [{ name = 'p', resources = ONE, max = 2 }]\n\
         tasks = [{ count = 20, pool = 'p', duration = 100 }]",
    );
    for (apps, kept) in [(plain, 0.0), (pooled, 200.0)] {
        let result = simulate(config, &apps, "");
        let evicted = named(&result["apps"], "owed")["wait"].as_f64().unwrap() + 250.0;
        let queue = &result["by_queue"]["root.b"];
        assert_eq!((&queue["preempted"], &queue["lost_work"]), (&json!(1), &json!(evicted - kept)));
    }
}
