//! What someone who is new to the commands gets wrong.

use serde_json::json;

use crate::Workdir;

const HISTORY: &str = "--workload apps.json --nodes nodes.json";

/// The config has root.dev.eng, and sends there what it does not know.
fn workdir() -> Workdir {
    let row = |(at, queue): (u64, &str)| {
        let start = 1_700_000_000_000 + at;
        json!({
            "id": format!("application_1_{at}"), "user": "ann", "queue": queue, "state": "FINISHED",
            "startedTime": start, "finishedTime": start + 9000, "memorySeconds": 2048 * 9,
        })
    };
    let apps: Vec<_> = (1..).zip(["root.dev.eng", "eng", "gold", "ng"]).map(row).collect();
    let node = json!({"id": "n", "totalResource": {"memory": 102_400, "vCores": 100}});
    let config = "<allocations><queue name='dev'><queue name='eng'/></queue><queuePlacementPolicy>\
                  <rule name='specified' create='false'/><rule name='default' queue='dev.eng'/>\
                  </queuePlacementPolicy></allocations>";
    Workdir::new(&[
        ("apps.json", &json!({"apps": {"app": apps}}).to_string()),
        ("nodes.json", &json!({"nodes": {"node": [node]}}).to_string()),
        ("c.xml", config),
    ])
}

#[test]
fn a_baseline_that_places_apps_unlike_the_history_draws_a_warning() {
    let workdir = workdir();
    for command in ["simulate --config c.xml", "compare c.xml --size 2"] {
        let (_, _, notes) = workdir.run(&format!("{command} {HISTORY}"));
        assert!(notes.contains("c.xml puts 2 apps in another queue"), "{notes}");
        assert!(notes.contains("application_1_3 ran in gold, and goes to root.dev.eng"), "{notes}");
        let (_, _, notes) = workdir.run(&format!("{command} {HISTORY} --queue-map *=dev.eng"));
        assert!(!notes.contains("another queue"), "{notes}");
    }
}

#[test]
fn an_import_never_replaces_what_it_reads() {
    let workdir = workdir();
    for name in ["./apps.json", "nodes.json"] {
        let before = workdir.read(name);
        let (code, _, notes) = workdir.run(&format!("import {HISTORY} -o {name} --force"));
        assert!(code == 1 && notes.contains("it is an input"), "{notes}");
        assert_eq!(workdir.read(name), before);
    }
}

#[test]
fn a_reply_without_apps_passes_no_comparison() {
    let workdir = workdir();
    for (reply, cause) in [
        (r#"{"apps":null}"#, "has no apps"),
        (r#"{"RemoteException":{"message":"no"}}"#, "is an error"),
        ("This is standby RM. The redirect url is: /ws/v1/cluster/apps", "curl -L"),
    ] {
        workdir.write("apps.json", reply);
        let (code, _, notes) =
            workdir.run(&format!("compare c.xml c.xml {HISTORY} --fail-if lost>0"));
        assert!(code == 1 && notes.contains(cause), "{notes}");
    }
}

#[test]
fn a_number_of_nodes_is_for_swf() {
    let (_, _, notes) = workdir().run("simulate --config c.xml --workload apps.json --nodes 10");
    assert!(notes.contains("no file is SWF"), "{notes}");
}

#[test]
fn a_place_far_into_one_line_has_its_true_column() {
    let workdir = workdir();
    let rows = [r#"{"name":"é"}"#, r#"{"id":"a","startedTime":1}"#];
    let pad = " ".repeat(1000);
    workdir.write(
        "apps.json",
        &format!("{{\"apps\":{{\"app\":[\n{pad}{},{pad}{}]}}}}", rows[0], rows[1]),
    );
    let (_, _, notes) = workdir.run(&format!("import {HISTORY}"));
    assert!(
        notes.contains("apps.json:2:1001\n") && notes.contains("apps.json:2:2014\n"),
        "{notes}"
    );
}
