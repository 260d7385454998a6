//! Fetches a batch of map outputs from the node that is leaving, as their application would, and
//! puts each in place once it is verified.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::turn::copy_on;
use super::{Evacuation, Peering, link};
use crate::client::{BlockId, Client, Fetch};
use crate::connection::Failure;
use crate::engine::Engine;
use crate::limits::evacuation::{COPY_TURN_BYTES, PEER_REQUEST_PATIENCE};
use crate::shuffle::checksum::Algorithm;
use crate::shuffle::copies::UnfinishedFile;
use crate::shuffle::placement::FileName;
use crate::shuffle::{Executor, ReadError, Shuffle};
use crate::state::StoreClosed;
use crate::wire::{CHUNK_BODY_BYTES_MAX, MapDigest, MapVersion};

pub(super) enum Refusal {
    /// The leaving node should ask another peer.
    Decline(String),
    /// It may ask again.
    Fail(Failure),
}

impl Refusal {
    pub fn decline(why: impl Display) -> Self {
        Self::Decline(why.to_string())
    }

    pub fn fail(why: impl Display) -> Self {
        Self::Fail(Failure::new("copy_failed", why))
    }
}

impl From<StoreClosed> for Refusal {
    fn from(_: StoreClosed) -> Self {
        Self::Fail(Failure::restarting())
    }
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Scarce | ReadError::Missing(_) => Self::fail(error),
            _ => Self::decline(error),
        }
    }
}

/// The work is on a thread of its own, since this one also accepts connections. It stops when the
/// future is dropped.
pub(super) async fn run(
    node: &Evacuation,
    peering: &Peering,
    copy: Arc<Executor>,
    source: &str,
    maps: Vec<MapDigest>,
) -> Result<(), Refusal> {
    let source: SocketAddr = source.parse().map_err(Refusal::decline)?;
    if !maps.iter().all(is_sound) {
        return Err(Refusal::decline("an index does not describe its data"));
    }
    let secret = node.auth.secret_of(&copy.app.id).filter(|_| node.auth.is_required());
    let (auth, patience) = (peering.auth.as_app(secret), Some(PEER_REQUEST_PATIENCE));
    let client = link::client(source, node.auth.name_of(&copy.app.id), auth, patience);
    let client = client.map_err(Refusal::decline)?;

    let turn = node.pulls.clone().acquire_owned().await;
    let (_wanted, unwanted) = oneshot::channel::<()>();
    let pull = Pull { engine: node.engine.clone(), copy };
    let pulling = spawn_blocking(move || {
        let (_turn, runtime) = (turn, Builder::new_current_thread().enable_all().build());
        runtime.map_err(Refusal::fail)?.block_on(async {
            tokio::select! {
                outcome = pull.fetch(client, &maps) => outcome,
                _ = unwanted => Err(Refusal::fail("the leaving node has hung up")),
            }
        })
    });
    pulling.await.map_err(Refusal::fail)?
}

fn is_sound(MapDigest { version, index, checksums, .. }: &MapDigest) -> bool {
    let (entries, stray) = index.as_chunks();
    let offsets = entries.iter().copied().map(u64::from_be_bytes);
    stray.is_empty()
        && entries.first() == Some(&[0; 8])
        && entries.last() == Some(&version.len.to_be_bytes())
        && offsets.is_sorted()
        && checksums.as_ref().is_none_or(|(algorithm, _)| Algorithm::parse(algorithm).is_some())
}

struct Pull {
    engine: Engine,
    copy: Arc<Executor>,
}

impl Pull {
    async fn fetch(&self, client: Client, maps: &[MapDigest]) -> Result<(), Refusal> {
        let (empty, full): (Vec<_>, Vec<_>) = maps.iter().partition(|map| map.version.len == 0);
        for map in empty {
            self.put_in_place(map, None, Vec::new()).await?;
        }
        // All partitions together are the whole data file.
        let blocks = full.iter().map(|map| {
            let MapVersion { shuffle_id, map_id, .. } = map.version;
            BlockId::ShuffleBatch {
                shuffle_id,
                map_id,
                start: 0,
                end: (map.index.len() / 8 - 1) as i32,
            }
        });
        let needs_stream = full.iter().any(|map| map.version.len > CHUNK_BODY_BYTES_MAX);
        let exec_id = &self.copy.id;
        let mut fetch = client.fetch(exec_id, blocks).stream_mode(needs_stream);
        for _ in 0..full.len() {
            self.receive_one(&mut fetch, &full).await?;
        }
        Ok(())
    }

    /// Blocks come in any order, and on one connection each comes whole before the next begins.
    async fn receive_one(&self, fetch: &mut Fetch, maps: &[&MapDigest]) -> Result<(), Refusal> {
        let (mut file, mut pieces, mut unwritten) = (None, Vec::new(), 0);
        let (mut crc, mut index) = (crc32fast::Hasher::new(), None);
        loop {
            let piece = fetch.next().await.map_err(|error| {
                Refusal::fail(format_args!("it cannot fetch from the leaving node: {error}"))
            })?;
            let piece = piece.filter(|piece| *index.get_or_insert(piece.index) == piece.index);
            let piece = piece.ok_or_else(|| Refusal::fail("a block was cut short"))?;
            let (map, is_last) = (maps[piece.index], piece.is_last());
            crc.update(&piece.bytes);
            if piece.block_len != map.version.len
                || is_last && crc.clone().finalize() != map.data_crc32
            {
                let name = data_name(map);
                return Err(Refusal::fail(format_args!(
                    "{name} did not arrive as it was described"
                )));
            }
            unwritten += piece.bytes.len();
            pieces.push(piece.bytes);
            if is_last {
                return Ok(self.put_in_place(map, file, pieces).await?);
            }
            if unwritten >= COPY_TURN_BYTES {
                unwritten = 0;
                let pieces = std::mem::take(&mut pieces);
                file = Some(self.write(data_name(map), file, pieces, Ok).await?);
            }
        }
    }

    /// An output is served only if it has an index. So an old index goes first and the new one comes
    /// last, and whenever this stops, no index lies beside other data than its own.
    async fn put_in_place(
        &self,
        map: &MapDigest,
        data: Option<UnfinishedFile>,
        rest: Vec<Bytes>,
    ) -> Result<(), ReadError> {
        let MapVersion { shuffle_id, map_id, modified_ns, .. } = map.version;
        let index_name = FileName::Index { shuffle_id, map_id }.to_string();
        let (copy, name) = (self.copy.clone(), index_name.clone());
        let remove = move |shuffle: &Shuffle| shuffle.remove_if_there(&copy, &name);
        copy_on(&self.engine, self.copy.disk_of(&index_name), 0, remove).await?;

        let commit = move |file: UnfinishedFile| file.commit(modified_ns);
        self.write(data_name(map), data, rest, commit).await?;
        if let Some((algorithm, bytes)) = &map.checksums
            && let Some(algorithm) = Algorithm::parse(algorithm)
        {
            let name = algorithm.file_name(shuffle_id, map_id);
            self.write(name, None, vec![bytes.clone()], commit).await?;
        }
        self.write(index_name, None, vec![map.index.clone()], commit).await
    }

    /// Appends to the file, which is created if there is none, in one turn on its disk.
    async fn write<T: Send + 'static>(
        &self,
        name: String,
        file: Option<UnfinishedFile>,
        pieces: Vec<Bytes>,
        then: impl FnOnce(UnfinishedFile) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, ReadError> {
        let (disk, copy) = (self.copy.disk_of(&name), self.copy.clone());
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        let write = move |shuffle: &Shuffle| {
            let mut file = file.map_or_else(|| shuffle.create_in(&copy, &name), Ok)?;
            file.append(&pieces)?;
            then(file)
        };
        copy_on(&self.engine, disk, bytes, write).await
    }
}

fn data_name(map: &MapDigest) -> String {
    let MapVersion { shuffle_id, map_id, .. } = map.version;
    FileName::Data { shuffle_id, map_id }.to_string()
}
