//! Push-based shuffle: pushing blocks, finalizing their merge, and reading the result.

use std::fmt;

use bytes::Bytes;
use roaring::RoaringBitmap;

use super::router::Request;
use super::{BlockId, Client, Error, Fetch, PushCode};
use crate::wire::{
    MERGER_ID, MergeRef, MergeStatus, Message, PushBlock, PushMessage, decode_chunk_maps,
};

/// One merge of one shuffle on the service. Made by [`Client::merge`].
///
/// As in Spark, only the fetch of chunks is ever tried again.
#[derive(Debug, Clone)]
pub struct Merge {
    client: Client,
    id: MergeRef,
}

/// What a finalized merge holds of one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MergedPartition {
    /// Which partition it is.
    pub reduce_id: i32,
    /// The maps whose blocks it holds. The others must be fetched from their executors.
    pub maps: MapSet,
    /// The length of all its chunks together.
    pub bytes: u64,
}

/// A set of map indexes.
#[derive(Clone, PartialEq)]
pub struct MapSet(RoaringBitmap);

impl Eq for MapSet {}

impl MapSet {
    /// Whether this map is one of them.
    pub fn contains(&self, map_index: i32) -> bool {
        self.0.contains(map_index.cast_unsigned())
    }

    /// The indexes, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = i32> + '_ {
        self.0.iter().map(u32::cast_signed)
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.0.len()
    }
}

impl fmt::Debug for MapSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Client {
    /// Names a merge, and sends nothing. `attempt` is the one that the application
    /// [registered](super::Registration::merge_dir) with. `merge_id` starts at 0, and a higher one
    /// supersedes the shuffle's earlier merges.
    pub fn merge(&self, attempt: i32, shuffle_id: i32, merge_id: i32) -> Merge {
        let id = MergeRef { app_id: self.app_id(), attempt, shuffle_id, merge_id };
        Merge { client: self.clone(), id }
    }
}

impl Merge {
    /// Pushes one map's block of one partition. `map_index` is the map's partition number. Await
    /// several pushes together to keep the connection full.
    pub async fn push(
        &self,
        map_index: i32,
        reduce_id: i32,
        block: Vec<u8>,
    ) -> Result<PushCode, Error> {
        let header = PushBlock { merge: self.id.clone(), map_index, reduce_id, index: 0 };
        let meta = Message::Push(PushMessage::Block(header)).encode();
        let reply = self.send(Request::Upload { meta, body: block.into() }).await?;
        match Message::decode(&reply).map_err(Error::protocol)? {
            Message::Push(PushMessage::ReturnCode { code, .. }) => Ok(code),
            _ => Err(Error::protocol("the reply does not answer the request")),
        }
    }

    /// Ends the merge, and returns the partitions that hold any block. Only this says what was
    /// merged: a service that restarts forgets the blocks that it had accepted.
    pub async fn finalize(&self) -> Result<Vec<MergedPartition>, Error> {
        let partition = |MergeStatus { reduce_id, maps, bytes }| MergedPartition {
            reduce_id,
            maps: MapSet(maps),
            bytes,
        };
        let accept = |reply| match reply {
            Message::Push(PushMessage::Statuses(statuses))
                if (statuses.shuffle_id, statuses.merge_id)
                    == (self.id.shuffle_id, self.id.merge_id) =>
            {
                Some(statuses.partitions.into_iter().map(partition).collect())
            }
            _ => None,
        };
        self.client.ask(&Message::Push(PushMessage::Finalize(self.id.clone())), accept).await
    }

    /// The maps in each chunk of a finalized partition.
    pub async fn chunks(&self, reduce_id: i32) -> Result<Vec<MapSet>, Error> {
        let MergeRef { app_id, shuffle_id, merge_id, .. } = self.id.clone();
        let request = Request::MergedMeta { app_id, shuffle_id, merge_id, reduce_id };
        let reply = self.send(request).await?;
        let (count, meta) = reply.split_first_chunk().ok_or(Error::protocol("it is empty"))?;
        let (count, chunks) = (u32::from_be_bytes(*count), decode_chunk_maps(meta));
        let chunks = chunks.map_err(Error::protocol)?;
        if chunks.len() != count as usize {
            return Err(Error::protocol(format_args!(
                "{} bitmaps for {count} chunks",
                chunks.len()
            )));
        }
        Ok(chunks.into_iter().map(MapSet).collect())
    }

    /// Prepares a fetch of a finalized partition's chunks, by their positions in [`Self::chunks`].
    pub fn fetch(&self, reduce_id: i32, chunks: impl IntoIterator<Item = i32>) -> Fetch {
        let MergeRef { shuffle_id, merge_id, .. } = self.id;
        let id = |chunk| BlockId::ShuffleChunk { shuffle_id, merge_id, reduce_id, chunk };
        self.client.fetch(MERGER_ID, chunks.into_iter().map(id))
    }

    /// Asks the service to delete the merged files. It sends no reply, so this returns once the
    /// request is queued on a connection.
    pub async fn remove(&self) -> Result<(), Error> {
        let request = Message::Push(PushMessage::Remove(self.id.clone()));
        self.send(Request::OneWay(request.encode())).await.map(drop)
    }

    async fn send(&self, request: Request) -> Result<Bytes, Error> {
        self.client.connection().call(request, self.client.settings().timeout).await
    }
}
