//! Deleting applications' files and then forgetting them. In that order, so that an application
//! whose files are still there stays in sight, and its removal can be asked for again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::newest_of;
use crate::limits::operations::{REMOVAL_DEADLINE, REMOVAL_SLICE};
use crate::node::Node;
use crate::shuffle::app_leases::APP_DIR_PREFIX;
use crate::shuffle::tree::{Contents, Walk, WalkError};
use crate::shuffle::{DiskId, Shuffle};
use crate::state::{Change, StoreClosed};

/// How far one application's removal has come. As JSON it is promised, like the other reports.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Removal {
    pub id: String,
    /// Whether faro has forgotten it. If not, and nothing failed, time ran out: ask again.
    pub removed: bool,
    pub executors: u64,
    /// The directories to delete.
    pub dirs: Vec<String>,
    pub deleted_bytes: u64,
    /// The directories that faro does not touch, each with the reason.
    pub left_alone: Vec<String>,
    pub error: Option<String>,
}

/// A directory to delete, and the index of its application.
type Target = (usize, PathBuf);

pub struct Plan {
    pub removals: Vec<Removal>,
    /// Each application's newest executor when the plan was made.
    newest: Vec<Option<u64>>,
    targets: BTreeMap<DiskId, Vec<Target>>,
}

impl Plan {
    /// Touches no disk, but takes time in proportion to all executors.
    ///
    /// Any client can register any directory beneath a root, and a root is often `/tmp`. So only
    /// what is named as Spark's or as the application's own is deleted, and nothing that another
    /// application uses.
    pub fn new(shuffle: &Shuffle, ids: &[String]) -> Self {
        let doomed: HashSet<_> = ids.iter().collect();
        let mut others = shuffle.registry.executors();
        others.retain(|executor| !doomed.contains(&executor.app.id));
        let in_use: HashSet<(DiskId, &Path)> = others
            .iter()
            .flat_map(|executor| executor.dirs())
            .flat_map(|dir| dir.relative.ancestors().map(|path| (dir.disk, path)))
            .collect();

        let mut plan = Self { removals: Vec::new(), newest: Vec::new(), targets: BTreeMap::new() };
        for (index, id) in ids.iter().enumerate() {
            let executors = shuffle.registry.executors_of(id);
            let mut removal =
                Removal { id: id.clone(), executors: executors.len() as u64, ..Removal::default() };
            let (claimed, app_dir) =
                (shuffle.app_leases.places_of(id), format!("{APP_DIR_PREFIX}{id}"));
            let registered = executors.iter().flat_map(|executor| executor.dirs());
            let dirs: BTreeSet<(DiskId, &Path)> = (registered.map(|d| (d.disk, &*d.relative)))
                .chain(claimed.iter().map(|(disk, dir)| (*disk, &**dir)))
                .collect();
            // These go last, so that the blocks go even if something else in there cannot.
            let app_dirs: BTreeSet<_> = (dirs.iter())
                .filter_map(|(disk, dir)| Some((*disk, dir.parent()?)))
                .filter(|(_, parent)| parent.file_name().is_some_and(|name| *name == *app_dir))
                .collect();
            for (disk, dir) in dirs.into_iter().chain(app_dirs) {
                let name = dir.file_name().unwrap_or_default().to_string_lossy();
                let shown = shuffle.disks[disk].path().join(dir).to_string_lossy().into_owned();
                let why_not = if !name.starts_with("blockmgr-") && name != app_dir {
                    "it is not one of Spark's blockmgr-* directories"
                } else if in_use.contains(&(disk, dir)) {
                    "another application uses it"
                } else if shuffle.disks[disk].is_fenced() {
                    "its disk is fenced"
                } else {
                    plan.targets.entry(disk).or_default().push((index, dir.into()));
                    removal.dirs.push(shown);
                    continue;
                };
                removal.left_alone.push(format!("{shown}: {why_not}"));
            }
            plan.newest.push(newest_of(&executors));
            plan.removals.push(removal);
        }
        plan
    }

    /// Deletes for one slice of time, and forgets the applications that have nothing left.
    pub async fn carry_out(self, node: &Node) -> Result<Vec<Removal>, StoreClosed> {
        let Self { mut removals, newest, targets } = self;
        removals.iter_mut().for_each(|removal| removal.removed = true);
        let slices = targets.into_iter().map(|(disk, targets)| delete_on(node, disk, targets));
        for (index, deleted, outcome) in join_all(slices).await.into_iter().flatten() {
            let removal = &mut removals[index];
            removal.deleted_bytes = removal.deleted_bytes.saturating_add(deleted.bytes);
            removal.removed &= outcome.is_ok();
            if let Err(error @ (WalkError::Read(_) | WalkError::Refused(_))) = outcome {
                removal.error.get_or_insert_with(|| error.to_string());
            }
        }
        let mut changes = Vec::new();
        for (removal, newest) in removals.iter_mut().zip(newest) {
            if newest_of(&node.shuffle.registry.executors_of(&removal.id)) > newest {
                let why = "an executor registered meanwhile, so the application is still running";
                (removal.removed, removal.error) = (false, Some(why.into()));
            }
            node.metrics.removed_bytes.inc_by(removal.deleted_bytes);
            changes.extend(removal.removed.then(|| Change::RemoveApp { app: removal.id.clone() }));
        }
        let forgotten = changes.len() as u64;
        node.commit(changes).await?;
        node.metrics.removed_applications.inc_by(forgotten);
        for Removal { id, deleted_bytes, left_alone, .. } in removals.iter().filter(|r| r.removed) {
            tracing::info!(app = ?id, deleted_bytes, ?left_alone, "removed an application");
        }
        Ok(removals)
    }
}

type Deletion = (usize, Contents, Result<(), WalkError>);

pub async fn delete_on(node: &Node, disk: DiskId, targets: Vec<Target>) -> Vec<Deletion> {
    let owners: Vec<_> = targets.iter().map(|(index, _)| *index).collect();
    let slice = async {
        let turn = node.upkeep.disks[disk.index()].deleting.clone().lock_owned().await;
        let shuffle = node.shuffle.clone();
        spawn_blocking(move || (delete(&shuffle, disk, targets), drop(turn)).0).await
    };
    if let Ok(Ok(deletions)) = timeout(REMOVAL_DEADLINE, slice).await {
        return deletions;
    }
    let dir = node.shuffle.disks[disk].path().display();
    let why = format!("{dir} does not answer; if the disk is dead, run: faro fence {dir}");
    let failed = |index| (index, Contents::default(), Err(WalkError::Refused(why.clone())));
    owners.into_iter().map(failed).collect()
}

fn delete(shuffle: &Arc<Shuffle>, disk: DiskId, targets: Vec<Target>) -> Vec<Deletion> {
    let mut walk = Walk::Delete { until: Instant::now() + REMOVAL_SLICE };
    let delete_one = |(index, relative): Target| {
        let mut deleted = Contents::default();
        let root = shuffle.disks[disk].resolve().map_err(Into::into);
        let outcome = root.and_then(|root| walk.run(&root.join(relative), &mut deleted));
        (index, deleted, outcome)
    };
    targets.into_iter().map(delete_one).collect()
}
