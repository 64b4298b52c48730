//! Reaches a running service, for the commands that ask one.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::Method;
use serde::de::DeserializeOwned;

use super::daemon::block_on;
use super::{Failure, output};
use crate::config::{Diagnostic, Source};
use crate::server::client::{AUTHORITIES, Client};
use crate::server::wire::Problem;

/// The default data folder.
pub(super) const DATA: &str = "fairweave-data";
/// Where in a data folder the first token is written.
pub(super) const TOKEN_FILE: &str = "operator-token";
const VARIABLE: &str = "FAIRWEAVE_TOKEN";
const SERVER: &str = "http://127.0.0.1:8088";
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
/// The pause before a call that failed is made again.
pub(super) const RETRY: Duration = Duration::from_millis(250);
/// Far more than any token.
const TOKEN_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub(super) struct RemoteOptions {
    /// The running service [default: $FAIRWEAVE_SERVER, then http://127.0.0.1:8088]
    #[arg(long, value_name = "URL", global = true)]
    server: Option<String>,
    /// Read the token here [default: $FAIRWEAVE_TOKEN, then fairweave-data/operator-token]
    #[arg(long, value_name = "FILE", global = true)]
    token_file: Option<PathBuf>,
    /// The PEM certificates to trust for https
    #[arg(long, value_name = "FILE", global = true)]
    #[arg(default_value = AUTHORITIES)]
    ca: PathBuf,
}

/// A link to a service. Clones share its connections.
#[derive(Clone)]
pub(super) struct Remote(Arc<(Client, String)>);

impl Remote {
    #[cfg(target_os = "linux")]
    pub(super) fn secret(&self) -> &str {
        &self.0.1
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        line: (Method, &str),
        body: String,
        patience: Duration,
    ) -> Result<T, Problem> {
        self.0.0.send(&self.0.1, line, body, patience).await
    }

    pub(super) async fn download(&self, path: &str) -> Result<Bytes, Problem> {
        self.0.0.send_raw(&self.0.1, (Method::GET, path), "", 10 * TIMEOUT).await
    }

    /// Repeats a call for as long as `persistence`, while the service is away or busy.
    pub(super) async fn insist<T: DeserializeOwned>(
        &self,
        line: (Method, &str),
        body: &str,
        persistence: Duration,
    ) -> Result<T, Problem> {
        let (start, mut told) = (Instant::now(), false);
        loop {
            match self.call(line.clone(), body.into(), TIMEOUT).await {
                Err(problem) if problem.error.passes() && start.elapsed() < persistence => {
                    if start.elapsed() > 4 * RETRY && !std::mem::replace(&mut told, true) {
                        output::note(format!("fairweave: {}; trying again", problem.message));
                    }
                    tokio::time::sleep(RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        refusal(problem.message)
    }
}

/// Reads `7`, `app-7`, or an app's id in YARN's form.
pub(super) fn app_id(text: &str) -> Result<u64, Failure> {
    let id = text.rsplit(['-', '_']).next().and_then(|number| number.parse().ok());
    id.ok_or_else(|| refusal(format!("{text:?} is not an app's id; see `fairweave status`")))
}

impl RemoteOptions {
    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.call(Method::GET, path, String::new())
    }

    pub(super) fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<T, Failure> {
        let remote = self.connect()?;
        block_on(async { Ok(remote.call((method, path), body, TIMEOUT).await?) })
    }

    pub(super) fn connect(&self) -> Result<Remote, Failure> {
        let named = env::var_os("FAIRWEAVE_SERVER").map(|url| url.to_string_lossy().into());
        let url = self.server.clone().or(named).unwrap_or(SERVER.into());
        let client = Client::new(&url, &self.ca).map_err(refusal)?;
        let secret = self.secret(&client)?;
        Ok(Remote(Arc::new((client, secret))))
    }

    /// Where the token is read, unless it is in the environment.
    pub(super) fn token_file(&self) -> Option<PathBuf> {
        let operators =
            || env::var_os(VARIABLE).is_none().then(|| Path::new(DATA).join(TOKEN_FILE));
        self.token_file.clone().or_else(operators)
    }

    fn secret(&self, client: &Client) -> Result<String, Failure> {
        let fix = "give --token-file, or set FAIRWEAVE_TOKEN";
        let Some(path) = self.token_file() else {
            let secret = env::var_os(VARIABLE).unwrap_or_default();
            return token(secret.as_encoded_bytes()).ok_or_else(|| no_token(VARIABLE));
        };
        // This machine's token must not go to another.
        if self.token_file.is_none() && !client.is_local() {
            return Err(Diagnostic::error(None, "a token is needed").with_fix(fix).into());
        }
        let mut bytes = Vec::new();
        let mut fill = |from: &mut dyn Read| from.take(TOKEN_BYTES + 1).read_to_end(&mut bytes);
        // A pipe that another account has made cannot be opened again.
        let read = match path == Path::new("/dev/stdin") {
            true => fill(&mut std::io::stdin()),
            false => File::open(&path).and_then(|mut file| fill(&mut file)),
        };
        read.map_err(|error| {
            Diagnostic::error(None, format!("cannot read {}: {error}", path.display()))
                .with_fix(fix)
        })?;
        token(&bytes).ok_or_else(|| no_token(path.display()))
    }
}

fn no_token(place: impl Display) -> Failure {
    refusal(format!("{place} must hold one token and nothing else, in at most {TOKEN_BYTES} bytes"))
}

fn token(file: &[u8]) -> Option<String> {
    let source = Source::decode("", file);
    let secret = source.text.trim();
    let plain = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
    (plain && file.len() as u64 <= TOKEN_BYTES).then(|| secret.into())
}

pub(super) fn refusal(cause: impl ToString) -> Failure {
    Diagnostic::error(None, cause.to_string()).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_token_file_holds_one_token_however_it_is_saved(
            secret in "[!-~]{1,80}",
            blank in "[ \t\r\n]{0,3}",
        ) {
            let text = format!("{blank}{secret}{blank}");
            let marked = format!("\u{feff}{text}");
            let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for file in [text.into_bytes(), marked.into_bytes(), wide] {
                prop_assert_eq!(token(&file), Some(secret.clone()));
            }
            prop_assert_eq!(token(format!("{secret}\n{secret}").as_bytes()), None);
            prop_assert_eq!(token(blank.as_bytes()), None);
        }
    }
}
