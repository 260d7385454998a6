//! One connection's outstanding requests, and the matching of replies to them. No I/O.

use std::collections::{HashMap, VecDeque};

use bytes::{Bytes, BytesMut};
use tokio::sync::{mpsc, oneshot};

use super::error::Error;
use crate::limits::client::REPLY_FRAME_BYTES_MAX;
use crate::wire::{Frame, Message};

/// What is sent for a [`Waiter`].
pub enum Request {
    Rpc(Bytes),
    /// Its caller hears back once it is queued.
    OneWay(Bytes),
    Upload {
        meta: Bytes,
        body: Bytes,
    },
    /// Its caller gets the number of chunks, as four bytes, and then the meta file.
    MergedMeta {
        app_id: String,
        shuffle_id: i32,
        merge_id: i32,
        reduce_id: i32,
    },
}

/// Who waits for the reply to an RPC. If the connection ends first, the sender is dropped.
pub enum Waiter {
    Call(oneshot::Sender<Result<Bytes, Error>>),
    /// The reply is a stream handle, and all its chunks are requested as soon as it comes.
    Open {
        chunks: usize,
        stream_mode: bool,
        events: mpsc::Sender<Event>,
    },
}

/// What a fetch hears about its stream.
pub enum Event {
    Data { chunk: usize, offset: u64, chunk_len: u64, bytes: Bytes },
    ChunkRefused { chunk: usize, reply: String },
    Failed(Error),
}

pub struct Delivery {
    pub to: mpsc::Sender<Event>,
    pub event: Event,
}

struct Stream {
    events: mpsc::Sender<Event>,
    answered: Vec<bool>,
    unanswered: usize,
}

/// The raw bytes that follow a success header.
struct Body {
    /// Nobody, if the reply matched no request.
    owner: Option<(mpsc::Sender<Event>, usize)>,
    offset: u64,
    len: u64,
}

#[derive(Default)]
pub struct Router {
    last_request_id: i64,
    rpcs: HashMap<i64, Waiter>,
    streams: HashMap<i64, Stream>,
    /// Stream requests, which the service must answer in this order.
    in_order: VecDeque<(i64, i32)>,
    body: Option<Body>,
}

impl Router {
    pub fn is_idle(&self) -> bool {
        self.rpcs.is_empty() && self.streams.is_empty() && self.body.is_none()
    }

    /// Whether anything but this fetch waits for the service.
    pub fn has_others_than(&self, fetch: &mpsc::Sender<Event>) -> bool {
        !self.rpcs.is_empty() || self.streams.values().any(|each| !each.events.same_channel(fetch))
    }

    pub fn request(&mut self, request: Request, waiter: Waiter, output: &mut Vec<u8>) {
        self.last_request_id += 1;
        let request_id = self.last_request_id;
        self.rpcs.insert(request_id, waiter);
        match request {
            Request::Rpc(body) => Frame::RpcRequest { request_id, body }.encode(output),
            Request::OneWay(body) => {
                Frame::OneWayMessage { body }.encode(output);
                self.answer_rpc(request_id, Ok(Bytes::new()), output);
            }
            Request::Upload { meta, body } => {
                Frame::UploadStream { request_id, meta, body_len: body.len() as u64 }
                    .encode(output);
                output.extend_from_slice(&body);
            }
            Request::MergedMeta { app_id, shuffle_id, merge_id: shuffle_merge_id, reduce_id } => {
                Frame::MergedBlockMetaRequest {
                    request_id,
                    app_id,
                    shuffle_id,
                    shuffle_merge_id,
                    reduce_id,
                }
                .encode(output);
            }
        }
    }

    /// Consumes `input` up to the next event for a fetch. After an error the connection must close.
    pub fn poll(
        &mut self,
        input: &mut BytesMut,
        output: &mut Vec<u8>,
    ) -> Result<Option<Delivery>, Error> {
        loop {
            let delivery = match self.body.take() {
                Some(body) if input.is_empty() && body.len > 0 => {
                    self.body = Some(body);
                    return Ok(None);
                }
                Some(body) => self.continue_body(body, input),
                None => match Frame::decode(input, REPLY_FRAME_BYTES_MAX) {
                    Ok(Some(frame)) => self.handle_frame(frame, output)?,
                    Ok(None) => return Ok(None),
                    Err(error) => return Err(Error::protocol(error)),
                },
            };
            if delivery.is_some() {
                return Ok(delivery);
            }
        }
    }

    fn continue_body(&mut self, body: Body, input: &mut BytesMut) -> Option<Delivery> {
        let Body { owner, offset, len } = body;
        let taken = (len - offset).min(input.len() as u64);
        let bytes = input.split_to(taken as usize).freeze();
        if offset + taken < len {
            self.body = Some(Body { owner: owner.clone(), offset: offset + taken, len });
        }
        let (to, chunk) = owner?;
        Some(Delivery { to, event: Event::Data { chunk, offset, chunk_len: len, bytes } })
    }

    /// As in Spark, a reply that matches no request is dropped.
    fn handle_frame(
        &mut self,
        frame: Frame,
        output: &mut Vec<u8>,
    ) -> Result<Option<Delivery>, Error> {
        let (owner, outcome) = match frame {
            Frame::RpcResponse { request_id, body } => {
                return Ok(self.answer_rpc(request_id, Ok(body), output));
            }
            Frame::RpcFailure { request_id, error } => {
                let refusal = Error::refused("the request", &error);
                return Ok(self.answer_rpc(request_id, Err(refusal), output));
            }
            Frame::ChunkFetchSuccess { stream_id, chunk_index, body_len } => {
                (self.answer_chunk(stream_id, chunk_index), Ok(body_len))
            }
            Frame::ChunkFetchFailure { stream_id, chunk_index, error } => {
                (self.answer_chunk(stream_id, chunk_index), Err(error))
            }
            Frame::StreamResponse { stream_id, body_len } => {
                (self.answer_in_order(&stream_id)?, Ok(body_len))
            }
            Frame::StreamFailure { stream_id, error } => {
                (self.answer_in_order(&stream_id)?, Err(error))
            }
            Frame::MergedBlockMetaSuccess { request_id, num_chunks, body } => {
                let reply = [&num_chunks.to_be_bytes(), &body[..]].concat();
                return Ok(self.answer_rpc(request_id, Ok(reply.into()), output));
            }
            _ => return Err(Error::protocol("it is a request")),
        };
        Ok(match outcome {
            Ok(len) => {
                self.body = Some(Body { owner, offset: 0, len });
                None
            }
            Err(reply) => owner
                .map(|(to, chunk)| Delivery { to, event: Event::ChunkRefused { chunk, reply } }),
        })
    }

    fn answer_rpc(
        &mut self,
        request_id: i64,
        reply: Result<Bytes, Error>,
        output: &mut Vec<u8>,
    ) -> Option<Delivery> {
        let (chunks, stream_mode, events) = match self.rpcs.remove(&request_id)? {
            Waiter::Call(caller) => {
                let _ = caller.send(reply);
                return None;
            }
            Waiter::Open { chunks, stream_mode, events } => (chunks, stream_mode, events),
        };
        let stream_id = match reply.and_then(|body| self.new_stream_id(&body, chunks)) {
            Ok(stream_id) => stream_id,
            Err(error) => return Some(Delivery { to: events, event: Event::Failed(error) }),
        };
        // Even for a fetch that was dropped: only its last chunk frees the stream on the service.
        for chunk_index in (0..).take(chunks) {
            if stream_mode {
                self.in_order.push_back((stream_id, chunk_index));
                Frame::StreamRequest { stream_id: chunk_name(stream_id, chunk_index) }
                    .encode(output);
            } else {
                Frame::ChunkFetchRequest { stream_id, chunk_index }.encode(output);
            }
        }
        let stream = Stream { events, answered: vec![false; chunks], unanswered: chunks };
        self.streams.insert(stream_id, stream);
        None
    }

    fn new_stream_id(&self, reply: &[u8], chunks: usize) -> Result<i64, Error> {
        match Message::decode(reply).map_err(Error::protocol)? {
            Message::StreamHandle { num_chunks, .. } if num_chunks.try_into() != Ok(chunks) => {
                Err(Error::protocol(format_args!("{num_chunks} chunks for {chunks} blocks")))
            }
            Message::StreamHandle { stream_id, .. } if self.streams.contains_key(&stream_id) => {
                Err(Error::protocol(format_args!("stream {stream_id} is already open")))
            }
            Message::StreamHandle { stream_id, .. } => Ok(stream_id),
            _ => Err(Error::protocol("it is not a stream handle")),
        }
    }

    fn answer_chunk(&mut self, stream_id: i64, index: i32) -> Option<(mpsc::Sender<Event>, usize)> {
        let stream = self.streams.get_mut(&stream_id)?;
        let chunk = usize::try_from(index).ok()?;
        if std::mem::replace(stream.answered.get_mut(chunk)?, true) {
            return None;
        }
        stream.unanswered -= 1;
        match stream.unanswered {
            0 => self.streams.remove(&stream_id).map(|stream| (stream.events, chunk)),
            _ => Some((stream.events.clone(), chunk)),
        }
    }

    /// Spark goes by the order alone, and would swap blocks here. Checking the name exposes that.
    fn answer_in_order(
        &mut self,
        name: &str,
    ) -> Result<Option<(mpsc::Sender<Event>, usize)>, Error> {
        match self.in_order.pop_front() {
            Some((stream_id, index)) if chunk_name(stream_id, index) == name => {
                Ok(self.answer_chunk(stream_id, index))
            }
            _ => Err(Error::protocol("a stream reply came out of order")),
        }
    }
}

fn chunk_name(stream_id: i64, chunk_index: i32) -> String {
    format!("{stream_id}_{chunk_index}")
}
