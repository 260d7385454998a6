//! A merge that takes blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;

use super::Common;
use super::files::{DataFile, Write, write_error};
use crate::limits::push::META_BYTES_MAX;
use crate::limits::{Budget, Reservation};
use crate::metrics::PushOutcome;
use crate::shuffle::open_files::Key;
use crate::shuffle::placement::{FileName, MergedPart};
use crate::shuffle::{DiskId, Disks, Executor, ReadError};
use crate::sync::Mutex;
use crate::wire::Writer;

/// What has been merged into one partition. Only its data file's lane locks it, and for as long as
/// a write takes.
#[derive(Default)]
pub(super) struct Contents {
    /// Absent until the first block.
    pub file: Option<DataFile>,
    pub maps: RoaringBitmap,
    /// The maps since the last chunk ended.
    chunk_maps: RoaringBitmap,
    chunk_start: u64,
    /// The end of each chunk.
    pub chunk_ends: Vec<u64>,
    /// The meta file: the maps of each chunk.
    pub meta: Vec<u8>,
}

impl Contents {
    fn len(&self) -> u64 {
        self.file.as_ref().map_or(0, DataFile::len)
    }

    pub fn end_chunk(&mut self) {
        if !self.chunk_maps.is_empty() {
            self.chunk_start = self.len();
            self.chunk_ends.push(self.chunk_start);
            self.meta.put_bitmap(&std::mem::take(&mut self.chunk_maps));
        }
    }

    fn memory_bytes(&self) -> usize {
        let of = |maps: &RoaringBitmap| {
            64 * maps.statistics().n_containers as usize + maps.serialized_size()
        };
        let tables = 8 * self.chunk_ends.capacity() + self.meta.capacity();
        2 * size_of::<Partition>() + of(&self.maps) + of(&self.chunk_maps) + tables
    }
}

pub(super) struct Partition {
    /// `None` once it has failed, or has been taken to be finalized.
    pub contents: Option<Contents>,
    memory: Reservation,
    _place: Reservation,
}

pub struct OpenMerge {
    pub(super) common: Arc<Common>,
    pub(super) state_bytes: Arc<Budget>,
    /// Its application's share of the memory for blocks that are not yet written.
    pub buffer_bytes: Arc<Budget>,
    pub executor: Arc<Executor>,
    pub(super) token: u64,
    pub shuffle_id: i32,
    pub merge_id: i32,
    /// What pushes get once it takes no more.
    pub(super) refusal: OnceLock<PushOutcome>,
    pub(super) partitions: Mutex<BTreeMap<i32, Arc<Mutex<Partition>>>>,
    pub(super) has_warned: AtomicBool,
}

impl OpenMerge {
    pub(super) fn close(&self, refusal: PushOutcome) {
        let _ = self.refusal.set(refusal);
    }

    pub(super) fn file_name(&self, reduce_id: i32, part: MergedPart) -> FileName {
        FileName::Merged { shuffle_id: self.shuffle_id, merge_id: self.merge_id, reduce_id, part }
    }

    pub fn disk_of(&self, reduce_id: i32, part: MergedPart) -> DiskId {
        self.executor.disk_of(&self.file_name(reduce_id, part))
    }

    /// Where a partition's data lies until it is finalized.
    pub(super) fn open_path(&self, reduce_id: i32, disks: &Disks) -> Result<PathBuf, ReadError> {
        let path = self.executor.path_of(&self.file_name(reduce_id, MergedPart::Data), disks)?;
        Ok(path.with_extension(open_extension(self.token)))
    }

    fn partition(&self, reduce_id: i32) -> Result<Arc<Mutex<Partition>>, PushOutcome> {
        let (state_bytes, open_partitions) = (&self.state_bytes, &self.common.open_partitions);
        // Under this lock, so that finalizing sees every partition that was let in.
        let mut partitions = self.partitions.lock();
        self.check_open()?;
        let has_place = open_partitions.has_room() || partitions.contains_key(&reduce_id);
        if !has_place || !state_bytes.admits(2 * size_of::<Partition>()) {
            return Err(PushOutcome::Shed);
        }
        let new = || {
            let contents = Contents::default();
            let memory = state_bytes.reserve(contents.memory_bytes());
            let _place = open_partitions.reserve(1);
            Arc::new(Mutex::new(Partition { contents: Some(contents), memory, _place }))
        };
        Ok(partitions.entry(reduce_id).or_insert_with(new).clone())
    }

    fn check_open(&self) -> Result<(), PushOutcome> {
        self.refusal.get().map_or(Ok(()), |refusal| Err(*refusal))
    }

    /// Blocks on the disk of the partition's data file.
    pub fn append(
        &self,
        (map_index, reduce_id): (i32, i32),
        block: &[u8],
        disks: &Disks,
        write: Write,
    ) -> PushOutcome {
        let partition = match self.partition(reduce_id) {
            Ok(partition) => partition,
            Err(outcome) => return outcome,
        };
        let partition = &mut *partition.lock();
        if let Err(outcome) = self.check_open() {
            return outcome;
        }
        let Some(contents) = &mut partition.contents else { return PushOutcome::Failed };
        if contents.maps.contains(map_index as u32) {
            return PushOutcome::Duplicate;
        }
        if contents.meta.len() > META_BYTES_MAX / 2 {
            return PushOutcome::Shed;
        }
        match self.write_block(&mut contents.file, reduce_id, block, disks, write) {
            Ok(()) => {}
            Err(ReadError::Scarce) => return PushOutcome::Shed,
            Err(error) => {
                self.warn(&error);
                partition.contents = None;
                self.close_file(reduce_id, disks);
                let _ = self.open_path(reduce_id, disks).map(|path| DataFile::discard(&path));
                return PushOutcome::Failed;
            }
        }
        contents.maps.insert(map_index as u32);
        contents.chunk_maps.insert(map_index as u32);
        if contents.len() - contents.chunk_start >= *self.common.chunk_bytes_min.get().unwrap_or(&0)
        {
            contents.end_chunk();
        }
        partition.memory.resize(contents.memory_bytes());
        PushOutcome::Merged
    }

    /// The token keeps it apart from the keys of files that are open for reading.
    fn cache_key(&self, reduce_id: i32) -> Key {
        (self.token | 1 << 63, self.file_name(reduce_id, MergedPart::Data))
    }

    pub(super) fn close_file(&self, reduce_id: i32, disks: &Disks) {
        disks[self.disk_of(reduce_id, MergedPart::Data)].files.forget(&self.cache_key(reduce_id));
    }

    fn write_block(
        &self,
        known: &mut Option<DataFile>,
        reduce_id: i32,
        block: &[u8],
        disks: &Disks,
        write: Write,
    ) -> Result<(), ReadError> {
        let (disk, key) = (self.disk_of(reduce_id, MergedPart::Data), self.cache_key(reduce_id));
        let open = match disks[disk].files.cached(&key).filter(|_| known.is_some()) {
            Some(open) => open,
            None => {
                // Files that the cache had no room for would otherwise pile up until the job ends.
                disks[disk].files.close_unused();
                let (file, stamp) = DataFile::open(known, &self.open_path(reduce_id, disks)?)?;
                disks[disk].files.keep(key, file, stamp)
            }
        };
        let known = known.as_mut().expect("opening makes the file known");
        known
            .append(open.file(), block, write)
            .map_err(|error| write_error(key.1.to_string().as_ref(), &error))
    }

    /// A full disk fails thousands of partitions, so only a merge's first is logged.
    pub(super) fn warn(&self, error: &ReadError) {
        if !self.has_warned.swap(true, Relaxed) {
            let (app, error) = (&self.executor.app.id, error.to_string());
            tracing::warn!(?app, shuffle = self.shuffle_id, ?error, "dropping merged partitions");
        }
    }
}

pub(super) fn open_extension(token: u64) -> String {
    format!("{token:016x}.open")
}
