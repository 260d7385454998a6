//! Push-based shuffle.

mod bounds;
mod client;
mod declined;
mod held;
mod merging;
mod recovery;
mod security;
mod simulation;
mod vectors;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use faro::internals::shuffle::merge::{IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION};
use faro::internals::shuffle::placement::Placement;
use faro::internals::wire::{
    FetchChunks, Frame, MERGER_ID, MergeDir, MergeRef, MergeStatus, Message, PushBlock, PushCode,
    PushMessage, RegisterExecutor, decode_chunk_maps,
};

use crate::support::{ExecutorDirs, Faro, Launcher, RawConnection, wait_until};

const CHUNK_SIZE_KEY: &str = "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile";
const SUB_DIRS: u32 = 4;

/// Two disks, and chunks that end at this size.
fn merging(chunk_bytes: usize) -> Launcher {
    let launcher = Launcher::default().disks(2).conf(IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION);
    launcher.conf(CHUNK_SIZE_KEY, &chunk_bytes.to_string())
}

/// The maps of each partition, and its length.
type Report = BTreeMap<i32, (Vec<u32>, u64)>;

fn report_of(partitions: Vec<MergeStatus>) -> Report {
    partitions.into_iter().map(|p| (p.reduce_id, (p.maps.iter().collect(), p.bytes))).collect()
}

/// An application attempt with one executor, and merge directories as that executor makes them.
#[derive(Clone)]
struct App {
    executor: ExecutorDirs,
    attempt: i32,
    dirs: Vec<PathBuf>,
}

impl App {
    fn create(app_id: &str, attempt: i32, roots: &[PathBuf]) -> Self {
        let homes: Vec<_> = roots.iter().map(|root| root.join(app_id)).collect();
        let mut executor = ExecutorDirs::create(app_id, &attempt.to_string(), &homes);
        let merge_dir = MergeDir { name: format!("merge_manager_{attempt}"), attempt };
        let registration = &mut executor.registration;
        registration.sub_dirs_per_local_dir = SUB_DIRS as i32;
        registration.shuffle_manager = merge_dir.append_to(&registration.shuffle_manager);
        let dirs: Vec<_> = homes.iter().map(|home| home.join(&merge_dir.name)).collect();
        for (dir, sub_dir) in dirs.iter().flat_map(|dir| (0..SUB_DIRS).map(move |n| (dir, n))) {
            fs::create_dir_all(dir.join(format!("{sub_dir:02x}"))).unwrap();
        }
        Self { executor, attempt, dirs }
    }

    fn on(faro: &Faro, app_id: &str) -> Self {
        let app = Self::create(app_id, 1, &faro.launcher.roots);
        faro.connect().register(app.registration()).unwrap();
        app
    }

    fn registration(&self) -> &RegisterExecutor {
        &self.executor.registration
    }

    fn merge(&self, shuffle_id: i32, merge_id: i32) -> Merge {
        let (app_id, attempt) = (self.registration().app_id.clone(), self.attempt);
        Merge { id: MergeRef { app_id, attempt, shuffle_id, merge_id }, dirs: self.dirs.clone() }
    }

    fn files(&self) -> Vec<PathBuf> {
        self.dirs.iter().flat_map(|dir| files_under(dir)).collect()
    }

    #[track_caller]
    fn wait_for_files(&self, count: usize) {
        wait_until(&format!("{count} merged files"), || self.files().len() == count);
    }
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let files = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_under(&entry.path()),
        _ => vec![entry.path()],
    };
    entries.flat_map(files).collect()
}

/// One chunk: the maps that its bitmap names, and its bytes.
type Chunk = (Vec<u32>, Vec<u8>);

#[derive(Clone)]
struct Merge {
    id: MergeRef,
    dirs: Vec<PathBuf>,
}

impl Merge {
    fn header(&self, map_index: i32, reduce_id: i32, body_len: u64) -> Frame {
        let block = PushBlock { merge: self.id.clone(), map_index, reduce_id, index: 0 };
        let meta = Message::Push(PushMessage::Block(block)).encode();
        Frame::UploadStream { request_id: 0, meta, body_len }
    }

    /// A whole push, as it goes over a plain connection.
    fn upload(&self, map_index: i32, reduce_id: i32, block: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.header(map_index, reduce_id, block.len() as u64).encode(&mut bytes);
        [&bytes, block].concat()
    }

    fn push(&self, to: &mut RawConnection, map: i32, reduce: i32, block: &[u8]) -> PushCode {
        to.socket.write_all(&self.upload(map, reduce, block)).unwrap();
        receive_code(to).unwrap()
    }

    #[track_caller]
    fn merge(&self, to: &mut RawConnection, map: i32, reduce: i32, block: &[u8]) {
        assert_eq!(self.push(to, map, reduce, block), PushCode::Merged);
    }

    fn finalization(&self) -> Message {
        Message::Push(PushMessage::Finalize(self.id.clone()))
    }

    fn finalize(&self, on: &mut RawConnection) -> Result<Report, String> {
        match Message::decode(&on.rpc(&self.finalization())?).unwrap() {
            Message::Push(PushMessage::Statuses(statuses)) => Ok(report_of(statuses.partitions)),
            other => panic!("expected statuses, got {other:?}"),
        }
    }

    fn removal(&self) -> Frame {
        Frame::OneWayMessage { body: Message::Push(PushMessage::Remove(self.id.clone())).encode() }
    }

    fn meta(&self, on: &mut RawConnection, reduce_id: i32) -> Result<Vec<Vec<u32>>, String> {
        let MergeRef { app_id, shuffle_id, merge_id: shuffle_merge_id, .. } = self.id.clone();
        on.send(&Frame::MergedBlockMetaRequest {
            request_id: 0,
            app_id,
            shuffle_id,
            shuffle_merge_id,
            reduce_id,
        });
        match on.receive().0 {
            Frame::MergedBlockMetaSuccess { num_chunks, body, .. } => {
                let chunks = decode_chunk_maps(&body).unwrap();
                assert_eq!(chunks.len(), num_chunks as usize);
                Ok(chunks.iter().map(|maps| maps.iter().collect()).collect())
            }
            Frame::RpcFailure { error, .. } => Err(error),
            other => panic!("expected metadata, got {other:?}"),
        }
    }

    fn chunks(&self, reduce_id: i32, count: usize) -> Message {
        let MergeRef { app_id, shuffle_id, merge_id, .. } = self.id.clone();
        Message::Push(PushMessage::FetchChunks(FetchChunks {
            app_id,
            exec_id: MERGER_ID.into(),
            shuffle_id,
            merge_id,
            reduce_ids: vec![reduce_id],
            chunk_ids: vec![(0..count as i32).collect()],
        }))
    }

    /// Reads a partition as a reducer on another host does.
    fn fetch(&self, on: &mut RawConnection, reduce_id: i32) -> Result<Vec<Chunk>, String> {
        let maps = self.meta(on, reduce_id)?;
        let chunks = on.fetch(&self.chunks(reduce_id, maps.len()))?;
        Ok(maps.into_iter().zip(chunks).collect())
    }

    fn path(&self, reduce_id: i32, extension: &str) -> PathBuf {
        let MergeRef { app_id, shuffle_id, merge_id, .. } = &self.id;
        let name =
            format!("shuffleMerged_{app_id}_{shuffle_id}_{merge_id}_{reduce_id}.{extension}");
        let placement = Placement::of(&name, self.dirs.len(), SUB_DIRS);
        placement.path(&self.dirs[placement.dir], &name)
    }

    /// Reads a partition as a reducer on this host does. `None` if one of its files is missing.
    fn read(&self, reduce_id: i32) -> Option<Vec<Chunk>> {
        let read = |extension| fs::read(self.path(reduce_id, extension)).ok();
        let (data, index, meta) = (read("data")?, read("index")?, read("meta")?);
        let (offsets, []) = index.as_chunks() else { panic!("the index is cut") };
        let offsets: Vec<_> = offsets.iter().map(|at| u64::from_be_bytes(*at) as usize).collect();
        let maps = decode_chunk_maps(&meta).unwrap();
        assert_eq!(
            (offsets[0], offsets.len(), offsets[maps.len()]),
            (0, maps.len() + 1, data.len())
        );
        let chunks = offsets.windows(2).map(|ends| data[ends[0]..ends[1]].to_vec());
        Some(maps.iter().map(|maps| maps.iter().collect()).zip(chunks).collect())
    }

    /// A block that says whose it is and how long. Each `version` has other bytes.
    fn block(&self, map: i32, reduce: i32, version: u8) -> Vec<u8> {
        let ids =
            [self.id.attempt, self.id.shuffle_id, self.id.merge_id, map, reduce, version.into()];
        let seed = ids.iter().fold(0, |seed, id| seed * 1009 + *id as u64);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut block = [&map.to_be_bytes()[..], &[version]].concat();
        block.extend((0..random.usize(1..200)).map(|_| random.u8(..)));
        block
    }

    /// The invariant, for a partition of such blocks that was reported as `(maps, bytes)`.
    #[track_caller]
    fn assert_holds(&self, reduce: i32, chunks: &[Chunk], (maps, bytes): &(Vec<u32>, u64)) {
        let mut all = Vec::new();
        for (named, chunk) in chunks {
            let (mut held, mut rest) = (Vec::new(), &chunk[..]);
            while let Some(&[a, b, c, d, version]) = rest.first_chunk() {
                let map = i32::from_be_bytes([a, b, c, d]);
                rest = rest
                    .strip_prefix(&self.block(map, reduce, version)[..])
                    .expect("a whole block");
                held.push(map as u32);
            }
            held.sort_unstable();
            assert!(rest.is_empty() && !held.is_empty(), "a chunk is not whole blocks");
            assert_eq!(&held, named, "a chunk's blocks and its bitmap");
            all.extend(held);
        }
        all.sort_unstable();
        assert_eq!(&all, maps, "a partition's blocks and its status");
        assert_eq!(chunks.iter().map(|(_, chunk)| chunk.len() as u64).sum::<u64>(), *bytes);
    }
}

fn receive_code(from: &mut RawConnection) -> Result<PushCode, String> {
    match Message::decode(&from.receive_rpc(0)?).unwrap() {
        Message::Push(PushMessage::ReturnCode { code, block_id }) => {
            assert_eq!(block_id.is_empty(), code == PushCode::Merged);
            Ok(code)
        }
        other => panic!("expected a return code, got {other:?}"),
    }
}

fn chunk(maps: &[u32], bytes: &str) -> Chunk {
    (maps.into(), bytes.into())
}
