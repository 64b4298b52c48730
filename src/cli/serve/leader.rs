//! Leading: once on a folder, or on a database whenever its lease can be had.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::SetOnce;

use super::{Arguments, first_token, plainly};
use crate::Config;
use crate::cli::Failure;
use crate::cli::remote::refusal;
use crate::server::{Service, Standby};
use crate::store::{Database, Embedded, Lease, Postgres, Store};

/// How long a deposed leader leaves the lease to others, who may have a better link.
const DEFERENCE: Duration = Duration::from_secs(1);

/// What lasts from one term to the next.
pub(super) struct Process<'a> {
    pub(super) arguments: &'a Arguments,
    pub(super) config: Option<Config>,
    pub(super) front: Standby,
    /// Whether `--reset-token` is still to be carried out.
    pub(super) resets_token: AtomicBool,
    /// Set to make the listener stop.
    pub(super) stopping: SetOnce<()>,
    /// Set once it has, and its last calls are answered.
    pub(super) drained: SetOnce<()>,
}

impl Process<'_> {
    /// `ready` is called once calls are served.
    pub(super) async fn lead_alone(&self, ready: impl FnOnce()) -> Result<(), Failure> {
        self.term(Embedded::open(&self.arguments.data).map_err(refusal)?, ready).await
    }

    pub(super) async fn lead_in_turn(&self, database: &Database) -> Result<(), Failure> {
        let (name, mut pause) =
            (self.arguments.name.as_deref().unwrap_or("default"), Duration::ZERO);
        loop {
            let turn = async {
                tokio::time::sleep(pause).await;
                Postgres::open(database, name).await
            };
            let store = tokio::select! {
                biased;
                _ = self.stopping.wait() => return Ok(()),
                store = turn => store.map_err(refusal)?,
            };
            let lease = store.held();
            let outcome = self.term(store, || {}).await;
            if !lease.is_lost() {
                return outcome;
            }
            tracing::warn!(cause = %lease.ended().await, "stepping down");
            pause = DEFERENCE;
        }
    }

    /// One term as leader: from reading the store until the process stops, the engine fails or the
    /// lease is lost. It leaves no engine running.
    async fn term(&self, store: impl Store, ready: impl FnOnce()) -> Result<(), Failure> {
        let (lease, setup) = (store.lease(), self.config.clone().unwrap_or_default().into());
        let service = Service::open(setup, self.config.is_some(), Box::new(store)).await;
        let service = service.map_err(plainly)?;
        let served = async {
            self.admit_operator(&service).await?;
            self.front.lead(service.router());
            ready();
            tracing::info!("serving");
            tokio::select! {
                _ = self.stopping.wait() => {}
                _ = service.engine().stopped() => {}
            }
            service.stop_waiting();
            if !lease.as_ref().is_some_and(Lease::is_lost) {
                let _ = self.stopping.set(());
                self.drained.wait().await;
            }
            Ok(())
        };
        let served = served.await;
        self.front.step_down();
        served.and(service.engine().shutdown().await.map_err(plainly))
    }

    async fn admit_operator(&self, service: &Service) -> Result<(), Failure> {
        let founded = service.has_operator();
        if !founded || self.resets_token.load(Ordering::Relaxed) {
            first_token::issue(service, &self.arguments.data, founded).await?;
            self.resets_token.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}
