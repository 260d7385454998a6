//! Deletes what executors leave behind that die before any of their application reaches faro.
//!
//! Nobody has told faro of these directories, so it is strict about what it takes for one: the name
//! is `faro-app-<id>`, faro knows no such application, it has long been unchanged, and it holds only
//! what an executor makes before its first task.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::limits::leases::ORPHAN_SEARCH_ENTRIES_MAX;
use crate::limits::operations::{REMOVAL_DEADLINE, REMOVAL_SLICE};
use crate::node::Node;
use crate::shuffle::app_leases::APP_DIR_PREFIX;
use crate::shuffle::tree::{Contents, Walk, WalkError};
use crate::shuffle::{DiskId, Shuffle};
use crate::wire::Proof;

/// When each orphan was last modified, and since when faro has seen it so.
type Sightings = HashMap<PathBuf, (SystemTime, Instant)>;

pub(super) async fn run(node: &Node, interval: Duration, after: Duration) {
    let mut by_disk = HashMap::<DiskId, Sightings>::new();
    loop {
        sleep(interval).await;
        let disks = node.shuffle.disks.iter().filter(|disk| !disk.is_fenced());
        let rounds = disks.map(|disk| {
            let (disk, shuffle) = (disk.id(), node.shuffle.clone());
            let before = by_disk.remove(&disk).unwrap_or_default();
            timeout(REMOVAL_DEADLINE, async move {
                let turn = node.upkeep.disks[disk.index()].deleting.clone().lock_owned().await;
                let job = move || (sweep(&shuffle, disk, &before, after), drop(turn)).0;
                Some((disk, spawn_blocking(job).await.ok()?))
            })
        });
        let rounds = join_all(rounds).await;
        by_disk = rounds.into_iter().flatten().flatten().collect();
    }
}

fn sweep(shuffle: &Arc<Shuffle>, disk: DiskId, before: &Sightings, after: Duration) -> Sightings {
    let until = Instant::now() + REMOVAL_SLICE;
    let mut sightings = Sightings::new();
    let Ok(root) = shuffle.disks[disk].resolve() else { return sightings };
    for (app_id, entry) in app_dirs(root) {
        if shuffle.app_leases.has(&app_id) || shuffle.registry.has_executors(&app_id) {
            continue;
        }
        let (dir, Ok(modified)) = (entry.path(), entry.metadata().and_then(|m| m.modified()))
        else {
            continue;
        };
        let unchanged = before.get(&dir).filter(|(then, _)| *then == modified);
        let mut since = unchanged.map_or_else(Instant::now, |(_, since)| *since);
        if since.elapsed() >= after && Instant::now() < until {
            match delete(&dir, until) {
                Ok(()) => info!(?dir, "deleted the directory of executors that never registered"),
                Err(error) => warn!(?dir, error = ?error.to_string(), "leaving an orphan alone"),
            }
            since = Instant::now();
        }
        sightings.insert(dir, (modified, since));
    }
    sightings
}

/// Those in the root, and those one level down, where each tenant has a directory.
fn app_dirs(root: &Path) -> impl Iterator<Item = (String, DirEntry)> {
    let app_id = |entry: &DirEntry| {
        Some(entry.file_name().to_str()?.strip_prefix(APP_DIR_PREFIX)?.to_owned())
    };
    let or_its_own = move |entry: DirEntry| {
        let is_sparks = entry.file_name().as_encoded_bytes().starts_with(b"blockmgr-");
        match is_sparks || app_id(&entry).is_some() {
            true => vec![entry],
            false => dirs_in(&entry.path()),
        }
    };
    let dirs = dirs_in(root).into_iter().flat_map(or_its_own);
    dirs.filter_map(move |entry| Some((app_id(&entry)?, entry)))
}

/// Links to directories do not count.
fn dirs_in(dir: &Path) -> Vec<DirEntry> {
    let entries = fs::read_dir(dir).into_iter().flatten().take(ORPHAN_SEARCH_ENTRIES_MAX).flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).collect()
}

fn delete(dir: &Path, until: Instant) -> Result<(), WalkError> {
    let unreadable = |error: io::Error| WalkError::Refused(error.to_string());
    for entry in fs::read_dir(dir).map_err(unreadable)? {
        if Instant::now() >= until {
            return Err(WalkError::OutOfTime);
        }
        if !entry.and_then(|entry| is_from_start_up(&entry)).map_err(unreadable)? {
            return Err(WalkError::Refused(
                "it has been used, by an application that faro does not know".into(),
            ));
        }
    }
    Walk::Delete { until }.run(dir, &mut Contents::default())
}

/// Spark makes a block manager's subdirectories as tasks need them, and never removes one. So they
/// also show an executor that runs without the plug-in, and has no block at the moment.
fn is_from_start_up(entry: &DirEntry) -> io::Result<bool> {
    let name = entry.file_name();
    if !name.as_encoded_bytes().starts_with(b"blockmgr-") {
        return Ok(name.as_encoded_bytes().starts_with(b"spark-"));
    }
    let is_proof = |inner: io::Result<DirEntry>| {
        inner.is_ok_and(|inner| inner.file_name() == Proof::FILE_NAME)
    };
    Ok(entry.file_type()?.is_dir() && fs::read_dir(entry.path())?.all(is_proof))
}
