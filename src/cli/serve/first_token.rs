//! The operator's first token, in a file of the data folder.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::Path;

use super::plainly;
use crate::cli::remote::{TOKEN_FILE, refusal};
use crate::cli::{Failure, output};
use crate::server::Service;
use crate::server::local::new_secret;
use crate::store::private_file;

/// The file is written first, so no crash leaves a token that nobody has. Unless the old token is
/// being `replaced`, a file that is there is another store's, and is kept under another name.
pub(super) async fn issue(service: &Service, folder: &Path, replaced: bool) -> Result<(), Failure> {
    let (secret, path) = (new_secret()?, folder.join(TOKEN_FILE));
    write(folder, &secret, replaced)
        .map_err(|error| refusal(format!("cannot write {}: {error}", path.display())))?;
    service.admit_operator("operator", &secret).await.map_err(plainly)?;
    tracing::info!("the operator's token is in {}", shown(&path));
    Ok(())
}

fn write(folder: &Path, secret: &str, replaced: bool) -> io::Result<()> {
    let (mut builder, path) = (DirBuilder::new(), folder.join(TOKEN_FILE));
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    if !replaced && path.exists() {
        let mut names = (1u64..).map(|number| path.with_extension(number.to_string()));
        let kept = names.find(|name| !name.exists()).unwrap_or_default();
        fs::rename(&path, &kept)?;
        tracing::warn!("an earlier token is now in {}", shown(&kept));
    }
    let mut file = private_file().truncate(true).open(path)?;
    writeln!(file, "{secret}")?;
    file.sync_all()
}

fn shown(path: &Path) -> String {
    output::harmless(&path.to_string_lossy()).to_string()
}
