//! The SQLite file: its format, and writing to it. Only the holder of the lock may call this.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, params};

use super::record::{Change, RowId};
use super::{StoreError, reader};
use crate::limits::service::DAMAGED_STORES_MAX;

pub const FILE_NAME: &str = "state.db";

/// Entry `n` turns format `n` into format `n + 1`. Entries are only ever appended, and each one
/// ends the way back to earlier releases. The reader must go on reading every format.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE records (
        app TEXT NOT NULL,    -- 'app:' and the application's id, or 'node'
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,  -- JSON
        crc INTEGER NOT NULL, -- CRC-32C of the four columns above
        UNIQUE (app, kind, key)
    )"];

pub const FORMAT: u32 = MIGRATIONS.len() as u32;

const APP_PREFIX: &str = "app:";

/// The prefix keeps any id that a client may choose, the empty one too, apart from the node.
fn app_column(app: Option<&str>) -> String {
    app.map_or_else(|| "node".into(), |app| format!("{APP_PREFIX}{app}"))
}

/// SQLite checks the structure of its pages but not the bytes of a value.
fn checksum(columns: [&str; 4]) -> u32 {
    columns.iter().fold(0, |crc, column| crc32c::crc32c_append(crc, column.as_bytes()))
}

/// The record in a row, unless the row is damaged.
pub fn decode_row(columns: [&str; 4], crc: u32) -> Option<Change> {
    let [app, kind, key, value] = columns;
    (checksum(columns) == crc).then(|| {
        let app = app.strip_prefix(APP_PREFIX).map(Into::into);
        Change::Put { id: RowId { kind: kind.into(), app, key: key.into() }, value: value.into() }
    })
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Unreadable(#[from] StoreError),
}

impl WriteError {
    /// Whether the file is at fault, so that trying again cannot help.
    pub fn is_damage(&self) -> bool {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
        matches!(self, Self::Sqlite(error) if matches!(
            error.sqlite_error_code(),
            Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown) | None
        ))
    }
}

pub struct Database(Connection);

impl Database {
    /// Opens the store in `dir`, creating it or bringing it to the present format.
    pub fn open(dir: &Path) -> Result<Self, WriteError> {
        Self::open_file(&dir.join(FILE_NAME), MIGRATIONS)
    }

    fn open_file(path: &Path, migrations: &[&str]) -> Result<Self, WriteError> {
        // SQLite gives its side files the mode of this one.
        match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let mut connection = Connection::open(path)?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let Some(missing) = migrations.get(format as usize..) else {
            return Err(StoreError::NewerFormat { path: path.into(), format }.into());
        };
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        // A removed secret must not linger in a free page.
        connection.pragma_update(None, "secure_delete", true)?;
        if !missing.is_empty() {
            let transaction = connection.transaction()?;
            missing.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
            transaction.commit()?;
        }
        Ok(Self(connection))
    }

    /// Makes all of `changes` durable, or none.
    pub fn commit<'a>(
        &mut self,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> Result<(), WriteError> {
        let transaction = self.0.transaction()?;
        let mut put = transaction.prepare("REPLACE INTO records VALUES (?, ?, ?, ?, ?)")?;
        for change in changes {
            match change {
                Change::Put { id: RowId { kind, app, key }, value } => {
                    let app = app_column(app.as_deref());
                    put.execute(params![app, kind, key, value, checksum([&app, kind, key, value])])?
                }
                Change::Remove { id: RowId { kind, app, key } } => transaction.execute(
                    "DELETE FROM records WHERE app = ? AND kind = ? AND key = ?",
                    [&app_column(app.as_deref()), kind, key],
                )?,
                Change::RemoveApp { app } => transaction
                    .execute("DELETE FROM records WHERE app = ?", [app_column(Some(app))])?,
                Change::KeepInMemory { .. } => 0,
            };
        }
        drop(put);
        Ok(transaction.commit()?)
    }

    /// Replaces a damaged store with what can be read of it, and returns where the damaged file
    /// now is. The replacement is complete before it takes the name, so a crash loses no more.
    pub fn rebuild(dir: &Path) -> Result<PathBuf, WriteError> {
        let (path, new) = (dir.join(FILE_NAME), dir.join("state.new.db"));
        let mut records = Vec::new();
        reader::read(&path, &mut |record| records.push(record))?;
        remove_with_side_files(&new)?;
        let mut replacement = Self::open_file(&new, MIGRATIONS)?;
        // Without a log the file stands alone, and can be renamed.
        replacement.0.pragma_update(None, "journal_mode", "DELETE")?;
        replacement.commit(&records)?;
        drop(replacement);

        let aside = |n| dir.join(format!("state.damaged-{n}.db"));
        let free = (1..DAMAGED_STORES_MAX).map(aside).find(|path| !path.exists());
        let aside = free.unwrap_or_else(|| aside(DAMAGED_STORES_MAX));
        remove_with_side_files(&aside)?;
        unless_missing(fs::hard_link(&path, &aside).or_else(|_| fs::rename(&path, &aside)))?;
        unless_missing(fs::rename(side_file(&path, "-wal"), side_file(&aside, "-wal")))?;
        unless_missing(fs::remove_file(side_file(&path, "-shm")))?;
        fs::rename(&new, &path)?;
        File::open(dir)?.sync_all()?;
        Ok(aside)
    }
}

fn side_file(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn remove_with_side_files(path: &Path) -> io::Result<()> {
    ["", "-wal", "-shm", "-journal"]
        .iter()
        .try_for_each(|suffix| unless_missing(fs::remove_file(side_file(path, suffix))))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::super::FenceRecord;
    use super::*;

    #[test]
    fn a_migration_keeps_the_records_or_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE_NAME);
        let fence = Change::put(&FenceRecord { dir: "/d".into() });
        Database::open(dir.path()).unwrap().commit([&fence]).unwrap();
        let migrated = |step| Database::open_file(&path, &[MIGRATIONS, &[step]].concat());
        let number = |db: &Database, sql| db.0.query_one(sql, [], |row| row.get::<_, u32>(0));

        assert!(migrated("DELETE FROM records; no such statement").is_err());
        assert_eq!(number(&Database::open(dir.path()).unwrap(), "PRAGMA user_version"), Ok(FORMAT));

        let db = migrated("CREATE TABLE copy AS SELECT * FROM records").unwrap();
        assert_eq!(number(&db, "PRAGMA user_version"), Ok(FORMAT + 1));
        assert_eq!(number(&db, "SELECT count(*) FROM copy"), Ok(1));
    }
}
