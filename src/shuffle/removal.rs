//! Deleting one block's file.

use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::index_cache::IndexKey;
use super::placement::FileName;
use super::{Executor, ReadError, Shuffle, beneath};

impl Shuffle {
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
                // The loops' tables keep an index for as long as its data file is cached.
                let data = FileName::Data { shuffle_id, map_id };
                self.disks[executor.disk_of(&data)].files.forget(&(executor.key, data));
                self.indexes.remove(&IndexKey { executor: executor.key, shuffle_id, map_id });
            }
        }
        removed.map_err(|errno| match errno {
            Errno::EACCES | Errno::EPERM => ReadError::denied(dir),
            errno => ReadError::of(&path, errno),
        })
    }
}
