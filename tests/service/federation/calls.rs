//! A router has the API of one service.

use serde_json::{Value, json};

use super::{FAST_HEARTBEAT, fill, until, world};
use crate::{column, granted};

#[tokio::test(flavor = "multi_thread")]
async fn an_app_gets_containers_everywhere_and_is_shown_only_at_its_home() {
    let world = world("").await;
    let (router, west) = (&world.routers[1], &world.members[1].client);
    let app = world.app_near("e", "k").await;
    let held = fill(router, app, 6, 4).await;

    let books = router.get(&format!("/v1/apps/{app}/containers")).await;
    assert_eq!(column(&books["containers"], "sub_cluster"), ["east", "east", "west", "west"]);
    assert_eq!(column(&books["containers"], "node"), ["e", "e", "w", "w"]);
    assert_eq!(books["asks"], json!([{"id": 1, "total": 6, "granted": 4, "cancelled": false}]));
    let view = router.get(&format!("/v1/apps/{app}")).await;
    assert_eq!([&view["home"], &view["used"]["slots"]], [&json!("east"), &json!(4)]);
    assert!(view["reason"]["text"].as_str().unwrap().starts_with("in sub-cluster "), "{view}");
    assert!(view["waiting"][0]["sub_cluster"].is_string(), "{view}");

    let cluster = router.get("/v1/cluster").await;
    let root = &cluster["queues"][0];
    assert_eq!([&cluster["containers"], &root["containers"], &cluster["used"]["slots"]], [4; 3]);
    assert_eq!([&cluster["apps"]["running"], &root["apps"], &root["runnable_apps"]], [1; 3]);
    assert_eq!([&cluster["pending"], &cluster["asked"]["slots"]], [2; 2]);
    let id = format!("application_{}_{app}", west.get("/v1/cluster").await["founded"]);
    assert_eq!(router.get(&format!("/ws/v1/cluster/apps/{id}")).await["app"]["user"], "ann");
    assert_eq!(west.get("/v1/apps").await["apps"], json!([]));
    let (status, refusal) = west.send(&format!("POST /v1/apps/{app}/kill"), "").await;
    assert!(status == 404 && refusal.contains("call a router"), "{refusal}");

    let away: Vec<_> = column(&books["containers"], "container").split_off(2);
    let orders = router.ok("POST /v1/nodes/w/heartbeat", json!({"running": []})).await;
    assert_eq!(column(&orders["launch"], "container"), away);
    assert_eq!(column(&orders["launch"], "user"), ["ann"; 2]);
    assert!(away.iter().all(|container| held.contains(container)));
    router.ok(&format!("POST /v1/apps/{app}/finish"), Value::Null).await;
    let heartbeat = json!({"running": away, "wait_ms": 30_000});
    assert_eq!(west.ok("POST /v1/nodes/w/heartbeat", heartbeat).await["stop"], json!(away));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_submission_meets_its_app_through_any_router() {
    let world = world("[queues.a]").await;
    let [one, other] = [&world.routers[0], &world.routers[1]];
    let near = |key: usize, node| json!({"key": key.to_string(), "queue": "a", "near": [node]});
    for key in 0..8 {
        let (first, second) =
            tokio::join!(one.submit(near(key, "e")), other.submit(near(key, "w")));
        assert_eq!([second, one.submit(near(key, "w")).await], [first; 2]);
    }
    assert_eq!(one.status("POST /v1/apps", json!({"key": "no", "queue": "root"})).await, 409);
    assert_eq!(world.state.list("homes").unwrap().len(), 8);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_call_serves_the_apps_of_several_homes() {
    let world = world("").await;
    let router = &world.routers[0];
    let apps = [world.app_near("e", "one").await, world.app_near("w", "other").await];
    assert_ne!(apps[0] % 10_000, apps[1] % 10_000);
    let parts = json!([{"app": apps[0]}, {"app": apps[1]}, {"app": 19_999}]);
    let reply = router.ok("POST /v1/allocate", json!({"apps": parts})).await;
    assert_eq!(column(&reply["apps"], "app").len(), 3);
    assert_eq!(reply["apps"][0]["problem"]["error"], "not-found");

    let ask =
        json!({"id": 1, "total": 1, "resources": {"slots": 1}, "nodes": ["w"], "strict": true});
    let parts = json!([{"app": apps[0], "after": 1, "asks": [ask]}, {"app": apps[1], "after": 1}]);
    let reply = router.ok("POST /v1/allocate", json!({"apps": parts, "wait_ms": 30_000})).await;
    assert_eq!(column(&reply["apps"], "app"), [apps[0]]);
    assert_eq!(granted(&reply["apps"][0]).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_list_every_row_once_and_in_order() {
    let world = world("").await;
    let (router, mut apps) = (&world.routers[0], Vec::new());
    for (at, holder) in ["east", "east", "east", "west", "east", "west", "west"].iter().enumerate()
    {
        apps.push(world.app_near(&holder[..1], &at.to_string()).await);
        let node = json!({"resources": {}, "sub_cluster": holder});
        router.ok(&format!("PUT /v1/nodes/n%26{at}"), node).await;
    }
    apps.sort_unstable();
    let names = ["e", "n&0", "n&1", "n&2", "n&3", "n&4", "n&5", "n&6", "w"];
    for (list, key, all) in [("apps", "app", json!(apps)), ("nodes", "name", json!(names))] {
        for limit in [1, 2, 3, 100] {
            let (mut rows, mut from) = (Vec::new(), json!(0));
            while !from.is_null() {
                let start = from.to_string().replace('"', "").replace('&', "%26");
                let page = router.get(&format!("/v1/{list}?limit={limit}&from={start}")).await;
                assert!(column(&page[list], key).len() <= limit);
                rows.extend(column(&page[list], key));
                from = page["next"].clone();
            }
            assert_eq!(json!(rows), all);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_belongs_to_one_sub_cluster() {
    let world = world("").await;
    let (router, east) = (&world.routers[0], &world.members[0].client);
    until(east, "/v1/cluster", |reply| column(&reply["sub_clusters"], "nodes") == [1, 1]).await;
    for (client, node, holder, status, words) in [
        (router, "new", None, 409, "give `sub_cluster`"),
        (router, "new", Some("north"), 404, "there are only"),
        (router, "w", Some("east"), 409, "belongs to"),
        (east, "new", Some("west"), 409, "is not sub-cluster"),
        (east, "w", None, 409, "belongs to"),
        (router, "w", None, 204, ""),
    ] {
        let registration = json!({"resources": {"slots": 3}, "sub_cluster": holder}).to_string();
        let reply = client.send(&format!("PUT /v1/nodes/{node}"), registration).await;
        assert!(reply.0 == status && reply.1.contains(words), "{reply:?}");
    }
    // The resolver has yet to learn of it.
    world.members[1].client.ok("PUT /v1/nodes/x", json!({"resources": {}})).await;
    let (status, refusal) = east.send("PUT /v1/nodes/x", r#"{"resources": {}}"#).await;
    assert!(status == 409 && refusal.contains("belongs to"), "{refusal}");
    router.ok("PATCH /v1/nodes/x", json!({"draining": true})).await;
    let nodes = &router.get("/v1/nodes").await["nodes"];
    assert_eq!(column(nodes, "sub_cluster"), ["east", "west", "west"]);
    assert_eq!(
        [&nodes[1]["resources"]["slots"], &nodes[2]["state"]],
        [&json!(3), &json!("draining")]
    );
    router.ok("DELETE /v1/nodes/x", Value::Null).await;
    assert_eq!(router.status("POST /v1/nodes/x/heartbeat", json!({"running": []})).await, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_and_its_maximums_are_the_whole_federations() {
    let world = world("").await;
    let router = &world.routers[0];
    for (client, slots) in [(router, 1), (&world.members[1].client, 3)] {
        let text = format!("{FAST_HEARTBEAT}[queues.ann]\nmax = {{ slots = {slots} }}");
        client.ok("PUT /v1/config", json!({"files": {"c.toml": text}})).await;
        for member in &world.members {
            let shown = member.client.get("/v1/config").await.to_string();
            assert!(shown.contains(&format!("slots = {slots}")), "{shown}");
        }
    }
    let app = router.submit(json!({"key": "k", "queue": "ann"})).await;
    fill(router, app, 9, 3).await;
    until(router, &format!("/v1/apps/{app}"), |reply| reply.to_string().contains("queue-max"))
        .await;
    // While a quota moves, those in force sum to less than the whole.
    let figure = |all: &Value, name: &str| all["queues"][1]["partitions"][0][name]["slots"].clone();
    let cluster = until(router, "/v1/cluster", |all| figure(all, "max") == 3).await;
    assert_eq!(figure(&cluster, "used"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_warns_only_of_names_that_no_sub_cluster_has() {
    let world = world("[other_queues]\n[presets.ann]\n[presets.anne]").await;
    world.app_near("w", "k").await;
    let warnings = &world.routers[0].get("/v1/cluster").await["warnings"];
    assert_eq!(column(warnings, "fix"), ["did you mean `ann`?"], "{warnings}");
}
