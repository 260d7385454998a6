//! From an open merge to Spark's three files for each partition, one disk at a time.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use roaring::RoaringBitmap;

use super::app::{Merge, Phase};
use super::files::{Write, damaged, write_new};
use super::open::{Contents, Partition};
use super::{AppMerger, MergeError, OpenMerge};
use crate::limits::push::META_BYTES_MAX;
use crate::metrics::PushMetrics;
use crate::shuffle::placement::{FileName, MergedPart};
use crate::shuffle::{DiskId, Disks, ReadError, beneath};
use crate::sync::Mutex;
use crate::wire::{MergeStatus, MergeStatuses, decode_chunk_maps};

/// A merge that takes no more blocks. Put each of its partitions through [`Sealed::write`] for
/// every one of [`Finalizing::PARTS`] in turn, and give those that are left to `finish`.
pub struct Finalizing {
    app: Arc<AppMerger>,
    merge: Arc<OpenMerge>,
    partitions: usize,
}

/// One partition on its way to being reported.
pub struct Sealed {
    merge: Arc<OpenMerge>,
    reduce_id: i32,
    partition: Arc<Mutex<Partition>>,
    contents: Contents,
}

impl Finalizing {
    /// The data comes first: whoever gives it its name may write the other two.
    pub const PARTS: [MergedPart; 3] = [MergedPart::Data, MergedPart::Index, MergedPart::Meta];

    pub(super) fn new(app: Arc<AppMerger>, merge: Arc<OpenMerge>) -> Self {
        let partitions = merge.partitions.lock().len();
        Self { app, merge, partitions }
    }

    pub fn take_partitions(&self) -> Vec<Sealed> {
        let seal = |(reduce_id, partition)| Sealed {
            merge: self.merge.clone(),
            reduce_id,
            partition,
            contents: Contents::default(),
        };
        std::mem::take(&mut *self.merge.partitions.lock()).into_iter().map(seal).collect()
    }

    pub fn finish(
        self,
        complete: Vec<Sealed>,
        metrics: &PushMetrics,
    ) -> Result<MergeStatuses, MergeError> {
        let OpenMerge { shuffle_id, merge_id, .. } = *self.merge;
        let mut partitions: Vec<_> = complete.into_iter().map(Sealed::into_status).collect();
        partitions.sort_unstable_by_key(|status| status.reduce_id);
        let mut ids: RoaringBitmap = partitions.iter().map(|p| p.reduce_id as u32).collect();
        ids.optimize();
        let is_current = self.app.finish(shuffle_id, merge_id, ids);
        let reported = if is_current { partitions.len() } else { 0 };
        metrics.reported_partitions.inc_by(reported as u64);
        metrics.dropped_partitions.inc_by((self.partitions - reported) as u64);
        let may_have_strays = reported < self.partitions || self.app.is_inherited.load(Relaxed);
        self.app.is_untidy.fetch_or(may_have_strays, Relaxed);
        let statuses = MergeStatuses { shuffle_id, merge_id, partitions };
        is_current.then_some(statuses).ok_or(MergeError::Outdated(shuffle_id))
    }
}

impl Sealed {
    pub fn disk_of(&self, part: MergedPart) -> DiskId {
        self.merge.disk_of(self.reduce_id, part)
    }

    /// Blocks on that part's disk. `None` if the partition is to be left out.
    pub fn write(mut self, part: MergedPart, disks: &Disks, write: Write) -> Option<Self> {
        if part == MergedPart::Data {
            // Waits for a write that is under way. No other can begin.
            self.contents = self.partition.lock().contents.take()?;
            self.contents.end_chunk();
            self.merge.close_file(self.reduce_id, disks);
        }
        let (merge, Contents { file, chunk_ends, meta, .. }) = (&self.merge, &self.contents);
        let file = file.as_ref()?;
        let written = || -> Result<(), ReadError> {
            let path = merge.executor.path_of(&merge.file_name(self.reduce_id, part), disks)?;
            match part {
                MergedPart::Data => file.publish(&merge.open_path(self.reduce_id, disks)?, &path),
                MergedPart::Index => {
                    let offsets = [0].iter().chain(chunk_ends).flat_map(|end| end.to_be_bytes());
                    write_new(&path, &offsets.collect::<Vec<_>>(), write)
                }
                MergedPart::Meta => write_new(&path, meta, write),
            }
        };
        written().inspect_err(|error| merge.warn(error)).ok()?;
        Some(self)
    }

    fn into_status(self) -> MergeStatus {
        let Contents { mut maps, chunk_ends, .. } = self.contents;
        maps.optimize();
        let bytes = chunk_ends.last().copied().unwrap_or(0);
        MergeStatus { reduce_id: self.reduce_id, maps, bytes }
    }
}

impl AppMerger {
    /// From here on the merge takes no more blocks.
    pub fn finalize(
        self: Arc<Self>,
        shuffle_id: i32,
        merge_id: i32,
    ) -> Result<Finalizing, MergeError> {
        let mut state = self.state.lock();
        let is_over = |merge: &Merge| {
            merge.id > merge_id || (merge.id == merge_id && !matches!(merge.phase, Phase::Open(_)))
        };
        if state.shuffles.get(&shuffle_id).is_some_and(is_over) {
            return Err(MergeError::Outdated(shuffle_id));
        }
        if !self.has_room_for(&state, shuffle_id) {
            return Err(MergeError::Full);
        }
        let open = match self.enter(&mut state, shuffle_id, merge_id, Phase::Finalizing) {
            Some(Phase::Open(open)) => open,
            _ => self.begin(shuffle_id, merge_id),
        };
        drop(state);
        Ok(Finalizing::new(self, open))
    }

    /// The number of chunks, by a partition's index file.
    pub fn count_chunks(&self, index: FileName, disks: &Disks) -> Result<usize, ReadError> {
        let (_, stamp) = beneath::open_regular(&self.executor.path_of(&index, disks)?)?;
        Ok((stamp.identity.len / 8).saturating_sub(1) as usize)
    }

    /// A meta file that has lost its end would lose rows silently, so its bitmaps are counted.
    pub fn read_meta(
        &self,
        meta: FileName,
        chunks: usize,
        disks: &Disks,
    ) -> Result<Vec<u8>, ReadError> {
        let path = self.executor.path_of(&meta, disks)?;
        let (file, stamp) = beneath::open_regular(&path)?;
        if stamp.identity.len > META_BYTES_MAX as u64 {
            return Err(damaged(&path, format_args!("it exceeds {META_BYTES_MAX} bytes")));
        }
        let mut bytes = vec![0; stamp.identity.len as usize];
        file.read_exact_at(&mut bytes, 0).map_err(|error| ReadError::of(&path, error))?;
        match decode_chunk_maps(&bytes).map_err(|error| damaged(&path, error))?.len() {
            found if found == chunks && chunks > 0 => Ok(bytes),
            found => Err(damaged(&path, format_args!("it has {found} of {chunks} chunks"))),
        }
    }
}
