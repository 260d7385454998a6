//! The state directory: where it is, its lock, and the control socket in it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use nix::unistd::{AccessFlags, eaccess, geteuid};
use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::ServiceError;
use super::settings::Settings;
use crate::limits::service::LOCK_DEADLINE;

pub const CONTROL_SOCKET: &str = "control.sock";

/// Where the packaged systemd unit keeps its state.
const PACKAGED: &str = "/var/lib/faro";

pub struct StateDir {
    pub path: PathBuf,
    _temporary: Option<TempDir>,
}

fn from_systemd() -> Option<PathBuf> {
    env::split_paths(&env::var_os("STATE_DIRECTORY")?).find(|path| path.is_absolute())
}

fn in_home(port: u16) -> Option<PathBuf> {
    let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base =
        xdg.or_else(|| Some(env::home_dir().filter(|h| h.is_dir())?.join(".local/state")))?;
    Some(base.join(format!("faro/{port}")))
}

/// For service accounts, whose home often does not exist.
fn without_home(port: u16) -> PathBuf {
    format!("/var/tmp/faro-{}-{port}", geteuid()).into()
}

/// Where a faro on `port` that was given no `--state-dir` may have its state. systemd's
/// directories may as well hold a faro on another port.
pub fn usual_places(port: u16) -> Vec<PathBuf> {
    let own = Some(without_home(port)).filter(|path| check_own(path).is_ok());
    [from_systemd(), in_home(port), own, Some(PACKAGED.into())].into_iter().flatten().collect()
}

/// The directory that the flags or systemd name.
fn named(Settings { options, .. }: &Settings) -> Option<PathBuf> {
    options.state_dir.clone().or_else(|| from_systemd().filter(|_| options.is_daemon))
}

/// The directory that [`StateDir::prepare`] would take, without creating it. `None` if temporary.
pub fn planned(settings: &Settings) -> Option<PathBuf> {
    let can_create = |path: &PathBuf| {
        let nearest = path.ancestors().find(|dir| dir.exists());
        nearest.is_some_and(|dir| dir == path || eaccess(dir, AccessFlags::W_OK).is_ok())
    };
    let port = settings.port;
    let usual = || in_home(port).filter(can_create).unwrap_or_else(|| without_home(port));
    named(settings).or_else(|| (port != 0).then(usual))
}

fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Anyone can make a directory under /var/tmp, and must not get to choose faro's state that way.
fn check_own(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() && metadata.uid() == geteuid().as_raw() {
        return Ok(());
    }
    Err(io::Error::other("it belongs to another user"))
}

impl StateDir {
    pub fn prepare(settings: &Settings) -> Result<Self, ServiceError> {
        let port = &settings.port;
        let (path, created) = if let Some(path) = named(settings) {
            // SQLite would take a relative name that starts with "file:" for a URI.
            let path = std::path::absolute(&path).unwrap_or(path);
            (path.clone(), create(&path))
        } else if *port == 0 {
            // No later faro could have the same port, so there is nobody to keep the state for.
            let mut private = tempfile::Builder::new();
            let dir =
                private.prefix("faro-").permissions(Permissions::from_mode(0o700)).tempdir()?;
            return Ok(Self { path: dir.path().into(), _temporary: Some(dir) });
        } else if let Some(path) = in_home(*port).filter(|path| create(path).is_ok()) {
            (path, Ok(()))
        } else {
            let path = without_home(*port);
            (path.clone(), create(&path).and_then(|()| check_own(&path)))
        };
        let dir = Self { path, _temporary: None };
        let metadata = created.and_then(|()| dir.path.metadata()).map_err(|e| dir.error(e))?;
        if metadata.mode() & 0o002 != 0 {
            warn!(path = ?dir.path, "any user can replace the files in the state directory");
        }
        Ok(dir)
    }

    fn error(&self, error: io::Error) -> ServiceError {
        ServiceError::StateDir { path: self.path.clone(), error }
    }

    /// Locks the directory itself, which works on a full disk too. The lock lasts as long as any
    /// copy of the descriptor, so a successor can be handed it.
    pub async fn lock(&self) -> Result<OwnedFd, ServiceError> {
        let dir = File::open(&self.path).map_err(|error| self.error(error))?;
        let deadline = Instant::now() + LOCK_DEADLINE;
        loop {
            match dir.try_lock() {
                Ok(()) => return Ok(dir.into()),
                Err(TryLockError::Error(error)) => return Err(self.error(error)),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                    return Err(ServiceError::Locked(self.path.clone()));
                }
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// The caller holds the lock, so a socket that is there is stale. A full disk gives none.
    pub fn bind_control(&self) -> Result<Option<UnixListener>, ServiceError> {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let _ = fs::remove_file(self.path.join(CONTROL_SOCKET));
        match short_socket_path(&self.path).and_then(|(path, _dir)| UnixListener::bind(path)) {
            Ok(listener) => Ok(Some(listener)),
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => {
                warn!(%error, "serving without a control socket");
                Ok(None)
            }
            Err(error) => Err(self.error(error)),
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
