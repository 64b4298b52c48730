//! A process answers only while it leads.

use std::time::{Duration, Instant};

use fairweave::server::Standby;
use fairweave::store::{Change, Lease, Memory, Store, StoreError, Visit};
use serde_json::json;

use crate::stores::rows;
use crate::{Client, start, start_on};

const HOUR: Duration = Duration::from_secs(3600);

/// It has no fence, so only the service keeps a late write out.
struct Leased(Memory, Lease);

impl Store for Leased {
    fn read(&mut self, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        self.0.read(visit)
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.0.write(changes)
    }

    fn lease(&self) -> Option<Lease> {
        Some(self.1.clone())
    }
}

async fn assert_stands_by(client: &Client) {
    for line in ["GET /health", "GET /v1/apps", "GET /metrics", "PUT /v1/tokens/ann", "GET /no"] {
        let (status, text) = client.send(line, r#"{"role": "user"}"#).await;
        assert!(status == 503 && text.contains("standby"), "{line}: {status} {text}");
    }
}

#[test]
fn a_lease_that_ran_out_stays_lost() {
    let lease = Lease::new(Instant::now());
    lease.extend(Instant::now() + HOUR);
    assert!(lease.is_lost());

    let lease = Lease::new(Instant::now() + HOUR);
    assert_eq!(lease.check(), Ok(()));
    lease.end(StoreError::Unavailable("closed".into()));
    assert!(lease.check().is_err() && !lease.is_lost());
}

#[tokio::test]
async fn without_its_lease_a_service_answers_and_stores_nothing() {
    let (mut store, lease) = (Memory::default(), Lease::new(Instant::now() + HOUR));
    let operator = start_on("", Leased(store.clone(), lease.clone())).await;
    let app = operator.submit(json!({"key": "k"})).await;
    let call = json!({"apps": [{"app": app, "after": 1, "cancel": [7]}], "wait_ms": 30_000});
    let lapse = async {
        while !operator.get("/v1/apps/1/containers").await.to_string().contains("cancelled") {
            tokio::task::yield_now().await;
        }
        lease.extend(Instant::now());
        let stored = rows(&mut store);
        assert!(operator.service.operator_token("late").await.is_err());
        assert_eq!(rows(&mut store), stored);
    };
    let (waited, ()) = tokio::join!(operator.status("POST /v1/allocate", call), lapse);
    assert_eq!(waited, 503);
    assert_stands_by(&operator).await;
}

#[tokio::test]
async fn an_idle_service_stops_when_it_is_deposed() {
    let lease = Lease::new(Instant::now() + HOUR);
    let operator = start_on("", Leased(Memory::default(), lease.clone())).await;
    lease.end(StoreError::Deposed("another leads".into()));
    let cause = operator.service.engine().stopped().await.unwrap_err();
    assert!(cause.to_string().contains("another leads"), "{cause}");
}

#[tokio::test]
async fn a_standby_has_the_routes_only_between_lead_and_step_down() {
    let (operator, standby) = (start("").await, Standby::new());
    let front = Client { routes: standby.router(), ..operator.clone() };
    assert_stands_by(&front).await;
    standby.lead(operator.routes.clone());
    let app = front.submit(json!({"key": "k", "name": "mine"})).await;
    assert_eq!(front.get(&format!("/v1/apps/{app}")).await["name"], "mine");
    assert!(front.send("GET /metrics", "").await.1.contains(r#"route="/v1/apps/{app}""#));
    standby.step_down();
    assert_stands_by(&front).await;
}
