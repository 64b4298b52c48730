//! Configs, label expressions and machine lists mean what was written, in any spelling.

use std::collections::BTreeMap;
use std::time::Duration;

use fairweave::federation::{MachineList, TableSource};
use fairweave::{App, Ask, AskId, Config, Node, Queue, Scheduler, Time};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::laws::site;
use crate::{cases, resaved, saved};

const PREFIX: &str = "yarn.scheduler.capacity.";

fn load(text: impl AsRef<[u8]>) -> Config {
    saved(text, |path| Config::load(path).unwrap_or_else(|problems| panic!("{problems}")).config)
}

fn queues(config: &Config) -> toml::Value {
    toml::from_str::<toml::Value>(&config.to_toml()).unwrap()["queues"].clone()
}

/// One of Hadoop's ways to write a setting.
fn property(key: &str, value: &str, way: u8) -> String {
    let plain = |key: &str, value: &str| {
        format!("<property>\n<name>{key}</name><value>{value}</value></property>")
    };
    let key = format!("{PREFIX}{key}");
    match way % 5 {
        0 => format!("<property name='{key}' value=\"{value}\"/>"),
        1 => plain(&format!("\n  {key} "), &format!("<![CDATA[{value}]]><!-- <value> -->")),
        2 => plain(&key, &format!("${{my.{key}}}")) + &plain(&format!("my.{key}"), value),
        3 => plain(&key, "replaced") + &plain(&key, value),
        _ => format!("<configuration>{}</configuration>", plain(&key, value)),
    }
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn toml_units_are_exact(
        amount in 1..1_u64 << 20,
        (unit, mib) in select(&[("", 1), (" MB", 1), ("g", 1 << 10), (" GiB", 1 << 10), ("Ti", 1 << 20)]),
        (hours, minutes, millis) in (0..9999_u64, 0..60_u64, 1..60_000_u64),
        way: u8,
    ) {
        let time = format!("{hours}h {minutes} MIN {}.{:03}s", millis / 1000, millis % 1000);
        let text = format!("[queues.a]\nmax.memory = '{amount}{unit}'\nhalf_life = '{time}'\n");
        let time = Duration::from_millis((hours * 60 + minutes) * 60_000 + millis);
        let queue = Queue::new().max([("memory", amount * mib)]).half_life(time);
        let built = Config::builder().queue("a", queue).build().unwrap();
        prop_assert_eq!(&load(resaved(&text, way)), &built);
        prop_assert_eq!(load(built.to_toml()), built);
    }

    #[test]
    fn a_fair_queue_has_its_figures_in_any_spelling(
        written in btree_map("q[a-zé_-]{0,5}", (2..999_u32, 1..1024_i64, 1..99_i64, any::<u8>()), 1..5),
        way: u8,
    ) {
        let element = |(name, &(weight, mb, cores, way)): (_, &(u32, i64, i64, u8))| {
            let tag = ["queue", "pool"][usize::from(way % 2)];
            let most = match way / 2 % 4 {
                0 => format!("{mb} mb, {cores} vcores"),
                1 => format!("\n {cores}VCORES,{mb}.9 MB\n"),
                2 => format!("{mb} mb {cores} vcores"),
                _ => format!("vcores = {cores}, memory-mb={mb}"),
            };
            let end = ["", ".0", "f", "e0 <!-- more -->"][usize::from(way / 8 % 4)];
            format!("<{tag} name='{name}'><maxResources>{most}</maxResources>\n<weight>{weight}{end}</weight></{tag}>")
        };
        let body: String = written.iter().map(element).collect();
        let body = if way < 128 { format!("<queue name='root'>{body}</queue>") } else { body };
        let found = queues(&load(resaved(&format!("<allocations>{body}</allocations>"), way)));
        for (name, (weight, mb, cores, _)) in written {
            let (weight, queue) = (f64::from(weight), &found[&name]);
            prop_assert_eq!(queue["weight"].as_float(), Some(weight));
            prop_assert_eq!(queue["max"].clone(), toml::toml! { memory = mb vcores = cores }.into());
        }
    }

    #[test]
    fn capacity_reads_the_same_from_any_xml_and_from_json(
        weights in vec(1..9999_u32, 1..5),
        ways in vec(any::<u8>(), 6),
    ) {
        let names: Vec<_> = (0..weights.len()).map(|at| format!("q{at}")).collect();
        let weigh = |(name, weight)| (format!("root.{name}.capacity"), format!("{weight}w"));
        let mut pairs: Vec<_> = names.iter().zip(&weights).map(weigh).collect();
        pairs.push(("root.queues".into(), names.join(" , ")));
        let pair = |(key, value): &(String, String)| json!({"name": format!("{PREFIX}{key}"), "value": value});
        let reply = load(json!({"property": pairs.iter().map(pair).collect::<Vec<_>>()}).to_string());
        for (name, weight) in names.iter().zip(&weights) {
            prop_assert_eq!(&queues(&reply)[name]["guarantee"], &format!("weight {weight}").into());
        }
        pairs.rotate_left(usize::from(ways[5]) % weights.len());
        let body: String = pairs.iter().zip(&ways).map(|((key, value), &way)| property(key, value, way)).collect();
        prop_assert_eq!(load(resaved(&format!("<configuration>{body}</configuration>"), ways[5])), reply);
    }

    #[test]
    fn the_first_mapping_that_matches_wins_in_either_format(
        rules in vec((any::<bool>(), "[ab]", "q[12]"), 0..5),
        (user, group) in ("[abc]", "[abc]"),
    ) {
        let old = rules.iter().map(|(by_user, who, queue)| format!("{} : {who}:{queue}", if *by_user { 'u' } else { 'g' }));
        let new = rules.iter().map(|(by_user, who, queue)| json!({
            "type": if *by_user { "user" } else { "group" }, "matches": who,
            "policy": "custom", "customPlacement": queue,
        }));
        let matching = rules.iter().find(|(by_user, who, _)| who == if *by_user { &user } else { &group });
        let wanted = format!("root.{}", matching.map_or("default", |rule| &rule.2));
        for mappings in [
            format!("queue-mappings={}", old.collect::<Vec<_>>().join(",")),
            format!("mapping-rule-format=json\nmapping-rule-json={}", json!({"rules": new.collect::<Vec<_>>()})),
        ] {
            let tree = "root.queues=default,q1,q2\nroot.default.capacity=40\nroot.q1.capacity=30\nroot.q2.capacity=30";
            let mut scheduler = Scheduler::new(load(site(&format!("{tree}\n{mappings}")))).unwrap();
            let app = scheduler.submit(App::new(&user).groups([&group])).unwrap();
            prop_assert_eq!(scheduler.queue_of(app), Some(&*wanted));
        }
    }

    #[test]
    fn a_node_serves_an_expression_only_if_every_term_holds(
        attributes in btree_map("[ab]", "[xy]", 0..3),
        terms in vec(("[ab]", any::<bool>(), "[xy]", " {0,2}"), 0..3),
    ) {
        let term = |(key, equal, value, blank): &(String, bool, String, String)| {
            [key.as_str(), if *equal { "=" } else { "!=" }, value, ""].join(blank)
        };
        let expression = terms.iter().map(term).collect::<Vec<_>>().join("&&");
        let node = attributes.iter().fold(Node::new([("s", 1)]), |node, (k, v)| node.attribute(k, v));
        let mut scheduler = Scheduler::new(Config::default()).unwrap();
        scheduler.add_node("n", node).unwrap();
        let app = scheduler.submit("ann").unwrap();
        scheduler.ask(app, AskId(1), Ask::one([("s", 1)]).label(expression)).unwrap();
        scheduler.schedule(Time::ZERO);
        let holds = terms.iter().all(|(key, equal, value, _)| (attributes.get(key) == Some(value)) == *equal);
        prop_assert_eq!(scheduler.node("n").unwrap().containers, u64::from(holds));
    }

    #[test]
    fn a_machine_list_gives_each_node_its_last_line(
        lines in vec(("h[a-c]", "[A-C]", select(&[",", " , ", ";", "\t", "\",\""]), any::<bool>()), 1..9),
        way: u8,
    ) {
        let line = |(node, cluster, separator, shout): &(String, String, &str, bool)| {
            let node = if *shout { node.to_uppercase() } else { node.clone() };
            format!("{node}{separator}{cluster}{separator}r\n\n# A comment\n")
        };
        let text: String = lines.iter().map(line).collect();
        let table = saved(resaved(&text, way), |path| MachineList::new(path).load().unwrap().table);
        let wanted: BTreeMap<_, _> = lines.iter().map(|line| (&line.0, &*line.1)).collect();
        prop_assert_eq!(table.node_count(), wanted.len());
        for (node, cluster) in wanted {
            prop_assert_eq!(table.sub_cluster_of_node(node).unwrap(), cluster);
        }
    }
}
