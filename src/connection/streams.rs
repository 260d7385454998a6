//! The stream table: each open stream of one connection, and the chunk that it expects next.

use slab::Slab;

/// An empty table keeps this many slots.
const KEPT_SLOTS_MAX: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    #[error("Unknown stream ID {0}: it has ended, or was not opened on this connection")]
    Unknown(i64),
    #[error("Received out-of-order chunk index {got} (expected {expected})")]
    OutOfOrder { got: i32, expected: u32 },
}

struct Stream<T> {
    generation: u32,
    next_chunk: u32,
    chunks: u32,
    value: T,
}

/// A stream id is a generation and a slot, so that a stale id misses the slot's next occupant.
pub struct StreamTable<T> {
    streams: Slab<Stream<T>>,
    generation: u32,
}

impl<T: Clone> StreamTable<T> {
    /// Give each table a random `seed`, so that an id from another connection misses too.
    pub fn new(seed: u32) -> Self {
        Self { streams: Slab::new(), generation: seed }
    }

    /// Opens a stream of at least one chunk. `value` is given the new id, which is also returned.
    pub fn open(&mut self, chunks: u32, value: impl FnOnce(i64) -> T) -> i64 {
        // Spark's ids are never negative.
        self.generation = self.generation.wrapping_add(1) & i32::MAX as u32;
        let slot = self.streams.vacant_entry();
        let id = i64::from(self.generation) << 32 | slot.key() as i64;
        slot.insert(Stream {
            generation: self.generation,
            next_chunk: 0,
            chunks,
            value: value(id),
        });
        id
    }

    /// Advances the stream past `chunk`, and frees it if that was its last.
    pub fn take_chunk(&mut self, id: i64, chunk: i32) -> Result<T, StreamError> {
        let (generation, slot) = ((id >> 32) as u32, id as u32 as usize);
        let stream = self.streams.get_mut(slot).filter(|stream| stream.generation == generation);
        let stream = stream.ok_or(StreamError::Unknown(id))?;
        if u32::try_from(chunk) != Ok(stream.next_chunk) {
            return Err(StreamError::OutOfOrder { got: chunk, expected: stream.next_chunk });
        }
        stream.next_chunk += 1;
        if stream.next_chunk < stream.chunks {
            return Ok(stream.value.clone());
        }
        let value = self.streams.remove(slot).value;
        if self.streams.is_empty() && self.streams.capacity() > KEPT_SLOTS_MAX {
            self.streams = Slab::new();
        }
        Ok(value)
    }

    /// The slots alone, of which a burst leaves many.
    pub fn memory_bytes(&self) -> usize {
        self.streams.capacity() * size_of::<Stream<T>>()
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_go_strictly_in_order_and_the_last_frees_the_slot() {
        let mut table = StreamTable::new(7);
        let id = table.open(2, |_| 'a');
        assert_eq!(table.take_chunk(id, 1), Err(StreamError::OutOfOrder { got: 1, expected: 0 }));
        assert_eq!(table.take_chunk(id, 0), Ok('a'));
        assert_eq!(table.take_chunk(id, 0), Err(StreamError::OutOfOrder { got: 0, expected: 1 }));
        assert_eq!(table.take_chunk(id, 1), Ok('a'));
        assert!(table.is_empty());
    }

    #[test]
    fn a_stale_id_misses_the_next_occupant_of_its_slot() {
        let mut table = StreamTable::new(u32::MAX - 1);
        let stale = table.open(1, |_| 'a');
        table.take_chunk(stale, 0).unwrap();
        let fresh = table.open(1, |_| 'b');
        assert!(stale >= 0 && fresh >= 0);
        assert_eq!(table.take_chunk(stale, 0), Err(StreamError::Unknown(stale)));
        assert_eq!(table.take_chunk(fresh, 0), Ok('b'));
    }
}
