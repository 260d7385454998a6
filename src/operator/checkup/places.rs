//! The ports and the state directory.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statfs::statfs;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, eaccess, geteuid};

use super::{Check, user_name};
use crate::node::ServiceError;
use crate::node::listen::{bind_admin, bind_shuffle};
use crate::node::settings::Settings;
use crate::operator::reports::NodeReport;
use crate::state::dir::planned;

/// The store of 10,000 executors takes a few MiB, and its log as much again.
const FREE_BYTES_WANTED: u64 = 64 << 20;

/// File systems that several hosts may mount, by the numbers that `statfs` gives them.
const NETWORK_FILE_SYSTEMS: [(u32, &str); 13] = [
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0xff53_4d42, "SMB"),
    (0x00c3_6400, "CephFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x5346_414f, "AFS"),
    (0x0102_1997, "9P"),
    // As GlusterFS, SSHFS and the mounts of object stores are.
    (0x6573_5546, "FUSE"),
];

pub fn running(state_dir: &Path, report: &NodeReport) -> Vec<Check> {
    let NodeReport { pid, version, shuffle_address, admin_address, .. } = report;
    let (user, own) = (user_name(report.uid), user_name(geteuid().as_raw()));
    let mut checks = vec![
        Check::ok("running faro", format_args!("{version}, pid {pid}, as {user}")),
        Check::ok("port", format_args!("it serves Spark on {shuffle_address}")),
        Check::ok("admin port", format_args!("it serves HTTP on {admin_address}")),
        Check::ok("state dir", format_args!("it holds {}", state_dir.display())),
    ];
    for problem in &report.problems {
        checks.push(Check::warn("running faro", problem, "faro status says when it has passed"));
    }
    if user != own {
        let found = format!("these checks run as {own}, whose access is not that of {user}");
        checks.push(Check::warn("user", found, format_args!("run sudo -u {user} faro doctor")));
    }
    checks
}

pub fn ports(settings: &Settings) -> [Check; 2] {
    let shuffle = bind_shuffle(settings);
    let admin = bind_admin(settings.options.admin, settings.port);
    [("port", &shuffle), ("admin port", &admin)].map(|(name, bound)| match bound {
        Ok(listener) => match listener.local_addr() {
            Ok(address) => Check::ok(name, format_args!("{address} is free")),
            Err(_) => Check::ok(name, "it is free"),
        },
        Err(ServiceError::Bind { address, flag, error }) => {
            let fix = match error.kind() {
                io::ErrorKind::AddrInUse => format!(
                    "choose another {flag}, or see what has it with ss -ltnp 'sport = {}'. If that \
                     is a faro, name its --state-dir",
                    address.port()
                ),
                io::ErrorKind::AddrNotAvailable => "name an address of this host".into(),
                _ => format!("choose another {flag}"),
            };
            Check::fail(name, format_args!("cannot bind {address}: {error}"), fix)
        }
        Err(error) => Check::fail(name, error, "correct the flag"),
    })
}

pub fn state_dir(settings: &Settings) -> Check {
    const NAME: &str = "state dir";
    let Some(path) = planned(settings.state_dir.clone(), settings.port) else {
        return Check::ok(NAME, "with --port 0 it is temporary");
    };
    let path = std::path::absolute(&path).unwrap_or(path);
    let (shown, user) = (path.display(), user_name(geteuid().as_raw()));
    let nearest = path.ancestors().find(|dir| dir.exists()).unwrap_or(&path);
    let access = eaccess(nearest, AccessFlags::W_OK | AccessFlags::X_OK);
    let free = statvfs(nearest).map(|fs| fs.blocks_available().saturating_mul(fs.fragment_size()));
    if !nearest.is_dir() {
        let found = format!("{} is not a directory", nearest.display());
        Check::fail(NAME, found, "choose another --state-dir")
    } else if let Err(errno) = access {
        Check::fail(
            NAME,
            format_args!("{user} cannot write to {}: {}", nearest.display(), errno.desc()),
            format_args!("choose another --state-dir, or: install -d -m 700 -o {user} {shown}"),
        )
    } else if let Some(free) = free.ok().filter(|free| *free < FREE_BYTES_WANTED) {
        let found = format!("{shown} has only {} MiB free", free >> 20);
        Check::warn(NAME, found, "free some space, or a restart may lose registrations")
    } else if nearest != path {
        Check::ok(NAME, format_args!("{shown} can be created"))
    } else if path.metadata().is_ok_and(|metadata| metadata.mode() & 0o002 != 0) {
        let found = format!("any user can replace the files in {shown}");
        Check::warn(NAME, found, format_args!("chmod o-w {shown}, or choose another --state-dir"))
    } else {
        Check::ok(NAME, format_args!("{shown} is writable"))
    }
}

/// A warning if other hosts may see the state directory, which need not exist yet.
pub fn shared_state_dir(path: &Path) -> Option<Check> {
    let path = std::path::absolute(path).ok()?;
    let kind = path.ancestors().find_map(|dir| statfs(dir).ok())?.filesystem_type().0 as u32;
    let (_, name) = NETWORK_FILE_SYSTEMS.iter().find(|(number, _)| *number == kind)?;
    let found = format!(
        "{} is on {name}, which may be a network file system. faro's lock does not keep out \
         other hosts there, and every registration waits for the network",
        path.display()
    );
    Some(Check::warn("state dir", found, "choose a --state-dir on a local disk"))
}
