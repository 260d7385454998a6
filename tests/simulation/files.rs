//! Spark's files on three disks, and what each of them has held at each moment.
//!
//! Indexes are real. Data files are real but sparse: their modification time names a [`Version`],
//! from which the simulated kernel takes their bytes.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use faro::internals::shuffle::placement::FileName;
use faro::internals::shuffle::{Block, DiskId, Executor, Shuffle};
use fastrand::Rng;

pub const PARTITIONS: i32 = 6;
const BLOCK_BYTES_MAX: u64 = 2 << 20;

/// Each version is another window of this.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; (PARTITIONS as usize + 1) * BLOCK_BYTES_MAX as usize];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

/// One attempt's output.
pub struct Version {
    pub disk: DiskId,
    offsets: Vec<u64>,
    pub bytes: &'static [u8],
    /// When it was replaced or deleted.
    pub ended: Option<Duration>,
    /// Reads from here on always fail.
    pub bad_from: u64,
    /// They find the end of the file rather than an error.
    pub is_cut: bool,
    /// Reads that may yet fail, too few to give up on a block for.
    pub passing_faults: u8,
}

impl Version {
    /// `None` if the block lies outside the index.
    pub fn range(&self, block: Block) -> Option<Range<u64>> {
        match block {
            Block::Map { start, end, .. } => {
                Some(*self.offsets.get(start as usize)?..*self.offsets.get(end as usize)?)
            }
            _ => Some(0..self.bytes.len() as u64),
        }
    }
}

/// A map task's output or a cached RDD block.
pub struct Output {
    pub executor: Arc<Executor>,
    pub data: FileName,
    index: Option<FileName>,
    pub versions: Vec<usize>,
    pub is_deleted: bool,
    /// The version whose index is in place, and whose data is not yet.
    pub committing: Option<usize>,
}

impl Output {
    pub fn disks(&self) -> impl Iterator<Item = DiskId> {
        [Some(self.data), self.index].into_iter().flatten().map(|name| self.executor.disk_of(&name))
    }
}

pub struct Files {
    shuffle: Arc<Shuffle>,
    pub outputs: Vec<Output>,
    pub versions: Vec<Version>,
    /// Most blocks are below this size.
    pub usual_bytes: u64,
    /// Kept open, since whether an inode is used again would depend on more than the seed.
    written: Vec<File>,
}

impl Files {
    pub fn create(shuffle: Arc<Shuffle>, executors: &[Arc<Executor>], rng: &mut Rng) -> Self {
        let sizes = [40, 40, 3000, 3000, 3000, 60_000, 60_000, 60_000, 300_000, 900_000];
        let usual_bytes = rng.choice(sizes).unwrap();
        let owners: Vec<_> =
            (0..rng.usize(1..=5)).map(|_| rng.choice(executors).unwrap()).collect();
        Self::with_outputs_of(shuffle, &owners, usual_bytes, rng)
    }

    /// One output for each of the owners.
    pub fn with_outputs_of(
        shuffle: Arc<Shuffle>,
        owners: &[&Arc<Executor>],
        usual_bytes: u64,
        rng: &mut Rng,
    ) -> Self {
        let mut files = Self {
            shuffle,
            outputs: Vec::new(),
            versions: Vec::new(),
            usual_bytes,
            written: Vec::new(),
        };
        let first_id = rng.i32(0..1000);
        for (at, id) in (first_id..).take(owners.len()).enumerate() {
            let (data, index) = match rng.u8(..6) {
                0 => (FileName::Rdd { rdd_id: 0, split: id }, None),
                _ => (
                    FileName::Data { shuffle_id: 0, map_id: id.into() },
                    Some(FileName::Index { shuffle_id: 0, map_id: id.into() }),
                ),
            };
            files.outputs.push(Output {
                executor: owners[at].clone(),
                data,
                index,
                versions: Vec::new(),
                is_deleted: false,
                committing: None,
            });
            files.commit_index(at, rng);
            files.commit_data(at, Duration::ZERO);
        }
        files
    }

    fn block_bytes(&self, rng: &mut Rng) -> u64 {
        match rng.u16(..200) {
            0 => rng.u64(..BLOCK_BYTES_MAX),
            1..20 => 0,
            20..40 => rng.u64(..100),
            _ => rng.u64(..self.usual_bytes),
        }
    }

    /// The first half of a commit. Often the new data is as long as the old, which no check of
    /// lengths can notice.
    pub fn commit_index(&mut self, at: usize, rng: &mut Rng) {
        let output = &self.outputs[at];
        let count = if output.index.is_some() { PARTITIONS } else { 1 };
        let mut lens: Vec<_> = match output.versions.last().filter(|_| rng.bool()) {
            Some(&old) => self.versions[old].offsets.windows(2).map(|w| w[1] - w[0]).collect(),
            None => (0..count).map(|_| self.block_bytes(rng)).collect(),
        };
        rng.shuffle(&mut lens);
        let mut offsets = vec![0];
        lens.iter().for_each(|len| offsets.push(offsets.last().unwrap() + len));
        let len = *offsets.last().unwrap();
        if let Some(index) = output.index {
            let entries: Vec<_> = offsets.iter().flat_map(|offset| offset.to_be_bytes()).collect();
            let path = self.vacate(output, index);
            fs::write(&path, entries).unwrap();
            self.written.push(labelled(File::open(path).unwrap(), self.versions.len()));
        }
        self.versions.push(Version {
            disk: output.executor.disk_of(&output.data),
            offsets,
            bytes: &NOISE[rng.usize(..BLOCK_BYTES_MAX as usize)..][..len as usize],
            ended: None,
            bad_from: if rng.u8(..25) == 0 { rng.u64(..=len) } else { u64::MAX },
            is_cut: rng.bool(),
            passing_faults: if rng.u8(..4) == 0 { 2 } else { 0 },
        });
        self.outputs[at].committing = Some(self.versions.len() - 1);
    }

    pub fn commit_data(&mut self, at: usize, now: Duration) {
        let Some(version) = self.outputs[at].committing.take() else { return };
        let file = File::create(self.vacate(&self.outputs[at], self.outputs[at].data)).unwrap();
        file.set_len(self.versions[version].bytes.len() as u64).unwrap();
        self.written.push(labelled(file, version));
        self.end_version(at, now);
        self.outputs[at].versions.push(version);
    }

    /// Moves the data file's change time, however coarse the kernel's clock is.
    pub fn chmod(&self, at: usize) {
        let Output { executor, data, .. } = &self.outputs[at];
        let Ok(file) = File::open(executor.path_of(data, &self.shuffle.disks).unwrap()) else {
            return;
        };
        let before = file.metadata().unwrap();
        while file.metadata().unwrap().ctime_nsec() == before.ctime_nsec() {
            file.set_permissions(before.permissions()).unwrap();
        }
    }

    pub fn delete(&mut self, at: usize, now: Duration) {
        let output = &self.outputs[at];
        for name in [Some(output.data), output.index].into_iter().flatten() {
            self.vacate(output, name);
        }
        self.end_version(at, now);
        (self.outputs[at].is_deleted, self.outputs[at].committing) = (true, None);
    }

    fn end_version(&mut self, at: usize, now: Duration) {
        if let Some(&last) = self.outputs[at].versions.last() {
            self.versions[last].ended.get_or_insert(now);
        }
    }

    /// Unlinks the file if there is one, and returns its path.
    fn vacate(&self, output: &Output, name: FileName) -> PathBuf {
        let path = output.executor.path_of(&name, &self.shuffle.disks).unwrap();
        let _ = fs::remove_file(&path);
        path
    }

    pub fn version_of(&mut self, file: BorrowedFd) -> &mut Version {
        &mut self.versions[nix::sys::stat::fstat(file).unwrap().st_mtime as usize]
    }

    /// What the output has been at some moment since then.
    pub fn versions_since(&self, at: usize, since: Duration) -> impl Iterator<Item = &Version> {
        let versions = self.outputs[at].versions.iter().map(|version| &self.versions[*version]);
        versions.filter(move |version| version.ended.is_none_or(|ended| ended >= since))
    }
}

/// The nanoseconds keep a file from passing for one of an earlier run.
fn labelled(file: File, version: usize) -> File {
    static FILES: AtomicU32 = AtomicU32::new(0);
    let time = Duration::new(version as u64, FILES.fetch_add(1, Relaxed));
    file.set_modified(UNIX_EPOCH + time).unwrap();
    file
}

impl Drop for Files {
    fn drop(&mut self) {
        (0..self.outputs.len()).for_each(|at| self.delete(at, Duration::ZERO));
    }
}
