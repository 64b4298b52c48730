//! What a host prints, parses and sends to its workers.

use fairweave::{App, Config, ContainerId, Heartbeat};

use crate::common::*;

#[test]
fn a_borrowed_string_is_a_tenant() {
    assert_eq!(App::from(&String::from("ann")), App::tenant("ann"));
}

#[test]
fn a_worker_can_report_the_ids_that_it_was_given_as_text() {
    let (_, containers) = run(&mut scheduler(Config::default(), node(2)), "ann", 2);
    let read: Vec<ContainerId> =
        containers.iter().map(|id| id.to_string().parse().unwrap()).collect();
    assert_eq!(read, containers);
    for text in ["", "7", "container-0-1", "container-0-1-7-2", "container-0-+1-7"] {
        assert!(text.parse::<ContainerId>().is_err(), "{text}");
    }
    let report = Heartbeat::new().acknowledge(2).healthy(false).running(read);
    let sent = serde_json::to_string(&report).unwrap();
    assert_eq!(serde_json::from_str::<Heartbeat>(&sent).unwrap(), report);
}

#[test]
fn a_config_error_that_leaves_main_has_its_line_and_not_its_file() {
    let shown = format!("{:?}", Config::from_toml("# notes\nmax_aps = 3").unwrap_err());
    assert!(shown.contains("TOML:2: unknown key `max_aps`") && !shown.contains("notes"), "{shown}");
}
