//! A database's servers, and the threads that talk to them.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

use super::connection::{Connection, Trouble};
use super::url::{self, Server};
use crate::store::StoreError;

/// Its own threads, so that a busy host delays no renewal and any thread may wait for a call.
static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("fairweave-sql").enable_all().build()
});

/// Where a PostgreSQL database is, and how to log in. Making one connects to nothing, and neither
/// its `Debug` nor any error shows the password. Clones are cheap.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    servers: Vec<Server>,
    /// The server to try first.
    favourite: AtomicUsize,
    reached: AtomicBool,
    threads: &'static Runtime,
}

impl Database {
    /// Reads a URL such as `postgres://USER:PASSWORD@HOST/DATABASE?sslrootcert=ca.pem`, and the
    /// files that it names. Without a password it takes `PGPASSWORD`.
    ///
    /// Beyond loopback it uses TLS, and verifies the certificate and the host's name, unless the
    /// URL has `sslmode=disable`.
    pub fn new(url: &str) -> Result<Self, StoreError> {
        Self::trusting(url, None)
    }

    /// `authorities` stands in for the URL's `sslrootcert`.
    pub(crate) fn trusting(url: &str, authorities: Option<&Path>) -> Result<Self, StoreError> {
        let servers = url::parse(url, authorities)
            .map_err(|why| StoreError::Unavailable(format!("in the database's URL: {why}")))?;
        let threads = THREADS
            .as_ref()
            .map_err(|why| StoreError::Unavailable(format!("cannot start a thread: {why}")))?;
        let (favourite, reached) = Default::default();
        Ok(Self(Arc::new(Shared { servers, favourite, reached, threads })))
    }

    /// Whether a login has ever worked.
    pub(super) fn was_reached(&self) -> bool {
        self.0.reached.load(Relaxed)
    }

    /// Fails if no login has worked yet, and one is refused now. A database that is down passes.
    #[cfg(feature = "cli")]
    pub(crate) async fn check_login(&self) -> Result<(), StoreError> {
        if !self.was_reached()
            && let Err(trouble @ Trouble::Lasting(_)) = self.connect().await
        {
            return Err(trouble.into());
        }
        Ok(())
    }

    pub(super) fn threads(&self) -> &'static Runtime {
        self.0.threads
    }

    /// Runs `work` on the database's threads, and blocks until it is done.
    pub(super) fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.threads().spawn(async move { sender.send(work.await) });
        receiver.recv().map_err(|_| StoreError::Unavailable("the driver panicked".into()))?
    }

    /// The connection in `slot` if it is still open, or else a new one. It is put back only after a
    /// call that worked, since one that failed or was dropped may leave it in any state.
    pub(super) async fn take(&self, slot: &mut Option<Connection>) -> Result<Connection, Trouble> {
        match slot.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => Ok(connection),
            None => self.connect().await,
        }
    }

    /// To the first server that takes writes.
    async fn connect(&self) -> Result<Connection, Trouble> {
        let Shared { servers, favourite, reached, .. } = &*self.0;
        let (first, mut causes, mut passing) = (favourite.load(Relaxed), Vec::new(), false);
        for at in (first..servers.len()).chain(0..first) {
            // If this attempt is cut short, the next must not wait for the same server.
            favourite.store((at + 1) % servers.len(), Relaxed);
            let cause = match Connection::open(&servers[at]).await {
                Ok(connection) => {
                    favourite.store(at, Relaxed);
                    reached.store(true, Relaxed);
                    return Ok(connection);
                }
                Err(Trouble::Passing(cause)) => {
                    passing = true;
                    cause
                }
                Err(Trouble::Lasting(StoreError::Unavailable(cause))) => cause,
                Err(other) => return Err(other),
            };
            causes.push(format!("{}: {cause}", servers[at].place));
        }
        let causes = causes.join("; ");
        Err(if passing { Trouble::Passing(causes) } else { StoreError::Unavailable(causes).into() })
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places: Vec<_> = self.0.servers.iter().map(|server| &server.place).collect();
        f.debug_tuple("Database").field(&places).finish()
    }
}
