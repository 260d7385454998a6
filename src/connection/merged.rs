//! The merger's requests other than pushes: finalizing, removing and reading.

use std::sync::Arc;

use bytes::Bytes;

use super::blocks::Blocks;
use super::call::{MergeCall, Next};
use super::{Action, Call, ChunkRequest, Connection, Failure, Fetch, Request};
use crate::limits::push::META_BYTES_MAX;
use crate::shuffle::merge::MergeError;
use crate::shuffle::{Block, Executor};
use crate::wire::{Frame, MERGER_ID, PushMessage};

impl From<MergeError> for Failure {
    fn from(error: MergeError) -> Self {
        Self::new(error.cause(), error)
    }
}

impl Connection {
    pub(super) fn handle_push_message(&mut self, message: PushMessage) -> Result<Next, Failure> {
        let merger = &self.node.shuffle.merger;
        let call = match message {
            PushMessage::Finalize(merge) | PushMessage::Remove(merge) if merge.shuffle_id < 0 => {
                return Err(Failure::bad_request("A shuffle id is negative"));
            }
            PushMessage::Finalize(merge) => MergeCall::Finalize {
                app: merger.check_on().and(merger.attempt(&merge))?,
                shuffle_id: merge.shuffle_id,
                merge_id: merge.merge_id,
            },
            PushMessage::Remove(merge) => MergeCall::Remove {
                app: merger.attempt(&merge)?,
                shuffle_id: merge.shuffle_id,
                merge_id: merge.merge_id,
            },
            PushMessage::FetchChunks(request) => {
                let blocks = Blocks::chunks(&request);
                return self.open_stream(request.app_id, request.exec_id, blocks);
            }
            PushMessage::Block(_) | PushMessage::ReturnCode { .. } | PushMessage::Statuses(_) => {
                return Err(Failure::bad_request("Unexpected message: not a request"));
            }
        };
        Ok(Next::Call(Call::Merge(call)))
    }

    pub(super) fn handle_meta_request(
        &mut self,
        request_id: i64,
        app_id: &str,
        [shuffle_id, merge_id, reduce_id]: [i32; 3],
    ) -> Option<Action> {
        self.charge_to(app_id);
        let app = self.authorize(app_id).and_then(|()| {
            let app = self.node.shuffle.merger.app(app_id)?;
            app.check_readable(shuffle_id, merge_id, reduce_id)?;
            Ok(app)
        });
        let app = app.map_err(|failure| self.refuse(Some(request_id), failure)).ok()?;
        let call = Call::Merge(MergeCall::Meta { app, shuffle_id, merge_id, reduce_id });
        Some(self.call(call, Request { id: Some(request_id), body: Bytes::new() }))
    }

    pub(super) fn send_meta(&mut self, request_id: Option<i64>, num_chunks: i32, body: Bytes) {
        // A short request has a long reply. A reducer that is refused fetches the original blocks.
        let replies = &self.accounts.replies;
        if replies.used() > META_BYTES_MAX || !replies.admits(body.len()) {
            let failure = Failure::new("merge_refused", "Earlier replies have not been read");
            self.refuse(request_id, failure);
        } else if let Some(request_id) = request_id {
            self.channel.queue_reply(&Frame::MergedBlockMetaSuccess {
                request_id,
                num_chunks,
                body,
            });
        }
    }

    /// Each chunk is checked as it is requested, since its merge can be superseded in mid-stream.
    pub(super) fn take_merged_chunk(
        &self,
        fetch: Arc<Fetch>,
        chunk: u32,
    ) -> Result<ChunkRequest, Failure> {
        if let Some(Block::Merged { shuffle_id, merge_id, reduce_id, .. }) = fetch.blocks.get(chunk)
        {
            let app = self.node.shuffle.merger.app(&fetch.app_id)?;
            app.check_readable(shuffle_id, merge_id, reduce_id)?;
            fetch.executor.get_or_init(|| app.executor.clone().into());
        }
        Ok(ChunkRequest::chunk(fetch, chunk))
    }

    /// Whose directories an id stands for. Executors on this host ask for the merger's too.
    pub(super) fn dirs_owner(&self, app_id: &str, exec_id: &str) -> Result<Arc<Executor>, Failure> {
        match exec_id {
            MERGER_ID => Ok(self.node.shuffle.merger.app(app_id)?.executor.clone()),
            _ => self.executor(app_id, exec_id),
        }
    }
}
