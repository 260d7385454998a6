//! Finds the directories that are faro's to delete, and that it has no record of: those of
//! executors that died before they registered, and whatever a lost state directory leaves behind.

use std::path::Path;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::leftovers::{Found, Leftovers, Standing};
use super::owners::Retention;
use crate::lanes::Work;
use crate::limits::retention::{REMOVAL_DEADLINE, STRAYS_MAX, TENANT_STRAYS_MAX};
use crate::shuffle::layout::{
    ADOPTED_DIR, APP_DIR_PREFIX, is_adopted_dir, is_block_dir, is_deletable,
};
use crate::shuffle::walk::{Entry, Step, Walked};
use crate::shuffle::{Disk, DiskId, Shuffle};
use crate::wire::Proof;

/// Never returns.
pub(super) async fn run(retention: &Retention) {
    loop {
        let searches = retention.shuffle.disks.iter().map(Disk::id).map(async |disk| {
            let (shuffle, leftovers) = (retention.shuffle.clone(), retention.leftovers.clone());
            let job = move || Ok(search(&shuffle, &leftovers, disk));
            let found = retention.shared.lanes.run(disk, Work::upkeep(REMOVAL_DEADLINE), job).await;
            found.into_iter().for_each(|found| retention.leftovers.set_found(disk, found));
        });
        join_all(searches).await;
        sleep(retention.options.interval).await;
    }
}

/// Blocks. It looks in the root, and one level down, where each tenant has a directory.
fn search(shuffle: &Shuffle, leftovers: &Leftovers, disk: DiskId) -> Vec<Found> {
    let (mut found, mut of_tenant) = (Vec::new(), 0);
    let top = if shuffle.claims.is_on() { "" } else { ADOPTED_DIR };
    // What cannot be read, as other users' directories in a shared root cannot, is not faro's.
    let _ = shuffle.disks[disk].walk(top.as_ref(), |entry| {
        let (path, depth) = (entry.path, entry.path.iter().count());
        if entry.is_dir() && depth < 2 && !is_deletable(path) {
            of_tenant = 0;
            return Step::Keep;
        }
        let (place, name) = ((disk, path.to_owned()), entry.name());
        let dir = shuffle.disks.text_of(&place);
        let is_known = || {
            shuffle.is_in_use(&place) || shuffle.adoptions.has(name) || leftovers.has_ended(&dir)
        };
        let has_room = found.len() < STRAYS_MAX && of_tenant < TENANT_STRAYS_MAX;
        let (app, standing) = match name.strip_prefix(APP_DIR_PREFIX) {
            _ if !entry.is_dir() || !has_room || !is_deletable(path) || is_known() => {
                return Step::Skip;
            }
            // Whose copy it is was in the record. No application has this id.
            _ if is_adopted_dir(path) => (format!("{ADOPTED_DIR}/"), Standing::Unrecorded),
            Some(name) => {
                (shuffle.claims.id_for(name, path), standing_of(&shuffle.disks[disk], entry))
            }
            None => return Step::Skip,
        };
        of_tenant += usize::from(depth == 2);
        found.push((app, dir, place, standing));
        Step::Skip
    });
    found
}

/// Spark makes a block manager's subdirectories as tasks need them, and never removes one. So they
/// also show an executor that has no block at the moment.
fn standing_of(disk: &Disk, home: &Entry) -> Standing {
    let is_in_blocks = |path: &Path| path.parent().is_some_and(is_block_dir);
    let walked = disk.walk(home.path, |entry| match (entry.depth, entry.name()) {
        (0, _) => Step::Keep,
        (1, _) if entry.is_dir() && is_block_dir(entry.path) => Step::Keep,
        (1, name) if name.starts_with("spark-") => Step::Skip,
        (_, Proof::FILE_NAME) if is_in_blocks(entry.path) => Step::Skip,
        _ => Step::Stop,
    });
    let modified = (home.stat.st_mtime as u64).wrapping_mul(1_000_000_000);
    match walked {
        Ok(Walked::Whole | Walked::Missing) => {
            Standing::Unused(modified.wrapping_add(home.stat.st_mtime_nsec as u64))
        }
        Ok(Walked::Stopped) | Err(_) => Standing::Unrecorded,
    }
}
