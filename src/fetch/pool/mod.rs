//! The buffers and pipes that all connections share. Nobody ever waits for one.

mod buffers;
mod pipes;

pub use buffers::{Buffer, Buffers};
pub use pipes::{PAGE_BYTES, Pipe, Pipes};

/// Spare things. The newest is reused first, so that the surplus stays untouched.
struct Spares<T> {
    items: Vec<T>,
    untouched: usize,
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self { items: Vec::new(), untouched: 0 }
    }
}

impl<T> Spares<T> {
    fn take(&mut self) -> Option<T> {
        let item = self.items.pop();
        self.untouched = self.untouched.min(self.items.len());
        item
    }

    /// Removes those not taken since the last call.
    fn take_idle(&mut self) -> Vec<T> {
        let surplus = self.items.drain(..self.untouched).collect();
        self.untouched = self.items.len();
        surplus
    }
}
