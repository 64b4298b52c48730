//! Hadoop's keys for a federation, and routes that name what is not there.

use crate::{Folder, ONE_QUEUE, SITE};

const MANAGER: &str =
    "yarn.federation.policy-manager=org.apache.hadoop.yarn.server.federation.policies.manager";

fn site(settings: &str) -> Folder {
    Folder::capacity(ONE_QUEUE).settings(SITE, settings)
}

fn weighted(parameters: &str) -> Folder {
    let key = "yarn.federation.policy-manager-params";
    site(&format!("{MANAGER}.WeightedLocalityPolicyManager; {key}={parameters}"))
}

#[test]
fn weights_are_read_in_each_form_that_they_are_saved_in() {
    let expected: toml::Value =
        toml::from_str("home = 'locality'\nweights.east = 0.5\nask_weights = { a = 1.0, b = 2.5 }")
            .unwrap();
    let asks = r#"{"entry":[{"key":{"id":"a"},"value":"1"},{"key":"b","value":2.5}]}"#;
    for homes in [
        r#"{"entry":[{"key":{"id":"east"},"value":"0.5"}]}"#,
        r#"{"entry":{"key":{"id":"east"},"value":0.5}}"#,
        r#"{"east":0.5}"#,
    ] {
        let folder =
            weighted(&format!(r#"{{"routerPolicyWeights":{homes},"amrmPolicyWeights":{asks}}}"#));
        folder.check().is_clean();
        assert_eq!(folder.toml()["federation"], expected, "{homes}");
    }
}

#[test]
fn bad_weights_are_refused_with_their_cause() {
    for (parameters, cause) in [
        ("east=1", "no JSON object"),
        (r#"{"routerPolicyWeights":{"east":-1}}"#, "-1 is no weight for `east`"),
        (r#"{"routerPolicyWeights":{"east":0}}"#, "every weight is 0"),
        (r#"{"amrmPolicyWeights":{"entry":[{"value":1}]}}"#, "no `key`"),
        (r#"{"amrmPolicyWeights":[1]}"#, "must be an object"),
    ] {
        weighted(parameters).check().has(&["error", "yarn-site.xml:3", cause]);
    }
}

#[test]
fn a_manager_that_is_only_resembled_is_reported() {
    for class in ["UniformBroadcast", "HashBroadcast", "PriorityBroadcast", "Home", "WeightedHome"]
        .into_iter()
        .chain(["RejectAll", "Own"])
    {
        let checked = site(&format!("{MANAGER}.{class}PolicyManager")).check();
        checked.has(&["warning", &format!("`{class}PolicyManager` is not honoured in full")]);
    }
}

#[test]
fn the_state_stores_keys_point_to_the_database_and_show_no_password() {
    let folder = site(
        "yarn.federation.state-store.sql.password=a${secret}; \
         yarn.federation.state-store.sql.url=jdbc:mysql://db?password=${secret}",
    );
    folder.check().has(&["sql.password` is not honoured", "--database"]);
    for arguments in [&["check", "conf"][..], &["check", "conf", "--json"]] {
        let output = folder.run(arguments);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("sql.url") && !text.contains("secret"), "{text}");
    }
}

#[test]
fn routes_that_name_what_is_not_there_are_reported() {
    let config = "[federation]\nmachine_list = 'list'\nweights = { east = 1, wset = 1 }\n\
                  [federation.queues]\n'root.a'.home = 'locality'\n'root.a.x'.home = 'locality'\n\
                  'root.b'.home = 'locality'\n'root.p.x'.home = 'locality'\n\
                  'root.p.x.y'.home = 'locality'\n[queues.a]\n[queues.p.other_queues]";
    let folder = Folder::new().file("own.toml", config).file("list", "a, east, r\nb, west, r");
    let checked = folder.check_with(&["own.toml"]);
    checked.has(&["`wset` has a weight", "did you mean `west`"]);
    for path in ["`root.a.x`", "`root.b`", "`root.p.x.y`"] {
        checked.has(&["warning", path, "no such queue"]);
    }
    assert_eq!(checked.problems().len(), 4);
}
