//! Finds executors whose directories are all gone, which is how a separate daemon learns that an
//! application ended. Any doubt keeps an executor, and one whose directories return is taken back.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::limits::service::{EXPIRY_DIRS_PER_JOB_MAX, EXPIRY_JOB_DEADLINE};
use crate::node::Node;
use crate::shuffle::{DiskId, Executor};
use crate::state::{Change, ExecutorRecord};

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
        let (registry, now) = (&node.shuffle.registry, UNIX_EPOCH.elapsed().unwrap_or_default());
        // Two rounds must agree, so that a directory that is just being made or moved is safe.
        let gone = find_gone(node, &watches).await;
        let (confirmed, fresh): (Vec<_>, Vec<_>) =
            gone.into_iter().partition(|executor| suspects.contains(&executor.key));
        suspects = fresh.iter().map(|executor| executor.key).collect();
        let executors = confirmed.iter().filter(|e| mark_absent(node, e, now.as_secs())).count();
        if executors > 0 {
            tracing::info!(executors, "no longer counting executors whose directories are gone");
        }
        registry.overdue(now.as_secs()).iter().for_each(|executor| forget(node, executor));
        find_returned(node, &watches).await.iter().for_each(|executor| take_back(node, executor));
        node.engine.sweep_merges().await;
        node.shuffle.drop_retired_indexes();
        sleep(interval).await;
    }
}

/// Looks for each executor's next directory only when the one before is gone, so that a live
/// executor costs one call.
async fn find_gone(node: &Node, watches: &HashMap<DiskId, Watch>) -> Vec<Arc<Executor>> {
    let (mut candidates, mut gone) = (node.shuffle.registry.executors(), Vec::new());
    if !candidates.is_empty() {
        join_all(watches.iter().map(|(disk, watch)| keep_gone(node, *disk, watch, 0, Vec::new())))
            .await;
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
                let Some(found) = keep_gone(node, disk, watch, dir_index, batch.into()).await
                else {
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
async fn keep_gone(
    node: &Node,
    disk: DiskId,
    watch: &Watch,
    dir_index: usize,
    mut executors: Vec<Arc<Executor>>,
) -> Option<Vec<Arc<Executor>>> {
    let shuffle = node.shuffle.clone();
    let job = move |watch: &Watch| {
        executors.retain(|executor| shuffle.dir_is_gone(executor, dir_index));
        let root = Root::probe(shuffle.disks[disk].path()).ok()?;
        let surest = &mut *watch.lock();
        *surest = root.max(*surest);
        root.is_the_disk(*surest).then_some(executors)
    };
    on_disk(node, disk, watch, job).await
}

/// The absent executors that have a directory again.
async fn find_returned(node: &Node, watches: &HashMap<DiskId, Watch>) -> Vec<Arc<Executor>> {
    let absent = &node.shuffle.registry.absent.all();
    let checks = watches.iter().map(|(&disk, watch)| async move {
        let mut returned = Vec::new();
        for batch in absent.chunks(EXPIRY_DIRS_PER_JOB_MAX) {
            let (shuffle, mut batch) = (node.shuffle.clone(), batch.to_vec());
            let job = move |_: &Watch| {
                let root = shuffle.disks[disk].resolve().ok()?;
                batch.retain(|executor| {
                    let mut here = executor.dirs().iter().filter(|dir| dir.disk == disk);
                    here.any(|dir| root.join(&dir.relative).exists())
                });
                Some(batch)
            };
            let Some(found) = on_disk(node, disk, watch, job).await else { break };
            returned.extend(found);
        }
        returned
    });
    join_all(checks).await.concat()
}

/// `None` if the disk is fenced or does not answer.
async fn on_disk<T: Send + 'static>(
    node: &Node,
    disk: DiskId,
    watch: &Watch,
    job: impl FnOnce(&Watch) -> Option<T> + Send + 'static,
) -> Option<T> {
    let is_stuck = Arc::strong_count(watch) > 1;
    if is_stuck || node.shuffle.disks[disk].is_fenced() {
        return None;
    }
    let watch = watch.clone();
    timeout(EXPIRY_JOB_DEADLINE, node.engine.on_disk(disk, move || job(&watch))).await.ok()??
}

fn mark_absent(node: &Node, executor: &Arc<Executor>, now: u64) -> bool {
    let mut record = ExecutorRecord::from(&executor.registration);
    (record.absent_since, record.is_released) = (Some(now), executor.is_released());
    let mark = || node.shuffle.registry.mark_absent(executor, now);
    change(node, executor, Change::put(&record), mark)
}

fn forget(node: &Node, executor: &Arc<Executor>) {
    let (registry, registration) = (&node.shuffle.registry, &executor.registration);
    change(node, executor, Change::remove(&ExecutorRecord::from(registration)), || {
        registry.absent.remove(&registration.app_id, &registration.exec_id);
        true
    });
}

fn take_back(node: &Node, executor: &Arc<Executor>) {
    let registration = &executor.registration;
    let mut record = ExecutorRecord::from(registration);
    record.is_released = executor.is_released();
    let register = || {
        let again = node.shuffle.registry.register(registration.clone());
        again.map(|again| record.is_released.then(|| again.release())).is_ok()
    };
    if change(node, executor, Change::put(&record), register) {
        let (app, executor) = (&registration.app_id, &registration.exec_id);
        tracing::warn!(?app, ?executor, "an executor's directories were gone, and are back");
    }
}

/// Changes the store and then memory, unless `executor` has been removed or has registered anew.
fn change(
    node: &Node,
    executor: &Arc<Executor>,
    in_store: Change,
    in_memory: impl FnOnce() -> bool,
) -> bool {
    let current = || node.shuffle.registry.get(&executor.app.id, &executor.registration.exec_id);
    if current().is_none_or(|current| current.key != executor.key)
        || node.store.save_later(in_store).is_err()
    {
        return false;
    }
    let has_changed = in_memory();
    // If it has just registered anew, this change may have been queued behind that record.
    if let Some(newer) = current().filter(|current| current.key != executor.key) {
        let _ = node.store.save_later(Change::put(&ExecutorRecord::from(&newer.registration)));
    }
    has_changed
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
