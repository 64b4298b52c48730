//! Names a PostgreSQL database, for the commands that keep their state in one.

use std::env::{self, VarError};
use std::path::PathBuf;

use super::Failure;
use super::remote::refusal;
use crate::store::Database;

const VARIABLE: &str = "FAIRWEAVE_DATABASE";

#[derive(clap::Args)]
pub(super) struct DatabaseOptions {
    /// Keep the state in PostgreSQL, at postgres://USER@HOST/DATABASE; other users can see a
    /// password here, so put it in $PGPASSWORD [default: $FAIRWEAVE_DATABASE]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// The PEM certificates to trust for the database [default: the URL's sslrootcert, then
    /// /etc/ssl/certs/ca-certificates.crt]
    #[arg(long, value_name = "FILE")]
    database_ca: Option<PathBuf>,
}

impl DatabaseOptions {
    /// `None` if none is named. An empty variable is refused: a script that failed to fill it in
    /// must not start a second leader on a store of its own.
    pub(super) fn database(&self) -> Result<Option<Database>, Failure> {
        let url = match self.database.clone().map_or_else(|| env::var(VARIABLE), Ok) {
            Ok(url) => url,
            Err(VarError::NotUnicode(_)) => return Err(refusal(format!("{VARIABLE} is not text"))),
            Err(_) if self.database_ca.is_some() => {
                return Err(refusal("--database-ca needs --database"));
            }
            Err(VarError::NotPresent) => return Ok(None),
        };
        Database::trusting(&url, self.database_ca.as_deref()).map(Some).map_err(refusal)
    }
}
