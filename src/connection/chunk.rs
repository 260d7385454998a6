//! A chunk that was requested and is not yet sent.

use std::sync::Arc;

use super::{Failure, Fetch};
use crate::limits::{Budget, RETRIES_MAX, Reservation};
use crate::shuffle::{Block, DiskId, Executor, Lookup};
use crate::sync::Handle;
use crate::wire::{CHUNK_BODY_BYTES_MAX, Frame};

/// What only the unusual chunk needs.
#[derive(Clone, Default)]
struct Detail {
    lookup: Lookup,
    failure: Option<Failure>,
    sent: u64,
    retries: u16,
    faults: u8,
    /// The id of a `StreamRequest`, where it is not the one that faro would write.
    spelling: Option<String>,
    /// For the texts of a reply that was known as soon as it was asked for.
    memory: Option<Arc<Reservation>>,
}

/// What a chunk in a queue may hold beyond its place there, with the allocator's header.
pub(super) const DETAIL_BYTES: usize = size_of::<Detail>() + 16;

#[derive(Clone, Default)]
pub struct ChunkRequest {
    fetch: Option<Arc<Fetch>>,
    chunk: u32,
    /// Asked for by `StreamRequest`. Such replies are matched by their order alone.
    pub streamed: bool,
    /// The caches did not have all that it needs, so its next step is on a disk's lane.
    pub missed: bool,
    /// Its disk has been asked for its bytes.
    pub prefetched: bool,
    /// It missed only because its file was not open, or its index not cached.
    pub unlocated: bool,
    detail: Option<Box<Detail>>,
}

const _: () = assert!(size_of::<ChunkRequest>() == 24);

impl ChunkRequest {
    pub(super) fn chunk(fetch: Arc<Fetch>, chunk: u32) -> Self {
        Self { fetch: Some(fetch), chunk, ..Self::default() }
    }

    /// The reply to the `StreamRequest` with this id, which it must echo exactly.
    pub(super) fn streamed(
        id: String,
        chunk: Result<Self, Failure>,
        replies: &Arc<Budget>,
    ) -> Self {
        let mut request = chunk.unwrap_or_else(|failure| {
            let mut request = Self::default();
            request.fail(failure);
            request
        });
        request.streamed = true;
        if request.stream_name() != id {
            request.detail().spelling = Some(id);
        }
        if let Some(Detail { failure, spelling, memory, .. }) = request.detail.as_deref_mut() {
            let texts = spelling.iter().chain(failure.iter().map(|failure| &failure.text));
            let bytes = DETAIL_BYTES + texts.map(String::capacity).sum::<usize>();
            *memory = Some(Arc::new(replies.reserve(bytes)));
        }
        request
    }

    fn detail(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }

    fn stream_id(&self) -> i64 {
        self.fetch.as_ref().map_or(0, |fetch| fetch.stream_id)
    }

    fn stream_name(&self) -> String {
        let spelling = self.detail.as_ref().and_then(|detail| detail.spelling.clone());
        spelling.unwrap_or_else(|| format!("{}_{}", self.stream_id(), self.chunk))
    }

    /// Whose block it is. `None` once it has failed.
    pub fn source(&self) -> Option<(&Arc<Executor>, Block)> {
        let fetch = self.fetch.as_ref().filter(|_| self.failure().is_none())?;
        Some((&**fetch.executor.get()?, fetch.blocks.get(self.chunk)?))
    }

    pub fn executor(&self) -> Option<&Handle<Executor>> {
        self.fetch.as_ref()?.executor.get()
    }

    /// The disk that its next step needs, if any.
    pub fn disk(&self) -> Option<DiskId> {
        self.source().map(|(executor, block)| self.lookup().disk(executor, block))
    }

    pub fn lookup(&self) -> Lookup {
        self.detail.as_ref().map_or(Lookup::Fresh, |detail| detail.lookup.clone())
    }

    pub fn set_lookup(&mut self, lookup: Lookup) {
        if self.detail.is_some() || !matches!(lookup, Lookup::Fresh) {
            self.detail().lookup = lookup;
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.detail.as_ref()?.failure.as_ref()
    }

    pub fn fail(&mut self, failure: Failure) {
        self.detail().failure = Some(failure);
    }

    /// Reads of it that went wrong in a row.
    pub fn faults(&self) -> u8 {
        self.detail.as_ref().map_or(0, |detail| detail.faults)
    }

    pub fn set_faults(&mut self, faults: u8) {
        if faults != self.faults() {
            self.detail().faults = faults;
        }
    }

    /// Counts a wait for trouble to pass, and says whether it may have that one.
    pub fn take_retry(&mut self) -> bool {
        let retries = &mut self.detail().retries;
        *retries = retries.saturating_add(1);
        *retries <= RETRIES_MAX
    }

    /// Bytes of its reply that are accounted for already. Past zero, nothing else may be sent until
    /// the reply is whole, and the reply cannot become a failure.
    pub fn sent(&self) -> u64 {
        self.detail.as_ref().map_or(0, |detail| detail.sent)
    }

    /// Whether its reply must keep its place among those before and after it.
    pub fn is_pinned(&self) -> bool {
        self.streamed || self.sent() > 0
    }

    /// Makes it stand for the rest of its reply, which must come from the same bytes.
    pub fn resume(&mut self, sent: u64, lookup: Lookup) {
        let detail = self.detail();
        (detail.sent, detail.lookup, detail.retries) = (sent, lookup, 0);
    }

    pub fn check_fits(&self, body_len: u64) -> Result<(), Failure> {
        if self.streamed || body_len <= CHUNK_BODY_BYTES_MAX {
            return Ok(());
        }
        let text = format_args!(
            "A block of {body_len} bytes is too large for a chunk. Set \
             spark.network.maxRemoteBlockSizeFetchToMem (spark.maxRemoteBlockSizeFetchToMem in \
             Spark 2) below 2g, so that it is fetched as a stream"
        );
        Err(Failure::new("block_too_large", text))
    }

    /// The frame that goes before a body of this length, or the whole reply if it has failed.
    pub fn head(&self, body_len: u64) -> Frame {
        let (stream_id, chunk_index) = (self.stream_id(), self.chunk as i32);
        match (self.streamed, self.failure().map(|failure| failure.text.clone())) {
            (false, None) => Frame::ChunkFetchSuccess { stream_id, chunk_index, body_len },
            (false, Some(error)) => Frame::ChunkFetchFailure { stream_id, chunk_index, error },
            (true, None) => Frame::StreamResponse { stream_id: self.stream_name(), body_len },
            (true, Some(error)) => Frame::StreamFailure { stream_id: self.stream_name(), error },
        }
    }
}
