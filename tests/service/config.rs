//! Configs that come over HTTP.

use fairweave::store::Memory;
use fairweave::{Config, Engine};
use serde_json::json;

use crate::{column, start};

fn capacity(rest: &str) -> String {
    let pairs = [("root.queues", "a"), ("root.a.capacity", "100")].map(|(key, value)| {
        format!(
            "<property><name>yarn.scheduler.capacity.{key}</name><value>{value}</value></property>"
        )
    });
    let start = r#"<configuration xmlns:xi="http://www.w3.org/2001/XInclude">"#;
    format!("{start}{}{rest}</configuration>", pairs.concat())
}

#[tokio::test]
async fn a_bad_config_is_described_and_changes_nothing() {
    let operator = start("[queues.a]").await;
    let bad = json!({"files": {"c.toml": "[queues.b]\nwieght = 2"}});
    let verdict = operator.ok("POST /v1/config/check", bad.clone()).await;
    assert_eq!(verdict["valid"], false);
    assert_eq!(
        (&verdict["findings"][0]["file"], &verdict["findings"][0]["line"]),
        (&json!("c.toml"), &json!(2))
    );
    let (status, problem) = operator.call("PUT /v1/config", bad).await;
    assert_eq!((status, &problem["findings"]), (409, &verdict["findings"]));
    let none = operator.ok("POST /v1/config/check", json!({"files": {}})).await;
    assert!(none["findings"][0]["message"].as_str().unwrap().starts_with("the folder has no"));
    let good = json!({"files": {"c.toml": "[queues.b]"}});
    assert_eq!(operator.ok("POST /v1/config/check", good).await["valid"], true);
    operator.submit(json!({"key": "k", "queue": "a"})).await;
    let busy = json!({"files": {"c.toml": "[queues.a.queues.below]"}});
    assert_eq!(operator.call("PUT /v1/config", busy).await.1["reason"]["code"], "queue-busy");
    assert_eq!(column(&operator.get("/v1/cluster").await["queues"], "path"), ["root", "root.a"]);
}

#[tokio::test]
async fn a_config_can_include_only_what_was_sent() {
    let operator = start("").await;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = folder.path().join("more.xml");
    std::fs::write(&file, "<configuration/>").unwrap();
    let relative = file.strip_prefix(std::env::current_dir().unwrap()).unwrap_or(&file);
    for path in [&file, relative] {
        let text = capacity(&format!(r#"<xi:include href="{}"/>"#, path.display()));
        let verdict = operator.ok("POST /v1/config/check", json!({"files": {"c.xml": text}})).await;
        let message = verdict["findings"][0]["message"].as_str().unwrap();
        assert!(verdict["valid"] == false && message.contains("is not a file inside"), "{verdict}");
    }
    let text = capacity(r#"<xi:include href="more.xml"/>"#);
    let files = json!({"capacity-scheduler.xml": text, "more.xml": "<configuration/>"});
    operator.ok("PUT /v1/config", json!({"files": files})).await;
    let info = operator.get("/ws/v1/cluster/scheduler").await["scheduler"]["schedulerInfo"].take();
    assert_eq!(
        [&info["type"], &info["queues"]["queue"][0]["queueName"]],
        ["capacityScheduler", "a"]
    );
}

#[tokio::test]
async fn a_reload_cannot_change_the_federation_settings() {
    let operator = start("[queues.a]").await;
    let before = operator.get("/v1/config").await;
    for setting in [r#"machine_list = "missing""#, r#"resolver_class = "Unknown""#] {
        let sent = json!({"files": {"c.toml": format!("[federation]\n{setting}\n[queues.b]")}});
        assert_eq!(operator.ok("POST /v1/config/check", sent.clone()).await["valid"], false);
        let (status, problem) = operator.call("PUT /v1/config", sent).await;
        let message = problem["findings"][0]["message"].as_str().unwrap();
        assert!(status == 409 && message.contains("cannot change the federation"), "{problem}");
    }
    assert_eq!(operator.get("/v1/config").await, before);
}

#[tokio::test]
async fn a_hosts_own_reload_cannot_change_the_federation_settings() {
    let engine = Engine::start_stored(Config::default(), Memory::default()).unwrap();
    let refusal = engine
        .reload(Config::builder().machine_list("missing").build().unwrap())
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("cannot change the federation"), "{refusal}");
}

#[tokio::test]
async fn an_operator_is_warned_of_names_that_are_not_there() {
    let operator = start("").await;
    operator.node("n", 1).await;
    let files = json!({"files": {"c.toml": "[other_queues]\n[presets.alcie]\nmax = { slot = 1 }"}});
    for line in ["POST /v1/config/check", "PUT /v1/config"] {
        let verdict = operator.ok(line, files.clone()).await;
        assert_eq!(column(&verdict["findings"], "fix"), ["did you mean `slots`?"]);
    }
    let alice = operator.user("alice").await;
    alice.submit(json!({"key": "a"})).await;
    let fixes = column(&operator.get("/v1/cluster").await["warnings"], "fix");
    assert_eq!(fixes, ["did you mean `slots`?", "did you mean `alice`?"]);
    assert!(alice.get("/v1/cluster").await["warnings"].is_null());
}
