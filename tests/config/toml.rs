//! The builder and TOML say the same, and refuse the same.

use std::time::Duration;

use fairweave::config::{Amount, Create, Otherwise, PlacementStyle, Preemption, Rule};
use fairweave::{Config, Queue, QueueName};
use proptest::prelude::*;

fn errors(text: &str) -> Vec<String> {
    Config::from_toml(text).unwrap_err().iter().map(ToString::to_string).collect()
}

fn every_queue_setting() -> Queue {
    let time = Duration::from_millis;
    Queue::new()
        .policy("Capacity")
        .weight(0.1)
        .priority(-2)
        .order_by_priority()
        .size_based_weight()
        .half_life(time(3_600_000))
        .guarantee(Amount::weight(3.5).with("memory", [("memory", 4096)]))
        .max(Amount::percent_of_parent(100.0 / 3.0))
        .guarantee_in("gpu", Amount::percent(10.0))
        .max_in("gpu", [("yarn.io/gpu", 4)])
        .master_share_in("gpu", 0.2)
        .labels(["gpu"])
        .default_label("gpu")
        .max_apps(u64::MAX)
        .max_running_apps(0)
        .max_allocation([("memory", 1500)])
        .master_share_of_capacity(0.1)
        .user_limit(25.0, Some(2.0))
        .user_weight("a.b", 2.0)
        .stopped(true)
        .submit_acl(&[], &[])
        .admin_acl(&["*"], &[])
        .priority_acl(&["ann"], &["ops"], 9, 2)
        .priority_acl(&["*"], &[], 1, 0)
        .default_app_priority(1)
        .default_lifetime(time(1500))
        .max_lifetime(time(86_400_000))
        .preemptable(false)
        .preempt_within_queue(true)
        .guarantee_timeout(time(0))
        .share_timeout(time(60_000))
        .share_threshold(1e-7)
        .idle_expiry(None)
}

#[test]
fn every_setting_reads_back() {
    let parent = Queue::new()
        .parent()
        .queue("leaf", every_queue_setting())
        .other_queues(Queue::new().master_share(0.5))
        .other_parents(Queue::new().nests().other_queues(Queue::new()))
        .preset("vip", Queue::new().weight(2.0))
        .max_children(5)
        .rules_only();
    let preemption = Preemption::for_guarantees(0.0, 1.0, 0.5).within_queue(0.1, 0.3, true);
    let config = Config::builder()
        .queue("a.b", parent)
        .root(|root| root.max_running_apps(7))
        .default_policy("hdrf")
        .declared_resources(["slots"])
        .enforced_resources(["memory"])
        .min_allocation([("memory", 512)])
        .allocation_increment([("memory", 256)])
        .max_allocation([("memory", 8192)])
        .shared_labels(["spot"])
        .masters_never_borrow(true)
        .max_apps(10)
        .divide_max_apps(true)
        .legacy_capacities(true)
        .user_max_running_apps(3)
        .max_running_apps_of("ann", 4)
        .max_priority(9)
        .ignore_acls(true)
        .reject_at_zero_max(true)
        .placement_style(PlacementStyle::Capacity)
        .named_first(true)
        .rule(Rule::set_default("leaf").for_app("etl"))
        .rule(
            Rule::place("%user")
                .for_group("eng")
                .create(Create::Leaf)
                .otherwise(Otherwise::Default),
        )
        .rule(Rule::reject().for_user("bob"))
        .locality(Duration::from_secs(1), Duration::from_secs(2))
        .reservations(0.0, 1.0)
        .pack(true)
        .machine_list("machines.txt")
        .resolver_class("mine")
        .preemption(preemption.masters(true).notice(Duration::ZERO))
        .build()
        .unwrap();
    assert_eq!(Config::from_toml(&config.to_toml()).unwrap(), config);
    assert_eq!(Config::default().to_toml(), "");
}

#[test]
fn units_mean_what_the_builder_means() {
    let text = "\u{feff}[queues.etl]\r\nweight = 3\r\nmax_lifetime = '1h 30m'\r\nshare_timeout = 1.5\r\n\
                max = { memory = '1.5 GiB', vcores = '30%' }\r\n[other_queues]\r\n";
    let etl = Queue::new()
        .weight(3.0)
        .max_lifetime(Duration::from_secs(5400))
        .share_timeout(Duration::from_millis(1500))
        .max(Amount::from([("memory", 1536)]).with("vcores", Amount::percent(30.0)));
    let built = Config::builder().queue("etl", etl).other_queues(Queue::new()).build();
    assert_eq!(Config::from_toml(text), built);
}

#[test]
fn all_problems_come_at_once_with_their_lines() {
    let text = "[queues.a]\nwieght = 2\nmax = { memory = '2 GiBs' }\n\
                [queues.a.b]\n[queues.c]\nweight = nan\nguarantee = '120%'\n[[placement.rules]]\n";
    let found = errors(text);
    for expected in [
        "TOML:2: unknown key `wieght`; did you mean `weight`?",
        "TOML:3: max: for `memory`, \"2 GiBs\" is not an amount of memory",
        "TOML:4: unknown key `b`; a queue goes under `queues`",
        "TOML:6: queues.c.weight: NaN is not between 0 and",
        "TOML:7: queues.c.guarantee: 120 is not between 0 and 100",
        "TOML:8: a rule needs exactly one of",
    ] {
        assert!(found.iter().any(|error| error.contains(expected)), "{expected} in {found:#?}");
    }
    assert_eq!(found.len(), 6);
}

#[test]
fn the_builder_refuses_what_toml_refuses() {
    let queue = Queue::new().weight(-1.0).max([("slots", u64::MAX)]);
    let problems = Config::builder().queue("a", queue).queue("", Queue::new()).build().unwrap_err();
    assert_eq!(problems.iter().count(), 3, "{problems}");
}

#[test]
fn depth_is_limited() {
    let nested = |levels| format!("[{}]", vec!["queues.q"; levels].join("."));
    assert!(Config::from_toml(&nested(31)).is_ok());
    assert!(errors(&nested(32))[0].contains("past the limit of 32"));
    assert!(!errors(&nested(5000)).is_empty());
    let inline = format!("{}{{}}{}", "{ other_parents = ".repeat(70), " }".repeat(70));
    assert!(errors(&format!("other_parents = {inline}"))[0].contains("nest 32 deep"));
}

#[test]
fn one_queue_can_be_changed() {
    let build = |weight| {
        let tenant = Queue::new().weight(weight);
        Config::builder().queue("ann@example.com", tenant).build().unwrap()
    };
    assert_eq!(build(1.0).with_queue("ann@example.com", |queue| queue.weight(2.0)), Ok(build(2.0)));
    assert!(build(1.0).with_queue("bob", |queue| queue).is_err());
    let refusal = |name| build(1.0).with_queue(name, |queue| queue).unwrap_err().to_string();
    assert!(refusal("root").contains("give QueueName::path(\"root\")"));
    assert!(refusal("anne@example.com").contains("did you mean `ann@example.com`?"));
    let at_root =
        |weight| build(1.0).with_queue(QueueName::path("root"), |root| root.weight(weight));
    assert!(at_root(2.0).unwrap().to_toml().contains("[root]\nweight = 2"));
    assert!(at_root(f64::NAN).is_err());
}

proptest! {
    #[test]
    fn any_name_and_weight_read_back(name in "(?s)(\\.|%|2E|25|\"|\\\\|.){1,8}", weight in 0.0..1e15) {
        let queue = Queue::new().weight(weight).guarantee(Amount::weight(weight)).labels([&name]);
        let config = Config::builder().queue(&name, queue).build().unwrap();
        prop_assert_eq!(Config::from_toml(&config.to_toml()), Ok(config));
    }
}

#[test]
fn a_default_label_that_no_ask_could_use_is_refused() {
    let refusal = Config::from_toml("[queues.a]\ndefault_label = 'x || y'").unwrap_err();
    assert!(refusal.to_string().contains("queues.a.default_label: "), "{refusal}");
}

#[test]
fn a_key_with_no_effect_where_it_stands_gets_a_warning() {
    let warnings = |text: &str| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.toml");
        std::fs::write(&path, text).unwrap();
        Config::load(path).unwrap().warnings.to_string()
    };
    let (leaf, parent) = ("[queues.a]", "[queues.a]\nparent = true");
    let template = "[queues.a.other_queues]";
    let capacity = "[queues.a]\nparent = true\npolicy = 'capacity'";
    for (key, value, idle, heeded) in [
        ("user_limit", "{ min_percent = 50 }", parent, leaf),
        ("master_share", "0.5", parent, template),
        ("size_based_weight", "true", parent, leaf),
        ("default_app_priority", "3", parent, leaf),
        ("max_children", "3", leaf, parent),
        ("rules_only", "true", template, parent),
        ("order_by_priority", "true", parent, capacity),
        ("idle_expiry", "'5m'", leaf, template),
    ] {
        let said = warnings(&format!("{idle}\n{key} = {value}"));
        assert!(said.contains(&format!(".{key}: it has no effect")), "{key}: {said}");
        assert_eq!(warnings(&format!("{heeded}\n{key} = {value}")), "");
    }
    assert!(warnings("[queues.a]\nmax = 'weight 3'").contains("a weight limits nothing"));
}

#[test]
fn with_changes_one_setting_and_leaves_the_rest() {
    let base = "max_running_apps_of = { ann = 1 }\n[preemption]\ngoal = 'guarantees'\n\
        [queues.'a.b']\nmax = { slots = 4 }\nuser_limit = { min_percent = 5 }\n\
        priority_acls = [{ max = 1 }]\n[other_queues]\nweight = 2";
    let config = Config::from_toml(base).unwrap();
    for (setting, value, old, new) in [
        ("max_running_apps_of.bo", "2", "ann = 1", "ann = 1, bo = 2"),
        ("max_running_apps_of", "{ bo = 2 }", "ann = 1", "bo = 2"),
        ("queues.'a.b'.max.gpus", "'5%'", "slots = 4", "slots = 4, gpus = '5%'"),
        ("queues.'a.b'.max", "{ gpus = 1 }", "slots = 4", "gpus = 1"),
        ("queues.'a.b'.user_limit.factor", "2", "= 5", "= 5, factor = 2"),
        ("queues.'a.b'.priority_acls", "[{ max = 7 }]", "max = 1", "max = 7"),
        ("other_queues.max_apps", "9", "weight = 2", "weight = 2\nmax_apps = 9"),
        ("queues.new.weight", "3", "[other", "[queues.new]\nweight = 3\n[other"),
        ("preemption.goal", "'shares'", "'guarantees'", "'shares'"),
    ] {
        let expected = Config::from_toml(&base.replace(old, new)).unwrap();
        assert_ne!(expected, config, "{setting}");
        assert_eq!(config.with(setting, value).unwrap(), expected, "{setting}");
    }
}

#[test]
fn with_refuses_what_a_file_would_and_more_than_one_setting() {
    let config = Config::from_toml("[queues.a]\nmax = '50%'").unwrap();
    for (setting, value, cause) in [
        ("queues.a.wieght", "2", "unknown key `wieght`"),
        ("queues.a.weight", "-1", "is not between 0 and"),
        ("queues.a.weight", "'heavy'", "it must be a number"),
        ("queues.a.max.slots", "1", "set it as a whole"),
        ("queues.a.policy", "fifo", "not one TOML key with one value"),
        ("queues.a.weight", "2\nmax_apps = 1", "not one TOML key with one value"),
        ("max_apps = 1\nqueues.a.weight", "2", "not one TOML key with one value"),
        ("", "2", "not one TOML key with one value"),
    ] {
        let refusal = config.with(setting, value).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{setting} = {value}: {refusal}");
    }
}
