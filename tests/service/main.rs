//! The service as its clients see it: the routes in this process, and the program on loopback.

mod access;
mod apps;
mod budgets;
mod config;
mod federation;
mod fixtures;
mod formats;
mod jobs;
mod nodes;
#[cfg(target_os = "linux")]
mod pauses;
#[cfg(unix)]
mod postgres;
mod program;
mod reads;
mod restarts;
mod standby;
mod state;
mod stores;
#[cfg(target_os = "linux")]
mod worker;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use fairweave::Config;
use fairweave::server::Service;
use fairweave::store::Store;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};

/// A service, and one token to call it with.
#[derive(Clone)]
struct Client {
    service: Service,
    routes: axum::Router,
    secret: String,
}

async fn start(toml: &str) -> Client {
    start_on(toml, stores::Place::new().open().await).await
}

/// Returns an operator.
async fn start_on(toml: &str, store: impl Store) -> Client {
    let service = Service::start(Config::from_toml(toml).unwrap(), store).await.unwrap();
    let secret = service.operator_token("test").await.unwrap();
    Client { routes: service.router(), service, secret }
}

impl Client {
    /// `line` is a method and a path.
    async fn send(&self, line: &str, body: impl Into<Body>) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = request.header("authorization", format!("Bearer {}", self.secret));
        let routes = TowerToHyperService::new(self.routes.clone());
        let (head, body) =
            routes.call(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        (head.status.as_u16(), String::from_utf8(body.to_vec()).unwrap())
    }

    async fn call(&self, line: &str, body: Value) -> (u16, Value) {
        let (status, text) = self.send(line, body.to_string()).await;
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    async fn status(&self, line: &str, body: Value) -> u16 {
        self.call(line, body).await.0
    }

    async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, reply) = self.call(line, body).await;
        assert!(status < 300, "{line}: {status} {reply}");
        reply
    }

    async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    async fn token(&self, name: &str, holder: Value) -> Self {
        let made = self.ok(&format!("PUT /v1/tokens/{name}"), holder).await;
        self.with(made["secret"].as_str().unwrap())
    }

    async fn user(&self, name: &str) -> Self {
        self.token(name, json!({"role": "user"})).await
    }

    fn with(&self, secret: &str) -> Self {
        Self { secret: secret.into(), ..self.clone() }
    }

    /// A node with no worker.
    async fn node(&self, name: &str, slots: u64) {
        let node = json!({"resources": {"slots": slots}, "worker": false});
        self.ok(&format!("PUT /v1/nodes/{name}"), node).await;
    }

    async fn submit(&self, app: Value) -> u64 {
        self.ok("POST /v1/apps", app).await["app"].as_u64().unwrap()
    }

    /// One app's part of a call, and of its reply.
    async fn allocate(&self, call: Value) -> Value {
        self.ok("POST /v1/allocate", json!({"apps": [call]})).await["apps"][0].clone()
    }

    /// Raises ask 1 to `total` slots, and returns the containers among the unread events.
    async fn ask(&self, app: u64, total: u64) -> Vec<Value> {
        let ask = json!({"id": 1, "total": total, "resources": {"slots": 1}});
        granted(&self.allocate(json!({"app": app, "asks": [ask]})).await)
    }

    /// Waits for events past `after`.
    async fn next(&self, app: u64, after: u64) -> Value {
        let call = json!({"apps": [{"app": app, "after": after}], "wait_ms": 30_000});
        self.ok("POST /v1/allocate", call).await["apps"][0].clone()
    }

    async fn stop(self) {
        self.service.engine().shutdown().await.unwrap();
    }
}

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().into_iter().flatten().map(|row| row[field].clone()).collect()
}

fn granted(news: &Value) -> Vec<Value> {
    let events = news["events"].as_array().into_iter().flatten();
    events
        .filter(|event| event["kind"] == "granted")
        .map(|event| event["container"].clone())
        .collect()
}
