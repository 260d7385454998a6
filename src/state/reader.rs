//! Reads a store without changing it, as far as it can be read.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row};

use super::StoreError;
use super::commit_count::CommitCount;
use super::database::{FORMAT, decode_row, side_file};
use super::record::Change;

/// What is wrong with a store.
pub type Damage = Option<String>;

/// Gives every intact record to `visit`. A store that was never written is empty.
pub fn read(path: &Path, visit: &mut dyn FnMut(Change)) -> Result<Damage, StoreError> {
    let unreadable = |cause: String| StoreError::Unreadable { path: path.into(), cause };
    // Before the store, which another process may be adding to.
    let commits = path.parent().map(CommitCount::read).unwrap_or_default();
    if !path.try_exists().map_err(|error| unreadable(error.to_string()))? {
        return Ok(commits.is_ahead_of(CommitCount::default()).then(|| "it is missing".into()));
    }
    let (connection, format) = match open(path) {
        Ok(opened) => opened,
        Err(error) if is_access(&error) => return Err(unreadable(error.to_string())),
        Err(error) => return Ok(Some(error.to_string())),
    };
    if format > FORMAT {
        return Err(StoreError::NewerFormat { path: path.into(), format });
    }
    let mut scan = Scan { connection: &connection, visit, damage: None };
    let tables = connection.query_one("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0));
    // Nothing at all is what a crash during the very first start leaves.
    if (format, tables) != (0, Ok(0)) {
        scan.all();
    }
    if format == 0 && scan.is_readable(i64::MIN) {
        scan.damage.get_or_insert_with(|| "it has no format version".into());
    }
    let stored = connection.pragma_query_value(None, CommitCount::PRAGMA, |row| row.get(0));
    if commits.is_ahead_of(CommitCount(stored.unwrap_or_default())) {
        scan.damage.get_or_insert_with(|| "its last changes are missing".into());
    }
    Ok(scan.damage)
}

/// Fails only for a store that a later release wrote.
pub fn check_format(path: &Path) -> Result<(), StoreError> {
    match open(path) {
        Ok((_, format)) if format > FORMAT => {
            Err(StoreError::NewerFormat { path: path.into(), format })
        }
        _ => Ok(()),
    }
}

/// Also returns the format.
fn open(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    if access(path, AccessFlags::W_OK) == Err(Errno::EROFS) {
        return prepare(Connection::open(read_only_uri(path)), "EXCLUSIVE");
    }
    let writable = || Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
    // Sharing the store takes an index file, for which a full disk has no room.
    prepare(writable(), "NORMAL").or_else(|_| prepare(writable(), "EXCLUSIVE"))
}

/// On a read-only disk SQLite can neither lock nor create a log. Nobody writes, so it need not.
fn read_only_uri(path: &Path) -> String {
    let mut uri = String::from("file:");
    path.as_os_str().as_bytes().iter().for_each(|byte| _ = write!(uri, "%{byte:02x}"));
    let has_log = side_file(path, "-wal").exists();
    uri + if has_log { "?mode=ro&vfs=unix-none" } else { "?mode=ro&immutable=1" }
}

fn prepare(
    connection: rusqlite::Result<Connection>,
    locking_mode: &str,
) -> rusqlite::Result<(Connection, u32)> {
    let connection = connection?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // This makes SQLite read a file that is shorter than its header says.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_WRITABLE_SCHEMA, true)?;
    connection.pragma_update(None, "locking_mode", locking_mode)?;
    connection.pragma_update(None, "cell_size_check", true)?;
    let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok((connection, format))
}

/// Whether the file may well be intact, so that setting it aside would lose records for nothing.
fn is_access(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    matches!(
        error.sqlite_error_code(),
        Some(CannotOpen | PermissionDenied | ReadOnly | DatabaseBusy | DiskFull | OutOfMemory)
    )
}

struct Scan<'a> {
    connection: &'a Connection,
    visit: &'a mut dyn FnMut(Change),
    damage: Damage,
}

const UPWARD: &str = "SELECT rowid, app, kind, key, value, crc FROM records
    WHERE rowid BETWEEN ? AND ? ORDER BY rowid";
const DOWNWARD: &str = "SELECT rowid, app, kind, key, value, crc FROM records
    WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC";

impl Scan<'_> {
    /// A scan stops at a damaged page. Leap past it, read back to its far edge, and go on.
    fn all(&mut self) {
        let mut from = 0;
        while let Err(last_read) = self.range(UPWARD, from, i64::MAX) {
            let stuck = last_read.map_or(from, |id| id.saturating_add(1).max(from));
            let mut leaps = (0..63).map_while(|power| stuck.checked_add(1 << power));
            let Some(beyond) = leaps.find(|id| self.is_readable(*id)) else { return };
            let _ = self.range(DOWNWARD, stuck, beyond - 1);
            from = beyond;
        }
    }

    /// Whether a scan can start at `id`.
    fn is_readable(&self, id: i64) -> bool {
        let statement = self.connection.prepare(UPWARD);
        statement.and_then(|mut statement| statement.exists([id, i64::MAX])).is_ok()
    }

    /// Fails with the id of the last row that it could read.
    fn range(&mut self, sql: &str, low: i64, high: i64) -> Result<(), Option<i64>> {
        let mut last_read = None;
        let connection = self.connection;
        let scanned = connection.prepare(sql).and_then(|mut statement| {
            let mut rows = statement.query([low, high])?;
            while let Some(row) = rows.next()? {
                last_read = Some(row.get(0)?);
                match record(row) {
                    Some(record) => (self.visit)(record),
                    None => self.damage = Some("a record fails its checksum".into()),
                }
            }
            Ok(())
        });
        scanned.map_err(|error| {
            self.damage = Some(error.to_string());
            last_read
        })
    }
}

fn record(row: &Row) -> Option<Change> {
    let text = |column: usize| row.get_ref(column).ok()?.as_str().ok();
    decode_row([text(1)?, text(2)?, text(3)?, text(4)?], row.get(5).ok()?)
}
