//! Stores in PostgreSQL. `url` and `database` find a server, `connection` calls it, `term` holds
//! the lease, and schema.sql is all that runs there. This file reads and writes a store's rows.

mod connection;
mod database;
mod state;
mod term;
mod url;

use std::fmt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_postgres::types::Type;

use super::{Change, Lease, Store, StoreError, Visit};
use connection::{Connection, PATIENCE, Trouble, patience};
pub use database::Database;
pub use state::PostgresState;
use term::{Candidate, RETRY, Term, overtaken};

/// Bytes in a store's name.
const NAME_BYTES: usize = 256;
/// For how long a call is tried again while the lease holds. Then another process gets its chance.
const PERSISTENCE: Duration = Duration::from_secs(30);

/// The next rows, up to 4,096 or about 8 MB. A store with no more gives one row of nulls, and an
/// old fence gives none, so all pages are of one state.
const PAGE: &str = "
    SELECT page.key, page.value FROM fairweave_stores LEFT JOIN (
        SELECT key, value, sum(length(value)) OVER (ORDER BY key) - length(value) AS before
        FROM fairweave_rows WHERE store = $1 AND key >= $3 ORDER BY key LIMIT 4096
    ) AS page ON before < 8000000
    WHERE name = $1 AND fence = $2 ORDER BY page.key";

/// A [`Store`] in PostgreSQL, which one process at a time holds by a [`Lease`]. One database has
/// any number, by name. Dropping it gives the lease up.
///
/// It renews the lease and reconnects by itself. If it cannot, or another has taken over, it fails
/// with [`StoreError::Deposed`] and stores nothing more: open it again, and start from what it then
/// holds. `server::Standby` shows a service that does so.
///
/// ```no_run
/// use fairweave::store::{Database, Postgres};
/// use fairweave::{Config, Engine};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let database = Database::new(&std::env::var("FAIRWEAVE_DATABASE")?)?;
/// loop {
///     let store = Postgres::open(&database, "default").await?;
///     let lease = store.held();
///     let engine = Engine::start_stored(Config::default(), store)?;
///     // Hand `engine` to the code that uses it.
///     eprintln!("{}", lease.ended().await);
///     let _ = engine.shutdown().await;
/// }
/// # }
/// ```
pub struct Postgres {
    term: Term,
    link: Option<Connection>,
    /// How many this term has made. The database counts too, so that a repeat changes nothing.
    writes: i64,
    /// Hangs up once the lease is given up.
    released: mpsc::Receiver<()>,
}

impl Postgres {
    /// Waits until the store's lease is free, and takes it. It waits for a database that is down
    /// too, but fails if the first login is refused.
    pub async fn open(database: &Database, name: &str) -> Result<Self, StoreError> {
        let (mut candidate, mut told) = (candidate(database, name)?, None);
        loop {
            let outcome;
            (candidate, outcome) = ask(candidate, told.as_ref().map(|_| RETRY)).await?;
            let cause = match outcome {
                Ok(term) => return Ok(Self::begin(term, candidate.link)),
                Err(Trouble::Lasting(cause @ StoreError::InUse(_))) => cause,
                Err(trouble @ Trouble::Passing(_)) => trouble.into(),
                Err(trouble @ Trouble::Lasting(StoreError::Unavailable(_)))
                    if database.was_reached() =>
                {
                    trouble.into()
                }
                Err(trouble) => return Err(trouble.into()),
            };
            match &cause {
                _ if told.as_ref() == Some(&cause) => {}
                StoreError::InUse(_) => tracing::info!(%cause, "standing by"),
                _ => tracing::warn!(%cause, "standing by"),
            }
            told = Some(cause);
        }
    }

    /// Takes the lease if it is free now, and else fails with [`StoreError::InUse`].
    pub async fn try_open(database: &Database, name: &str) -> Result<Self, StoreError> {
        let (candidate, outcome) = ask(candidate(database, name)?, None).await?;
        Ok(Self::begin(outcome?, candidate.link))
    }

    /// Its lease, to watch after the store has gone to an engine.
    pub fn held(&self) -> Lease {
        self.term.lease.clone()
    }

    fn begin(term: Term, link: Option<Connection>) -> Self {
        let ((alive, released), keeper) = (mpsc::channel(), term.clone());
        term.database.threads().spawn(async move {
            keeper.keep(link).await;
            drop(alive);
        });
        Self { term, link: None, writes: 0, released }
    }

    /// Makes a call that is safe to repeat, until it is answered or the lease ends. A failure ends
    /// the lease, so nobody relies on a state that may be ahead of the database's or behind it.
    fn insist<C: Call>(&mut self, call: C) -> Result<C::Answer, StoreError> {
        let (term, mut link) = (self.term.clone(), self.link.take());
        term.lease.check()?;
        let outcome = self.term.database.wait(async move {
            tokio::select! {
                cause = term.lease.ended() => Err(cause),
                answer = repeat(&call, &term, &mut link) => Ok((answer?, link)),
            }
        });
        let (answer, link) = outcome.map_err(|cause| {
            let cause = match cause {
                StoreError::Deposed(_) => cause,
                other => StoreError::Deposed(other.to_string()),
            };
            self.term.lease.end(cause.clone());
            cause
        })?;
        self.link = link;
        Ok(answer)
    }
}

fn candidate(database: &Database, name: &str) -> Result<Candidate, StoreError> {
    if name.is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control) {
        let why = format!("a store's name takes 1 to {NAME_BYTES} bytes, and no control character");
        return Err(StoreError::Unavailable(why));
    }
    Ok(Candidate { database: database.clone(), name: name.into(), link: None })
}

/// A lease that is won after the caller has gone is not renewed, and runs out.
async fn ask(
    mut candidate: Candidate,
    pause: Option<Duration>,
) -> Result<(Candidate, Result<Term, Trouble>), StoreError> {
    let threads = candidate.database.threads();
    let failed = |error: tokio::task::JoinError| StoreError::Unavailable(error.to_string());
    if let Some(pause) = pause {
        threads.spawn(async move { sleep(pause).await }).await.map_err(failed)?;
    }
    let attempt = threads.spawn(async move {
        let outcome = candidate.ask().await;
        (candidate, outcome)
    });
    attempt.await.map_err(failed)
}

/// A statement that is safe to repeat.
trait Call: Send + Sync + 'static {
    type Answer: Send + 'static;

    fn make(
        &self,
        term: &Term,
        connection: &Connection,
    ) -> impl Future<Output = Result<Self::Answer, Trouble>> + Send;
}

async fn repeat<C: Call>(
    call: &C,
    term: &Term,
    link: &mut Option<Connection>,
) -> Result<C::Answer, StoreError> {
    let start = Instant::now();
    loop {
        let attempt = async {
            let connection = term.database.take(link).await?;
            let answer = call.make(term, &connection).await?;
            *link = Some(connection);
            Ok(answer)
        };
        match attempt.await {
            Err(Trouble::Passing(cause)) if start.elapsed() < PERSISTENCE => {
                tracing::warn!(cause, "trying the database again");
                sleep(RETRY).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Reads rows from this key on.
struct Page(Vec<u8>);

impl Call for Page {
    type Answer = Vec<(Vec<u8>, Vec<u8>)>;

    async fn make(&self, term: &Term, connection: &Connection) -> Result<Self::Answer, Trouble> {
        let Term { name, fence, .. } = term;
        let rows = connection
            .rows(
                PAGE,
                &[(name, Type::TEXT), (fence, Type::INT8), (&self.0, Type::BYTEA)],
                PATIENCE,
            )
            .await?;
        if rows.first().ok_or_else(overtaken)?.try_get::<_, Option<&[u8]>>(0)?.is_none() {
            return Ok(Vec::new());
        }
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }
}

/// Makes the write of this number.
struct Write(i64, Vec<Change>);

impl Call for Write {
    type Answer = ();

    async fn make(&self, term: &Term, connection: &Connection) -> Result<(), Trouble> {
        let columns = self.1.iter().map(|change| match change {
            Change::Put { key, value } => (true, &key[..], &value[..]),
            Change::Remove { from, until } => (false, &from[..], &until[..]),
        });
        let (puts, firsts, seconds): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
        let bytes = firsts.iter().chain(&seconds).map(|bytes| bytes.len()).sum();
        let made = connection
            .value::<i64>(
                "CALL fairweave_write($1, $2, $3, $4, $5, $6)",
                &[
                    (&term.name, Type::TEXT),
                    (&term.fence, Type::INT8),
                    (&self.0, Type::INT8),
                    (&puts, Type::BOOL_ARRAY),
                    (&firsts, Type::BYTEA_ARRAY),
                    (&seconds, Type::BYTEA_ARRAY),
                ],
                patience(bytes),
            )
            .await?;
        if made.ok_or_else(overtaken)? != self.0 {
            let why = "the database has lost writes that it confirmed; is a replica asynchronous?";
            return Err(StoreError::Deposed(why.into()).into());
        }
        Ok(())
    }
}

impl Store for Postgres {
    fn read(&mut self, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        let mut from = Vec::new();
        loop {
            let rows = self.insist(Page(from))?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            from = [last, &[0][..]].concat();
            rows.iter().try_for_each(|(key, value)| visit(key, value))?;
        }
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.writes += 1;
        self.insist(Write(self.writes, changes.into()))
    }

    fn lease(&self) -> Option<Lease> {
        Some(self.held())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.term.lease.end(StoreError::Unavailable("the store is closed".into()));
        let _ = self.released.recv();
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.term).finish()
    }
}
