//! Frames arrive in any pieces, and some arrive broken.

use bytes::{Bytes, BytesMut};
use faro::internals::limits::ARRAY_ELEMENTS_MAX;
use faro::internals::wire::{BlockId, DecodeError, Frame, FrameError, Message};
use proptest::collection::vec;
use proptest::prelude::*;

use super::vectors::payloads;
use crate::support::seeded;

const MAX: usize = 1024;

/// Any frame, and the raw bytes that follow it.
fn frame() -> impl Strategy<Value = (Frame, Vec<u8>)> {
    let fields = (0..13, any::<(i64, i32)>(), "\\PC{0,8}", "\\PC{0,8}", vec(any::<u8>(), 0..24));
    fields.prop_map(|(kind, (id, n), name, error, raw)| {
        let (stream_id, request_id, chunk_index) = (id, id, n);
        let (body, body_len) = (Bytes::from(raw.clone()), raw.len() as u64);
        let frame = match kind {
            0 => Frame::ChunkFetchRequest { stream_id, chunk_index },
            1 => return (Frame::ChunkFetchSuccess { stream_id, chunk_index, body_len }, raw),
            2 => Frame::ChunkFetchFailure { stream_id, chunk_index, error },
            3 => Frame::RpcRequest { request_id, body },
            4 => Frame::RpcResponse { request_id, body },
            5 => Frame::RpcFailure { request_id, error },
            6 => Frame::StreamRequest { stream_id: name },
            7 => return (Frame::StreamResponse { stream_id: name, body_len }, raw),
            8 => Frame::StreamFailure { stream_id: name, error },
            9 => Frame::OneWayMessage { body },
            10 => return (Frame::UploadStream { request_id, meta: name.into(), body_len }, raw),
            11 => Frame::MergedBlockMetaRequest {
                request_id,
                app_id: name,
                shuffle_id: n,
                shuffle_merge_id: !n,
                reduce_id: n / 2,
            },
            _ => Frame::MergedBlockMetaSuccess { request_id, num_chunks: n, body },
        };
        (frame, Vec::new())
    })
}

/// Decodes as a receiver does, with `pieces` arriving one by one.
fn receive<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<(Frame, Vec<u8>)> {
    let (mut input, mut owed) = (BytesMut::new(), 0);
    let mut frames = Vec::<(Frame, Vec<u8>)>::new();
    for piece in pieces {
        input.extend_from_slice(piece);
        loop {
            if let Some((_, raw)) = frames.last_mut() {
                let taken = input.split_to(input.len().min(owed));
                owed -= taken.len();
                raw.extend(taken);
            }
            let Some(frame) = Frame::decode(&mut input, MAX).unwrap() else { break };
            if let Frame::ChunkFetchSuccess { body_len, .. }
            | Frame::StreamResponse { body_len, .. }
            | Frame::UploadStream { body_len, .. } = frame
            {
                owed = body_len as usize;
            }
            frames.push((frame, Vec::new()));
        }
    }
    assert!(input.is_empty() && owed == 0);
    frames
}

fn decode(len: i64, rest: &[u8]) -> Result<Option<Frame>, FrameError> {
    Frame::decode(&mut BytesMut::from(&[&len.to_be_bytes(), rest].concat()[..]), MAX)
}

fn decode_whole(rest: &[u8]) -> Result<Option<Frame>, FrameError> {
    decode(8 + rest.len() as i64, rest)
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_split_at_any_byte_changes_nothing(frames in vec(frame(), 1..5)) {
        let mut wire = Vec::new();
        for (frame, raw) in &frames {
            frame.encode(&mut wire);
            wire.extend(raw);
        }
        for at in 0..=wire.len() {
            prop_assert_eq!(&receive([&wire[..at], &wire[at..]]), &frames, "split at {}", at);
        }
        prop_assert_eq!(receive(wire.chunks(1)), frames);
    }

    #[test]
    fn a_whole_frame_of_noise_never_waits_for_more(kind in 0..14_u8, noise in vec(0..4_u8, 0..48)) {
        prop_assert_ne!(decode_whole(&[&[kind], &noise[..]].concat()), Ok(None));
    }

    #[test]
    fn block_names_round_trip(ids in any::<(i32, i64, i32, i32)>()) {
        let (shuffle_id, map_id, start, end) = ids;
        for block in [
            BlockId::Shuffle { shuffle_id, map_id, reduce_id: start },
            BlockId::ShuffleBatch { shuffle_id, map_id, start, end },
            BlockId::Rdd { rdd_id: start, split: end },
        ] {
            prop_assert_eq!(block.to_string().parse(), Ok(block));
        }
    }
}

#[test]
fn an_impossible_length_fails_before_any_more_arrives() {
    for len in [i64::MIN, -1, 0, 7, 8, i64::from(i32::MAX) + 8, i64::MAX] {
        assert_eq!(decode(len, &[]), Err(FrameError::BadLength(len)));
    }
}

#[test]
fn a_frame_past_the_limit_fails_at_its_type_byte() {
    assert_eq!(decode(1024, &[3]), Ok(None));
    assert_eq!(decode(1025, &[3]), Err(FrameError::TooLong { len: 1025, max: MAX }));
}

#[test]
fn the_largest_chunk_is_not_buffered() {
    let header = [&[1][..], &[0; 12]].concat();
    let expected =
        Frame::ChunkFetchSuccess { stream_id: 0, chunk_index: 0, body_len: 2_147_483_633 };
    assert_eq!(decode(i64::from(i32::MAX) + 7, &header), Ok(Some(expected)));
}

#[test]
fn a_malformed_frame_names_its_fault() {
    use DecodeError::{NegativeLength, Truncated};
    assert_eq!(decode(100, &[13]), Err(FrameError::UnknownType(13)));
    assert_eq!(decode(100, &[255]), Err(FrameError::UnknownType(255)));
    for (fields, error) in [
        (&[0, 1, 2][..], Truncated("stream_id")),
        (&[1, 0, 0, 0, 0, 0, 0, 0, 0, 0], Truncated("chunk_index")),
        (&[3, 0, 0, 0, 0, 0, 0, 0, 0], Truncated("body")),
        (&[6, 0, 0, 0, 2, b'x'], Truncated("stream_id")),
        (&[6, 255, 255, 255, 255], NegativeLength("stream_id")),
        (&[7, 0, 0, 0, 0, 255, 0, 0, 0, 0, 0, 0, 0], NegativeLength("body_len")),
    ] {
        assert_eq!(decode_whole(fields), Err(FrameError::Malformed(error)));
    }
}

#[test]
fn what_spark_tolerates_is_tolerated() {
    let wrong_body_length = [9, 0, 0, 0, 99, 7];
    let expected = Frame::OneWayMessage { body: vec![7].into() };
    assert_eq!(decode_whole(&wrong_body_length), Ok(Some(expected)));

    let bad_utf8_and_a_spare_byte = [6, 0, 0, 0, 1, 0xff, 0];
    let expected = Frame::StreamRequest { stream_id: "\u{fffd}".into() };
    assert_eq!(decode_whole(&bad_utf8_and_a_spare_byte), Ok(Some(expected)));
}

#[test]
fn a_message_cut_at_any_byte_is_truncated() {
    for body in payloads().iter().map(|vector| vector.bytes("hex")) {
        for len in 0..body.len() {
            let decoded = Message::decode(&body[..len]);
            assert!(matches!(decoded, Err(DecodeError::Truncated(_))), "{decoded:?}");
        }
    }
}

#[test]
fn a_malformed_message_names_its_fault() {
    let local_dirs = |count: i32, filler: usize| {
        Message::decode(&[&[10, 0, 0, 0, 0][..], &count.to_be_bytes(), &vec![0; filler]].concat())
    };
    assert_eq!(local_dirs(-1, 0), Err(DecodeError::NegativeLength("exec_ids")));
    assert_eq!(local_dirs(i32::MAX, 64), Err(DecodeError::Truncated("exec_ids")));
    let too_many = ARRAY_ELEMENTS_MAX + 1;
    assert_eq!(
        local_dirs(too_many as i32, 4 * too_many),
        Err(DecodeError::TooManyElements("exec_ids"))
    );
    assert_eq!(Message::decode(&[20]), Err(DecodeError::UnknownMessage(20)));
    assert_eq!(Message::decode(&[17, 5]), Err(DecodeError::Invalid("CorruptionCause")));
}

#[test]
fn other_names_are_not_blocks() {
    for name in ["", "shuffle_1_2", "shuffle_1_2_3_4_5", "shuffle_1_2_x", "rdd_1_2_3", "rdd_1_../2"]
    {
        assert!(name.parse::<BlockId>().is_err(), "{name}");
    }
}
