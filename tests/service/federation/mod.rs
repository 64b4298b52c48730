//! Members on loopback and their routers, all in this process.

mod calls;
mod failures;
mod guards;

use std::time::{Duration, Instant};

use fairweave::Config;
use fairweave::federation::{MemoryState, StateStore};
use fairweave::server::{Federated, Listener, Standby};
use fairweave::store::{Database, PostgresState};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::stores::{Place, database_url, new_name};
use crate::{Client, column, granted};

const FAST_HEARTBEAT: &str = "[federation]\nbeat = '50ms'\n";

/// Two sub-clusters, each with one node of two slots.
struct World {
    federated: Federated,
    state: Box<dyn StateStore>,
    config: Config,
    /// An operator at each router.
    routers: Vec<Client>,
    /// An operator at `east`, which has the node `e`, and at `west`, which has `w`.
    members: Vec<Member>,
}

struct Member {
    client: Client,
    place: Place,
    front: Standby,
    listening: JoinHandle<()>,
}

/// `more` continues the config's `[federation]` table. Every app's home is by locality.
async fn world(more: &str) -> World {
    let (federated, state): (_, Box<dyn StateStore>) = match database_url() {
        Some(url) => {
            let schema = new_name();
            #[cfg(unix)]
            crate::postgres::sql(&format!("CREATE SCHEMA {schema}"));
            let url = format!("{url}&options=-csearch_path%3D{schema}");
            let state = PostgresState::new(&Database::new(&url).unwrap());
            (Federated::new(state.clone()), Box::new(state))
        }
        None => {
            let state = MemoryState::default();
            (Federated::new(state.clone()), Box::new(state))
        }
    };
    let config = Config::from_toml(&format!("{FAST_HEARTBEAT}home = 'locality'\n{more}")).unwrap();
    let mut world = World { federated, state, config, routers: Vec::new(), members: Vec::new() };
    for name in ["east", "west"] {
        let member = world.lead(name, Place::new()).await;
        world.members.push(member);
    }
    let secret = world.members[0].client.service.operator_token("test").await.unwrap();
    for at in 0..2 {
        world.members[at].client.secret = secret.clone();
        let routes = world.federated.http_router(Config::default()).await.unwrap().router();
        world.routers.push(Client { routes, ..world.members[0].client.with(&secret) });
    }
    for (node, holder) in [("e", "east"), ("w", "west")] {
        let registration = json!({"resources": {"slots": 2}, "sub_cluster": holder});
        world.routers[0].ok(&format!("PUT /v1/nodes/{node}"), registration).await;
    }
    for router in &world.routers {
        until(router, "/v1/cluster", |reply| column(&reply["sub_clusters"], "nodes") == [1, 1])
            .await;
    }
    // Homes go by the resolver, and a member reports a node before it names the node list that has it.
    while !["east", "west"].into_iter().all(|name| world.has_listed_a_node(name)) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    // Each of these makes the router read the state store before it takes the next.
    for router in world.routers.iter().chain(&world.routers) {
        router.ok("DELETE /v1/sub-clusters/none", Value::Null).await;
    }
    world
}

impl World {
    fn has_listed_a_node(&self, name: &str) -> bool {
        let row = |table| tokio::task::block_in_place(|| self.state.get(table, name).unwrap());
        let info: Value = serde_json::from_slice(&row("members").unwrap().value).unwrap();
        row("nodes").is_some_and(|list| info["roll"] == list.version && list.value != b"[]")
    }

    /// Starts a term of a sub-cluster, at a new address.
    async fn lead(&self, name: &str, place: Place) -> Member {
        let listener = Listener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
        let (url, front) = (listener.url().unwrap(), Standby::new());
        let service = self.federated.member(name, &url, self.config.clone(), place.open().await);
        let service = service.await.unwrap();
        front.lead(service.router());
        let listening = tokio::spawn(listener.serve(front.router(), std::future::pending()));
        let secret = self.routers.first().map(|router| router.secret.clone()).unwrap_or_default();
        let client = Client { routes: service.router(), service, secret };
        Member { client, place, front, listening }
    }

    /// An app whose home has the node.
    async fn app_near(&self, node: &str, key: &str) -> u64 {
        self.routers[0].submit(json!({"key": key, "near": [node], "user": "ann"})).await
    }
}

/// The first reply that passes.
pub(crate) async fn until(client: &Client, path: &str, test: impl Fn(&Value) -> bool) -> Value {
    let start = Instant::now();
    loop {
        let (_, reply) = client.call(&format!("GET {path}"), Value::Null).await;
        if test(&reply) {
            return reply;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "{path}: {reply}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Asks for `total` slots, and waits until the app holds `held`.
async fn fill(client: &Client, app: u64, total: u64, held: u64) -> Vec<Value> {
    client.ask(app, total).await;
    until(client, &format!("/v1/apps/{app}"), |reply| reply["containers"] == held).await;
    granted(&client.allocate(json!({"app": app})).await)
}
