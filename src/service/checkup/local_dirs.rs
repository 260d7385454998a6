//! Whether this user may read and delete what Spark has put under the roots.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;

use nix::unistd::{AccessFlags, Uid, eaccess};

use super::{Check, user_name};
use crate::limits::operations::{DOCTOR_DISK_DEADLINE, DOCTOR_ENTRIES_MAX};

const NAME: &str = "local dir";

/// Each on a thread of its own, since any disk may hang.
pub fn check_all(roots: Vec<PathBuf>, user: Uid) -> Vec<Check> {
    let deadline = Instant::now() + DOCTOR_DISK_DEADLINE;
    let start = |root: &PathBuf| {
        let ((sender, receiver), root) = (mpsc::channel(), root.clone());
        std::thread::spawn(move || _ = sender.send(check(&root, user)));
        receiver
    };
    let results: Vec<_> = roots.iter().map(start).collect();
    let finish = |(root, result): (&PathBuf, mpsc::Receiver<Check>)| {
        let root = root.display();
        result.recv_timeout(deadline.saturating_duration_since(Instant::now())).unwrap_or_else(
            |_| {
                let found = format!("{root} did not answer in {DOCTOR_DISK_DEADLINE:?}");
                Check::fail(NAME, found, format_args!("if the disk is dead: faro fence {root}"))
            },
        )
    };
    roots.iter().zip(results).map(finish).collect()
}

fn check(root: &Path, user: Uid) -> Check {
    let (shown, user) = (root.display(), user_name(user.as_raw()));
    let closed = |dir: &Path, what: &str| {
        let owner = dir.metadata().map_or("its owner".into(), |metadata| user_name(metadata.uid()));
        (
            format!("{user} may not {what} {}, which belongs to {owner}", dir.display()),
            format!("run faro as {owner}, or give a group that {user} is in access to it"),
        )
    };
    let may = |dir: &Path, access| eaccess(dir, access).is_ok();
    if let Some(dir) = root.ancestors().find(|dir| dir.is_dir() && !may(dir, AccessFlags::X_OK)) {
        let (found, fix) = closed(dir, "enter");
        return Check::fail(NAME, found, fix);
    }
    if !root.is_dir() {
        let fix = "mount the disk, or set --local-dir to the directories that Spark uses";
        return Check::fail(NAME, format_args!("there is no directory {shown}"), fix);
    }
    let dirs = sparks_dirs(root);
    let managers: Vec<_> = dirs.iter().filter(|dir| is_named(dir, "blockmgr-")).collect();
    if let Some(dir) = dirs.iter().find(|dir| !may(dir, AccessFlags::X_OK)) {
        let (found, fix) = closed(dir, "enter");
        Check::fail(NAME, found, fix)
    } else if let Some(dir) = managers.iter().find(|dir| !may(dir, AccessFlags::W_OK)) {
        let (found, fix) = closed(dir, "delete shuffle files in");
        Check::warn(NAME, found, fix)
    } else if managers.is_empty() {
        Check::ok(
            NAME,
            format_args!("{user} may enter {shown}; it has no executor's directory yet"),
        )
    } else {
        let count = managers.len();
        Check::ok(
            NAME,
            format_args!("{user} may use every executor's directory in {shown} ({count})"),
        )
    }
}

fn is_named(dir: &Path, prefix: &str) -> bool {
    dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// The block managers' directories and those on the way to them, as a Worker, a NodeManager and a
/// pod lay them out.
fn sparks_dirs(root: &Path) -> Vec<PathBuf> {
    const PREFIXES: [&str; 6] =
        ["blockmgr-", "spark-", "executor-", "usercache", "appcache", "application_"];
    let (mut found, mut pending) = (Vec::new(), VecDeque::from([root.to_owned()]));
    let mut budget = DOCTOR_ENTRIES_MAX;
    while let Some(dir) = pending.pop_front() {
        for entry in dir.read_dir().into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let path = entry.path();
            let is_sparks =
                is_named(&dir, "usercache") || PREFIXES.iter().any(|name| is_named(&path, name));
            if is_sparks && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.extend((!is_named(&path, "blockmgr-")).then(|| path.clone()));
                found.push(path);
            }
        }
    }
    found
}
