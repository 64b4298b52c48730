//! One app's story, and its diagnosis from a saved state.

use serde_json::{Value, json};

use crate::{Workdir, workload};

const SAVED: &str = "--config conf.xml --apps apps.json --nodes nodes.json";

/// One node of 100 GiB. Each app is `user queue GiB containers`; one that holds nothing waits.
fn saved(apps: &[&str]) -> Workdir {
    let row = |(at, line): (u64, &&str)| {
        let words: Vec<_> = line.split(' ').collect();
        let [gib, count] = [2, 3].map(|word| words[word].parse::<u64>().unwrap());
        json!({
            "id": format!("application_1_{at}"), "user": words[0], "queue": words[1],
            "state": if count > 0 { "RUNNING" } else { "ACCEPTED" },
            "startedTime": 1_700_000_000_000 + at, "finishedTime": 0, "elapsedTime": 60_000,
            "allocatedMB": gib * 1024, "allocatedVCores": count, "runningContainers": count,
            "memorySeconds": gib * 1024 * 60,
        })
    };
    let apps: Vec<_> = (1..).zip(apps).map(row).collect();
    let node = json!({"id": "n", "totalResource": {"memory": 102_400, "vCores": 100}});
    Workdir::new(&[
        ("apps.json", &json!({"apps": {"app": apps}}).to_string()),
        ("nodes.json", &json!({"nodes": {"node": [node]}}).to_string()),
    ])
}

fn fair(a: &str) -> String {
    format!("<allocations><queue name='a'>{a}</queue><queue name='b'/></allocations>")
}

/// `settings` are of root.a, as `key=value`.
fn capacity(settings: &str) -> String {
    let of_a = settings.split(' ').map(|setting| format!("a.{setting}"));
    let all = ["queues=a,b", "a.capacity=20", "b.capacity=80"].map(String::from).into_iter();
    let property = |setting: String| {
        let (key, value) = setting.split_once('=').unwrap();
        format!(
            "<property><name>yarn.scheduler.capacity.root.{key}</name><value>{value}</value></property>"
        )
    };
    format!("<configuration>{}</configuration>", all.chain(of_a).map(property).collect::<String>())
}

fn holders(answer: &Value) -> Vec<&str> {
    answer["holders"].as_array().unwrap().iter().map(|app| app["user"].as_str().unwrap()).collect()
}

/// Explains the last app with `VALUE` in the config set to `now`. The value that it is told must
/// admit the app when it is written there, and `less` must not.
fn raise(apps: &[&str], config: &str, [now, less, enough]: [&str; 3], code: &str) -> Value {
    let workdir = saved(apps);
    let explain = |value: &str| {
        workdir.write("conf.xml", &config.replace("VALUE", value));
        workdir.json(&format!("explain application_1_{} {SAVED}", apps.len()))
    };
    let answer = explain(now);
    assert_eq!(answer["reason"]["code"], code, "{answer:#}");
    assert_eq!(answer["remedies"], json!([{"setting": answer["reason"]["key"], "value": enough}]));
    assert_eq!(explain(less)["reason"]["code"], code);
    assert_eq!(explain(enough)["reason"], Value::Null);
    answer
}

#[test]
fn a_limit_on_running_apps_must_also_let_in_those_ahead() {
    let apps = ["ann a 4 2", "bo a 8 4", "cy b 6 3", "di a 0 0", "eve a 0 0"];
    let config = fair("<maxRunningApps>VALUE</maxRunningApps>");
    let answer = raise(&apps, &config, ["2", "3", "4"], "queue-running-apps");
    assert_eq!(holders(&answer), ["bo", "ann"]);
    assert_eq!(answer["holders"][0]["used"], json!({"memory": 8192, "vcores": 4}));
}

#[test]
fn a_maximum_is_raised_in_the_files_own_form() {
    let apps = ["ann a 30 15", "bo a 0 0"];
    let values = [30720, 32767, 32768].map(|memory| format!("memory-mb={memory},vcores=50"));
    let config = fair("<maxResources>VALUE</maxResources>");
    raise(&apps, &config, values.each_ref().map(String::as_str), "queue-max");
    let config = capacity("maximum-capacity=VALUE maximum-am-resource-percent=1");
    // In Capacity's single precision, 32% falls just short of 32 GiB.
    raise(&apps, &config, ["30", "32", "33"], "queue-max");
}

#[test]
fn a_master_limit_is_raised() {
    let apps = ["ann a 4 2", "bo a 4 2", "cy a 0 0"];
    let config = fair("<maxAMShare>VALUE</maxAMShare>");
    let answer = raise(&apps, &config, ["0.04", "0.05", "0.06"], "master-limit");
    assert_eq!(holders(&answer), ["ann", "bo"]);
}

#[test]
fn a_running_app_is_told_what_keeps_it_from_one_more_container() {
    let config = capacity("user-limit-factor=VALUE");
    let answer = raise(&["bo a 2 1", "ann a 30 15"], &config, ["1", "1.4", "1.5"], "user-limit");
    assert_eq!(holders(&answer), ["ann"]);
    assert_eq!(answer["assumed_request"]["memory"], 2048);
}

#[test]
fn a_limit_with_a_full_cluster_behind_it_needs_two_changes() {
    let workdir = saved(&["ann a 4 2", "bo b 96 48", "cy a 0 0"]);
    workdir.write("conf.xml", &fair("<maxRunningApps>1</maxRunningApps>"));
    let text = workdir.text(&format!("explain application_1_3 {SAVED}"));
    assert!(text.contains("<queueMaxAppsDefault> to 2\n  add 1 node of memory=102400"), "{text}");
}

#[test]
fn an_unknown_app_or_queue_is_an_error() {
    let workdir = saved(&["ann gone 0 0"]);
    workdir.write("conf.xml", &capacity("state=RUNNING"));
    for (app, cause) in [("application_1_7", "application_1_1"), ("application_1_1", "root.gone")] {
        let (code, _, notes) = workdir.run(&format!("explain {app} {SAVED}"));
        assert!(code == 1 && notes.contains(cause), "{notes}");
    }
}

fn story(config: &str, apps: &[&str], app: &str) -> Value {
    let workdir = Workdir::new(&[("c.toml", config), ("w.toml", &workload(4, apps))]);
    workdir.json(&format!("explain {app} --config c.toml --workload w.toml"))
}

#[test]
fn a_story_has_every_wait_and_diagnoses_the_longest() {
    let config = "[other_queues]\nmax_running_apps = 1\nmax = { slots = 2 }";
    let answer = story(config, &["first a 0 1 100", "late a 10 3 5"], "late");
    let wait = |at: usize| {
        let wait = &answer["replay"]["waits"][at];
        json!([wait["from"], wait["to"], wait["reason"]["code"], wait["running"]])
    };
    assert_eq!(wait(0), json!([10.0, 100.0, "queue-running-apps", false]));
    assert_eq!(wait(1), json!([100.0, 105.0, "queue-max", true]));
    assert_eq!(holders(&answer), ["first"]);
    let remedy = json!({"setting": "other_queues.max_running_apps", "value": "2"});
    assert_eq!(answer["remedies"], json!([remedy]));
}

#[test]
fn a_rejected_app_is_told_the_cap_that_would_take_it() {
    let answer = story("[queues.a]\nmax_apps = 1", &["first a 0 1 100", "late a 10 1 5"], "late");
    assert_eq!((&answer["state"], holders(&answer)), (&json!("rejected"), vec!["first"]));
    assert_eq!(answer["remedies"], json!([{"setting": "queues.a.max_apps", "value": "2"}]));
}

#[test]
fn a_users_limit_on_running_apps_is_raised() {
    let apps = ["ann a 4 2", "bo a 4 2", "ann b 0 0", "ann a 0 0"];
    let config = fair("")
        .replace("</allocations>", "<userMaxAppsDefault>VALUE</userMaxAppsDefault></allocations>");
    let answer = raise(&apps, &config, ["1", "2", "3"], "user-running-apps");
    assert_eq!(holders(&answer), ["ann"]);
}

/// The values that one task in root.a is told, on a plain node and a `gpu` one of 6 GiB each.
fn values(settings: &str, task: &str) -> Vec<String> {
    let size = "resources = { memory = 6144, vcores = 8 }";
    let workload = format!(
        "nodes = [{{ name = 'n', {size} }}, {{ name = 'g', label = 'gpu', {size} }}]\n\
         apps = [{{ name = 'x', queue = 'a', tasks = [{{ duration = 1, {task} }}] }}]"
    );
    let workdir = Workdir::new(&[("conf.xml", &capacity(settings)), ("w.toml", &workload)]);
    let answer = workdir.json("explain x --config conf.xml --workload w.toml");
    let remedies = answer["remedies"].as_array().into_iter().flatten();
    let values: Vec<String> =
        remedies.map(|remedy| remedy["value"].as_str().unwrap().into()).collect();
    assert_eq!(values.is_empty(), answer["state"] == "finished", "{answer:#}");
    values
}

#[test]
fn a_queues_maximum_allocation_names_every_resource() {
    let task = "resources = { memory = 4096, vcores = 2 }";
    assert_eq!(values("maximum-allocation-mb=2048", task), ["memory-mb=4096,vcores=4"]);
    assert!(values("maximum-allocation=memory-mb=4096,vcores=4", task).is_empty());
    let both = "maximum-allocation=memory-mb=2048,vcores=1";
    assert_eq!(values(both, task), ["memory-mb=4096,vcores=2"]);
}

#[test]
fn a_container_larger_than_any_node_also_needs_a_node() {
    let told = values("state=RUNNING", "resources = { memory = 16384, vcores = 1 }");
    assert_eq!(told, ["16384", "add 1 node of memory=16384 vcores=8"]);
}

#[test]
fn a_label_is_opened_in_percent() {
    let task = "label = 'gpu', resources = { memory = 1024, vcores = 1 }";
    let told = values("accessible-node-labels=ssd", task);
    assert_eq!(told, ["ssd,gpu", "100, with the label's capacity at 100"]);
    let opened = "accessible-node-labels=ssd,gpu accessible-node-labels.gpu.maximum-capacity=100 \
                  accessible-node-labels.gpu.capacity=100";
    assert!(values(opened, task).is_empty());
}

#[test]
fn a_limit_that_the_next_pass_lifts_is_not_blamed() {
    // Ann is past her half only while Bo asks for something.
    let workdir = saved(&["ann a 30 15", "bo a 0 0"]);
    let settings =
        "minimum-user-limit-percent=25 user-limit-factor=4 maximum-am-resource-percent=1";
    workdir.write("conf.xml", &capacity(settings));
    assert_eq!(workdir.json(&format!("explain application_1_1 {SAVED}"))["reason"], Value::Null);
}

#[test]
fn a_master_waits_for_the_label_that_its_row_gives_it() {
    let reason = |labels: Value, more: &str| {
        let workdir = saved(&["ann a 0 0"]);
        let mut reply: Value = serde_json::from_str(&workdir.read("apps.json")).unwrap();
        let row = reply["apps"]["app"][0].as_object_mut().unwrap();
        row.extend(labels.as_object().unwrap().clone());
        workdir.write("apps.json", &reply.to_string());
        workdir.write("conf.xml", &capacity("accessible-node-labels=*"));
        workdir.json(&format!("explain application_1_1 {SAVED}{more}"))["reason"]["code"].clone()
    };
    for more in ["", " --replay"] {
        assert_eq!(reason(json!({"amNodeLabelExpression": "core"}), more), "no-matching-node");
        assert_eq!(reason(json!({"appNodeLabelExpression": "core"}), more), "no-matching-node");
        let plain = json!({"amNodeLabelExpression": "", "appNodeLabelExpression": "core"});
        assert_eq!(reason(plain, more), Value::Null);
    }
}

/// What Ann is told when a config refuses her app. An empty list means that it runs.
fn way_in(file: &str, config: &str, queue: &str) -> Vec<String> {
    let size = "resources = { memory = 1024, vcores = 1 }";
    let workload = format!(
        "nodes = [{{ name = 'n', count = 10, {size} }}]\n[[apps]]\nname = 'x'\nuser = 'ann'\n\
         queue = '{queue}'\npriority = 5\ntasks = [{{ duration = 1, {size} }}]"
    );
    let workdir = Workdir::new(&[(file, config), ("w.toml", &workload)]);
    let text = workdir.text(&format!("explain x --config {file} --workload w.toml"));
    let told = text.split_once("as a trial shows:\n").map_or("", |(_, told)| told);
    assert_eq!(told.is_empty(), text.contains("finished in the replay"), "{text}");
    told.lines().map(|line| line.trim().into()).collect()
}

#[test]
fn a_stopped_queue_is_started_and_an_acl_gains_the_user() {
    let told = way_in("c.xml", &capacity("state=STOPPED"), "a");
    assert_eq!(told, ["set yarn.scheduler.capacity.root.a.state to RUNNING"]);
    let closed = "[queues.a]\nstopped = true\nsubmit_acl = { users = ['bo'], groups = ['ops'] }";
    let acl = r#"{ users = ["bo", "ann"], groups = ["ops"] }"#;
    let told = way_in("c.toml", closed, "a");
    assert_eq!(
        told,
        ["set queues.a.stopped to false", &format!("set queues.a.submit_acl to {acl}")]
    );
    assert!(way_in("c.toml", &format!("[queues.a]\nsubmit_acl = {acl}"), "a").is_empty());
    let guarded = |acl: &str| {
        format!(
            "<allocations><queue name='root'><aclSubmitApps> </aclSubmitApps>\
             <aclAdministerApps> </aclAdministerApps>\
             <queue name='a'><aclSubmitApps>{acl}</aclSubmitApps></queue></queue></allocations>"
        )
    };
    let told = way_in("c.xml", &guarded(" ops"), "a");
    assert_eq!(told, ["set <aclSubmitApps> of root.a to ann ops"]);
    assert!(way_in("c.xml", &guarded("ann ops"), "a").is_empty());
    let told = way_in("c.toml", "[[queues.a.priority_acls]]\nmax = 1", "a");
    assert_eq!(told, ["let ann use priority 5 in queues.a.priority_acls"]);
}

#[test]
fn an_app_with_no_queue_is_shown_a_way_to_one() {
    assert_eq!(way_in("c.xml", &capacity("state=STOPPED"), "gone"), ["submit it to root.b"]);
    let ruled = |rules: &str| {
        format!(
            "<allocations><queue name='adhoc'/><queue name='finance'/>\
             <queuePlacementPolicy>{rules}</queuePlacementPolicy></allocations>"
        )
    };
    let declared = ruled("<rule name='specified' create='false'/><rule name='reject'/>");
    assert_eq!(way_in("c.xml", &declared, "finanse"), ["submit it to root.finance"]);
    assert_eq!(way_in("c.xml", &declared, "ml"), ["declare the queue root.ml"]);
    let (by_group, last) = (
        "<rule name='primaryGroup' create='false'/>",
        r#"<rule name="default" queue="root.finance"/>"#,
    );
    let told = way_in("c.xml", &ruled(&format!("{by_group}<rule name='reject'/>")), "finance");
    assert_eq!(told, [format!("make {last} the last rule, with no reject")]);
    assert!(way_in("c.xml", &ruled(&format!("{by_group}{last}")), "finance").is_empty());
}
