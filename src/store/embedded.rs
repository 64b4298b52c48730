//! A store in a folder that is its owner's alone.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::{Change, Store, StoreError, Visit};

const ROWS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("rows");
const DATABASE: &str = "store.redb";
/// Held while the store is open. It has text once the database exists, so its loss is noticed.
const LOCK: &str = "lock";
/// Rows are read once, at the start, so the cache serves only the inner pages.
const CACHE_BYTES: usize = 16 << 20;

/// A [`Store`] in a folder, which one process at a time can open.
#[derive(Debug)]
pub struct Embedded {
    database: Database,
    path: PathBuf,
    _lock: Lock,
}

/// Closing the file would not do: a child process that is being started shares it.
#[derive(Debug)]
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Embedded {
    /// Opens the store in `folder`, and verifies every page. The first time, it makes both.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, StoreError> {
        let folder = folder.as_ref();
        let failed =
            |error| StoreError::Unavailable(format!("cannot use {}: {error}", folder.display()));
        claim_folder(folder).map_err(failed)?;
        let lock = private_file().open(folder.join(LOCK)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(folder.display().to_string()),
            TryLockError::Error(error) => failed(error),
        })?;
        let (mut lock, path) = (Lock(lock), folder.join(DATABASE));
        let marked = lock.0.metadata().map_err(failed)?.len() > 0;
        if !path.try_exists().map_err(failed)? {
            if marked {
                return Err(StoreError::Damaged(format!("{} is missing", path.display())));
            }
            create(folder, &path).map_err(|error| describe(&path, error))?;
        }
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        let database = catch_unwind(AssertUnwindSafe(|| builder.open(&path)))
            .map_err(|_| StoreError::Damaged(format!("{} cannot be read", path.display())))?
            .map_err(|error| describe(&path, error.into()))?;
        if !marked {
            writeln!(lock.0, "{DATABASE} exists")
                .and_then(|()| lock.0.sync_all())
                .map_err(failed)?;
        }
        Ok(Self { database, path, _lock: lock })
    }

    #[cfg(feature = "cli")]
    pub(crate) fn is_in(folder: &Path) -> bool {
        folder.join(DATABASE).exists()
    }

    fn scan(&self, visit: &mut Visit<'_>) -> Result<Result<(), StoreError>, redb::Error> {
        let table = self.database.begin_read()?.open_table(ROWS)?;
        for row in table.iter()? {
            let (key, value) = row?;
            if let Err(error) = visit(key.value(), value.value()) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }
}

impl Store for Embedded {
    fn read(&mut self, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        self.scan(visit).map_err(|error| describe(&self.path, error))?
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        commit(&self.database, changes).map_err(|error| describe(&self.path, error))
    }
}

fn commit(database: &Database, changes: &[Change]) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    // In one phase, damage to the last commit would pass for a crash, and be rolled back unseen.
    transaction.set_two_phase_commit(true);
    let mut table = transaction.open_table(ROWS)?;
    for change in changes {
        match change {
            Change::Put { key, value } => drop(table.insert(&key[..], &value[..])?),
            Change::Remove { from, until } => {
                table.retain_in(&from[..]..&until[..], |_, _| false)?
            }
        }
    }
    drop(table);
    Ok(transaction.commit()?)
}

/// The database appears whole or not at all, so an empty or short file is always damage.
fn create(folder: &Path, path: &Path) -> Result<(), redb::Error> {
    let draft = path.with_extension("new");
    private_file().truncate(true).open(&draft)?;
    commit(&Database::create(&draft)?, &[])?;
    fs::rename(draft, path)?;
    sync_folder(folder)?;
    // The folder may be new too. Its parent need not be readable.
    let parent = folder.join("..");
    if File::open(&parent).is_ok() {
        sync_folder(&parent)?;
    }
    Ok(())
}

fn describe(path: &Path, error: redb::Error) -> StoreError {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    let text = format!("{}: {error}", path.display());
    match error {
        redb::Error::DatabaseAlreadyOpen => StoreError::InUse(path.display().to_string()),
        redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
            StoreError::Unavailable(text)
        }
        redb::Error::PreviousIo => StoreError::Unavailable(text),
        _ => StoreError::Damaged(text),
    }
}

/// Opens for writing, and creates a file that only its owner can read.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Makes the names in a folder outlast a loss of power.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Makes a folder, and any that are missing above it, for its owner alone.
pub(crate) fn private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Makes the folder and closes it to others, unless it is open to them and in use for other things.
fn claim_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        if fs::metadata(folder)?.permissions().mode() & 0o077 != 0 {
            let ours = folder.join(DATABASE).exists() || fs::read_dir(folder)?.next().is_none();
            if !ours {
                let why = "it holds other files and is open to other users; name a new folder";
                return Err(io::Error::other(why));
            }
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        }
    }
    Ok(())
}
