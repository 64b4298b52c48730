//! Takes a store's lease, keeps it and gives it up.
//!
//! The database's clock says when another may take it. The holder counts from before it asked, and
//! stops sooner, so the clocks need only run at about the same rate. What is stored does not depend
//! on any clock: each write checks the fence.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_postgres::types::Type;

use super::Database;
use super::connection::{Connection, PATIENCE, Trouble};
use crate::store::{Lease, StoreError};

/// How long after a renewal the database lets another take over.
const TERM_MILLIS: i64 = 7000;
/// How long after asking for a renewal the holder relies on it.
const TRUSTED: Duration = Duration::from_secs(6);
/// The pause between renewals.
const RENEWAL: Duration = Duration::from_secs(1);
/// A renewal that hangs must leave time for one on a new connection.
const RENEWAL_PATIENCE: Duration = Duration::from_millis(2500);
/// The pause before another try, at a lease that is held or after a failure.
pub(super) const RETRY: Duration = Duration::from_millis(250);

/// One term as a store's leader.
#[derive(Clone, Debug)]
pub(super) struct Term {
    pub(super) database: Database,
    pub(super) name: String,
    pub(super) fence: i64,
    pub(super) lease: Lease,
}

/// Asks for a lease, as often as needed.
pub(super) struct Candidate {
    pub(super) database: Database,
    pub(super) name: String,
    pub(super) link: Option<Connection>,
}

impl Candidate {
    /// Fails with [`StoreError::InUse`] while another holds it.
    pub(super) async fn ask(&mut self) -> Result<Term, Trouble> {
        let connection = self.database.take(&mut self.link).await?;
        let (asked, process) = (Instant::now(), format!("process {}", std::process::id()));
        let statement = "CALL fairweave_take($1, $2, $3)";
        let fence = connection
            .value(
                statement,
                &[(&self.name, Type::TEXT), (&process, Type::TEXT), (&TERM_MILLIS, Type::INT8)],
                PATIENCE,
            )
            .await?;
        self.link = Some(connection);
        let fence = fence.ok_or_else(|| StoreError::InUse(format!("the store {:?}", self.name)))?;
        tracing::info!(store = ?self.name, fence, "took the lease");
        let (database, name) = (self.database.clone(), self.name.clone());
        Ok(Term { database, name, fence, lease: Lease::new(asked + TRUSTED) })
    }
}

impl Term {
    /// Renews the lease until it ends, for whatever cause, and then frees it for the next.
    pub(super) async fn keep(self, mut link: Option<Connection>) {
        tokio::select! {
            _ = self.lease.ended() => {}
            () = self.renew_for_ever(&mut link) => {}
        }
        let _ = timeout(RENEWAL_PATIENCE, self.renew(&mut link, 0)).await;
    }

    async fn renew_for_ever(&self, link: &mut Option<Connection>) {
        loop {
            let asked = Instant::now();
            match self.renew(link, TERM_MILLIS).await {
                Ok(true) => {
                    self.lease.extend(asked + TRUSTED);
                    sleep(RENEWAL).await;
                }
                Ok(false) => return self.lease.end(overtaken()),
                Err(trouble) => {
                    tracing::warn!(error = %StoreError::from(trouble), "cannot renew the lease");
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn renew(&self, link: &mut Option<Connection>, millis: i64) -> Result<bool, Trouble> {
        let connection = self.database.take(link).await?;
        let held = connection
            .value(
                "CALL fairweave_renew($1, $2, $3)",
                &[(&self.name, Type::TEXT), (&self.fence, Type::INT8), (&millis, Type::INT8)],
                RENEWAL_PATIENCE,
            )
            .await?;
        *link = Some(connection);
        Ok(held == Some(true))
    }
}

pub(super) fn overtaken() -> StoreError {
    StoreError::Deposed("the database has given the lease to another".into())
}
