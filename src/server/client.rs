//! Calls to a running service, one connection each.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::{Method, Request, Uri};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::listener::cryptography;
use super::wire::{Fault, Problem};

/// The longest call: a wait for news, and as long again.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Bytes in a reply: the largest page of apps.
const REPLY_BYTES: usize = 1 << 30;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Where a service is.
pub(crate) struct Client {
    url: Uri,
    tls: Option<TlsConnector>,
}

impl Client {
    /// `authorities` is a PEM file of the certificates to trust. It is read only for `https`.
    pub(crate) fn new(url: &str, authorities: &Path) -> Result<Self, String> {
        let unusable = || format!("{url} is not a URL such as http://127.0.0.1:8088");
        let parsed = url.parse::<Uri>().ok().filter(|own| own.host().is_some());
        let mut client = Self { url: parsed.ok_or_else(unusable)?, tls: None };
        match client.url.scheme_str() {
            Some("https") => {
                client.tls = Some(connector(authorities).map_err(|why| why.to_string())?);
            }
            Some("http") if client.is_local() => {}
            Some("http") => {
                return Err(format!("{url} would get the token in the clear; use https"));
            }
            _ => return Err(unusable()),
        }
        Ok(client)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.host() == "localhost" || self.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    fn host(&self) -> &str {
        self.url.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// A reply with no body reads as `null`. `path` has its names [escaped](escape).
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        secret: &str,
        (method, path): (Method, &str),
        body: Option<&(impl Serialize + Sync)>,
    ) -> Result<T, Problem> {
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(format!("{}{path}", self.url.path().trim_end_matches('/')))
                .header(HOST, self.url.authority().map_or("", |own| own.as_str()))
                .header(AUTHORIZATION, format!("Bearer {secret}"))
                .header(CONTENT_TYPE, "application/json")
                .body(body.map(serde_json::to_vec).transpose()?.unwrap_or_default().into())?;
            let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
            let stream = TcpStream::connect((self.host(), port)).await?;
            let Some(tls) = &self.tls else { return send(stream, request).await };
            send(tls.connect(ServerName::try_from(self.host())?.to_owned(), stream).await?, request)
                .await
        };
        let outcome = tokio::time::timeout(TIMEOUT, exchange).await;
        outcome.unwrap_or_else(|late| Err(late.into())).unwrap_or_else(|error: Failure| {
            Err(Fault::Unavailable.because(format!("no answer from {}: {error}", self.url)))
        })
    }
}

async fn send<T: DeserializeOwned>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Body>,
) -> Result<Result<T, Problem>, Failure> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let bytes = to_bytes(Body::new(body), REPLY_BYTES).await?;
    if head.status.is_success() {
        return Ok(Ok(serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })?));
    }
    Ok(Err(serde_json::from_slice(&bytes).map_err(|_| format!("it says {}", head.status))?))
}

fn connector(authorities: &Path) -> Result<TlsConnector, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(crate::config::pem::certificates(authorities)?);
    let config = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// A name as one step of a path, or one value of a query.
pub(crate) fn escape(name: &str) -> String {
    let shown = |byte: u8| match byte {
        byte if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        byte => format!("%{byte:02X}"),
    };
    name.bytes().map(shown).collect()
}
