//! Asks and settings that name what is not there, and asks whose nodes have gone.

use fairweave::{App, Ask, AskId, Config, EventKind, ReasonCode, Scheduler};

use crate::common::*;

fn toml(text: &str) -> Config {
    Config::from_toml(text).unwrap()
}

fn warnings(scheduler: &Scheduler) -> Vec<String> {
    scheduler.warnings().iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_one(texts: &[String], parts: &[&str]) {
    let holds = |text: &String| parts.iter().all(|part| text.contains(part));
    assert!(texts.len() == 1 && holds(&texts[0]), "{texts:?}");
}

/// The asks that the next pass finds unschedulable, with their codes.
fn unschedulable(scheduler: &mut Scheduler) -> Vec<(u64, ReasonCode)> {
    let told = |kind| match kind {
        EventKind::Stuck { ask, reason } => Some((ask.0, reason.code)),
        _ => None,
    };
    step(scheduler).into_iter().filter_map(told).collect()
}

#[test]
fn an_ask_for_a_resource_that_no_node_has_is_told_the_nearest() {
    for config in ["", "[resources]\ndeclared = ['slot']"] {
        let engine = engine(toml(config), node(1));
        let app = engine.submit("ann").done().unwrap();
        let text = |name| reason(app.acquire(Ask::one([(name, 1)])).done()).text;
        assert!(text("slot").ends_with("; did you mean `slots`?"), "{}", text("slot"));
        assert_eq!(text("gpus"), "no node has any gpus");
        let adoption = app.adopt("n1", Ask::one([("slotz", 1)])).done().unwrap_err();
        assert!(adoption.to_string().ends_with("did you mean `slots`?"), "{adoption}");
    }
}

#[test]
fn each_setting_for_a_resource_that_no_node_has_is_a_warning_until_one_has_it() {
    for (table, key, value) in [
        ("queues.a", "max", "{ slot = 1 }"),
        ("queues.a", "guarantee", "{ slot = '10%' }"),
        ("queues.a.partitions.x", "max", "{ slot = 1 }"),
        ("other_queues", "max_allocation", "{ slot = 1 }"),
        ("root", "max", "{ slot = 1 }"),
        ("resources", "enforced", "['slot']"),
        ("resources", "declared", "['slot']"),
        ("resources", "min_allocation", "{ slot = 1 }"),
        ("resources", "increment", "{ slot = 1 }"),
        ("resources", "max_allocation", "{ slot = 1 }"),
    ] {
        let mut scheduler = Scheduler::new(toml(&format!("[{table}]\n{key} = {value}"))).unwrap();
        assert_eq!(warnings(&scheduler), [""; 0]);
        scheduler.add_node("n1", node(1).label("x")).unwrap();
        let named = format!("{table}.{key} names the resource \"slot\"");
        assert_one(&warnings(&scheduler), &[&named, "did you mean `slots`?"]);
        scheduler.add_node("n2", [("slot", 1)]).unwrap();
        assert_eq!(warnings(&scheduler), [""; 0]);
    }
    let expected = toml("[resources]\ndeclared = ['gpus']\n[queues.a]\nmax = { gpus = 1 }");
    assert_eq!(warnings(&scheduler(expected, node(1))), [""; 0]);
}

#[test]
fn an_ask_for_a_label_that_no_node_has_is_told_the_nearest() {
    let engine = engine(Config::default(), node(1).label("gpu"));
    let app = engine.submit("ann").done().unwrap();
    let text = reason(app.acquire(Ask::one([("slots", 1)]).label("gpus")).done()).text;
    assert!(text.ends_with("; did you mean `gpu`?"), "{text}");
}

#[test]
fn a_misspelt_label_is_a_warning() {
    for config in [
        "shared_labels = ['gpus']",
        "shared_labels = ['gpu']\n[queues.a.partitions.gpus]\nmax = { slots = 1 }",
        "[queues.a]\nlabels = ['gpus']",
        "[queues.a]\ndefault_label = 'gpus'",
    ] {
        let mut scheduler = scheduler(toml(config), node(1).label("gpu"));
        assert_one(&warnings(&scheduler), &["the label \"gpus\"", "did you mean `gpu`?"]);
        scheduler.add_node("n2", node(1).label("gpus")).unwrap();
        assert_eq!(warnings(&scheduler), [""; 0]);
    }
}

#[test]
fn a_setting_for_a_tenant_is_a_warning_until_that_tenant_has_come() {
    let mut scheduler = scheduler(Config::default(), node(1));
    run(&mut scheduler, "alice@example.com", 1);
    scheduler.set_weight("alice@example.com", 2.0).unwrap();
    assert_eq!(warnings(&scheduler), [""; 0]);
    scheduler.set_weight("alcie@example.com", 2.0).unwrap();
    let parts = ["the tenant \"alcie@example.com\"", "did you mean `alice@example.com`?"];
    assert_one(&warnings(&scheduler), &parts);

    let (app, _) = run(&mut scheduler, "alcie@example.com", 1);
    scheduler.finish(app).unwrap();
    scheduler.reload(Config::default()).unwrap();
    assert_eq!(warnings(&scheduler), [""; 0]);
    scheduler.set_max("root", [("slots", 1)]).unwrap();
    assert_one(&warnings(&scheduler), &["the tenant \"root\"", "QueueName::path(\"root\")"]);
    let app = scheduler.submit("bob").unwrap();
    scheduler.move_app(app, "root").unwrap();
    assert_eq!(warnings(&scheduler), [""; 0]);
}

#[test]
fn a_slip_in_a_name_of_the_config_is_a_warning() {
    for (config, whom, nearest) in [
        ("[other_queues]\n[presets.NAME]\nweight = 2", "tenant", "alice"),
        ("[other_queues]\n[queues.NAME]\nweight = 2", "tenant", "alice"),
        ("[federation.queues.'root.NAME']\nhome = 'locality'", "tenant", "alice"),
        ("max_running_apps_of = { NAME = 1 }", "user", "alice"),
        ("[queues.alice.user_limit]\nweights = { NAME = 2 }", "user", "alice"),
    ] {
        let [mut wrong, mut right] =
            ["alcie", "alice"].map(|name| scheduler(toml(&config.replace("NAME", name)), node(1)));
        run(&mut wrong, "alice", 1);
        run(&mut right, "alice", 1);
        let parts = [format!("the {whom} \"alcie\""), format!("did you mean `{nearest}`?")];
        assert_one(&warnings(&wrong), &[&parts[0], &parts[1]]);
        assert_eq!(warnings(&right), [""; 0]);
    }
    let idle = toml("[other_queues]\n[queues.team1]\nweight = 2\n[queues.team2]\nweight = 3");
    let mut scheduler = scheduler(idle, node(1));
    run(&mut scheduler, "team1", 1);
    assert_eq!(warnings(&scheduler), [""; 0]);
}

#[cfg(feature = "cli")]
#[test]
fn each_is_logged_once() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap());
    // A subscriber of one thread can miss a call site that another test has reached first.
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let config = toml("[other_queues]\nmax = { lanez = 1 }");
    let mut scheduler = scheduler(config, fairweave::Node::new([("lanes", 1)]));
    let app = scheduler.submit("logger").unwrap();
    for round in 1..4 {
        scheduler.ask(app, AskId(round), Ask::one([("lane", 1)])).unwrap();
        step(&mut scheduler);
        scheduler.set_weight("loger", round as f64 + 1.0).unwrap();
    }
    let log = std::fs::read_to_string(log).unwrap();
    for (name, nearest) in
        [("\"lanez\"", "`lanes`"), ("any lane;", "`lanes`"), ("\"loger\"", "`logger`")]
    {
        let lines: Vec<_> =
            log.lines().filter(|line| line.contains(name)).map(String::from).collect();
        assert_one(&lines, &["WARN", nearest]);
    }
}

#[test]
fn a_caller_of_acquire_fails_once_the_only_node_that_suits_it_has_gone() {
    let engine = engine(Config::default(), node(1));
    engine.add_node("large", node(4)).done().unwrap();
    let (app, large) = (engine.submit("ann").done().unwrap(), || Ask::one([("slots", 4)]));
    let _held = app.acquire(large()).done().unwrap();
    let (waiting, patient) = (begin(app.acquire(large())), begin(app.acquire(large().patient())));
    assert_eq!(app.explain().done().unwrap().unwrap().code, ReasonCode::NoRoom);
    engine.remove_node("large").done().unwrap();
    assert_eq!(code(waiting.done()), ReasonCode::TooLarge);
    engine.add_node("other", node(4)).done().unwrap();
    assert_eq!(patient.done().unwrap().node(), "other");
}

#[test]
fn an_ask_is_told_once_however_its_nodes_go() {
    use ReasonCode::{NoMatchingNode, QueueMax, TooLarge};
    let changes: [fn(&mut Scheduler); 5] = [
        |scheduler| scheduler.remove_node("n2").unwrap(),
        |scheduler| scheduler.drain_node("n2", true).unwrap(),
        |scheduler| scheduler.relabel_node("n2", "other").unwrap(),
        |scheduler| scheduler.resize_node("n2", [("slots", 1)]).unwrap(),
        |scheduler| scheduler.add_node("n2", node(1)).unwrap(),
    ];
    let (four, linux) = (Ask::one([("slots", 4)]), node(4).attribute("os", "linux"));
    let cases = [
        ("", node(2), node(4), four.clone(), &[TooLarge][..]),
        ("", node(4), node(4), slots(6).gang(6), &[TooLarge]),
        ("", node(4), linux, four.clone().label("os=linux"), &[NoMatchingNode, TooLarge]),
        ("[other_queues]\nmax = '50%'", node(4), node(4), four, &[QueueMax]),
    ];
    for (config, n1, n2, ask, codes) in cases {
        for change in changes {
            let mut scheduler = scheduler(toml(config), n1.clone());
            scheduler.add_node("n2", n2.clone()).unwrap();
            let app = scheduler.submit(App::tenant("ann")).unwrap();
            run(&mut scheduler, "bob", 4);
            run(&mut scheduler, "cy", 4);
            scheduler.ask(app, AskId(7), ask.clone()).unwrap();
            assert_eq!(unschedulable(&mut scheduler), []);
            change(&mut scheduler);
            let told = unschedulable(&mut scheduler);
            assert!(matches!(&told[..], [(7, code)] if codes.contains(code)), "{ask:?}: {told:?}");
            scheduler.resize_node("n1", [("slots", 2)]).unwrap();
            assert_eq!(unschedulable(&mut scheduler), []);
        }
    }
}

#[test]
fn no_ask_is_looked_at_while_nodes_like_those_that_left_remain() {
    let mut scheduler = scheduler(toml("[other_queues]\nmax = '90%'"), node(4));
    for at in 0..20 {
        scheduler.add_node(&format!("spare{at}"), node(4 + at % 3)).unwrap();
    }
    run(&mut scheduler, "bob", 1000);
    let (app, _) = run(&mut scheduler, "ann", 1000);
    scheduler.ask(app, AskId(2), Ask::many(3, [("slots", 4)]).gang(3)).unwrap();
    for at in 0..17 {
        scheduler.remove_node(&format!("spare{at}")).unwrap();
        assert_eq!(unschedulable(&mut scheduler), []);
    }
    assert_eq!(scheduler.work().asks_reviewed, 0);
    ["spare17", "spare18"].iter().for_each(|name| scheduler.remove_node(name).unwrap());
    assert_eq!(unschedulable(&mut scheduler), [(2, ReasonCode::TooLarge)]);
    assert_eq!(scheduler.work().asks_reviewed, 3);
}
