//! What clients see when a sub-cluster stalls, changes its leader or is lost.

use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};

use super::{fill, until, world};
use crate::column;

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_leader_is_given_up_and_its_successor_goes_on() {
    let world = world("").await;
    let (router, west) = (&world.routers[0], &world.members[1]);
    let (near, far) = (world.app_near("e", "near").await, world.app_near("w", "far").await);
    west.front.lead(axum::Router::new().fallback(std::future::pending::<()>));
    west.client.clone().stop().await;

    let (status, refusal) = router.send(&format!("GET /v1/apps/{far}"), "").await;
    assert!(status == 503 && refusal.contains("sub-cluster west: it is silent"), "{refusal}");
    for path in ["/v1/cluster", "/v1/nodes", "/v1/apps"] {
        assert_eq!(column(&router.get(path).await["unanswered"], "sub_cluster"), ["west"]);
    }
    assert_eq!(router.status("GET /ws/v1/cluster/metrics", Value::Null).await, 503);
    let metrics = router.send("GET /metrics", "").await.1;
    assert!(metrics.contains(r#"sub_cluster_unanswered{sub_cluster="west"} 1"#), "{metrics}");
    assert!(metrics.contains(r#"sub_cluster_state{sub_cluster="west",state="silent"} 1"#));
    assert_eq!(router.status("POST /v1/apps", json!({"key": "far", "user": "ann"})).await, 503);
    assert_eq!(router.status("POST /v1/nodes/w/heartbeat", json!({"running": []})).await, 503);
    let both = router.ok("POST /v1/allocate", json!({"apps": [{"app": near}, {"app": far}]})).await;
    let news = both["apps"].as_array().unwrap().iter();
    let failed = news.filter(|part| part["problem"]["error"] == "unavailable");
    assert_eq!(failed.map(|part| &part["app"]).collect::<Vec<_>>(), [far]);

    let _successor = world.lead("west", west.place.clone()).await;
    until(router, &format!("/v1/apps/{far}"), |reply| reply["home"] == "west").await;
    assert_eq!(world.app_near("e", "far").await, far);
    assert_eq!(fill(router, near, 4, 4).await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_not_tied_to_a_home_that_never_got_it() {
    let world = world("").await;
    let (router, known) = (&world.routers[0], world.app_near("e", "known").await);
    world.members[1].listening.abort();
    until(router, "/v1/nodes", |reply| reply["unanswered"].to_string().contains("refused")).await;
    let submission = json!({"key": "new", "user": "ann", "near": ["w"]});
    assert_eq!(router.status("POST /v1/apps", submission).await, 503);
    assert_eq!(world.app_near("e", "new").await % 10_000, known % 10_000);
    assert_eq!(world.app_near("w", "known").await, known);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_wakes_late_undoes_no_change_of_a_token() {
    let world = world("").await;
    let (router, east) = (&world.routers[0], &world.members[0]);
    let (keep, kept) = std::sync::mpsc::channel();
    let stall = move |method: Method, path: Uri, body: String| async move {
        let _ = keep.send((format!("{method} {path}"), body));
        StatusCode::SERVICE_UNAVAILABLE
    };
    east.front.lead(axum::Router::new().fallback(stall));
    router.ok("DELETE /v1/tokens/bob", Value::Null).await;
    let bob = router.user("bob").await;
    for (line, body) in kept.try_iter().collect::<Vec<_>>() {
        east.client.send(&line, body).await;
    }
    assert_eq!(east.client.with(&bob.secret).status("GET /v1/whoami", Value::Null).await, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_takes_no_call_that_is_meant_for_another() {
    let world = world("").await;
    world.members[1].front.lead(world.members[0].client.routes.clone());
    let nodes = world.routers[0].get("/v1/nodes").await;
    assert_eq!(column(&nodes["nodes"], "name"), ["e"]);
    assert!(nodes["unanswered"].to_string().contains("another sub-cluster has its address"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_sub_cluster_is_named_until_it_is_forgotten() {
    let world = world("lost_after = '4s'").await;
    let (router, app) = (&world.routers[0], world.app_near("e", "k").await);
    world.app_near("w", "far").await;
    fill(router, app, 4, 4).await;
    assert_eq!(router.status("DELETE /v1/sub-clusters/west", Value::Null).await, 409);
    world.members[1].client.clone().stop().await;
    until(router, &format!("/v1/apps/{app}"), |reply| reply["containers"] == 2).await;
    until(router, "/v1/cluster", |reply| reply["unanswered"][0]["lost"] == true).await;
    assert_eq!(router.get("/ws/v1/cluster/metrics").await["clusterMetrics"]["totalNodes"], 1);

    for _ in 0..2 {
        router.ok("DELETE /v1/sub-clusters/west", Value::Null).await;
    }
    let cluster = router.get("/v1/cluster").await;
    assert_eq!(column(&cluster["sub_clusters"], "name"), ["east"]);
    assert!(cluster["unanswered"].is_null());
    assert_eq!(router.status("POST /v1/apps", json!({"key": "far", "user": "ann"})).await, 409);
}
