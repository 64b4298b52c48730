//! Who may do what in a federation.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fairweave::Config;
use fairweave::federation::{MemoryState, Row, StateStore};
use fairweave::server::{Federated, Service};
use fairweave::store::Memory;
use serde_json::{Value, json};

use super::{until, world};
use crate::{Client, column};

/// The SHA-256 of `abc`.
const DIGEST: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

#[tokio::test(flavor = "multi_thread")]
async fn a_token_has_the_same_rights_everywhere_until_it_is_revoked() {
    let world = world("").await;
    let (router, anns) = (&world.routers[0], world.app_near("w", "k").await);
    let bob = router.user("bob").await;
    let all = world.routers.iter().chain(world.members.iter().map(|member| &member.client));
    let all: Vec<_> = all.map(|client| client.with(&bob.secret)).collect();
    for client in &all {
        assert_eq!(client.get("/v1/whoami").await["subject"], "bob");
    }
    let bobs = bob.submit(json!({"key": "k", "near": ["w"]})).await;
    assert_eq!(column(&bob.get("/v1/apps").await["apps"], "app"), [bobs]);
    for (line, body) in [
        (&*format!("POST /v1/apps/{anns}/kill"), Value::Null),
        ("POST /v1/apps", json!({"key": "k", "user": "ann"})),
        ("POST /v1/nodes/w/heartbeat", json!({"running": []})),
        ("PUT /v1/tokens/own", json!({"role": "operator"})),
        ("DELETE /v1/nodes/w", Value::Null),
        ("DELETE /v1/sub-clusters/west", Value::Null),
        ("GET /v1/config", Value::Null),
    ] {
        assert_eq!(bob.status(line, body).await, 403, "{line}");
    }
    world.members[1].client.ok("DELETE /v1/tokens/bob", Value::Null).await;
    for client in &all {
        until(client, "/v1/whoami", |reply| reply["error"] == "unauthorized").await;
    }
}

/// It gives no single row while its flag is set.
struct Flaky(MemoryState, Arc<AtomicBool>);

impl StateStore for Flaky {
    fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>> {
        if self.1.load(SeqCst) { Err(io::Error::other("down")) } else { self.0.get(table, key) }
    }

    fn list(&self, table: &str) -> io::Result<Vec<Row>> {
        self.0.list(table)
    }

    fn swap(
        &self,
        table: &str,
        key: &str,
        expected: Option<u64>,
        value: Option<&[u8]>,
    ) -> io::Result<Option<u64>> {
        self.0.swap(table, key, expected, value)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_that_cannot_read_the_tokens_stops_trusting_its_copy() {
    let (state, down) = (MemoryState::default(), Arc::new(AtomicBool::new(false)));
    let [sound, flaky] =
        [Federated::new(state.clone()), Federated::new(Flaky(state, down.clone()))];
    // Nothing here is passed on to a member, so nothing calls this address.
    let service = sound.member("east", "http://127.0.0.1:1", Config::default(), Memory::default());
    let service = service.await.unwrap();
    let secret = service.operator_token("test").await.unwrap();
    let east = Client { routes: service.router(), service, secret };
    let bob = east.user("bob").await;
    let bob =
        Client { routes: flaky.http_router(Config::default()).await.unwrap().router(), ..bob };
    assert_eq!(bob.get("/v1/whoami").await["subject"], "bob");

    down.store(true, SeqCst);
    east.ok("DELETE /v1/tokens/bob", Value::Null).await;
    until(&bob, "/v1/whoami", |reply| reply["error"] == "unavailable").await;
    assert_eq!(bob.status("GET /health", Value::Null).await, 503);
    down.store(false, SeqCst);
    until(&bob, "/v1/whoami", |reply| reply["error"] == "unauthorized").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_member_posts_batches_and_only_its_own() {
    let world = world("").await;
    let east = &world.members[0].client;
    let info = json!({"name": "mock", "number": 7, "digest": DIGEST, "lost": true}).to_string();
    world.state.swap("members", "mock", None, Some(info.as_bytes())).unwrap();
    until(east, "/v1/cluster", |reply| reply["sub_clusters"][1]["name"] == "mock").await;
    let batch = |from: u32| {
        let empty = r#""session":[0,0],"after":0,"messages":[],"received":0,"reasons":[]"#;
        format!(r#"{{"from":{from},"to":1,{empty}}}"#)
    };
    for (secret, body, status) in [
        ("abc", batch(7) + &batch(7), 204),
        ("abc", " ".repeat(20 << 20) + &batch(7), 204),
        ("abc", batch(7) + &batch(2), 403),
        ("abc", "[".into(), 400),
        ("abc", " ".repeat((64 << 20) + 1), 413),
        (DIGEST, " ".repeat((64 << 20) + 1), 401),
        (&east.secret, batch(7), 401),
        ("", batch(7), 401),
    ] {
        assert_eq!(east.with(secret).send("POST /v1/parcels", body).await.0, status);
    }
    assert_eq!(east.with("abc").status("GET /v1/cluster", Value::Null).await, 401);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_that_cannot_work_is_refused() {
    let (federated, store) = (Federated::new(MemoryState::default()), Memory::default());
    let start = |url| federated.member("east", url, Config::default(), store.clone());
    let early = federated.http_router(Config::default()).await.unwrap_err();
    assert!(early.to_string().contains("no sub-cluster has joined"), "{early}");
    for (url, words) in [
        ("http://0.0.0.0:8088", "in the clear"),
        ("http://127.0.0.1:0", "names no host and port"),
        ("http://ann@127.0.0.1:8088", "is not a URL"),
        ("127.0.0.1:8088", "is not a URL"),
    ] {
        let refusal = start(url).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    // It has no peer, so nothing calls this address.
    start("http://127.0.0.1:8088").await.unwrap().engine().shutdown().await.unwrap();
    let alone = Service::start(Config::default(), store).await.unwrap_err();
    assert!(alone.to_string().contains(r#"sub-cluster "east" of a federation"#), "{alone}");
}
