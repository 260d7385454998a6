//! Spare things, kept without a lock. The first slots are used most, so the surplus stays untouched.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::atomic::AtomicCell;

pub struct Spares<T> {
    slots: Box<[AtomicCell<Option<Box<T>>>]>,
    /// No slot from this one on has been taken from since the last release.
    untouched_from: AtomicUsize,
}

impl<T> Spares<T> {
    pub fn new(count_max: usize) -> Self {
        let slots = (0..count_max).map(|_| AtomicCell::new(None)).collect();
        Self { slots, untouched_from: 0.into() }
    }

    pub fn take(&self) -> Option<Box<T>> {
        let (at, item) = (0..).zip(&self.slots).find_map(|(at, slot)| Some((at, slot.take()?)))?;
        self.untouched_from.fetch_max(at + 1, Relaxed);
        Some(item)
    }

    /// The oldest spare is dropped if there is no room.
    pub fn put(&self, item: Box<T>) {
        self.slots.iter().try_fold(item, |item, slot| slot.swap(Some(item)));
    }

    /// Drops those not taken since the last call.
    pub fn release_idle(&self) {
        self.slots[self.untouched_from.swap(0, Relaxed)..].iter().for_each(|slot| slot.store(None));
    }

    pub fn clear(&self) {
        self.slots.iter().for_each(|slot| slot.store(None));
    }
}
