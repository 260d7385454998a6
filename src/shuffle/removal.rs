//! Files and directories going away.

use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::index_cache::IndexKey;
use super::placement::FileName;
use super::{Executor, ReadError, Shuffle, beneath};

impl Shuffle {
    /// Whether `RemoveBlocks` may delete a file of this name. A root is often the shared temporary
    /// directory, so only what looks like a block qualifies.
    pub fn is_removable(name: &str) -> bool {
        const NAME_BYTES_MAX: usize = 255;
        (name.starts_with("shuffle_") || name.starts_with("rdd_"))
            && name.len() <= NAME_BYTES_MAX
            && !name.contains(['/', '\\', '\0'])
    }

    /// Blocks on the disk that holds `name`. Deletes the file, and what is cached of it.
    pub fn remove_file(&self, executor: &Executor, name: &str) -> Result<(), ReadError> {
        let path = executor.path_of(&name, &self.disks)?;
        let dir = path.parent().unwrap_or(Path::new("/"));
        let removed = unlinkat(beneath::open_dir(dir)?, name, UnlinkatFlags::NoRemoveDir);
        if let Some(file) = FileName::parse(name) {
            self.disks[executor.disk_of(&name)].files.forget(&(executor.key, file));
            if let FileName::Data { shuffle_id, map_id } | FileName::Index { shuffle_id, map_id } =
                file
            {
                self.indexes.remove(&IndexKey { executor: executor.key, shuffle_id, map_id });
            }
        }
        removed.map_err(|errno| match errno {
            Errno::EACCES | Errno::EPERM => ReadError::denied(dir),
            errno => ReadError::of(&path, errno),
        })
    }

    /// Blocks on that directory's disk. False on any doubt: a disk that errs has not lost its data,
    /// and a root that is missing may only be unmounted.
    pub fn dir_is_gone(&self, executor: &Executor, dir_index: usize) -> bool {
        let Some(dir) = executor.dirs().get(dir_index) else { return false };
        let Ok(root) = self.disks[dir.disk].resolve() else { return false };
        let absent = |path: &Path| matches!(path.try_exists(), Ok(false));
        absent(&root.join(&dir.relative)) && root.is_dir()
    }
}
