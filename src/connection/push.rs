//! Pushed blocks, from their first byte to their reply.
//!
//! A block is read whole, and then queues for its disk. Each queue has one job at a time, which
//! takes what has arrived meanwhile, so that a trip to the lane is shared by many blocks.

use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};

use super::push_queue::{PUSH_OVERHEAD_BYTES, Push, Receipt};
use super::{Action, Call, Connection, Failure, MergeCall, Mode, Request};
use crate::limits::push::BLOCK_BYTES_MAX;
use crate::metrics::PushOutcome;
use crate::shuffle::DiskId;
use crate::shuffle::merge::{MergeError, OpenMerge};
use crate::shuffle::placement::MergedPart;
use crate::wire::{Message, PushBlock, PushCode, PushMessage};

impl Connection {
    /// Says whether the socket holds more bytes, which pushed blocks wait for to share their job.
    pub fn expect_more_bytes(&mut self, more: bool) {
        self.pushes.expects_more = more;
    }

    /// Spark pushes and fetches on one connection, so no upload closes it. The body of one that is
    /// not wanted is read and dropped.
    pub(super) fn handle_upload(&mut self, request_id: i64, meta: &[u8], len: u64) {
        let handled = match Message::decode(meta) {
            Ok(Message::Push(PushMessage::Block(block))) => {
                self.handle_push(request_id, &block, len)
            }
            Ok(_) => {
                Err(Failure::new("upload_refused", "Unexpected upload: it is not a pushed block"))
            }
            Err(error) => Err(Failure::bad_request(error)),
        };
        if let Err(failure) = handled {
            self.refuse(Some(request_id), failure);
        }
        if !self.pushes.is_receiving() {
            self.bytes_to_skip = len;
        }
    }

    fn handle_push(&mut self, request_id: i64, block: &PushBlock, len: u64) -> Result<(), Failure> {
        let PushBlock { merge, map_index, reduce_id, .. } = block;
        let ids = [merge.shuffle_id, merge.merge_id, *map_index, *reduce_id];
        let receipt = Receipt { request_id, ids, len };
        self.charge_to(&merge.app_id);
        self.authorize(&merge.app_id)?;
        if ids.iter().any(|id| *id < 0) {
            return Err(Failure::bad_request("A pushed block has a negative id"));
        }
        let merger = &self.node.shuffle.merger;
        let opened = match merger.check_on().and_then(|()| merger.attempt(merge)) {
            // What a process merges as it stops would be lost with it.
            _ if self.mode != Mode::Serving => Err(PushOutcome::Shed),
            Ok(app) => app.open(merge.shuffle_id, merge.merge_id),
            Err(MergeError::OtherAttempt { .. }) => {
                self.node.metrics.push.pushed(PushOutcome::Stale, len);
                self.send_code(receipt, PushCode::OtherAttempt);
                return Ok(());
            }
            // For a failure reply the executor would log a stack trace with every block. With the
            // collision code it goes on quietly, and still pushes to the other mergers.
            Err(error) => {
                self.note(&error.into());
                Err(PushOutcome::Shed)
            }
        };
        match opened.and_then(|merge| self.admit(merge, receipt).ok_or(PushOutcome::Shed)) {
            Ok(admitted) => self.pushes.receiving = Some(admitted),
            Err(outcome) => self.answer(receipt, outcome),
        }
        Ok(())
    }

    fn admit(&self, merge: Arc<OpenMerge>, receipt: Receipt) -> Option<(DiskId, Push)> {
        let (shuffle, disk) = (&self.node.shuffle, merge.disk_of(receipt.ids[3], MergedPart::Data));
        // An empty block would be in the bitmap and in no chunk. Spark pushes none.
        if !(1..=BLOCK_BYTES_MAX).contains(&receipt.len) || shuffle.disks[disk].is_fenced() {
            return None;
        }
        let memory = merge.buffer_bytes.try_reserve(PUSH_OVERHEAD_BYTES)?;
        // The kernel gives it pages only as it is filled.
        let bytes = Vec::with_capacity(receipt.len as usize);
        Some((disk, Push { merge, receipt, bytes, memory, _queued: None }))
    }

    /// Moves input into the block being received. If room runs out, the block is shed there.
    pub(super) fn receive_push(&mut self) {
        let Some((disk, mut push)) = self.pushes.receiving.take() else { return };
        let (input, missing) =
            (&mut self.channel.input, push.receipt.len - push.bytes.len() as u64);
        let taken = input.len().min(missing as usize);
        if taken > 0 && !push.memory.try_grow(taken) {
            self.bytes_to_skip = missing;
            return self.answer(push.receipt, PushOutcome::Shed);
        }
        push.bytes.extend_from_slice(&input[..taken]);
        input.advance(taken);
        if taken < missing as usize {
            self.pushes.receiving = Some((disk, push));
        } else if let Some(queued) = self.node.shuffle.merger.reserve_queue(disk, push.weight()) {
            self.pushes.enqueue(disk, Push { _queued: Some(queued), ..push });
        } else {
            self.answer(push.receipt, PushOutcome::Shed);
        }
    }

    pub(super) fn poll_pushes(&mut self, now: Instant) -> Option<Action> {
        let (pushes, merger) = (&mut self.pushes, &self.node.shuffle.merger);
        pushes.is_paused = false;
        if pushes.is_answered() || self.close_reason.is_some() {
            return None;
        }
        let Some((disk, blocks)) = pushes.start_job(merger, now) else {
            pushes.is_paused = pushes.must_pause(merger, now);
            return None;
        };
        let call = Call::Merge(MergeCall::Append(disk, blocks));
        Some(self.call(call, Request { id: None, body: Bytes::new() }))
    }

    /// Without outcomes the disk did not take the job, and the blocks behind it are shed as well.
    pub(super) fn handle_appended(&mut self, disk: DiskId, outcomes: Option<Vec<PushOutcome>>) {
        let queues = &mut self.pushes.queues;
        let Some(queue) = queues.iter_mut().find(|queue| queue.disk == disk) else { return };
        let (mut receipts, _) = queue.running.take().expect("an outcome follows a job");
        if outcomes.is_none() {
            receipts.extend(queue.waiting.drain(..).map(|push| push.receipt));
        }
        queue.bytes -= receipts.iter().map(Receipt::weight).sum::<usize>();
        queues.retain(|queue| queue.bytes > 0);
        let mut outcomes = outcomes.into_iter().flatten();
        for receipt in receipts {
            self.answer(receipt, outcomes.next().unwrap_or(PushOutcome::Shed));
        }
    }

    fn answer(&mut self, receipt: Receipt, outcome: PushOutcome) {
        self.node.metrics.push.pushed(outcome, receipt.len);
        let code = match outcome {
            PushOutcome::Merged | PushOutcome::Duplicate => PushCode::Merged,
            PushOutcome::Late => PushCode::TooLate,
            PushOutcome::Stale => PushCode::Stale,
            PushOutcome::Shed | PushOutcome::Failed => PushCode::Collision,
        };
        self.send_code(receipt, code);
    }

    fn send_code(&mut self, Receipt { request_id, ids, .. }: Receipt, code: PushCode) {
        let [shuffle, merge, map, reduce] = ids;
        let block_id = match code {
            PushCode::Merged => String::new(),
            _ => format!("shufflePush_{shuffle}_{merge}_{map}_{reduce}"),
        };
        let reply = Message::Push(PushMessage::ReturnCode { code, block_id });
        self.respond(Some(request_id), reply.encode());
    }
}
