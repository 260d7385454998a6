//! A reference whose clones do not touch the count that other threads use.

use std::ops::Deref;
use std::sync::Arc;

/// A loop makes one for itself, and clones it for each block or fetch.
#[derive(Debug)]
#[expect(clippy::redundant_allocation, reason = "the outer count is the point")]
pub struct Handle<T>(Arc<Arc<T>>);

impl<T> From<Arc<T>> for Handle<T> {
    fn from(shared: Arc<T>) -> Self {
        Self(Arc::new(shared))
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Handle<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}
