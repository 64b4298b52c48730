//! Workers, and what an operator does to nodes.

use serde_json::{Value, json};

use crate::{Client, column, start};

pub(crate) async fn register(client: &Client, instance: &str) {
    let node = json!({"resources": {"slots": 2}, "instance": instance});
    client.ok("PUT /v1/nodes/n", node).await;
}

/// The containers to launch, and those to stop.
pub(crate) async fn heartbeat(client: &Client, report: Value) -> (Vec<Value>, Value) {
    let mut orders = client.ok("POST /v1/nodes/n/heartbeat", report).await;
    (column(&orders["launch"], "container"), orders["stop"].take())
}

#[tokio::test]
async fn a_worker_is_told_the_difference_until_it_is_gone() {
    let operator = start("").await;
    register(&operator, "1").await;
    let app = operator.submit(json!({"key": "a"})).await;
    let waiting = heartbeat(&operator, json!({"running": [], "wait_ms": 30_000}));
    let ((launch, _), held) = tokio::join!(waiting, operator.ask(app, 3));
    assert_eq!(launch, held);
    assert_eq!(
        heartbeat(&operator, json!({"running": [held[0]]})).await,
        (vec![held[1].clone()], json!([]))
    );

    operator.allocate(json!({"app": app, "release": [held[0]]})).await;
    let stray = "container-0-0-9";
    let all = json!({"running": [held[0], held[1], stray]});
    assert_eq!(heartbeat(&operator, all).await, (vec![], json!([stray, held[0]])));
    let slow = json!({"running": [held[1]], "stopping": [held[0]]});
    assert_eq!(heartbeat(&operator, slow).await, (vec![], json!([])));
    assert_eq!(operator.get("/v1/apps/1").await["pending"], 1);

    let done = json!({"running": [held[1]], "exited": [held[0]]});
    let (third, _) = heartbeat(&operator, done.clone()).await;
    assert!(third.len() == 1 && !held.contains(&third[0]));
    assert_eq!(heartbeat(&operator, done).await.0, third);
}

#[tokio::test]
async fn a_worker_that_starts_again_does_not_run_its_old_containers_twice() {
    let operator = start("").await;
    register(&operator, "1").await;
    let app = operator.submit(json!({"key": "a"})).await;
    let held = operator.ask(app, 2).await;
    register(&operator, "1").await;
    assert_eq!(heartbeat(&operator, json!({"running": []})).await.0, held);
    register(&operator, "2").await;
    assert_eq!(heartbeat(&operator, json!({"running": []})).await, (vec![], json!([])));
    assert_eq!(column(&operator.next(app, 3).await["events"], "cause"), ["exited", "exited"]);
}

#[tokio::test]
async fn a_silent_node_is_lost_and_comes_back_empty() {
    let operator = start("").await;
    let app = operator.submit(json!({"key": "a"})).await;
    operator.ask(app, 1).await;
    operator.ok("PUT /v1/nodes/n", json!({"resources": {"slots": 1}, "timeout_ms": 1000})).await;
    let held = operator.next(app, 2).await["events"][0]["container"].take();
    assert_eq!(operator.next(app, 3).await["events"][0]["cause"], "node-lost");
    assert_eq!(heartbeat(&operator, json!({"running": [held]})).await, (vec![], json!([held])));
    assert_eq!(operator.get("/v1/nodes").await["nodes"][0]["state"], "running");
}

#[tokio::test]
async fn an_operators_changes_outlast_a_new_registration() {
    let operator = start("").await;
    register(&operator, "1").await;
    heartbeat(&operator, json!({"running": [], "healthy": false})).await;
    assert_eq!(operator.get("/v1/nodes").await["nodes"][0]["state"], "unhealthy");
    operator.ok("PATCH /v1/nodes/n", json!({"label": "gpu", "draining": true})).await;
    register(&operator, "2").await;
    let node = operator.get("/v1/nodes").await["nodes"][0].take();
    assert_eq!([&node["label"], &node["state"]], ["gpu", "draining"]);
    for _ in 0..2 {
        operator.ok("DELETE /v1/nodes/n", Value::Null).await;
    }
    assert_eq!(operator.status("POST /v1/nodes/n/heartbeat", json!({"running": []})).await, 404);
}

#[tokio::test]
async fn a_reason_does_not_deny_the_size_of_a_draining_node() {
    let operator = start("").await;
    operator.node("small", 1).await;
    operator.node("large", 4).await;
    operator.ok("PATCH /v1/nodes/large", json!({"draining": true})).await;
    let app = operator.submit(json!({"key": "k"})).await;
    let ask = json!({"id": 1, "total": 1, "resources": {"slots": 2}});
    operator.allocate(json!({"app": app, "asks": [ask]})).await;
    let text = operator.get("/v1/apps/1").await["reason"]["text"].to_string();
    assert!(text.contains("no running node in the cluster is large enough"), "{text}");
}
