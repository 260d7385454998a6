//! Forgets executors whose directories are all gone, which is how a separate daemon learns that an
//! application ended. Forgetting a live one would fail its job, so any doubt keeps it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::Node;
use crate::limits::service::{EXPIRY_DIRS_PER_JOB_MAX, EXPIRY_JOB_DEADLINE};
use crate::shuffle::store::{Change, ExecutorRecord};
use crate::shuffle::{DiskId, Executor};

/// How surely a root is the disk itself, rather than the mount point that it left behind.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Root {
    #[default]
    Empty,
    Populated,
    Mounted,
}

impl Root {
    fn probe(path: &Path) -> io::Result<Self> {
        Ok(if path.metadata()?.dev() != path.join("..").metadata()?.dev() {
            Self::Mounted
        } else if path.read_dir()?.next().transpose()?.is_some() {
            Self::Populated
        } else {
            Self::Empty
        })
    }

    /// Whether absence from the root means deletion, given the surest that it has ever looked.
    fn is_the_disk(self, surest: Self) -> bool {
        self == Self::Mounted || surest == Self::Populated
    }
}

/// The surest that a disk's root has looked. A job holds a clone for as long as it runs.
type Watch = Arc<Mutex<Root>>;

pub async fn run(node: &Node, interval: Duration) {
    let mut watches = HashMap::new();
    let mut suspects = HashSet::new();
    loop {
        for disk in node.shuffle.disks.iter() {
            watches.entry(disk.id()).or_default();
        }
        // Two sweeps must agree, so that a directory that is just being made or moved is safe.
        let (confirmed, fresh): (Vec<_>, Vec<_>) =
            sweep(node, &watches).await.into_iter().partition(|gone| suspects.contains(&gone.key));
        suspects = fresh.iter().map(|executor| executor.key).collect();
        let executors = confirmed.iter().filter(|executor| expire(node, executor)).count();
        if executors > 0 {
            tracing::info!(executors, "forgot executors whose directories are gone");
        }
        node.engine.sweep_merges().await;
        node.shuffle.drop_retired_indexes();
        sleep(interval).await;
    }
}

/// Looks for each executor's next directory only when the one before is gone, so that a live
/// executor costs one call.
async fn sweep(node: &Node, watches: &HashMap<DiskId, Watch>) -> Vec<Arc<Executor>> {
    let (mut candidates, mut gone) = (node.shuffle.registry.executors(), Vec::new());
    if !candidates.is_empty() {
        join_all(watches.iter().map(|(disk, watch)| job(node, *disk, watch, 0, Vec::new()))).await;
    }
    let mut dir_index = 0;
    while !candidates.is_empty() {
        let mut by_disk = HashMap::<_, Vec<_>>::new();
        for executor in candidates {
            match executor.dirs().get(dir_index) {
                Some(dir) => by_disk.entry(dir.disk).or_default().push(executor),
                None => gone.push(executor),
            }
        }
        let checks = by_disk.into_iter().map(|(disk, executors)| async move {
            let mut absent = Vec::new();
            let Some(watch) = watches.get(&disk) else { return absent };
            for batch in executors.chunks(EXPIRY_DIRS_PER_JOB_MAX) {
                let Some(found) = job(node, disk, watch, dir_index, batch.into()).await else {
                    break;
                };
                absent.extend(found);
            }
            absent
        });
        candidates = join_all(checks).await.concat();
        dir_index += 1;
    }
    gone
}

/// Keeps the executors whose directory on this disk is gone. `None` if the disk cannot tell.
async fn job(
    node: &Node,
    disk: DiskId,
    watch: &Watch,
    dir_index: usize,
    mut executors: Vec<Arc<Executor>>,
) -> Option<Vec<Arc<Executor>>> {
    let is_stuck = Arc::strong_count(watch) > 1;
    if is_stuck || node.shuffle.disks[disk].is_fenced() {
        return None;
    }
    let (shuffle, watch) = (node.shuffle.clone(), watch.clone());
    let on_lane = node.engine.on_disk(disk, move || {
        executors.retain(|executor| shuffle.dir_is_gone(executor, dir_index));
        let root = Root::probe(shuffle.disks[disk].path()).ok()?;
        let surest = &mut *watch.lock();
        *surest = root.max(*surest);
        root.is_the_disk(*surest).then_some(executors)
    });
    timeout(EXPIRY_JOB_DEADLINE, on_lane).await.ok()??
}

fn expire(node: &Node, executor: &Arc<Executor>) -> bool {
    let (registry, registration) = (&node.shuffle.registry, &executor.registration);
    if node.store.save_later(Change::remove(&ExecutorRecord::from(registration))).is_err() {
        return false;
    }
    let was_current = registry.remove(executor);
    // If it has just registered anew, the removal may have been queued behind that record.
    if let Some(newer) = registry.get(&registration.app_id, &registration.exec_id) {
        let _ = node.store.save_later(Change::put(&ExecutorRecord::from(&newer.registration)));
    }
    was_current
}

#[cfg(test)]
mod tests {
    use super::Root::{self, *};

    #[test]
    fn a_bare_mount_point_is_not_the_disk() {
        assert_eq!(Root::probe("/proc".as_ref()).unwrap(), Mounted);
        assert!(Mounted.is_the_disk(Mounted) && Empty.is_the_disk(Populated));
        assert!(!Empty.is_the_disk(Mounted) && !Populated.is_the_disk(Mounted));
        assert!(!Empty.is_the_disk(Empty));
    }
}
