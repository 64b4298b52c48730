//! Hadoop's allocation file.

use fairweave::config::{Diagnostics, Loaded, Severity};
use fairweave::{App, Config};

use crate::{folder, place};

fn load(body: &str, site: &[(&str, &str)]) -> Result<Loaded, Diagnostics> {
    let text = format!("<allocations>\n{body}\n</allocations>");
    Config::load(folder("fair-scheduler.xml", &text, site).path())
}

fn config(body: &str) -> Config {
    load(body, &[]).unwrap().config
}

fn problems(body: &str) -> Diagnostics {
    load(body, &[]).map_or_else(|problems| problems, |loaded| loaded.warnings)
}

/// The config's TOML, which shows every setting.
fn table(config: &Config, name: &str) -> toml::Value {
    let top = toml::Value::Table(config.to_toml().parse().unwrap());
    name.split('.').fold(top, |table, step| table.get(step).unwrap_or(&"none".into()).clone())
}

fn policy(rules: &str) -> String {
    format!("<queuePlacementPolicy>{rules}</queuePlacementPolicy>")
}

#[test]
fn defaults_reach_root_declared_queues_and_those_made_on_demand() {
    let config = config(
        "<queueMaxAppsDefault>3</queueMaxAppsDefault><queueMaxAMShareDefault>0.2f</queueMaxAMShareDefault>
         <pool name=' a '><maxAMShare>-1</maxAMShare><schedulingMode>FIFO</schedulingMode></pool>
         <queue name='p' type='parent'><maxChildResources>50%</maxChildResources></queue>",
    );
    for (key, value) in [
        ("root.max_running_apps", "3"),
        ("queues.a.policy", "\"fifo\""),
        ("queues.a.master_share", "\"none\""),
        ("queues.p.other_queues.master_share", "0.2"),
        ("queues.p.other_queues.max", "\"50%\""),
        ("queues.p.other_parents.other_queues.max", "\"none\""),
    ] {
        assert_eq!(table(&config, key).to_string(), value, "{key}");
    }
}

#[test]
fn one_active_name_makes_every_name_literal() {
    let file =
        |policy| format!("<queue name='a'><schedulingPolicy>{policy}</schedulingPolicy></queue>");
    let hadoop = config(&file("fair"));
    assert_eq!(table(&hadoop, "default_policy").as_str(), Some("fair-active"));
    assert!(!table(&hadoop, "queues.default").is_table());
    for name in ["Fair-Active", "FairShareActiveOnlyPolicy"] {
        let literal = load(&file(name), &[]).unwrap();
        assert_eq!(table(&literal.config, "default_policy").as_str(), Some("fair"));
        assert!(table(&literal.config, "queues.default").is_table());
        assert!(literal.warnings.to_string().contains("count idle queues"));
    }
}

#[test]
fn what_hadoop_refuses_is_an_error_on_its_line() {
    for body in [
        "<queue name='root'/><queue name='a'/>",
        "<queue name='a.b'/>",
        "<queue name=' '/>",
        "<queue name='a'><weight>heavy</weight></queue>",
        "<queue name='a'><maxRunningApps>1.0</maxRunningApps></queue>",
        "<queue name='a'><aclSubmitApps></aclSubmitApps></queue>",
        "<queue name='a'><minResources>2000</minResources></queue>",
        "<queue name='a' type='parent'><reservation/></queue>",
        "<queuePlacementPolicy/>",
        &policy("<rule name='specified'/>"),
        &policy("<rule name='users'/>"),
        &policy("<rule name='nestedUserQueue'/>"),
        &policy("<rule name='nestedUserQueue'><rule name='user'/></rule>"),
        &policy("<rule name='default'><rule name='user'/></rule>"),
        &format!("{}{}", "<queue name='q'>".repeat(32), "</queue>".repeat(32)),
    ] {
        let problems = load(body, &[]).expect_err(body);
        let error = problems.iter().find(|problem| problem.severity == Severity::Error).unwrap();
        assert_eq!(error.place.as_ref().unwrap().line(), 2, "{body}");
    }
}

#[test]
fn what_only_older_clusters_take_loads_as_outdated() {
    for body in [
        "<defaultQueueSchedulingPolicy>fifo</defaultQueueSchedulingPolicy><queue name='a'/>",
        "<queue name='a'><maxAMShare>0.1</maxAMShare><queue name='b'/></queue>",
        &policy("<rule name='user'/><rule name='default'/>"),
    ] {
        assert_eq!(problems(body).worst(), Some(Severity::Outdated), "{body}");
    }
}

#[test]
fn what_hadoop_passes_over_is_a_warning_with_a_fix() {
    for (inside, expected) in [
        ("<wieght>2</wieght>", "did you mean `weight`?"),
        ("<maxRunningJobs>2</maxRunningJobs>", "<maxRunningApps>"),
        ("<userMaxAppsDefault>2</userMaxAppsDefault>", "move it up"),
        ("<weight>1</weight><weight>2</weight>", "set twice"),
        ("<minResources>10%</minResources>", "takes no percentage"),
        (
            "<minResources>9 mb, 1 vcores</minResources><maxResources>1 mb, 1 vcores</maxResources>",
            "raised",
        ),
        ("<maxChildResources>10%</maxChildResources>", "is a leaf"),
        ("<aclSubmitApps>ann</aclSubmitApps>", "root admits everybody"),
        ("<minSharePreemptionTimeout>5</minSharePreemptionTimeout>", "preemption is off"),
        ("<reservation/>", "not honoured"),
        ("<schedulingPolicy>drf</schedulingPolicy>", "root.a does not exist"),
    ] {
        let problems = problems(&format!("<queue name='a'>{inside}</queue>"));
        assert_eq!(problems.iter().count(), 1, "{problems}");
        assert_eq!(problems.worst(), Some(Severity::Warning));
        assert!(problems.to_string().contains(expected), "{problems}");
    }
}

#[test]
fn without_rules_an_app_goes_to_the_named_queue_or_its_user_s() {
    let apps = || ["default", "x.y.z", "a", "a.b", ".a"].map(|name| App::new("j.doe").queue(name));
    let found = place(&config("<queue name='a'/>"), apps());
    assert_eq!(found, ["root.j_dot_doe", "root.x.y.z", "root.a", "!no-queue", "!no-queue"]);
    let site = [("yarn.scheduler.fair.allow-undeclared-pools", "false")];
    let found = place(&load("<queue name='a'/>", &site).unwrap().config, apps());
    assert_eq!(found, ["root.default", "root.default", "root.a", "root.default", "!no-queue"]);
}

#[test]
fn a_nested_rule_passes_over_leaves_and_undeclared_parents() {
    let rules = policy(
        "<rule name='nestedUserQueue'><rule name='primaryGroup' create='false'/></rule>
         <rule name='secondaryGroupExistingQueue'/><rule name='reject'/>",
    );
    let config = config(&format!("<queue name='eng' type='parent'/><queue name='ops'/>{rules}"));
    let groups: [&[&str]; 4] = [&["eng"], &["ops"], &["new", "ops"], &["new"]];
    let found = place(&config, groups.map(|groups| App::new("ann").groups(groups)));
    assert_eq!(found, ["root.eng.ann", "root.ops", "root.ops", "!no-queue"]);
}

#[test]
fn the_blanks_of_an_acl_tell_users_from_groups() {
    let config = config(
        "<queue name='root'><aclSubmitApps> </aclSubmitApps><aclAdministerApps> </aclAdministerApps>
         <queue name='a'><aclSubmitApps> eng</aclSubmitApps></queue></queue>",
    );
    let apps = [App::new("ann").groups(["eng"]), App::new("eng").groups(["x"])];
    assert_eq!(place(&config, apps.map(|app| app.queue("a"))), ["root.a", "!access-denied"]);
}

#[test]
fn the_site_s_keys_become_times_and_preemption() {
    let site = [
        ("yarn.scheduler.fair.locality.threshold.node", "0.5"),
        ("yarn.scheduler.fair.locality.threshold.rack", "7"),
        ("yarn.scheduler.fair.preemption", "true"),
        ("yarn.scheduler.fair.waitTimeBeforeKill", "2000"),
        ("yarn.scheduler.fair.sizebasedwieght", "true"),
    ];
    let loaded =
        load("<fairSharePreemptionTimeout>60</fairSharePreemptionTimeout>", &site).unwrap();
    for (key, time) in [
        ("locality.node_wait", "500ms"),
        ("locality.rack_wait", "1s"),
        ("preemption.notice", "2s"),
        ("root.share_timeout", "1m"),
    ] {
        assert_eq!(table(&loaded.config, key).as_str(), Some(time), "{key}");
    }
    assert!(loaded.warnings.to_string().contains("did you mean `sizebasedweight`?"));
}

#[test]
fn a_policy_with_no_rule_leaves_the_default_rules() {
    assert_eq!(place(&config(&policy("<reject/>")), [App::new("ann")]), ["root.ann"]);
}

#[test]
fn a_maximum_of_zero_rejects_a_master_in_toml_too() {
    let fair = config("<queue name='a'><maxResources>0 mb, 0 vcores</maxResources></queue>");
    for config in [Config::from_toml(&fair.to_toml()).unwrap(), fair] {
        let app = App::new("ann").queue("a").master([("memory", 1024)]);
        assert_eq!(place(&config, [app]), ["!queue-max"]);
    }
}
