//! Reads certificates and keys. An error names the file and the cause, and quotes nothing of it.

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
    match parse(&source.text) {
        Ok(found) if found.is_empty() => Err(format!("{} holds no {what} in PEM", source.name)),
        found => found.map_err(|why| format!("{} is not valid PEM: {why}", source.name)),
    }
}

fn parse<T: PemObject>(text: &str) -> Result<Vec<T>, &'static str> {
    // Pasted from a manifest it is often indented, and `cat` joins files that lack a last line end.
    let lines: Vec<_> = text.split(['\n', '\r']).map(str::trim).collect();
    let text = lines.join("\n").replace("----------BEGIN", "-----\n-----BEGIN") + "\n";
    // The parser's own messages hold the bad line, which may be a whole key.
    T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|error| match error {
        Error::Base64Decode(_) => "a section is not Base64",
        _ => "each section needs a -----BEGIN line and an -----END line of its own",
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #[test]
        fn every_section_is_read_however_it_is_laid_out(
            lengths in proptest::collection::vec(1..9_usize, 1..4),
            end in select(&["\n", "\r\n", "\r", " \n\t", "\n\n    "]),
            between in select(&["", "\n", "\nsubject=CN = a\n"]),
        ) {
            let section = |&lines: &usize| {
                let body = format!("YWJj{end}").repeat(lines);
                format!("-----BEGIN CERTIFICATE-----{end}{body}-----END CERTIFICATE-----")
            };
            let text = lengths.iter().map(section).collect::<Vec<_>>().join(between);
            let wanted = lengths.iter().map(|&lines| CertificateDer::from(b"abc".repeat(lines)));
            prop_assert_eq!(parse(&text), Ok(wanted.collect::<Vec<_>>()));
        }
    }

    #[test]
    fn a_refusal_shows_nothing_of_a_key() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (text, cause) in [
            ("-----BEGIN PRIVATE KEY----- YWJj -----END PRIVATE KEY-----", "of its own"),
            ("-----BEGIN PRIVATE KEY-----YWJj\n-----END PRIVATE KEY-----", "of its own"),
            ("-----BEGIN PRIVATE KEY-----\nYW*j\n-----END PRIVATE KEY-----", "not Base64"),
        ] {
            std::fs::write(&file, text).unwrap();
            let why = key(file.path()).unwrap_err();
            assert!(why.ends_with(cause) && !why.contains('['), "{why}");
        }
    }
}
