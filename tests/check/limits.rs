//! How Capacity's limits on users and masters act in a replay.

use serde_json::{Value, json};

use crate::{Folder, ONE_QUEUE};

/// Replays apps in `root.a`, one a second, on ten nodes of 16 GiB and 16 vcores. An app is its
/// user, its master's memory and its count of 1 GiB tasks.
fn replay(settings: &str, apps: &[(&str, u64, u64)]) -> Vec<Value> {
    let app = |(at, &(user, master, tasks)): (usize, &(&str, u64, u64))| {
        let task = json!({"count": tasks, "resources": {"memory": 1024, "vcores": 1}});
        json!({
            "name": format!("app{at}"), "user": user, "queue": "root.a", "submit": at,
            "master": {"memory": master, "vcores": 1},
            "tasks": if tasks > 0 { vec![task] } else { vec![] },
        })
    };
    let nodes = json!([{"name": "n", "count": 10, "resources": {"memory": 16384, "vcores": 16}}]);
    let apps: Vec<_> = apps.iter().enumerate().map(app).collect();
    let workload = json!({"nodes": nodes, "apps": apps}).to_string();
    let folder = Folder::capacity(settings).file("w.json", workload);
    let output = folder.run(&["simulate", "--config", "conf", "--workload", "w.json", "--json"]);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    result["apps"].as_array().unwrap().clone()
}

/// The state of each app, by its first letter.
fn states(settings: &str, apps: &[(&str, u64, u64)]) -> String {
    let letter = |app: &Value| match app["state"].as_str().unwrap() {
        "rejected" => 'x',
        state => state.chars().next().unwrap(),
    };
    replay(&format!("{ONE_QUEUE}; {settings}"), apps).iter().map(letter).collect()
}

#[test]
fn the_master_limit_is_divided_only_among_users_who_wait() {
    // One user alone may have 8 GiB of masters, and two 4 GiB each.
    let settings =
        "minimum-user-limit-percent=10; user-limit-factor=0.1; maximum-am-resource-percent=0.5";
    let apps =
        |users: &[&'static str]| users.iter().map(|&user| (user, 7168, 0)).collect::<Vec<_>>();
    assert_eq!(states(settings, &apps(&["ann", "bob", "cat"])), "rrr");
    assert_eq!(states(settings, &apps(&["ann", "bob", "ann", "bob", "cat"])), "rrwww");
}

#[test]
fn apps_that_are_held_back_do_not_count_against_their_users_cap() {
    let settings = "root.a.maximum-applications=4; minimum-user-limit-percent=50";
    let apps = [("ann", 1024, 0); 5];
    assert_eq!(states(settings, &apps), "rrxxx");
    assert_eq!(states(&format!("{settings}; max-parallel-apps=1"), &apps), "rwwwx");
}

#[test]
fn a_user_with_a_held_app_counts_as_active() {
    let settings =
        format!("{ONE_QUEUE}; minimum-user-limit-percent=10; user.ann.max-parallel-apps=1");
    let running = |apps: &[_]| replay(&settings, apps).last().unwrap()["running"].clone();
    assert_eq!(running(&[("ann", 1024, 0), ("bob", 1024, 500)]), 158);
    assert_eq!(running(&[("ann", 1024, 0), ("ann", 1024, 0), ("bob", 1024, 500)]), 16);
}

#[test]
fn the_user_limit_factor_has_single_precision() {
    let settings = "root.queues=a,b; root.a.capacity=50; root.b.capacity=50; user-limit-factor=1.4; \
        resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";
    assert_eq!(replay(settings, &[("ann", 1024, 500)])[0]["running"], 111);
}
