//! Reaches a running service, for the commands that ask one.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::Method;
use serde::de::DeserializeOwned;

use super::Failure;
use crate::config::{Diagnostic, Source};
use crate::server::client::{AUTHORITIES, Client};

/// The default data folder.
pub(super) const DATA: &str = "fairweave-data";
/// Where in a data folder the first token is written.
pub(super) const TOKEN_FILE: &str = "operator-token";
const SERVER: &str = "http://127.0.0.1:8088";
const TIMEOUT: Duration = Duration::from_secs(60);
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
        let named = env::var_os("FAIRWEAVE_SERVER").map(|url| url.to_string_lossy().into());
        let url = self.server.clone().or(named).unwrap_or(SERVER.into());
        let client = Client::new(&url, &self.ca).map_err(refusal)?;
        let secret = self.secret(&client)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let call = client.send(&secret, (method, path), body, TIMEOUT);
        runtime.map_err(refusal)?.block_on(call).map_err(|problem| refusal(problem.message))
    }

    fn secret(&self, client: &Client) -> Result<String, Failure> {
        let fix = "give --token-file, or set FAIRWEAVE_TOKEN";
        let path = match (&self.token_file, env::var_os("FAIRWEAVE_TOKEN")) {
            (Some(path), _) => path.clone(),
            (None, Some(secret)) => {
                return token(secret.as_encoded_bytes()).ok_or_else(|| no_token("FAIRWEAVE_TOKEN"));
            }
            // This machine's token must not go to another.
            _ if client.is_local() => Path::new(DATA).join(TOKEN_FILE),
            _ => return Err(Diagnostic::error(None, "a token is needed").with_fix(fix).into()),
        };
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(TOKEN_BYTES + 1).read_to_end(&mut bytes));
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
