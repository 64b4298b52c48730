//! Writing files, with errors that name them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use crate::config::Diagnostic;

pub(super) fn unwritable(path: &Path, cause: impl Display) -> Diagnostic {
    Diagnostic::error(None, format!("cannot write {}: {cause}", path.display()))
}

/// Writes a file that does not exist yet, and makes the folders above it.
pub(super) fn create(path: &Path, bytes: &[u8]) -> Result<(), Diagnostic> {
    let written = (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| File::create_new(path))
        .and_then(|mut file| file.write_all(bytes));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            unwritable(path, error).with_fix("remove it, or give another name")
        }
        _ => unwritable(path, error),
    })
}
