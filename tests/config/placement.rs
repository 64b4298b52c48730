//! Where apps go, and who is let in, under a config from the builder.

use fairweave::config::{Create, Otherwise, Rule};
use fairweave::{App, Config, Error, Queue, Scheduler};

use crate::place;

#[test]
fn with_no_queues_every_tenant_gets_one() {
    let apps = ["a.b", "a%2Eb", "a", "root", "default"].map(App::tenant);
    let paths = ["root.a%2Eb", "root.a%252Eb", "root.a", "root.root", "root.default"];
    assert_eq!(place(&Config::default(), apps), paths);
}

#[test]
fn an_app_that_names_no_queue_takes_default_or_else_its_user_s() {
    let others = Config::builder().other_queues(Queue::new());
    let apps = || [App::tenant("default"), App::new("ann")];
    assert_eq!(place(&others.clone().build().unwrap(), apps()), ["root.default", "root.ann"]);
    let declared = others.queue("default", Queue::new()).build().unwrap();
    assert_eq!(place(&declared, apps()), ["root.default", "root.default"]);
}

#[test]
fn a_name_is_a_path_or_a_unique_short_name() {
    let team = |name| Queue::new().queue("adhoc", Queue::new()).queue(name, Queue::new());
    let config = Config::builder().queue("eng", team("etl")).queue("ops", team("logs"));
    let names = ["root.eng.etl", "eng.etl", "etl", "adhoc", "eng", "eng.etl.x", "eng..etl"];
    let found = place(&config.build().unwrap(), names.map(|name| App::new("ann").queue(name)));
    assert_eq!(found[..3], ["root.eng.etl"; 3]);
    assert_eq!(found[3..], ["!no-queue"; 4]);
}

#[test]
fn an_unknown_tenant_is_told_which_key_would_let_it_in() {
    let config = Config::builder().queue("paid", Queue::new()).build().unwrap();
    let Err(Error::Refused(reason)) = Scheduler::new(config).unwrap().submit("ann") else {
        panic!("the app was not refused");
    };
    assert_eq!(reason.key.as_deref(), Some("other_queues"));
}

#[test]
fn rules_are_tried_in_order() {
    let teams = Queue::new().other_parents(Queue::new().other_queues(Queue::new())).max_children(1);
    let config = Config::builder()
        .queue("teams", teams)
        .queue("spare", Queue::new())
        .rule(Rule::reject().for_user("eve"))
        .rule(Rule::set_default("spare"))
        .rule(
            Rule::place("missing")
                .for_app("x")
                .create(Create::Nothing)
                .otherwise(Otherwise::Default),
        )
        .rule(Rule::place("teams.%primary_group.%user").for_group("staff"))
        .build()
        .unwrap();
    let apps = [
        App::new("eve").queue("spare"),
        App::new("ann").name("x"),
        App::new("a.b").groups(["eng", "staff"]),
        App::new("bob").groups(["ops", "staff"]),
        App::new("cat").queue("spare"),
    ];
    let paths = ["!no-queue", "root.spare", "root.teams.eng.a%2Eb", "!no-queue", "root.spare"];
    assert_eq!(place(&config, apps), paths);
}

#[test]
fn a_submit_list_keeps_others_out_of_its_own_queue_only() {
    let closed = Queue::new().submit_acl(&["ann"], &["eng"]).priority_acl(&["*"], &[], 2, 0);
    let config = Config::builder()
        .root(|root| root.admin_acl(&["boss"], &[]))
        .queue("closed", closed)
        .queue("open", Queue::new());
    let app = |user| App::new(user).queue("closed");
    let apps = [
        app("ann"),
        app("bob").groups(["eng"]),
        app("boss"),
        app("eve"),
        app("ann").priority(3),
        app("eve").queue("open"),
    ];
    let found = place(&config.build().unwrap(), apps);
    assert_eq!(found[..3], ["root.closed"; 3]);
    assert_eq!(found[3..], ["!access-denied", "!access-denied", "root.open"]);
}
