//! Keeps a process that is not the leader from answering.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;

use super::wire::Fault;
use crate::store::Lease;

/// Routes that outlast a term as leader: they answer 503 until they are given a service's. Clones
/// share them.
///
#[cfg_attr(feature = "postgres", doc = "```no_run")]
#[cfg_attr(not(feature = "postgres"), doc = "```ignore")]
/// use fairweave::Config;
/// use fairweave::server::{Listener, Service, Standby};
/// use fairweave::store::{Database, Postgres};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let database = Database::new(&std::env::var("FAIRWEAVE_DATABASE")?)?;
/// let (listener, standby) = (Listener::bind("127.0.0.1:8088".parse()?).await?, Standby::new());
/// tokio::spawn(listener.serve(standby.router(), std::future::pending()));
/// loop {
///     let store = Postgres::open(&database, "default").await?;
///     let lease = store.held();
///     let term = async {
///         let service = Service::start(Config::default(), store).await?;
///         standby.lead(service.router());
///         service.engine().stopped().await
///     };
///     let outcome = term.await;
///     standby.step_down();
///     if !lease.is_lost() {
///         return Ok(outcome?);
///     }
/// }
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Standby(Arc<RwLock<Option<Router>>>);

impl Standby {
    /// One that does not lead yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// What to serve for the life of the process.
    pub fn router(&self) -> Router {
        Router::new().fallback(forward).with_state(self.clone())
    }

    /// Sends all calls from now on to `routes`.
    pub fn lead(&self, routes: Router) {
        let _old = self.0.write().replace(routes);
    }

    /// Answers all calls from now on with 503.
    pub fn step_down(&self) {
        let _old = self.0.write().take();
    }
}

async fn forward(State(standby): State<Standby>, request: Request) -> Response {
    let Some(routes) = standby.0.read().clone() else { return refusal() };
    TowerToHyperService::new(routes).call(request).await.into_response()
}

/// Lets `routes` answer only while the lease holds.
pub(super) fn while_held(routes: Router, lease: Lease) -> Router {
    routes.layer(from_fn_with_state(lease, guard))
}

/// The check that counts comes last: the process may have been paused since the first.
async fn guard(State(lease): State<Lease>, request: Request, next: Next) -> Response {
    if lease.check().is_ok() {
        let response = next.run(request).await;
        if lease.check().is_ok() {
            return response;
        }
    }
    refusal()
}

fn refusal() -> Response {
    let why = "this process is a standby or is starting; call the leader, or try again";
    Fault::Unavailable.because(why).into_response()
}
