//! The Capacity scheduler's settings.

use serde_json::json;

use crate::{Folder, ONE_QUEUE, SITE};

const TWO_LEVELS: &str =
    "root.queues=a; root.a.capacity=100; root.a.queues=b; root.a.b.capacity=100";

#[test]
fn percentages_nest_and_a_maximum_is_of_the_parents_maximum() {
    let settings = "root.queues=a,b; root.a.capacity=25; root.a.maximum-capacity=50; \
        root.b.capacity=75; root.a.queues=c,d; root.a.c.capacity=1w; root.a.d.capacity=3w; \
        root.a.c.maximum-capacity=50";
    let checked = Folder::capacity(settings).check_on_nodes("");
    assert_eq!(checked.memory("root.a.c"), [6400, 25600]);
    assert_eq!(checked.memory("root.a.d"), [19200, 51200]);
    assert_eq!(checked.queue("root.a.c")["max_apps"], 625);
    assert_eq!(checked.queue("root.a")["policy"], "capacity");
}

#[test]
fn vectors_mix_kinds_outside_legacy_mode() {
    let settings = "legacy-queue-mode.enabled=false; root.queues=a,b,c; root.a.capacity=1w; \
        root.b.capacity=[memory=50Gi, vcores=1w]; root.c.capacity=[memory=75%,vcores=50%]";
    let checked = Folder::capacity(settings).check_on_nodes("");
    let guarantee = |path| &checked.queue(path)["partitions"][0]["guarantee"];
    assert_eq!(guarantee("root.a"), &json!({"memory": 12800, "vcores": 25}));
    assert_eq!(guarantee("root.b"), &json!({"memory": 51200, "vcores": 25}));
    assert_eq!(guarantee("root.c"), &json!({"memory": 38400, "vcores": 50}));
}

#[test]
fn percentages_past_100_are_cut_from_the_last_listed() {
    let settings =
        "legacy-queue-mode.enabled=false; root.queues=z,a; root.z.capacity=75; root.a.capacity=75";
    let checked = Folder::capacity(settings).check_on_nodes("");
    checked.has(&["warning", "root.a.capacity", "cut to 25%"]);
    assert_eq!([checked.memory("root.z")[0], checked.memory("root.a")[0]], [76800, 25600]);
}

#[test]
fn refuses_what_hadoop_refuses() {
    for (settings, cause) in [
        ("root.a.b.capacity=90", "add up to 90 (b 90), not 100"),
        ("root.a.b.capacity=0", "add up to 0"),
        ("root.a.b.capacity=50%", "without `%`"),
        ("root.a.b.capacity=[memory=1024,vcores=1]", "only one side has absolute"),
        ("root.a.queues=b,c; root.a.c.capacity=1w", "mix percentages"),
        ("root.a.maximum-capacity=2w", "cannot be a weight"),
        ("root.a.state=STOPPED; root.a.b.state=RUNNING", "RUNNING below a STOPPED"),
        ("root.a.state=DRAINING", "RUNNING or STOPPED"),
        ("root.a.b.ordering-policy=utilization", "on a leaf"),
        ("root.a.ordering-policy=fair", "is a parent"),
        (
            "root.a.accessible-node-labels=x; root.a.b.accessible-node-labels=y",
            "parent may not use",
        ),
        ("root.a.accessible-node-labels=x; root.a.default-node-label-expression=y", "names `y`"),
        ("root.a.accessible-node-labels.x.capacity=50", "in label `x` add up to 50"),
        ("root.a.maximum-allocation-mb=9000", "cluster's maximum allocation of 8192"),
        (
            "root.maximum-application-lifetime=5; root.a.default-application-lifetime=9",
            "of 5 seconds",
        ),
        ("root.user-settings.ann.weight=2", "from 0 to 1 in root.a.b"),
        ("root.a.reservable=true", "leaves only"),
        ("root.a.b.user-limit-factor=two", "must be a number"),
        ("resource-calculator=Mine", "DominantResourceCalculator"),
        ("yarn.resource-types=gpu", "counts more than memory"),
    ] {
        Folder::capacity(&format!("{TWO_LEVELS}; {settings}")).check().has(&["error", cause]);
    }
}

#[test]
fn an_app_ordering_on_a_parent_fails_only_the_check() {
    let folder = Folder::capacity(&format!("{TWO_LEVELS}; root.a.ordering-policy=fifo"));
    assert_eq!(folder.check().queue("root.a")["policy"], "capacity");
    assert_eq!(folder.check().0["valid"], false);
    assert!(folder.toml().get("queues").is_some());
}

#[test]
fn explains_each_key_that_has_no_effect() {
    for (setting, cause) in [
        ("root.a.maximum-capactiy=50", "write `maximum-capacity`"),
        ("a.b.user-limit-factor=2", "write `yarn.scheduler.capacity.root.a.b.user-limit-factor`"),
        ("root.a.user-limit-factor=2", "root.a is a parent"),
        ("root.a.c.capacity=2", "root.a has no queue `c`"),
        ("root.a.resource-calculator=x", "whole cluster"),
        ("root.a.acl_submit_jobs=*", "write `acl_submit_applications`"),
        ("root.a.leaf-queue-template.capacity=5", "auto-create-child-queue.enabled"),
        ("schedule-asynchronously.enable=true", "is not honoured"),
        ("yarn.scheduler.capcity.maximum-applications=5", "start is misspelt"),
        ("root.a.capacity=100", "set twice"),
    ] {
        let checked = Folder::capacity(&format!("{TWO_LEVELS}; {setting}")).check();
        checked.has(&["warning conf/capacity-scheduler.xml:6 ", cause]);
        assert_eq!(checked.problems().len(), 1, "{:#?}", checked.problems());
    }
}

#[test]
fn a_flexible_queue_takes_the_nearest_template() {
    let settings = "root.queues=a; root.a.capacity=1w; root.a.auto-queue-creation-v2.enabled=true; \
        root.*.auto-queue-creation-v2.template.max-parallel-apps=1; \
        root.a.auto-queue-creation-v2.leaf-template.max-parallel-apps=2; \
        root.a.*.auto-queue-creation-v2.template.max-parallel-apps=3; root.a.ann.max-parallel-apps=4";
    let checked = Folder::capacity(settings).check();
    let queues = checked.is_clean().0["queues"].as_array().unwrap();
    let row = |queue: &serde_json::Value| {
        json!([queue["path"], queue["leaf"], queue["max_running_apps"]])
    };
    let expected = json!([
        ["root.a.ann", true, 4],
        ["root.a.*", true, 2],
        ["root.a.*", false, 1],
        ["root.a.*.*", true, 3]
    ]);
    assert_eq!(json!(queues[2..].iter().map(row).collect::<Vec<_>>()), expected);
    assert_eq!(checked.queue("root.a.*")["master_share"], 1.0);
    assert_eq!(checked.queue("root.a.*")["user_limit"]["factor"], json!(null));
}

#[test]
fn a_managed_leaf_takes_its_parents_template() {
    let settings = "root.a.auto-create-child-queue.enabled=true; \
        root.a.leaf-queue-template.capacity=25; root.a.leaf-queue-template.ordering-policy=fair";
    let checked = Folder::capacity(&format!("{ONE_QUEUE}; {settings}")).check_on_nodes("");
    assert_eq!(checked.memory("root.a.*"), [25600, 102_400]);
    assert_eq!(checked.queue("root.a.*")["policy"], "fair-active");
}

#[test]
fn a_reservable_queue_gets_a_default_leaf() {
    let checked = Folder::capacity(&format!("{ONE_QUEUE}; root.a.reservable=true")).check();
    assert_eq!(checked.has(&["not honoured"]).queue("root.a.a-default")["leaf"], true);
}

#[test]
fn preemption_needs_the_monitor() {
    let notice = "yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill=2000";
    assert!(Folder::capacity(ONE_QUEUE).settings(SITE, notice).toml().get("preemption").is_none());
    let site = format!("{notice}; yarn.resourcemanager.scheduler.monitor.enable=true");
    let config = Folder::capacity(ONE_QUEUE).settings(SITE, &site).toml();
    assert_eq!(config["preemption"]["notice"].as_str(), Some("2s"));
}

#[test]
fn a_tree_past_the_depth_limit_is_refused() {
    let level = |depth| format!("root{0}.queues=q; root{0}.q.capacity=100;", ".q".repeat(depth));
    Folder::capacity(&(0..31).map(level).collect::<String>()).check().is_clean();
    Folder::capacity(&(0..32).map(level).collect::<String>()).check().has(&["error", "32 levels"]);
}
