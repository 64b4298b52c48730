//! Capacity's queue mappings.

use fairweave::config::Diagnostics;
use fairweave::{App, Config};

use crate::{folder, place, properties};

/// The leaves `default` and `eng.etl`, and `users`, which makes leaves on demand.
fn load(settings: &[(&str, &str)]) -> Result<Config, Diagnostics> {
    let tree = [
        ("root.queues", "default,eng,users"),
        ("root.default.capacity", "1w"),
        ("root.eng.capacity", "1w"),
        ("root.eng.queues", "etl"),
        ("root.eng.etl.capacity", "1w"),
        ("root.users.capacity", "1w"),
        ("root.users.auto-queue-creation-v2.enabled", "true"),
    ];
    let full = |&(key, value)| (format!("yarn.scheduler.capacity.{key}"), value);
    let pairs: Vec<_> = tree.iter().chain(settings).map(full).collect();
    let folder = folder("capacity-scheduler.xml", &properties(&pairs), &[]);
    Config::load(folder.path()).map(|loaded| loaded.config)
}

#[test]
fn an_old_mapping_falls_to_the_default_queue_and_yields_to_a_named_one() {
    let mappings = ("queue-mappings", "u:ann:%primary_group, g:eng:etl,\n u:%user:users.%user");
    let apps = || {
        let eng = |user| App::new(user).groups(["x", "eng"]);
        [eng("ann"), eng("bob"), App::new("j.doe"), eng("bob").queue("root.default")]
    };
    let paths = ["root.default", "root.eng.etl", "root.users.j_dot_doe", "root.default"];
    assert_eq!(place(&load(&[mappings]).unwrap(), apps()), paths);
    let overriding = load(&[mappings, ("queue-mappings-override.enable", "true")]).unwrap();
    assert_eq!(place(&overriding, apps())[3], "root.eng.etl");
}

#[test]
fn json_rules_skip_reject_and_change_the_default() {
    let rules = r#"{"rules": [
        {"type": "group", "matches": "ops", "policy": "user", "parentQueue": "users",
         "create": false, "fallbackResult": "reject"},
        {"type": "application", "matches": "nightly", "policy": "setDefaultQueue", "value": "etl"},
        {"type": "user", "matches": "*", "policy": "secondaryGroup"},
        {"type": "user", "matches": "*", "policy": "defaultQueue"}]}"#;
    let config = load(&[("mapping-rule-format", "json"), ("mapping-rule-json", rules)]).unwrap();
    let ann = || App::new("ann");
    let apps = [
        ann().groups(["ops"]),
        ann().name("nightly"),
        ann().groups(["a", "etl"]),
        ann().groups(["etl"]),
    ];
    assert_eq!(place(&config, apps), ["!no-queue", "root.eng.etl", "root.eng.etl", "root.default"]);
}

#[test]
fn a_mapping_that_leads_nowhere_is_refused() {
    for mapping in
        ["u:ann", "x:ann:etl", "u:ann:missing", "u:ann:eng", "u:ann:eng.new", "u:ann:etl.%user"]
    {
        assert!(load(&[("queue-mappings", mapping)]).is_err(), "{mapping}");
    }
    for rules in ["{", r#"{"rules": [{"type": "group", "matches": "*", "policy": "user"}]}"#] {
        assert!(load(&[("mapping-rule-format", "json"), ("mapping-rule-json", rules)]).is_err());
    }
}

#[test]
fn an_unknown_variable_is_a_name_as_in_hadoop_and_survives_toml() {
    let rule = r#"{"type": "user", "matches": "*", "policy": "setDefaultQueue", "value": "%team"}"#;
    let rules = format!(r#"{{"rules": [{rule}]}}"#);
    let config = load(&[("mapping-rule-format", "json"), ("mapping-rule-json", &rules)]).unwrap();
    assert!(Config::from_toml(&config.to_toml()).unwrap().to_toml().contains("%team"));
}
