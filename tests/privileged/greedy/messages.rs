//! Any message, of any size within the documented limits.

use faro::internals::limits::push::BLOCK_BYTES_MAX;
use faro::internals::limits::{
    ARRAY_ELEMENTS_MAX, DISKS_MAX, FETCH_BLOCKS_MAX, FRAME_BYTES_MAX, ID_BYTES_MAX,
};
use faro::internals::wire::{
    DiagnoseCorruption, Frame, MergeRef, Message, PushBlock, PushMessage, RegisterExecutor, Writer,
};
use fastrand::Rng;

use super::NORMAL_APP;

pub const KINDS: u8 = 16;

/// Bytes that repeat, so that hundreds of connections can each have 32 MiB to send.
pub struct Part {
    pattern: Vec<u8>,
    len: usize,
    sent: usize,
}

impl Part {
    fn repeating(unit: &[u8], times: usize) -> Self {
        let pattern = unit.repeat(times.min((1 << 16) / unit.len() + 1));
        Self { pattern, len: unit.len() * times, sent: 0 }
    }

    fn once(bytes: &[u8]) -> Self {
        Self::repeating(bytes, 1)
    }

    pub fn next_bytes(&self) -> &[u8] {
        let rest = &self.pattern[self.sent % self.pattern.len()..];
        &rest[..rest.len().min(self.len - self.sent)]
    }

    /// Says whether all of it has been sent.
    pub fn advance(&mut self, bytes: usize) -> bool {
        self.sent += bytes;
        self.sent == self.len
    }
}

/// Every order of magnitude is as likely as any other, and `max` itself comes up often.
pub fn up_to(max: usize, rng: &mut Rng) -> usize {
    ((max as f64).powf(1.1 * rng.f64()) as usize).clamp(1, max)
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

fn text(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_byte_array(bytes);
    out
}

fn ints(values: &[usize]) -> Vec<u8> {
    values.iter().flat_map(|value| (*value as i32).to_be_bytes()).collect()
}

/// An RPC whose body is these parts.
fn rpc(body: impl Into<Vec<Part>>) -> Vec<Part> {
    let mut parts: Vec<Part> = body.into();
    let len: usize = parts.iter().map(|part| part.len).sum();
    let head = [&(len as u64 + 21).to_be_bytes()[..], &[3], &[0; 8], &ints(&[len])].concat();
    parts.insert(0, Part::once(&head));
    parts
}

/// An RPC that ends with an array of equal elements.
fn listing(start: &[u8], element: &[u8], count_max: usize, rng: &mut Rng) -> Vec<Part> {
    let count = up_to(count_max.min((FRAME_BYTES_MAX - 4096) / element.len()), rng);
    rpc([Part::once(&[start, &ints(&[count])].concat()), Part::repeating(element, count)])
}

fn flood(frame: &Frame, rng: &mut Rng) -> Vec<Part> {
    vec![Part::repeating(&encoded(frame), up_to(20_000, rng))]
}

fn request(message: Message) -> Frame {
    Frame::RpcRequest { request_id: 0, body: message.encode() }
}

pub fn any(kind: u8, own: &RegisterExecutor, rng: &mut Rng) -> Vec<Part> {
    let RegisterExecutor { app_id, exec_id, .. } = own.clone();
    // Without authentication a peer could also change another's data, which no budget prevents.
    let writer = if app_id == NORMAL_APP { "impostor" } else { &app_id };
    let start = |kind: u8| [&[kind][..], &text(app_id.as_bytes()), &text(b"1")].concat();
    let (shuffle_id, merge_id) = (up_to(1 << 20, rng) as i32, 0);
    let merge = MergeRef { app_id: writer.into(), attempt: -1, shuffle_id, merge_id };
    let push = |reduce_id, len: usize| {
        let block = PushBlock { merge: merge.clone(), map_index: shuffle_id, reduce_id, index: 0 };
        let meta = Message::Push(PushMessage::Block(block)).encode();
        let head = encoded(&Frame::UploadStream { request_id: 0, meta, body_len: len as u64 });
        [Part::once(&head), Part::repeating(&[0], len)]
    };
    match kind {
        0 => {
            let name = format!("shuffle_0_{}_0", rng.u8(..4));
            listing(&start(0), &text(name.as_bytes()), FETCH_BLOCKS_MAX, rng)
        }
        // One map with many reduce ids, and many maps with one each.
        1 => {
            let count = up_to(FETCH_BLOCKS_MAX, rng);
            let head = [start(9), ints(&[0, 1, 0, rng.usize(..4), 1, count])].concat();
            rpc([Part::once(&head), Part::repeating(&[0; 4], count), Part::once(&[0])])
        }
        2 => {
            let count = up_to(FETCH_BLOCKS_MAX, rng);
            rpc([
                Part::once(&[start(9), ints(&[0, count])].concat()),
                Part::repeating(&[0; 8], count),
                Part::once(&ints(&[count])),
                Part::repeating(&ints(&[1, 0]), count),
                Part::once(&[0]),
            ])
        }
        3 => listing(&start(7), &text(b"rdd_0_0"), ARRAY_ELEMENTS_MAX, rng),
        4 => {
            let start = [&[10][..], &text(app_id.as_bytes())].concat();
            listing(&start, &text(b"1"), ARRAY_ELEMENTS_MAX, rng)
        }
        5 => {
            let exec_id = if rng.bool() { exec_id } else { rng.u16(..).to_string() };
            let mut registration =
                RegisterExecutor { app_id: writer.into(), exec_id, ..own.clone() };
            let dir = format!("{}{}", own.local_dirs[0], "/long".repeat(up_to(750, rng)));
            registration.local_dirs.extend(vec![dir; up_to(DISKS_MAX - 2, rng) - 1]);
            vec![Part::once(&encoded(&request(Message::RegisterExecutor(registration))))]
        }
        6 => push(0, up_to(BLOCK_BYTES_MAX as usize, rng)).into(),
        7 => (0..up_to(20, rng) as i32).flat_map(|reduce_id| push(reduce_id, 1)).collect(),
        8 => {
            let change = if rng.bool() { PushMessage::Finalize } else { PushMessage::Remove };
            flood(&request(Message::Push(change(merge))), rng)
        }
        9 => {
            let exec_ids = vec![exec_id];
            flood(&request(Message::GetLocalDirsForExecutors { app_id, exec_ids }), rng)
        }
        10 => {
            let diagnosis = DiagnoseCorruption {
                app_id,
                exec_id,
                shuffle_id: 0,
                map_id: 2,
                reduce_id: 0,
                checksum: 0,
                algorithm: "CRC32".into(),
            };
            flood(&request(Message::DiagnoseCorruption(diagnosis)), rng)
        }
        11 => {
            let block_ids = ["shuffle_0_0_0"].iter().collect();
            flood(&request(Message::OpenBlocks { app_id, exec_id, block_ids }), rng)
        }
        12 => flood(&Frame::ChunkFetchRequest { stream_id: 1, chunk_index: 0 }, rng),
        13 => flood(&Frame::StreamRequest { stream_id: "x".repeat(up_to(ID_BYTES_MAX, rng)) }, rng),
        14 => {
            let meta = Frame::MergedBlockMetaRequest {
                request_id: 0,
                app_id,
                shuffle_id,
                shuffle_merge_id: 0,
                reduce_id: 0,
            };
            flood(&meta, rng)
        }
        // Any type of message, with an id that is not UTF-8.
        _ => {
            let len = up_to(FRAME_BYTES_MAX - 4096, rng);
            let head = [&[rng.u8(..20)][..], &ints(&[len])].concat();
            rpc([Part::once(&head), Part::repeating(&[0xff], len), Part::once(&[0; 64])])
        }
    }
}

/// Requests for the first chunks of a stream, which need not be all.
pub fn chunk_requests(stream_id: i64, chunks: i32, rng: &mut Rng) -> Part {
    let (mut bytes, is_streamed) = (Vec::new(), rng.u8(..4) == 0);
    for chunk_index in 0..chunks.min(up_to(100_000, rng) as i32) {
        let frame = match is_streamed {
            true => Frame::StreamRequest { stream_id: format!("{stream_id}_{chunk_index}") },
            false => Frame::ChunkFetchRequest { stream_id, chunk_index },
        };
        frame.encode(&mut bytes);
    }
    Part::once(&bytes)
}
