//! Calls to a running service, over connections that are kept for the next call.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::{Method, Request, Uri};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::listener::cryptography;
use super::wire::{Fault, Problem};

/// The certificates to trust unless others are named.
pub(crate) const AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The header with the number of the sub-cluster that a call is for.
pub(super) const MEANT_FOR: &str = "fairweave-sub-cluster";
/// How long a connection is kept idle: well short of the service's own patience.
const IDLE: Duration = Duration::from_secs(15);
/// Bytes in a reply: the largest page of apps.
const REPLY_BYTES: usize = 1 << 30;
/// What to do about the failures whose own words do not say.
const HINTS: [(&str, &str); 4] = [
    ("InvalidContentType", "; it may serve http, not https"),
    ("invalid HTTP version", "; it may serve https, not http"),
    ("UnknownIssuer", "; name its certificate, or its authority's, as one to trust"),
    ("CaUsedAsEndEntity", "; make its certificate with basicConstraints=CA:FALSE"),
];

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Where a service is.
pub(crate) struct Client {
    url: Uri,
    tls: Option<TlsConnector>,
    sub_cluster: Option<u32>,
    /// With the time of their last use, the latest last.
    idle: Mutex<Vec<(Instant, SendRequest<Body>)>>,
}

impl Client {
    /// `authorities` is a PEM file of the certificates to trust. It is read only for `https`.
    pub(crate) fn new(url: &str, authorities: &Path) -> Result<Self, String> {
        let unusable = || format!("{url:?} is not a URL such as http://127.0.0.1:8088");
        let parsed = url.parse::<Uri>().ok().filter(|url| url.host().is_some());
        let url = parsed.filter(|_| !url.contains(['@', '?', '#'])).ok_or_else(unusable)?;
        let mut client = Self { url, tls: None, sub_cluster: None, idle: Mutex::default() };
        match client.url.scheme_str() {
            Some("https") => {
                client.tls = Some(connector(authorities).map_err(|why| why.to_string())?);
            }
            Some("http") if client.is_local() => {}
            Some("http") => {
                return Err(format!("{} would get the token in the clear; use https", client.url));
            }
            _ => return Err(unusable()),
        }
        Ok(client)
    }

    /// Any other member of a federation refuses its calls.
    pub(super) fn of(self, sub_cluster: u32) -> Self {
        Self { sub_cluster: Some(sub_cluster), ..self }
    }

    /// Whether it is an address to listen on, but not one to call.
    pub(super) fn is_wildcard(&self) -> bool {
        let any_host =
            self.host().parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_unspecified());
        any_host || self.url.port_u16() == Some(0)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.host() == "localhost" || self.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    fn host(&self) -> &str {
        self.url.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// A reply with no body reads as `null`. `path` has its names [escaped](escape). A call that is
    /// dropped or runs out of `patience` closes its connection.
    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        secret: &str,
        (method, path): (Method, &str),
        body: impl Into<Body>,
        patience: Duration,
    ) -> Result<T, Problem> {
        let exchange = async {
            let mut request = Request::builder()
                .method(method)
                .uri(format!("{}{path}", self.url.path().trim_end_matches('/')))
                .header(HOST, self.url.authority().map_or("", |authority| authority.as_str()))
                .header(AUTHORIZATION, format!("Bearer {secret}"))
                .header(CONTENT_TYPE, "application/json");
            if let Some(number) = self.sub_cluster {
                request = request.header(MEANT_FOR, number);
            }
            let (request, mut connection) = (request.body(body.into())?, self.connection().await?);
            let (head, body) = connection.send_request(request).await?.into_parts();
            let bytes = to_bytes(Body::new(body), REPLY_BYTES).await?;
            if !head.status.is_success() {
                let problem = serde_json::from_slice(&bytes);
                return Ok(Err(problem.map_err(|_| format!("it says {}", head.status))?));
            }
            self.idle.lock().push((Instant::now(), connection));
            Ok(Ok(serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })?))
        };
        self.within(patience, exchange).await
    }

    /// Leaves a connection open for the next call.
    pub(super) async fn reach(&self, patience: Duration) -> Result<(), Problem> {
        let opening = async {
            let connection = self.connection().await?;
            self.idle.lock().push((Instant::now(), connection));
            Ok(Ok(()))
        };
        self.within(patience, opening).await
    }

    async fn within<T>(
        &self,
        patience: Duration,
        exchange: impl Future<Output = Result<Result<T, Problem>, Failure>>,
    ) -> Result<T, Problem> {
        let outcome = tokio::time::timeout(patience, exchange).await;
        outcome.unwrap_or_else(|late| Err(late.into())).unwrap_or_else(|error: Failure| {
            let cause = error.to_string();
            let hint =
                HINTS.iter().find(|(sign, _)| cause.contains(sign)).map_or("", |hint| hint.1);
            Err(Fault::Unavailable.because(format!("no answer from {}: {cause}{hint}", self.url)))
        })
    }

    async fn connection(&self) -> Result<SendRequest<Body>, Failure> {
        while let Some(mut kept) = self.take_idle() {
            if kept.ready().await.is_ok() {
                return Ok(kept);
            }
        }
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let stream = TcpStream::connect((self.host(), port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return open(stream).await };
        let name = ServerName::try_from(self.host())?.to_owned();
        open(tls.connect(name, stream).await?).await
    }

    fn take_idle(&self) -> Option<SendRequest<Body>> {
        let mut idle = self.idle.lock();
        let stale = idle.partition_point(|(used, _)| used.elapsed() > IDLE);
        idle.drain(..stale);
        idle.pop().map(|(_, connection)| connection)
    }
}

async fn open(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Body>, Failure> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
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
