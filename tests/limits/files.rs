//! The limits of Hadoop's files, workloads and traces.

use std::fs;

use fairweave::config::{Diagnostics, Loaded};
use fairweave::federation::{MachineList, TableSource};
use fairweave::sim::Workload;
use fairweave::{Config, limits};

use crate::{edge, names};

/// Loads the first of these files, which are named by their numbers.
fn config(files: &[String]) -> Result<Loaded, Diagnostics> {
    let folder = tempfile::tempdir().unwrap();
    for (at, text) in files.iter().enumerate() {
        fs::write(folder.path().join(at.to_string()), text).unwrap();
    }
    Config::load(folder.path().join("0"))
}

fn fair(body: String) -> Result<Loaded, Diagnostics> {
    config(&[format!("<allocations>{body}</allocations>")])
}

fn property(key: &str, value: &str) -> String {
    format!("<property name='{key}' value='{value}'/>")
}

fn configuration(body: &str) -> String {
    format!("<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>{body}</configuration>")
}

fn setting(key: &str, value: &str) -> String {
    property(&format!("yarn.scheduler.capacity.{key}"), value)
}

/// A Capacity file with one queue, `a`.
fn capacity(more: &str) -> String {
    configuration(&[&setting("root.queues", "a"), &setting("root.a.capacity", "1w"), more].concat())
}

fn include(file: usize) -> String {
    format!("<xi:include href='{file}'/>")
}

fn workload(text: String) -> Result<Workload, Diagnostics> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Workload::load(&file)
}

#[test]
fn xml() {
    edge(100, |n| fair("<a>".repeat(n - 1) + &"</a>".repeat(n - 1)));
    edge(100, |n| fair(format!("<a {}/>", names(n).map(|name| name + "='' ").collect::<String>())));
    edge(2000, |n| fair("<a xmlns='b'/>".repeat(n)));
    edge(1000, |n| config(&[capacity(&include(1).repeat(n)), configuration("")]));
    edge(8, |n| {
        let chain = (2..=n).map(|next| configuration(&include(next)));
        config(&[vec![capacity(&include(1))], chain.collect(), vec![configuration("")]].concat())
    });
    edge(20, |n| {
        let list = setting("root.a.acl_submit_applications", &"${v}".repeat(n));
        config(&[capacity(&(property("v", "x") + &list))])
    });
}

#[test]
fn both_of_hadoops_schedulers_have_the_limits_of_toml() {
    let text = |bytes| "x".repeat(bytes);
    edge(limits::QUEUE_DEPTH, |n| {
        let loaded =
            fair("<queue name='a' type='parent'>".repeat(n - 1) + &"</queue>".repeat(n - 1))?;
        Config::from_toml(&loaded.config.to_toml())
    });
    edge(limits::QUEUE_DEPTH, |n| {
        let level = |at| {
            let path = format!("root{}", ".a".repeat(at));
            setting(&format!("{path}.queues"), "a") + &setting(&format!("{path}.a.capacity"), "1w")
        };
        config(&[capacity(&(1..n - 1).map(level).collect::<String>())])
    });
    edge(limits::NAME_BYTES, |n| fair(format!("<queue name='{}'/>", text(n - "root.".len()))));
    edge(limits::NAME_BYTES, |n| {
        let name = text(n - "root.a.".len());
        let child = setting(&format!("root.a.{name}.capacity"), "1w");
        config(&[capacity(&(setting("root.a.queues", &name) + &child))])
    });
    edge(limits::NAME_BYTES, |n| {
        fair(format!("<defaultQueueSchedulingPolicy>{}</defaultQueueSchedulingPolicy>", text(n)))
    });
    edge(limits::LABELS, |n| {
        let key = |label| setting(&format!("root.accessible-node-labels.{label}.capacity"), "100");
        config(&[capacity(&names(n).map(key).collect::<String>().replace("'100'", "'0w'"))])
    });
    edge(limits::LABELS, |n| {
        let list = names(n).collect::<Vec<_>>().join(",");
        config(&[capacity(&setting("root.a.accessible-node-labels", &list))])
    });
    edge(limits::RESOURCE_KINDS, |n| {
        let class = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";
        let list = property("yarn.resource-types", &names(n - 2).collect::<Vec<_>>().join(","));
        config(&[capacity(&(list + &setting("resource-calculator", class)))])
    });
}

#[test]
fn workloads() {
    let app = |keys: String| workload(format!("apps = [{{ name = 'a', {keys} }}]"));
    edge(2_000_000_000, |n| app(format!("tasks = [{{ count = {n}, resources = {{}} }}]")));
    let years = |days: u64| app(format!("submit = '{days}d'")).map_err(|error| error.to_string());
    assert!(years(365_000).is_ok() && years(365_001).unwrap_err().contains("1,000 years"));
    edge(limits::GANG as usize, |n| workload(format!("1 0 0 9 {n}{}", " -1".repeat(13))));
    edge(65_536, |n| {
        workload(format!("{}{}", r#"{"num_jobs":0,"workloads":[]}"#, " ".repeat(n - 29)))
    });
    let titled = |lines| workload("A title\n".repeat(lines) + "duration,cpu\n1,1");
    assert!(titled(49).is_ok() && titled(50).is_err());
}

#[test]
fn a_name_in_a_machine_list() {
    edge(limits::NAME_BYTES, |n| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{},east,rack", "x".repeat(n))).unwrap();
        MachineList::new(file.path()).load()
    });
}

#[test]
fn counts_that_would_be_long_to_lay_out_are_refused_first() {
    let (name, groups) = ("x".repeat(1074), ["'g'"; 21].join(","));
    let attributes: String = names(11).map(|key| key + " = '', ").collect();
    let node = |keys: &str| format!("nodes = [{{ resources = {{}}, {keys} }}]");
    let app = |times: u32, keys: &str| {
        format!("apps = [{{ repeat = {{ every = 0, times = {times} }}, {keys} }}]")
    };
    for (text, limit) in [
        (node("name = 'n', count = 1_000_001"), "1000000"),
        (
            node(&format!("name = 'n', count = 909_091, attributes = {{ {attributes} }}")),
            "10000000",
        ),
        (node(&format!("name = '{name}', count = 1_000_000")), "1073741824"),
        (app(10_000_001, "name = 'a'"), "10000000"),
        (app(1_000_000, &format!("name = '{name}'")), "1073741824"),
        (app(9_523_810, &format!("name = 'a', groups = [{groups}]")), "200000000"),
        (r#"{"num_jobs": 1000001, "workloads": []}"#.into(), "1000000"),
        (r#"{"num.nodes": 1000001}"#.into(), "1000000"),
    ] {
        let refusal = workload(text).unwrap_err().to_string();
        assert!(refusal.ends_with(&format!("past the limit of {limit}")), "{refusal}");
    }
}

#[test]
fn a_row_of_a_trace_that_is_past_a_limit_is_named_by_its_line() {
    let rows = format!("user,duration,cpu\nann,1,1\n{},1,1", "x".repeat(4097));
    let refusal = workload(rows).unwrap_err().to_string();
    assert!(refusal.contains(":3: ") && refusal.ends_with("limit of 4096"), "{refusal}");
}
