//! The buffers that small blocks are gathered into.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::spares::Spares;
use crate::limits::{BATCH_BYTES_MAX, BATCH_BYTES_MIN, SCARCE_BUFFER_BYTES};

/// Sizes double from the scarce one to the largest batch.
const SIZES: usize = (BATCH_BYTES_MAX / SCARCE_BUFFER_BYTES).ilog2() as usize + 1;
/// Of each size. A loop has no more connections in one round.
const SPARES_MAX: usize = 64;

pub struct Buffers {
    spares: [Spares<Vec<u8>>; SIZES],
    bytes_in_use: AtomicUsize,
    bytes_max: usize,
    len_max: usize,
}

impl Buffers {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        let len_max = 1 << (bytes_max / 8).clamp(BATCH_BYTES_MIN, BATCH_BYTES_MAX).ilog2();
        let spares = std::array::from_fn(|size| {
            Spares::new((bytes_max / 16 / (SCARCE_BUFFER_BYTES << size)).clamp(1, SPARES_MAX))
        });
        Arc::new(Self { spares, bytes_in_use: 0.into(), bytes_max, len_max })
    }

    /// A buffer of at least `len` bytes, or a smaller one when memory is short.
    /// It holds another client's bytes until it is overwritten.
    pub fn take(self: &Arc<Self>, len: usize) -> Buffer {
        let len_max = if self.free_bytes() == 0 { SCARCE_BUFFER_BYTES } else { self.len_max };
        let len = len.clamp(SCARCE_BUFFER_BYTES, len_max).next_power_of_two();
        self.bytes_in_use.fetch_add(len, Relaxed);
        let bytes = self.spares_of(len).take().unwrap_or_else(|| vec![0; len].into());
        Buffer { bytes: Some(bytes), pool: self.clone() }
    }

    fn spares_of(&self, len: usize) -> &Spares<Vec<u8>> {
        &self.spares[(len / SCARCE_BUFFER_BYTES).ilog2() as usize]
    }

    pub fn bytes_in_use(&self) -> usize {
        self.bytes_in_use.load(Relaxed)
    }

    pub fn free_bytes(&self) -> usize {
        self.bytes_max.saturating_sub(self.bytes_in_use())
    }

    pub(super) fn is_plentiful(&self) -> bool {
        self.bytes_in_use() <= self.bytes_max / 8
    }

    pub fn release_idle(&self) {
        self.spares.iter().for_each(Spares::release_idle);
    }
}

pub struct Buffer {
    #[expect(clippy::box_collection, reason = "only a thin pointer can be swapped without a lock")]
    bytes: Option<Box<Vec<u8>>>,
    pool: Arc<Buffers>,
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.as_ref().map_or(&[], |bytes| bytes)
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes.as_mut().map_or(&mut [], |bytes| bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(bytes) = self.bytes.take() else { return };
        self.pool.bytes_in_use.fetch_sub(bytes.len(), Relaxed);
        self.pool.spares_of(bytes.len()).put(bytes);
    }
}
