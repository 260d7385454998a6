//! Where the state directory is when no flag names it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::sys::statfs::statfs;
use nix::unistd::{AccessFlags, eaccess, geteuid};

/// Where the packaged systemd unit keeps its state.
const PACKAGED: &str = "/var/lib/faro";

/// File systems that only one host can mount, by the numbers that `statfs` gives them.
const LOCAL_FILE_SYSTEMS: [u32; 9] = [
    0xef53,      // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
    0x794c_7630, // overlayfs
];

pub fn from_systemd() -> Option<PathBuf> {
    env::split_paths(&env::var_os("STATE_DIRECTORY")?).find(|path| path.is_absolute())
}

pub fn in_home(port: u16) -> Option<PathBuf> {
    let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base =
        xdg.or_else(|| Some(env::home_dir().filter(|h| h.is_dir())?.join(".local/state")))?;
    Some(base.join(format!("faro/{port}")))
}

/// Hosts that share a home would overwrite each other's store, and no lock would keep them apart.
/// `path` need not exist yet.
pub fn is_local(path: &Path) -> bool {
    let found = path.ancestors().find_map(|dir| statfs(dir).ok());
    found.is_some_and(|found| LOCAL_FILE_SYSTEMS.contains(&(found.filesystem_type().0 as u32)))
}

/// For a home that may be shared, and for service accounts, whose home often does not exist.
pub fn without_home(port: u16) -> PathBuf {
    format!("/var/tmp/faro-{}-{port}", geteuid()).into()
}

/// Where a faro on `port` that was given no `--state-dir` may have its state. systemd's
/// directories may as well hold a faro on another port.
pub fn usual_places(port: u16) -> Vec<PathBuf> {
    let own = Some(without_home(port)).filter(|path| check_own(path).is_ok());
    [from_systemd(), in_home(port), own, Some(PACKAGED.into())].into_iter().flatten().collect()
}

/// The directory that a start would take, without creating it. `None` if it is a temporary one.
pub fn planned(named: Option<PathBuf>, port: u16) -> Option<PathBuf> {
    let can_create = |path: &PathBuf| {
        let nearest = path.ancestors().find(|dir| dir.exists());
        nearest.is_some_and(|dir| dir == path || eaccess(dir, AccessFlags::W_OK).is_ok())
    };
    let home = || in_home(port).filter(|path| is_local(path) && can_create(path));
    named.or_else(|| (port != 0).then(|| home().unwrap_or_else(|| without_home(port))))
}

/// Anyone can make a directory under /var/tmp, and must not get to choose faro's state that way.
pub fn check_own(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() && metadata.uid() == geteuid().as_raw() {
        return Ok(());
    }
    Err(io::Error::other("it belongs to another user"))
}
