//! Each limit that a small input can reach: at it the input is taken, and one past it is refused by
//! name. `.ci/checks/limits` has those that need large files.

#[cfg(feature = "sim")]
mod files;

use std::fmt::Display;

use fairweave::config::Rule;
use fairweave::{App, Ask, AskId, Config, Node, Queue, Resources, Scheduler, limits};

/// `attempt` takes a size.
#[track_caller]
fn edge<T, E: Display>(limit: usize, attempt: impl Fn(usize) -> Result<T, E>) {
    let refusal = |size| attempt(size).err().map(|error| error.to_string());
    assert_eq!(refusal(limit), None);
    let refusal = refusal(limit + 1).expect("it was taken past the limit");
    assert!(refusal.contains(&limit.to_string()), "{refusal}");
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|at| format!("n{at}"))
}

fn scheduler() -> Scheduler {
    Scheduler::new(Config::default()).unwrap()
}

fn slot() -> Node {
    Node::new([("slots", 1)])
}

#[test]
fn nodes() {
    let add = |node: Node| scheduler().add_node("n", node);
    let text = |bytes| "x".repeat(bytes);
    edge(limits::NAME_BYTES, |n| scheduler().add_node(&text(n), slot()));
    edge(limits::NAME_BYTES, |n| add(slot().rack(text(n))));
    edge(limits::NAME_BYTES, |n| add(slot().label(text(n))));
    edge(limits::NAME_BYTES, |n| add(slot().attribute("key", text(n))));
    edge(limits::NAME_BYTES, |n| add(Node::new([(&*text(n), 1)])));
    edge(limits::AMOUNT as usize, |n| add(Node::new([("slots", n as u64)])));
    edge(limits::RESOURCE_KINDS, |n| add(names(n).zip(1..).collect::<Resources>().into()));
    edge(limits::LIST, |n| add(names(n).fold(slot(), |node, key| node.attribute(key, ""))));
    edge(limits::LABELS, |n| {
        let mut scheduler = scheduler();
        names(n).try_for_each(|name| scheduler.add_node(&name, slot().label(&name)))
    });
    edge(limits::CLUSTER_TOTAL as usize, |n| {
        let (mut scheduler, each) = (scheduler(), limits::AMOUNT);
        names(1024).try_for_each(|name| scheduler.add_node(&name, [("slots", each)]))?;
        scheduler.add_node("last", [("slots", n as u64 - 1024 * each)])
    });
}

#[test]
fn apps_and_asks() {
    let submit = |app: App| scheduler().submit(app.queue("a"));
    let text = |bytes| "x".repeat(bytes);
    edge(limits::NAME_BYTES, |n| submit(App::new(text(n))));
    edge(limits::NAME_BYTES, |n| submit(App::new("ann").name(text(n))));
    edge(limits::NAME_BYTES, |n| scheduler().submit(App::tenant(text(n - "root.".len()))));
    edge(limits::LIST, |n| submit(App::new("ann").groups(names(n))));
    let ask = |change: &dyn Fn(Ask) -> Ask| {
        let mut scheduler = scheduler();
        let app = scheduler.submit("ann")?;
        scheduler.ask(app, AskId(1), change(Ask::one([("slots", 1)])))
    };
    edge(limits::LIST, |n| ask(&|ask| ask.nodes(names(n - 1)).avoid(["other"])));
    edge(limits::NAME_BYTES, |n| ask(&|ask| ask.label(format!("a={}", text(n - 2)))));
    edge(limits::GANG as usize, |n| ask(&|_| Ask::many(n as u64, [("slots", 1)]).gang(n as u32)));
}

#[test]
fn configs() {
    let build = |queue| Config::builder().queue("a", queue).build();
    let named = |bytes: usize| "x".repeat(bytes - "root.".len());
    edge(limits::NAME_BYTES, |n| Config::builder().queue(&named(n), Queue::new()).build());
    edge(limits::QUEUE_DEPTH, |n| {
        build((2..n).fold(Queue::new(), |q, _| Queue::new().queue("a", q)))
    });
    edge(limits::AMOUNT as usize, |n| build(Queue::new().max([("slots", n as u64)])));
    edge(1_000_000_000_000_000, |n| build(Queue::new().weight(n as f64)));
    edge(limits::LABELS, |n| build(Queue::new().labels(names(n))));
    edge(limits::LABELS, |n| Config::builder().shared_labels(names(n)).build());
    edge(limits::RESOURCE_KINDS, |n| Config::builder().declared_resources(names(n)).build());
}

#[test]
#[cfg(feature = "postgres")]
fn a_databases_url() {
    use fairweave::store::Database;
    edge(16_384, |n| Database::new(&format!("postgres://localhost/{}", "d".repeat(n - 21))));
    edge(32, |n| Database::new(&format!("postgres://{}/d", vec!["localhost"; n].join(","))));
}

#[test]
fn a_default_queue_that_doubles_with_each_rule_is_refused() {
    let double = |config: fairweave::config::ConfigBuilder, _| {
        config.rule(Rule::set_default("%default.%default"))
    };
    let config = (0..64).fold(Config::builder(), double);
    let config =
        config.rule(Rule::place("%default").otherwise(fairweave::config::Otherwise::Reject));
    let refusal = Scheduler::new(config.build().unwrap()).unwrap().submit("ann").unwrap_err();
    assert!(refusal.to_string().contains("4096 bytes"), "{refusal}");
}

#[test]
fn a_flood_of_problems_is_counted_and_hides_no_error() {
    let odd: String = names(1500).map(|name| format!("queues.{name}.policy = 'odd'\n")).collect();
    let text = format!("{odd}queues.z.weight = '{}'", "x".repeat(9999));
    let problems = Config::from_toml(&text).unwrap_err();
    assert_eq!(problems.iter().count(), 1001);
    let text = problems.to_string();
    assert!(
        text.starts_with("error: TOML:1501: weight") && text.lines().all(|line| line.len() < 4100)
    );
    assert!(text.ends_with("\n1301 more problems are not shown"));
}
