//! How much each application holds on the disks. It is counted only when somebody asks.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::root_watch::RootFault;
use super::shuffles::{AppTally, ShuffleFiles, ShuffleReport, Shuffles, ShufflesReport};
use super::{Upkeep, newest_of};
use crate::limits::operations::COUNT_DEADLINE;
use crate::node::Node;
use crate::shuffle::tree::{Contents, Walk};
use crate::shuffle::{App, Disk, DiskId, Executor, Shuffle};

/// One walk over one disk.
pub struct Count {
    began: Instant,
    /// Executors with higher keys registered too late for it.
    last_executor: u64,
    by_app: HashMap<u64, Contents>,
    by_shuffle: Vec<((u64, u32), ShuffleFiles)>,
    /// Applications with a directory that could not be read to its end.
    unreadable: HashSet<u64>,
    first_error: Option<String>,
}

impl Count {
    fn take(shuffle: &Shuffle, disk: DiskId) -> Self {
        let (began, executors) = (Instant::now(), shuffle.registry.executors());
        let mut count = Self {
            began,
            last_executor: newest_of(&executors).unwrap_or(0),
            by_app: HashMap::new(),
            by_shuffle: Vec::new(),
            unreadable: HashSet::new(),
            first_error: None,
        };
        // Beneath a root that is away every directory looks deleted, which proves nothing.
        let path = shuffle.disks[disk].path();
        count.first_error = RootFault::of(path).map(|fault| fault.describe(path));
        if count.first_error.is_some() {
            return count;
        }
        let mergers: Vec<_> =
            executors.iter().map(|e| shuffle.merger.app(&e.app.id).ok()).collect();
        let dirs = executors.iter().zip(&mergers).flat_map(|(executor, merger)| {
            let merged = merger.iter().flat_map(|merger| merger.executor.dirs());
            let here = executor.dirs().iter().chain(merged).filter(|dir| dir.disk == disk);
            here.map(|dir| (executor.app.key, &dir.relative))
        });
        let (mut walk, mut shuffles) = (Walk::measure(), Shuffles::default());
        for (app, relative) in dirs.collect::<BTreeSet<_>>() {
            let contents = count.by_app.entry(app).or_default();
            let found = &mut AppTally { app, contents, shuffles: &mut shuffles };
            let root = shuffle.disks[disk].resolve().map_err(Into::into);
            if let Err(error) = root.and_then(|root| walk.run(&root.join(relative), found)) {
                count.unreadable.insert(app);
                count.first_error.get_or_insert_with(|| error.to_string());
            }
        }
        count.by_shuffle = shuffles.into_largest();
        count
    }
}

/// The latest count of each disk.
pub struct Census {
    disks: HashMap<DiskId, Option<Arc<Count>>>,
    /// A fenced disk that answers is still served, so what is found on it counts. What cannot be
    /// counted there is given up.
    fenced: HashMap<DiskId, Arc<Count>>,
    not_before: Instant,
    late: Vec<String>,
}

impl Upkeep {
    pub async fn count(&self, node: &Node, not_before: Instant) -> Census {
        let disks = node.shuffle.disks.iter().filter(|disk| !self.is_given_up(disk));
        let counts = disks.map(|disk| async move {
            let counting = self.count_disk(&node.shuffle, disk, not_before);
            (disk, timeout(COUNT_DEADLINE, counting).await.is_ok())
        });
        let mut census =
            Census { disks: HashMap::new(), fenced: HashMap::new(), not_before, late: Vec::new() };
        for (disk, is_in_time) in join_all(counts).await {
            let work = &self.disks[disk.id().index()];
            work.was_late.store(!is_in_time, Ordering::Relaxed);
            let count = work.last_count.lock().clone();
            if disk.is_fenced() {
                census.fenced.extend(count.filter(|_| is_in_time).map(|count| (disk.id(), count)));
                continue;
            }
            census.disks.insert(disk.id(), count);
            if !is_in_time {
                let dir = disk.path().display();
                census.late.push(format!(
                    "{dir} was not counted within {COUNT_DEADLINE:?}; ask again, or if the disk is \
                     dead run: faro fence {dir}"
                ));
            }
        }
        census
    }

    /// By the application's key, going by each disk's last count however old it is.
    pub(super) fn last_held_bytes(&self) -> HashMap<u64, u64> {
        let mut held = HashMap::<u64, u64>::new();
        for count in self.disks.iter().filter_map(|work| work.last_count.lock().clone()) {
            for (app, contents) in &count.by_app {
                let sum = held.entry(*app).or_default();
                *sum = sum.saturating_add(contents.bytes);
            }
        }
        held
    }

    /// Whether it is fenced, and a count that has already been waited for is still under way.
    fn is_given_up(&self, disk: &Disk) -> bool {
        let work = &self.disks[disk.id().index()];
        let is_overdue = work.was_late.load(Ordering::Relaxed) && work.counting.try_lock().is_err();
        disk.is_fenced() && is_overdue
    }

    async fn count_disk(&self, shuffle: &Arc<Shuffle>, disk: &Disk, not_before: Instant) {
        let work = &self.disks[disk.id().index()];
        let turn = work.counting.clone().lock_owned().await;
        if work.last_count.lock().as_ref().is_some_and(|count| count.began >= not_before) {
            return;
        }
        let (shuffle, disk, last_count) = (shuffle.clone(), disk.id(), work.last_count.clone());
        let counting = spawn_blocking(move || {
            let count = Arc::new(Count::take(&shuffle, disk));
            *last_count.lock() = Some(count);
            drop(turn);
        });
        let _ = counting.await;
    }
}

impl Census {
    pub fn problems(&self) -> Vec<String> {
        let errors = self.disks.values().flatten().filter_map(|count| count.first_error.clone());
        errors.chain(self.late.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Of those `apps`. A count may also know some that have been removed since.
    pub fn shuffles(&self, apps: &[Arc<App>]) -> ShufflesReport {
        let ids: HashMap<_, _> = apps.iter().map(|app| (app.key, &app.id)).collect();
        let (mut shuffles, mut all) = (Shuffles::default(), Contents::default());
        for count in self.disks.values().flatten().chain(self.fenced.values()) {
            let by_app = count.by_app.iter().filter(|(app, _)| ids.contains_key(app));
            by_app.for_each(|(_, contents)| all += *contents);
            let by_shuffle = count.by_shuffle.iter().filter(|(key, _)| ids.contains_key(&key.0));
            by_shuffle.for_each(|(key, files)| shuffles.add(*key, *files));
        }
        let report = |((app, shuffle_id), files)| {
            Some(ShuffleReport { app: ids.get(&app)?.to_string(), shuffle_id, files })
        };
        let shuffles: Vec<_> = shuffles.into_largest().into_iter().filter_map(report).collect();
        let listed = shuffles.iter().map(|shuffle| shuffle.files.held_bytes);
        let other_bytes = listed.fold(all.bytes, u64::saturating_sub);
        ShufflesReport { problems: self.problems(), shuffles, other_bytes }
    }

    /// Its bytes, and whether it has blocks. An old count will do for the size, and never for the
    /// claim that nothing is there.
    pub fn holding(&self, app: &App, executors: &[Arc<Executor>]) -> (Option<u64>, Option<bool>) {
        let disks = executors.iter().flat_map(|executor| executor.dirs()).map(|dir| dir.disk);
        let newest = newest_of(executors).unwrap_or(0);
        let (mut held, mut is_whole, mut is_current) = (Contents::default(), true, true);
        for count in disks.collect::<BTreeSet<_>>().iter().filter_map(|disk| self.disks.get(disk)) {
            let counted = count.as_ref().and_then(|c| Some((c, *c.by_app.get(&app.key)?)));
            let Some((count, contents)) = counted else {
                is_whole = false;
                continue;
            };
            held += contents;
            is_whole &= !count.unreadable.contains(&app.key);
            is_current &= count.began >= self.not_before && count.last_executor >= newest;
        }
        for contents in self.fenced.values().filter_map(|count| count.by_app.get(&app.key)) {
            held += *contents;
        }
        let has_blocks = held.block_files > 0;
        let is_sure = has_blocks || (is_whole && is_current);
        (is_whole.then_some(held.bytes), is_sure.then_some(has_blocks))
    }
}
