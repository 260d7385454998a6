//! The state directory, its lock, and the control socket in it.

mod places;
mod repair;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

pub use self::places::{from_systemd, planned, usual_places};
pub use self::repair::{DirId, Repair};
use crate::limits::service::LOCK_DEADLINE;
use crate::state::{self, StoreError};

pub const CONTROL_SOCKET: &str = "control.sock";

pub struct StateDir {
    pub path: PathBuf,
    /// Whether any user could have made it.
    is_in_public_place: bool,
    /// The default of earlier releases, where that is not the default any more.
    former: Option<PathBuf>,
    _temporary: Option<TempDir>,
}

impl StateDir {
    /// The one that is `named`, or else the default for the port.
    pub fn prepare(named: Option<PathBuf>, port: u16) -> Result<Self, StoreError> {
        let in_temp = |error| StoreError::Dir { path: std::env::temp_dir(), error };
        let dir = Self::choose(named, port).map_err(in_temp)?;
        let metadata = dir.create().and_then(|()| dir.path.metadata()).map_err(|e| dir.error(e))?;
        if metadata.mode() & 0o002 != 0 {
            warn!(path = ?dir.path, "any user can replace the files in the state directory");
        }
        Ok(dir)
    }

    fn choose(named: Option<PathBuf>, port: u16) -> io::Result<Self> {
        let at = |path| Self { path, is_in_public_place: false, former: None, _temporary: None };
        if let Some(path) = named {
            // SQLite would take a relative name that starts with "file:" for a URI.
            return Ok(at(std::path::absolute(&path).unwrap_or(path)));
        }
        if port == 0 {
            // No later faro could have the same port, so there is nobody to keep the state for.
            let mut private = tempfile::Builder::new();
            let dir =
                private.prefix("faro-").permissions(Permissions::from_mode(0o700)).tempdir()?;
            let path = dir.path().into();
            return Ok(Self { _temporary: Some(dir), ..at(path) });
        }
        let home = places::in_home(port);
        let former = home.clone().filter(|path| !places::is_local(path));
        match home.map(at) {
            Some(dir) if former.is_none() && dir.create().is_ok() => Ok(dir),
            // A socket answers only on the host that made it, so that faro is this host's.
            Some(dir) if former.is_some() && dir.is_in_use() => {
                warn!(path = ?dir.path, "other hosts may share the state directory; a restart moves it");
                Ok(dir)
            }
            _ => {
                let path = places::without_home(port);
                Ok(Self { is_in_public_place: true, former, ..at(path) })
            }
        }
    }

    fn is_in_use(&self) -> bool {
        let connect = |(path, _dir)| std::os::unix::net::UnixStream::connect(path);
        short_socket_path(&self.path).and_then(connect).is_ok()
    }

    fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        if self.is_in_public_place { places::check_own(&self.path) } else { Ok(()) }
    }

    /// Copies the store that an earlier release kept in a shared home. The caller holds the lock.
    pub fn import_former_store(&self) {
        let Some(from) = &self.former else { return };
        match state::import(from, &self.path) {
            Ok(true) => {
                info!(?from, "copied the state store, since other hosts may share its place")
            }
            Ok(false) => {}
            Err(error) => warn!(?from, %error, "cannot copy the state store; starting without it"),
        }
    }

    fn error(&self, error: io::Error) -> StoreError {
        StoreError::Dir { path: self.path.clone(), error }
    }

    /// Locks the directory itself, which works on a full disk too. The lock lasts as long as any
    /// copy of the descriptor, so a successor can be handed it.
    pub async fn lock(&self) -> Result<OwnedFd, StoreError> {
        let dir = File::open(&self.path).map_err(|error| self.error(error))?;
        let deadline = Instant::now() + LOCK_DEADLINE;
        loop {
            match dir.try_lock() {
                Ok(()) => return Ok(dir.into()),
                Err(TryLockError::Error(error)) => return Err(self.error(error)),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                    return Err(StoreError::Locked(self.path.clone()));
                }
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// A disk that is full or read-only gives none.
    pub fn bind_control(&self) -> Result<Option<UnixListener>, StoreError> {
        use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        match self.replace_control() {
            Ok(listener) => Ok(Some(listener)),
            Err(error)
                if matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem) =>
            {
                warn!(%error, "serving without a control socket until the state disk takes one");
                Ok(None)
            }
            Err(error) => Err(self.error(error)),
        }
    }

    /// The caller holds the lock, so a socket that is there is stale.
    fn replace_control(&self) -> io::Result<UnixListener> {
        match fs::remove_file(self.path.join(CONTROL_SOCKET)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => short_socket_path(&self.path).and_then(|(path, _dir)| UnixListener::bind(path)),
        }
    }

    /// Lets other users reach the control socket, or not. The socket itself checks who they are.
    pub fn share_control(&self, shared: bool) {
        let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        let socket_mode = if shared { 0o666 } else { 0o600 };
        let changed = set_mode(&self.path.join(CONTROL_SOCKET), socket_mode).and_then(|()| {
            let mode = self.path.metadata()?.mode();
            if shared && mode & 0o011 != 0o011 {
                set_mode(&self.path, mode | 0o011)
            } else {
                Ok(())
            }
        });
        if let Err(error) = changed {
            warn!(%error, "cannot set the control socket's permissions");
        }
    }
}

pub async fn connect_control(dir: &Path) -> io::Result<UnixStream> {
    let (path, _dir) = short_socket_path(dir)?;
    UnixStream::connect(path).await
}

/// A socket's address holds only 107 bytes, so a longer path goes through an open directory.
fn short_socket_path(dir: &Path) -> io::Result<(PathBuf, Option<File>)> {
    let path = dir.join(CONTROL_SOCKET);
    if SocketAddr::from_pathname(&path).is_ok() {
        return Ok((path, None));
    }
    let dir = File::options().read(true).custom_flags(libc::O_PATH).open(dir)?;
    Ok((format!("/proc/self/fd/{}/{CONTROL_SOCKET}", dir.as_raw_fd()).into(), Some(dir)))
}
