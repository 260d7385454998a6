//! From received bytes to frames, within the memory that the connection may have.
//!
//! A frame is charged for the bytes that have arrived, never for the length that it claims. A large
//! one is read on only while there is room for all that it still needs. So the frame that was read
//! last can always be finished, and frames that are half read cannot block each other.

use std::time::Instant;

use bytes::Buf;

use super::{CloseReason, Connection, Failure};
use crate::auth::{CipherError, is_tls_greeting};
use crate::limits::auth::UNAUTHENTICATED_FRAME_BYTES_MAX;
use crate::limits::{
    CONNECTION_ALLOWANCE_BYTES, FRAME_BYTES_MAX, FRAME_WAIT_MAX, Holding, Reservation,
    SMALL_FRAME_BYTES_MAX, TURN_REQUESTS_MAX,
};
use crate::wire::{Frame, FrameError, Message};

impl Connection {
    /// The most to read from the socket at once, given that it wants bytes.
    pub fn read_bytes_max(&self) -> usize {
        if !self.has_frame_room() {
            CONNECTION_ALLOWANCE_BYTES.saturating_sub(self.channel.input.len()).max(1)
        } else if self.requests_since_read > TURN_REQUESTS_MAX {
            CONNECTION_ALLOWANCE_BYTES
        } else {
            SMALL_FRAME_BYTES_MAX
        }
    }

    fn has_frame_room(&self) -> bool {
        let charged = self.channel.input_bytes_charged();
        let to_finish = self.large_frame_bytes().map_or(0, |bytes| bytes.saturating_sub(charged));
        self.accounts.requests.admits(to_finish.max(SMALL_FRAME_BYTES_MAX))
    }

    #[inline]
    pub(super) fn awaits_frame_room(&self) -> bool {
        self.channel.input.len() >= CONNECTION_ALLOWANCE_BYTES && !self.has_frame_room()
    }

    /// Unread input hides that a peer has gone, so the wait has an end.
    pub(super) fn limit_frame_wait(&mut self, now: Instant) {
        if !(self.has_room() && self.awaits_frame_room()) {
            self.frame_wait_began = None;
        } else if now >= *self.frame_wait_began.get_or_insert(now) + FRAME_WAIT_MAX {
            self.close(CloseReason::NoRoom);
        }
    }

    /// The memory that the next frame needs until it has been acted on, if it is a large one.
    fn large_frame_bytes(&self) -> Option<usize> {
        let input = &self.channel.input;
        let len = Frame::claimed_len(input).ok()?? as usize;
        let body = || Frame::peek_request(input).map_or(&[][..], |(_, body)| body);
        (len > SMALL_FRAME_BYTES_MAX).then(|| Message::memory_bytes_max(body(), len))
    }

    /// The next frame, with the memory to decode it in if it is a large one.
    pub(super) fn next_frame(&mut self) -> Option<(Frame, Option<Reservation>)> {
        let input = &mut self.channel.input;
        let skipped = self.bytes_to_skip.min(input.len() as u64);
        input.advance(skipped as usize);
        self.bytes_to_skip -= skipped;
        if self.pushes.is_receiving() {
            self.receive_push();
            return if self.channel.input.is_empty() { None } else { self.next_frame() };
        }
        if self.leaves_input_to_successor() {
            return None;
        }
        let max = self.frame_bytes_max();
        let decoded = match Frame::claimed_len(&self.channel.input) {
            Ok(Some(len)) if len > max as u64 => Err(FrameError::TooLong { len, max }),
            Ok(Some(len)) if len > SMALL_FRAME_BYTES_MAX as u64 => {
                self.next_large_frame(len as usize)
            }
            _ => Frame::decode(&mut self.channel.input, max).map(|f| f.map(|frame| (frame, None))),
        };
        decoded.unwrap_or_else(|error| {
            let is_tls = is_tls_greeting(&self.channel.input);
            self.close(if is_tls { CipherError::UnexpectedTls.into() } else { error.into() });
            None
        })
    }

    fn next_large_frame(
        &mut self,
        len: usize,
    ) -> Result<Option<(Frame, Option<Reservation>)>, FrameError> {
        let request = Frame::peek_request(&self.channel.input);
        let request_id = request.map(|(id, _)| id);
        if let Some(app_id) = request.and_then(|(_, body)| Message::peek_app_id(body)) {
            self.charge_to(&String::from(app_id));
        }
        let (bytes, received) = (self.large_frame_bytes().unwrap_or(len), self.channel.input.len());
        let share = Holding::Large.app_ceiling(self.node.shuffle.memory.requests);
        // By then its type is known, and so is what it needs.
        if bytes > share && received >= CONNECTION_ALLOWANCE_BYTES {
            let Some(request_id) = request_id else {
                return Err(FrameError::TooLong { len: len as u64, max: share / (bytes / len) });
            };
            self.refuse(request_id, Failure::too_large(bytes, share));
            self.bytes_to_skip = len as u64;
            return Ok(self.next_frame());
        }
        let mut memory = None;
        if received >= len {
            let more = bytes.saturating_sub(self.channel.input_bytes_charged());
            let Some(reservation) = self.accounts.requests.try_reserve(more) else {
                return Ok(None);
            };
            memory = Some(reservation);
        }
        let frame = Frame::decode(&mut self.channel.input, len)?;
        self.channel.release_input();
        memory.iter_mut().for_each(|memory| memory.resize(bytes));
        Ok(frame.map(|frame| (frame, memory)))
    }

    fn frame_bytes_max(&self) -> usize {
        if self.gate.is_open() { FRAME_BYTES_MAX } else { UNAUTHENTICATED_FRAME_BYTES_MAX }
    }
}
