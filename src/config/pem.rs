//! Reads certificates and keys. An error names the file and the cause.

use std::path::Path;

use tokio_rustls::rustls::pki_types::pem::{Error, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::read_source;

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    read(path, "certificate")
}

pub(crate) fn key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    Ok(read(path, "unencrypted private key")?.swap_remove(0))
}

/// At least one.
fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, String> {
    let source = read_source(path).map_err(|problem| problem.message)?;
    // Pasted from a manifest or a mail, it is often indented.
    let lines: Vec<_> = source.text.split(['\n', '\r']).map(str::trim).collect();
    let text = lines.join("\n") + "\n";
    let found: Result<Vec<_>, Error> = T::pem_slice_iter(text.as_bytes()).collect();
    match found {
        Ok(found) if found.is_empty() => Err(format!("{} holds no {what} in PEM", source.name)),
        found => found.map_err(|why| format!("{} is not valid PEM: {why}", source.name)),
    }
}
