//! The data set on disk: one executor's directories, removed when this is dropped.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use clap::Args;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::statvfs;
use tempfile::TempDir;
use tokio::task::coop::consume_budget;

use super::content::Content;
use super::layout::{Layout, SHUFFLE_ID};
use super::values::up_to;
use super::{Cache, Result, Workload, progress_bar, units};
use crate::client::Registration;
use crate::limits::DISKS_MAX;
use crate::shuffle::placement::{FileName, Placement};

const EXECUTOR_DIR: &str = "blockmgr";
const MERGE_DIR: &str = "merge_manager";

#[derive(Args)]
#[command(next_help_heading = "Data set")]
pub struct DataArgs {
    /// Where to write it: for a running server, under its local directories. May be repeated
    /// [default: the temp directory]
    #[arg(long, value_name = "DIR")]
    local_dir: Vec<PathBuf>,
    /// Spread it over this many directories, which the bench's own server takes for disks
    /// [default: one for each --local-dir]
    #[arg(long, value_name = "N", conflicts_with_all = ["server", "data_set"])]
    #[arg(value_parser = up_to(DISKS_MAX as u64))]
    disks: Option<u64>,
    /// Leave it there after a successful run, and print where
    #[arg(long)]
    keep: bool,
    /// Use one that was kept, by its path on the server's host. Give the same sizes and counts
    #[arg(long, value_name = "DIR", conflicts_with_all = ["local_dir", "keep"])]
    data_set: Vec<PathBuf>,
}

pub struct DataSet {
    pub layout: Arc<Layout>,
    pub content: Arc<Content>,
    /// The first directory's name, so that runs side by side do not replace each other's executor.
    pub exec_id: String,
    dirs: Vec<PathBuf>,
    /// For each of them, the directory that the user named.
    pub roots: Vec<PathBuf>,
    /// None if an earlier run wrote them.
    owned: Vec<TempDir>,
    keep: bool,
    cache: Cache,
    /// Set if the blocks are pushed, and so never written here. A later run's is higher, which
    /// makes a running server drop the directories of the run before.
    pub attempt: Option<i32>,
}

impl DataSet {
    /// Makes the directories and checks that the files will fit, but writes none.
    pub fn new(args: DataArgs, layout: Arc<Layout>, workload: &Workload) -> Result<Self> {
        let DataArgs { mut local_dir, disks, keep, data_set: kept } = args;
        if local_dir.is_empty() {
            local_dir.push(std::env::temp_dir());
        }
        let disks = disks.map_or(local_dir.len(), |count| count as usize);
        if disks < local_dir.len() {
            return Err("--disks must be at least the number of --local-dir".into());
        }
        let (roots, dirs, owned) = if kept.is_empty() {
            let make = |root: &PathBuf| {
                fs::canonicalize(root)
                    .and_then(|root| TempDir::with_prefix_in("faro-bench-", root))
                    .map_err(|error| cannot_write(root, error))
            };
            let roots: Vec<_> = local_dir.into_iter().cycle().take(disks).collect();
            let owned = roots.iter().map(make).collect::<Result<Vec<_>, _>>()?;
            (roots, owned.iter().map(|dir| dir.path().to_owned()).collect(), owned)
        } else {
            (kept.clone(), kept, Vec::new())
        };
        let name = dirs.first().and_then(|dir| dir.file_name()).unwrap_or_default();
        let exec_id = name.to_string_lossy().into_owned();
        let content = Arc::new(Content::new(&exec_id));
        let tenths = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() / 100;
        let attempt = workload.push.then_some((tenths % i32::MAX as u128) as i32);
        let cache = workload.cache;
        let data_set = Self { layout, content, exec_id, dirs, roots, owned, keep, cache, attempt };
        data_set.check_space()?;
        data_set.check_eviction()?;
        if workload.push {
            data_set.make_merge_dirs()?;
        }
        Ok(data_set)
    }

    pub fn dirs(&self) -> &[PathBuf] {
        &self.dirs
    }

    /// The one of `roots` beneath which a map's data file lies.
    pub fn root_of(&self, map: usize) -> &PathBuf {
        &self.roots[self.place(&FileName::Data { shuffle_id: SHUFFLE_ID, map_id: map as i64 }).dir]
    }

    pub fn registration(&self) -> Result<Registration> {
        let dirs = self.dirs.iter().map(|dir| dir.to_str().ok_or(format!("{dir:?} is not UTF-8")));
        let dirs = dirs.collect::<Result<Vec<_>, _>>()?;
        let Some(attempt) = self.attempt else { return Ok(Registration::new(&self.exec_id, dirs)) };
        // A merge directory lies beside an executor's, and must go with the data set.
        let inner = dirs.iter().map(|dir| format!("{dir}/{EXECUTOR_DIR}"));
        Ok(Registration::new(&self.exec_id, inner).merge_dir(MERGE_DIR, attempt))
    }

    /// Gives way often, so that a signal is seen at once.
    pub async fn write(&self) -> Result<()> {
        const WRITE_BYTES: usize = 256 << 10;
        if self.owned.is_empty() || self.attempt.is_some() {
            return Ok(());
        }
        let bar = progress_bar("writing", self.layout.total_bytes(), "{bytes} of {total_bytes}");
        let mut buffer = Vec::with_capacity(WRITE_BYTES);
        for map in 0..self.layout.maps {
            let [index_path, data_path] = self.paths(map);
            let index = self.layout.index(map).iter().map(|offset| offset.to_be_bytes());
            create(&index_path)
                .and_then(|mut file| file.write_all(index.collect::<Vec<_>>().as_flattened()))
                .map_err(|error| cannot_write(&index_path, error))?;

            let mut file = create(&data_path).map_err(|error| cannot_write(&data_path, error))?;
            let len = self.layout.file_bytes(map);
            for start in (0..len).step_by(WRITE_BYTES) {
                buffer.clear();
                let slices = self.content.slices(map, start..len.min(start + WRITE_BYTES as u64));
                slices.for_each(|slice| buffer.extend_from_slice(slice));
                file.write_all(&buffer).map_err(|error| cannot_write(&data_path, error))?;
                bar.inc(buffer.len() as u64);
                consume_budget().await;
            }
        }
        Ok(())
    }

    /// Drops the files from the page cache, which takes no privilege.
    pub async fn evict(&self) -> Result<()> {
        for path in (0..self.layout.maps).flat_map(|map| self.paths(map)) {
            let evict = |file: File| {
                // The kernel keeps pages that are not yet written.
                file.sync_data()?;
                Ok(posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
            };
            File::open(&path).and_then(evict).map_err(|error: io::Error| {
                format!("cannot drop {} from the page cache: {error}", path.display())
            })?;
            consume_budget().await;
        }
        Ok(())
    }

    /// Spares the files if that was asked for, and then returns their directories.
    pub fn keep(&mut self) -> Vec<PathBuf> {
        if self.keep { self.owned.drain(..).map(TempDir::keep).collect() } else { Vec::new() }
    }

    /// Open to the group, as an executor makes them.
    fn make_merge_dirs(&self) -> Result<()> {
        let sub_dirs = (0..Registration::SUB_DIRS).map(|n| format!("{MERGE_DIR}/{n:02x}"));
        for name in sub_dirs.chain([EXECUTOR_DIR.into()]) {
            for path in self.dirs.iter().map(|dir| dir.join(&name)) {
                fs::create_dir_all(&path)
                    .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o770)))
                    .map_err(|error| cannot_write(&path, error))?;
            }
        }
        Ok(())
    }

    fn check_space(&self) -> Result<()> {
        let mut needed = HashMap::<u64, u64>::new();
        for dir in self.owned.iter().map(TempDir::path) {
            let space = statvfs(dir)?;
            let free = space.blocks_available().saturating_mul(space.fragment_size());
            let needed = needed.entry(dir.metadata()?.dev()).or_default();
            *needed += self.layout.total_bytes() / self.dirs.len() as u64;
            if *needed > free {
                return Err(format!(
                    "no space in {}: the data set needs {} and {} is free; lower --data-size or \
                     choose another --local-dir",
                    dir.parent().unwrap_or(dir).display(),
                    units::bytes(*needed as f64),
                    units::bytes(free as f64),
                )
                .into());
            }
        }
        Ok(())
    }

    fn check_eviction(&self) -> Result<()> {
        let in_memory =
            |dir: &&PathBuf| statfs(*dir).is_ok_and(|fs| fs.filesystem_type() == TMPFS_MAGIC);
        match self.dirs.iter().find(in_memory) {
            Some(dir) if self.cache == Cache::Cold => Err(format!(
                "{} is a tmpfs, which is never cold; choose a --local-dir on a disk",
                dir.parent().unwrap_or(dir).display()
            )
            .into()),
            _ => Ok(()),
        }
    }

    fn place(&self, name: &FileName) -> Placement {
        Placement::of(name, self.dirs.len(), Registration::SUB_DIRS.into())
    }

    fn paths(&self, map: usize) -> [PathBuf; 2] {
        let (shuffle_id, map_id) = (SHUFFLE_ID, map as i64);
        [FileName::Index { shuffle_id, map_id }, FileName::Data { shuffle_id, map_id }].map(
            |name| {
                let place = self.place(&name);
                place.path(&self.dirs[place.dir], &name)
            },
        )
    }
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)
}

fn cannot_write(path: &Path, error: io::Error) -> String {
    format!("cannot write the data set at {}: {error}", path.display())
}
