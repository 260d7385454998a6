//! An executor's files, laid out as Spark lays them out.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use faro::internals::limits::{GATHER_BELOW_BYTES, SENDFILE_FROM_BYTES};
use faro::internals::shuffle::placement::Placement;
use faro::internals::wire::{FetchShuffleBlocks, Message, RegisterExecutor};

use super::RawConnection;

/// Lengths of blocks that are gathered, spliced and sent by `sendfile`.
pub const LEN_FOR_EACH_PATH: [usize; 3] = [
    GATHER_BELOW_BYTES as usize / 2,
    (GATHER_BELOW_BYTES + SENDFILE_FROM_BYTES) as usize / 2,
    SENDFILE_FROM_BYTES as usize + 1000,
];

pub fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[derive(Clone)]
pub struct ExecutorDirs {
    pub registration: RegisterExecutor,
}

impl ExecutorDirs {
    /// Creates a fresh block manager directory under each root.
    pub fn create(app_id: &str, exec_id: &str, roots: &[PathBuf]) -> Self {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("blockmgr-{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let dirs = roots.iter().map(|root| root.join(&name));
        let dirs = dirs.inspect(|dir| fs::create_dir_all(dir).unwrap());
        let registration = RegisterExecutor {
            app_id: app_id.into(),
            exec_id: exec_id.into(),
            local_dirs: dirs.map(|dir| dir.to_str().unwrap().into()).collect(),
            sub_dirs_per_local_dir: 64,
            shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
        };
        Self { registration }
    }

    /// Where a file of this name belongs. Its directory is created.
    pub fn path(&self, name: &str) -> PathBuf {
        let RegisterExecutor { local_dirs, sub_dirs_per_local_dir, .. } = &self.registration;
        let placement = Placement::of(&name, local_dirs.len(), *sub_dirs_per_local_dir as u32);
        let path = placement.path(Path::new(&local_dirs[placement.dir]), &name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Writes or replaces a file by rename, as Spark does.
    pub fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.path(name);
        let temporary = path.with_extension("tmp");
        fs::write(&temporary, bytes).unwrap();
        fs::rename(&temporary, &path).unwrap();
        path
    }

    /// Writes a map task's index and data files, and returns the path of the data.
    pub fn write_map(&self, shuffle_id: i32, map_id: i64, blocks: &[impl AsRef<[u8]>]) -> PathBuf {
        let (mut index, mut data) = (0_u64.to_be_bytes().to_vec(), Vec::new());
        for block in blocks {
            data.extend_from_slice(block.as_ref());
            index.extend((data.len() as u64).to_be_bytes());
        }
        self.write(&format!("shuffle_{shuffle_id}_{map_id}_0.index"), &index);
        self.write(&format!("shuffle_{shuffle_id}_{map_id}_0.data"), &data)
    }

    /// The request for some of one map's blocks, each as a chunk.
    pub fn blocks(
        &self,
        shuffle_id: i32,
        map_id: i64,
        reduce_ids: impl IntoIterator<Item = i32>,
    ) -> Message {
        self.fetch(shuffle_id, vec![map_id], reduce_ids.into_iter().collect())
    }

    /// The request for one partition of many maps, as a reducer makes it.
    pub fn column(&self, shuffle_id: i32, map_ids: Range<i64>, reduce_id: i32) -> Message {
        self.fetch(shuffle_id, map_ids.collect(), vec![reduce_id])
    }

    fn fetch(&self, shuffle_id: i32, map_ids: Vec<i64>, reduce_ids: Vec<i32>) -> Message {
        Message::FetchShuffleBlocks(FetchShuffleBlocks {
            app_id: self.registration.app_id.clone(),
            exec_id: self.registration.exec_id.clone(),
            shuffle_id,
            reduce_ids: vec![reduce_ids; map_ids.len()],
            map_ids,
            batch: false,
        })
    }

    /// Deletes the directories, as a Worker does when the application ends.
    pub fn delete(&self) {
        self.registration.local_dirs.iter().for_each(|dir| fs::remove_dir_all(dir).unwrap());
    }
}

/// An executor's maps of shuffle 0, with the random blocks that they hold.
pub struct Outputs {
    pub executor: ExecutorDirs,
    pub maps: Vec<Vec<Vec<u8>>>,
}

impl Outputs {
    /// Takes the lengths of each map's blocks.
    pub fn write(
        executor: ExecutorDirs,
        maps: impl IntoIterator<Item = impl IntoIterator<Item = usize>>,
    ) -> Self {
        let mut seeds = 0..;
        let mut block = |len| random_bytes(seeds.next().unwrap(), len);
        let maps: Vec<Vec<_>> =
            maps.into_iter().map(|lens| lens.into_iter().map(&mut block).collect()).collect();
        (0..).zip(&maps).for_each(|(map, blocks)| _ = executor.write_map(0, map, blocks));
        Self { executor, maps }
    }

    /// A map of at least `bytes` for each of [`LEN_FOR_EACH_PATH`].
    pub fn for_each_path(executor: ExecutorDirs, bytes: usize) -> Self {
        Self::write(executor, LEN_FOR_EACH_PATH.map(|len| vec![len; bytes.div_ceil(len)]))
    }

    /// The request for all of a map's blocks.
    pub fn request(&self, map: usize) -> Message {
        self.executor.blocks(0, map as i64, 0..self.maps[map].len() as i32)
    }

    #[track_caller]
    pub fn assert_served(&self, connection: &mut RawConnection) {
        for (map, blocks) in self.maps.iter().enumerate() {
            assert!(connection.fetch(&self.request(map)).unwrap() == *blocks, "map {map} differs");
        }
    }
}
