//! Each key of docs/hadoop-keys.md, set in a small conf folder. keys.txt has the cases.

use std::collections::BTreeSet;
use std::fs;

use fairweave::Config;

use crate::pages::Page;

const CASES: &str = include_str!("keys.txt");
const CAPACITY: &str = "capacity.root.queues=a,p ; Q.capacity=50 ; capacity.root.p.capacity=50 ; \
                        capacity.root.p.queues=b ; capacity.root.p.b.capacity=100";
/// The page's abbreviations.
const PREFIXES: [(&str, &str); 4] = [
    ("fair.", "yarn.scheduler.fair."),
    ("capacity.", "yarn.scheduler.capacity."),
    ("Q.", "yarn.scheduler.capacity.root.a."),
    ("preemption.", "yarn.resourcemanager.monitor.capacity.preemption."),
];

/// Each value of the config as `key = value`, and each warning.
fn load(scheduler: &str, settings: &str) -> BTreeSet<String> {
    let (folder, fair) = (tempfile::tempdir().unwrap(), scheduler == "Fair");
    let (mut site, mut top, mut queue) = (String::new(), String::new(), String::new());
    let all = format!("{} ; {settings}", if fair { "" } else { CAPACITY });
    for setting in all.split(" ; ").filter(|setting| !setting.is_empty()) {
        if let Some(element) = setting.strip_prefix("Q:") {
            queue += element;
        } else if setting.starts_with('<') {
            top += setting;
        } else {
            let (key, value) = setting.split_once('=').unwrap();
            let long =
                |(short, long): &(&str, &str)| Some(format!("{long}{}", key.strip_prefix(short)?));
            let key = PREFIXES.iter().find_map(long).unwrap_or(key.into());
            let key = key.replace(".v2.", ".auto-queue-creation-v2.");
            site += &format!("<property><name>{key}</name><value>{value}</value></property>");
        }
    }
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    write("yarn-site.xml", format!("<configuration>{site}</configuration>"));
    write("other.xml", "<allocations><queue name='other'/></allocations>".into());
    write(
        "rules.json",
        r#"{"rules": [{"type": "user", "matches": "*", "policy": "reject"}]}"#.into(),
    );
    if fair {
        let text = format!("<allocations><queue name='a'>{queue}</queue>{top}</allocations>");
        write("fair-scheduler.xml", text);
    }
    let loaded = Config::load(&folder).unwrap_or_else(|error| panic!("{settings}: {error}"));
    let mut lines: BTreeSet<_> =
        loaded.warnings.iter().map(|warning| warning.message.clone()).collect();
    flatten("", &toml::from_str(&loaded.config.to_toml()).unwrap(), &mut lines);
    lines
}

fn flatten(key: &str, value: &toml::Value, lines: &mut BTreeSet<String>) {
    match value.as_table().filter(|table| !table.is_empty()) {
        Some(table) => {
            table.iter().for_each(|(name, value)| flatten(&format!("{key}.{name}"), value, lines))
        }
        None => drop(lines.insert(format!("{key} = {value}"))),
    }
}

#[test]
fn each_key_has_its_effect_or_is_reported() {
    let mut failures = Vec::new();
    for case in CASES.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let [scheduler, settings, effects] = case.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{case}");
        };
        let schedulers = ["Fair", "Capacity"].into_iter();
        for scheduler in schedulers.filter(|&name| name == scheduler || scheduler == "Both") {
            let (before, after) = (load(scheduler, ""), load(scheduler, settings));
            let holds = |effect: &str| match effect.split_once(' ') {
                Some(("no", gone)) => before.difference(&after).any(|line| line.contains(gone)),
                Some(("never", absent)) => after.iter().all(|line| !line.contains(absent)),
                _ => after.difference(&before).any(|line| line.contains(effect)),
            };
            if !effects.split(" ; ").all(holds) {
                failures.push(format!(
                    "{case}\n  {scheduler}: {:?}",
                    after.difference(&before).collect::<Vec<_>>()
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn each_key_of_the_page_has_a_case() {
    let page = Page::all().into_iter().find(|page| page.name == "docs/hadoop-keys.md").unwrap();
    let cells = page.prose.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    let keys: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let untested = keys.iter().filter(|key| !CASES.contains(key.trim_end_matches(['*', '>'])));
    assert_eq!(untested.collect::<Vec<_>>(), [&""; 0]);
    assert!(keys.len() > 150, "the tables were not found");
}
