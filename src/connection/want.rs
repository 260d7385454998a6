//! A chunk that was requested and is not yet sent.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::blocks::Blocks;
use crate::limits::{FAILURE_BYTES_MAX, Lease};
use crate::metrics::Metrics;
use crate::shuffle::{Block, DiskId, Executor, Lookup, ReadError};
use crate::wire::{CHUNK_BODY_BYTES_MAX, Frame};

/// What a failure reply says, and the label that it is counted under.
#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: &'static str,
    pub text: String,
}

impl Failure {
    pub fn new(cause: &'static str, text: impl Display) -> Self {
        let mut text = text.to_string();
        while text.len() > FAILURE_BYTES_MAX {
            text.pop();
        }
        Self { cause, text }
    }

    pub fn bad_request(text: impl Display) -> Self {
        Self::new("bad_request", text)
    }

    pub fn unregistered(app_id: &str, exec_id: &str) -> Self {
        let text = format_args!("Executor is not registered (appId={app_id}, execId={exec_id})");
        Self::new("executor_unknown", text)
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::new(error.cause(), error)
    }
}

/// One stream's request. It lives until its last chunk has been sent.
pub struct Fetch {
    pub(super) stream_id: i64,
    pub(super) app_id: String,
    pub(super) exec_id: String,
    /// Looked up at the first chunk that finds it, since Spark's service too looks no earlier.
    pub(super) executor: OnceLock<Arc<Executor>>,
    pub(super) blocks: Blocks,
    pub(super) metrics: Arc<Metrics>,
    pub(super) opened: Instant,
    pub(super) _leases: [Lease; 2],
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.metrics.fetch_time.observe(self.opened.elapsed());
        self.metrics.open_streams.dec();
        self.metrics.open_blocks.dec_by(self.blocks.count().into());
    }
}

/// What only the unusual chunk needs.
#[derive(Clone, Default)]
struct Detail {
    lookup: Lookup,
    failure: Option<Failure>,
    sent: u64,
    /// The id of a `StreamRequest`, where it is not the one that faro would write.
    spelling: Option<String>,
}

#[derive(Clone)]
pub struct Want {
    fetch: Option<Arc<Fetch>>,
    chunk: u32,
    /// Asked for by `StreamRequest`. Such replies are matched by their order alone.
    pub streamed: bool,
    /// Reads of it that went wrong in a row.
    pub faults: u8,
    detail: Option<Box<Detail>>,
}

const _: () = assert!(size_of::<Want>() == 24);

impl Want {
    pub(super) fn chunk(fetch: Arc<Fetch>, chunk: u32) -> Self {
        Self { fetch: Some(fetch), chunk, streamed: false, faults: 0, detail: None }
    }

    /// The reply to the `StreamRequest` with this id, which it must echo exactly.
    pub(super) fn streamed(id: String, chunk: Result<Self, Failure>) -> Self {
        let mut want = chunk.unwrap_or_else(|failure| {
            let mut want = Self { fetch: None, chunk: 0, streamed: true, faults: 0, detail: None };
            want.fail(failure);
            want
        });
        want.streamed = true;
        if want.stream_name() != id {
            want.detail().spelling = Some(id);
        }
        want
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
        Some((fetch.executor.get()?, fetch.blocks.get(self.chunk)?))
    }

    /// The disk that its next step needs, if any.
    pub fn disk(&self) -> Option<DiskId> {
        self.source().map(|(executor, block)| self.lookup().disk(executor, block))
    }

    pub fn lookup(&self) -> Lookup {
        self.detail.as_ref().map_or(Lookup::Fresh, |detail| detail.lookup.clone())
    }

    pub fn set_lookup(&mut self, lookup: Lookup) {
        self.detail().lookup = lookup;
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.detail.as_ref()?.failure.as_ref()
    }

    pub fn fail(&mut self, failure: Failure) {
        self.detail().failure = Some(failure);
    }

    /// Bytes of its reply that are accounted for already. Past zero, nothing else may be sent until
    /// the reply is whole, and the reply cannot become a failure.
    pub fn sent(&self) -> u64 {
        self.detail.as_ref().map_or(0, |detail| detail.sent)
    }

    /// Makes it stand for the rest of its reply, which must come from the same bytes.
    pub fn resume(&mut self, sent: u64, lookup: Lookup) {
        let detail = self.detail();
        (detail.sent, detail.lookup) = (sent, lookup);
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
