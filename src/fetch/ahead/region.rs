//! What is known of one region of a file, with a bit for each of its 64 granules.

use std::ops::Range;

pub const GRANULES: u64 = 64;
/// The sizes of windows, in granules.
const WINDOWS: [u64; 4] = [64, 32, 16, 8];

pub fn mask(granules: Range<u64>) -> u64 {
    let below = |granule: u64| u64::MAX.unbounded_shr((GRANULES - granule) as u32);
    below(granules.end) & !below(granules.start)
}

/// From the first granule of a mask to its last.
pub fn span(mask: u64) -> Range<u64> {
    mask.trailing_zeros().into()..GRANULES - u64::from(mask.leading_zeros())
}

/// Each run of granules in a mask.
pub fn runs(mut granules: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let start = u64::from(granules.trailing_zeros());
        let run = start..start + u64::from(granules.checked_shr(start as u32)?.trailing_ones());
        granules &= !mask(run.clone());
        Some(run)
    })
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Region {
    /// Read lately enough to be in the page cache, or on its way there.
    read: u64,
    /// Of those, the ones that no reducer has asked for yet.
    unused: u64,
    /// Their reducers have come, so nobody wants them unless the stage runs again.
    served: u64,
    read_at: u64,
}

impl Region {
    pub fn unread(&self, granules: u64) -> u64 {
        granules & !self.read
    }

    pub fn read(&self) -> u64 {
        self.read
    }

    pub fn has(&self, granules: u64) -> bool {
        self.unread(granules) == 0
    }

    /// Whether something was served within half of these granules' length of them.
    pub fn adjoins_served(&self, granules: u64) -> bool {
        let Range { start, end } = span(granules);
        let reach = (end - start) / 2;
        self.served & mask(start.saturating_sub(reach)..GRANULES.min(end + reach)) != 0
    }

    pub fn is_recent(&self) -> bool {
        self.read != 0
    }

    pub fn was_last_read_at(&self, clock: u64) -> bool {
        self.read_at == clock
    }

    /// A block that is asked for again shows that its stage is being read a second time.
    fn served_before(&self, owned: u64) -> u64 {
        if owned & self.served == 0 { self.served } else { 0 }
    }

    /// How many more requests the window may take: blocks that were served may still be cached, and
    /// each run of them cuts it.
    pub fn cuts(&self, window: u64, owned: u64) -> u64 {
        let served = self.served_before(owned) & window;
        let starts = served & !(served << 1);
        (starts & window << 1).count_ones().into()
    }

    /// The reads that would bring in a block, from the longest to the block alone. Each is one run,
    /// since cached pages in between would cut it into several requests.
    pub fn windows_around(
        &self,
        touched: u64,
        owned: u64,
        in_file: u64,
    ) -> [u64; WINDOWS.len() + 1] {
        let needed = span(touched & !self.read);
        let mut windows = [0; WINDOWS.len() + 1];
        if needed.is_empty() {
            return windows;
        }
        // A served granule beside one that is not may hold the start or the end of its block.
        let unserved = !self.served_before(owned);
        let wanted = unserved | unserved << 1 | touched;
        let open = in_file & !self.read;
        let run_start = span(!open & mask(0..needed.start)).end;
        let run_end = span(!open & mask(needed.end..GRANULES)).start;
        for (window, size) in windows.iter_mut().zip(WINDOWS.into_iter().chain([1])) {
            let start = run_start.max(needed.start / size * size);
            let end = run_end.min(needed.end.next_multiple_of(size));
            *window = mask(span(mask(start..end) & wanted));
        }
        windows
    }

    /// Returns the granules that are newly unused.
    pub fn record_read(&mut self, window: u64, touched: u64, owned: u64, clock: u64) -> u64 {
        self.served = self.served_before(owned);
        let unused = window & !(self.read | self.served | touched);
        (self.read, self.unused, self.read_at) = (self.read | window, self.unused | unused, clock);
        unused
    }

    /// Returns the granules that had been unused.
    pub fn record_use(&mut self, owned: u64) -> u64 {
        let used = self.unused & owned;
        (self.unused, self.served) = (self.unused & !used, self.served | owned);
        used
    }

    /// Gives up the granules whose reducers have come. The last of a run may hold the start of
    /// another block, so it stays.
    pub fn release_spent(&mut self) -> u64 {
        let spent = self.read & self.served & self.served >> 1;
        self.read &= !spent;
        spent
    }

    /// Takes its pages for evicted, and returns the granules that were never used.
    pub fn forget(&mut self) -> u64 {
        std::mem::replace(self, Self { served: self.served, ..Self::default() }).unused
    }
}
