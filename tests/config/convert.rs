//! `fairweave convert`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use fairweave::{App, Config};
use tempfile::TempDir;

use crate::{folder, place};

fn fair() -> TempDir {
    let allocations = "<allocations>
        <queue name='a&amp;b'><weight>3</weight><maxResources>50%</maxResources>
          <queue name='half'><maxResources>25%</maxResources></queue></queue>
        <queue name='small'><minResources>6144 mb, 1 vcores</minResources></queue>
        </allocations>";
    let site =
        [("yarn.resourcemanager.hostname", "rm"), ("yarn.scheduler.fair.sizebasedweight", "true")];
    folder("fair-scheduler.xml", allocations, &site)
}

fn convert(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairweave"));
    command.current_dir(folder).args(["convert", "."]).args(arguments.split(' ')).output().unwrap()
}

#[test]
fn toml_holds_the_same_settings() {
    let folder = fair();
    assert!(convert(folder.path(), "--to toml -o new.toml").status.success());
    let toml = |path: &Path| Config::load(path).unwrap().config.to_toml();
    assert_eq!(toml(&folder.path().join("new.toml")), toml(folder.path()));
}

#[test]
fn nothing_is_overwritten() {
    let folder = fair();
    let site = || fs::read(folder.path().join("yarn-site.xml")).unwrap();
    let before = site();
    for arguments in
        ["--to toml -o yarn-site.xml", "--to capacity -o .", "--to capacity -o yarn-site.xml"]
    {
        assert_eq!(convert(folder.path(), arguments).status.code(), Some(1), "{arguments}");
    }
    assert_eq!(site(), before);
}

#[test]
fn capacity_keeps_places_limits_and_the_rest_of_the_site() {
    let folder = fair();
    let notes = String::from_utf8(convert(folder.path(), "--to capacity -o new").stdout).unwrap();
    assert!(notes.contains("a minimum is dropped") && notes.contains("in root.small"), "{notes}");
    let site = fs::read_to_string(folder.path().join("new/yarn-site.xml")).unwrap();
    assert!(site.contains("yarn.resourcemanager.hostname") && !site.contains("scheduler.fair"));
    let [old, new] = ["", "new"].map(|name| Config::load(folder.path().join(name)).unwrap().config);
    let apps =
        || ["default", "small", "a&b.half", "adhoc", "x.y"].map(|name| App::new("ann").queue(name));
    assert_eq!(place(&new, apps()), place(&old, apps()));
    let toml: toml::Table = new.to_toml().parse().unwrap();
    let half = &toml["queues"]["a&b"]["queues"]["half"];
    assert_eq!(half["max"]["memory"].as_str(), Some("50% of parent"));
    assert_eq!(half["master_share_of_capacity"].as_float(), Some(0.5));
}

#[test]
fn with_nodes_a_minimum_becomes_weight() {
    let folder = fair();
    let nodes =
        r#"{"nodes": [{"name": "n", "count": 2, "resources": {"memory": 4096, "vcores": 4}}]}"#;
    fs::write(folder.path().join("nodes.json"), nodes).unwrap();
    assert!(convert(folder.path(), "--to capacity -o new --nodes nodes.json").status.success());
    let toml = Config::load(folder.path().join("new")).unwrap().config.to_toml();
    // Three quarters of the cluster, beside a sibling of weight 3.
    assert!(toml.contains("guarantee = \"weight 9\""), "{toml}");
}
