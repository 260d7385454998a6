//! Counts of which each loop has its own copy. Whoever reads them adds the copies up.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

/// One for each loop, and the first for all other threads.
static STRIPES: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    static STRIPE: Cell<usize> = const { Cell::new(0) };
}

/// For the thread that runs the loop of this index.
pub fn take_stripe(index: usize) {
    STRIPES.fetch_max(index + 2, Relaxed);
    STRIPE.set(index + 1);
}

type Stripe<T> = OnceLock<Box<CachePadded<T>>>;

/// A copy takes memory once it is used, since most applications meet few loops, or none.
#[derive(Debug, Default)]
pub struct Striped<T>(OnceLock<Box<[Stripe<T>]>>);

impl<T: Default> Striped<T> {
    /// This thread's copy.
    pub fn own(&self) -> &T {
        let all = || (0..STRIPES.load(Relaxed)).map(|_| OnceLock::new()).collect();
        let stripes = self.0.get_or_init(all);
        stripes.get(STRIPE.get()).unwrap_or(&stripes[0]).get_or_init(Box::default)
    }

    pub fn sum(&self, count: impl Fn(&T) -> u64) -> u64 {
        self.iter().map(count).fold(0, u64::wrapping_add)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.get().into_iter().flatten().filter_map(|stripe| Some(&***stripe.get()?))
    }
}
