//! Every lock in faro is one of these, so that tests can count those that a thread takes.

use parking_lot::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};

#[cfg(feature = "internals")]
thread_local! {
    static TAKEN: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// By this thread, so far.
#[cfg(feature = "internals")]
pub fn locks_taken() -> u64 {
    TAKEN.get()
}

/// Also for a call to a library that takes a lock of its own.
#[inline]
pub fn count_lock() {
    #[cfg(feature = "internals")]
    TAKEN.set(TAKEN.get() + 1);
}

#[derive(Debug, Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        count_lock();
        self.0.lock()
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

#[derive(Debug, Default)]
pub struct RwLock<T>(parking_lot::RwLock<T>);

impl<T> RwLock<T> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::RwLock::new(value))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        count_lock();
        self.0.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        count_lock();
        self.0.write()
    }
}
