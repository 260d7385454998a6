//! The buffers that small blocks are gathered into.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Spares;
use crate::limits::{BATCH_BYTES_MAX, BATCH_BYTES_MIN, SCARCE_BUFFER_BYTES};

/// Sizes double from the smallest batch to the largest.
const SIZES: usize = (BATCH_BYTES_MAX / BATCH_BYTES_MIN).ilog2() as usize + 1;

pub struct Buffers {
    spares: [Mutex<Spares<Box<[u8]>>>; SIZES],
    bytes_in_use: AtomicUsize,
    bytes_max: usize,
}

impl Buffers {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { spares: Default::default(), bytes_in_use: 0.into(), bytes_max })
    }

    /// A buffer of at least `len` bytes, or a small one when memory is short.
    /// It holds another client's bytes until it is overwritten.
    pub fn take(self: &Arc<Self>, len: usize) -> Buffer {
        let scarce = self.bytes_in_use() >= self.bytes_max;
        let len = len.min(if scarce { SCARCE_BUFFER_BYTES } else { BATCH_BYTES_MAX });
        let len = if len > SCARCE_BUFFER_BYTES { len.next_power_of_two() } else { len };
        let spare = self.spares_of(len).and_then(|spares| spares.lock().take());
        self.bytes_in_use.fetch_add(len, Relaxed);
        Buffer { bytes: spare.unwrap_or_else(|| vec![0; len].into()), pool: self.clone() }
    }

    fn spares_of(&self, len: usize) -> Option<&Mutex<Spares<Box<[u8]>>>> {
        self.spares.get((len / BATCH_BYTES_MIN).checked_ilog2()? as usize)
    }

    pub fn bytes_in_use(&self) -> usize {
        self.bytes_in_use.load(Relaxed)
    }

    pub fn release_idle(&self) {
        for spares in &self.spares {
            let _surplus = spares.lock().take_idle();
        }
    }
}

pub struct Buffer {
    bytes: Box<[u8]>,
    pool: Arc<Buffers>,
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let len = self.bytes.len();
        self.pool.bytes_in_use.fetch_sub(len, Relaxed);
        if let Some(spares) = self.pool.spares_of(len) {
            let spares = &mut spares.lock().items;
            if spares.len() * len < self.pool.bytes_max / 8 {
                spares.push(std::mem::take(&mut self.bytes));
            }
        }
    }
}
