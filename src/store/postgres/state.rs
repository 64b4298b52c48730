//! The federation's state in PostgreSQL. It needs no lease: each swap is judged by the database.

use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::Database;
use super::connection::{Connection, PATIENCE, Trouble, patience};
use crate::federation::{Row, StateStore};
use crate::store::StoreError;

/// The most that are open. Further calls wait their turn.
const CONNECTIONS: usize = 8;

const LIST: &str = "SELECT key, version, value FROM fairweave_state WHERE kind = $1";
const GET: &str =
    "SELECT key, version, value FROM fairweave_state WHERE kind = $1 AND digest = sha256($2)";

/// A [`StateStore`] in PostgreSQL, for any number of processes. A database, or a schema in one,
/// holds one federation. Clones share their connections.
///
/// It connects when it is called, and again after a failure. A call that the database does not
/// answer fails within seconds; if that was a swap, it may still take effect later.
///
/// ```no_run
/// use fairweave::federation::StateStore;
/// use fairweave::store::{Database, PostgresState};
///
/// let state = PostgresState::new(&Database::new("postgres://fairweave@localhost/fairweave")?);
/// let made = state.swap("notes", "greeting", None, Some(b"hello"))?.is_some();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct PostgresState(Arc<Pool>);

struct Pool {
    database: Database,
    turns: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl PostgresState {
    /// It connects to nothing yet.
    pub fn new(database: &Database) -> Self {
        let (database, turns) = (database.clone(), Semaphore::new(CONNECTIONS));
        Self(Arc::new(Pool { database, turns, idle: Mutex::default() }))
    }

    /// One statement, so one snapshot.
    fn select(&self, table: &str, key: Option<&str>) -> io::Result<Vec<Row>> {
        let (pool, table, key) = (self.0.clone(), table.to_owned(), key.map(str::to_owned));
        let found = self.0.database.wait(async move {
            let (table, key) = (table.as_bytes(), key.as_ref().map(String::as_bytes));
            let call = async |connection: &Connection| {
                let (statement, used) = if key.is_some() { (GET, 2) } else { (LIST, 1) };
                let parameters = [(&table as _, Type::BYTEA), (&key as _, Type::BYTEA)];
                connection.rows(statement, &parameters[..used], PATIENCE).await
            };
            pool.with_connection(call).await
        });
        found?.iter().map(read).collect::<Result<_, _>>().map_err(io::Error::other)
    }
}

impl Pool {
    async fn with_connection<T>(
        &self,
        call: impl AsyncFnOnce(&Connection) -> Result<T, Trouble>,
    ) -> Result<T, StoreError> {
        let busy = |_| Trouble::Passing(format!("no connection came free in {PATIENCE:?}"));
        let _turn = timeout(PATIENCE, self.turns.acquire()).await.map_err(busy)?;
        let mut idle = {
            let mut idle = self.idle.lock();
            idle.retain(|connection| !connection.is_closed());
            idle.pop()
        };
        let connection = self.database.take(&mut idle).await?;
        let outcome = call(&connection).await;
        match outcome {
            Ok(_) => self.idle.lock().push(connection),
            // If the server has vanished without a word, the others are dead too.
            Err(_) => self.idle.lock().clear(),
        }
        Ok(outcome?)
    }
}

fn read(row: &tokio_postgres::Row) -> Result<Row, Box<dyn std::error::Error + Send + Sync>> {
    let (key, version) = (String::from_utf8(row.try_get(0)?)?, row.try_get::<_, i64>(1)?);
    Ok(Row { key, version: version.try_into()?, value: row.try_get(2)? })
}

impl StateStore for PostgresState {
    fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>> {
        Ok(self.select(table, Some(key))?.pop())
    }

    fn list(&self, table: &str) -> io::Result<Vec<Row>> {
        let mut rows = self.select(table, None)?;
        rows.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok(rows)
    }

    /// It is never sent twice: if the first had worked, the second would report a conflict.
    fn swap(
        &self,
        table: &str,
        key: &str,
        expected: Option<u64>,
        value: Option<&[u8]>,
    ) -> io::Result<Option<u64>> {
        let (pool, table, key) = (self.0.clone(), Vec::from(table), Vec::from(key));
        let (expected, value) = (expected.map(u64::cast_signed), value.map(Vec::from));
        let version = self.0.database.wait(async move {
            let call = async |connection: &Connection| {
                let parameters = [
                    (&table as _, Type::BYTEA),
                    (&key as _, Type::BYTEA),
                    (&expected as _, Type::INT8),
                    (&value as _, Type::BYTEA),
                ];
                let patience = patience(value.as_ref().map_or(0, Vec::len));
                connection.value("CALL fairweave_swap($1, $2, $3, $4)", &parameters, patience).await
            };
            pool.with_connection(call).await
        });
        Ok(version?.map(i64::cast_unsigned))
    }
}

impl fmt::Debug for PostgresState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresState").field(&self.0.database).finish()
    }
}
