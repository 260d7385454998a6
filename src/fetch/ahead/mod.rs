//! Reading ahead across reducers: what to read around a block that misses. No I/O happens here.
//!
//! The reducers that run at one time want neighbouring blocks of each file, so one long read can
//! serve many of them. A window only lengthens the read that somebody is waiting for: it is never a
//! read of its own, and never more than the device reads at once.
//!
//! Each shuffle has an **account** on each disk, in bytes. A window costs its length. A block that
//! is found in a window earns half of what its own read would have cost. So windows grow to their
//! largest where they are used, and the account runs dry where they are not.

mod block;
mod published;
mod region;
mod unused;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use block::Part;
pub use block::{AccountKey, BlockRead};
pub use published::Published;
use region::{GRANULES, Region};
use unused::Unused;

use crate::limits::{READ_AHEAD_IDLE_TICKS, READ_AHEAD_REGIONS_MAX};

/// The most that an account saves, in windows for each file. It bounds what a change of pattern wastes.
const SAVINGS_WINDOWS: u64 = 8;
/// A cold file counts as cached again once this many of its blocks in a row were found so.
const SURPRISES_MAX: u8 = 4;

#[derive(Default)]
struct ColdFile {
    regions: HashMap<u64, Region>,
    /// Blocks in a row that were expected to miss and did not.
    surprises: u8,
}

impl ColdFile {
    fn has_read(&self, block: &BlockRead) -> bool {
        block.parts().all(|part| self.regions.get(&part.index).is_some_and(|r| r.has(part.touched)))
    }
}

#[derive(Default)]
struct Account {
    balance: u64,
    files: HashMap<u64, ColdFile>,
    missed_at_tick: u64,
}

/// A read, in the order in which the page cache will forget them.
struct PastRead {
    account: AccountKey,
    file: u64,
    region: u64,
    granule: u64,
    clock: u64,
    released: u64,
    tick: u64,
}

#[derive(Default)]
pub struct ReadAhead {
    pub published: Arc<Published>,
    accounts: HashMap<AccountKey, Account>,
    history: VecDeque<PastRead>,
    regions: usize,
    unused: Unused,
    cache_bytes: u64,
    /// Bytes read from all disks. What was read a whole page cache ago is taken for evicted.
    clock: u64,
    /// Bytes that were given back to the page cache, and so have pushed nothing out of it.
    released: u64,
    tick: u64,
}

impl ReadAhead {
    pub fn set_cache_bytes(&mut self, bytes: u64) {
        let was_lowered = self.unused.bound < self.cache_bytes / 2;
        self.unused.bound = if was_lowered { self.unused.bound.min(bytes / 2) } else { bytes / 2 };
        self.cache_bytes = bytes;
        self.forget_old_reads();
    }

    /// Whether any shuffle has missed lately.
    pub fn is_idle(&self) -> bool {
        self.accounts.is_empty()
    }

    pub fn unused_bytes(&self) -> u64 {
        self.unused.bytes
    }

    fn file(&self, block: &BlockRead) -> Option<&ColdFile> {
        self.accounts.get(&block.account)?.files.get(&block.file)
    }

    /// Whether recent reads have covered all of it.
    pub fn has_read(&self, block: &BlockRead) -> bool {
        self.file(block).is_some_and(|file| file.has_read(block))
    }

    /// Whether it lies in an unread part of a cold file, or in a new file of a shuffle that has missed.
    pub fn is_likely_cold(&self, block: &BlockRead) -> bool {
        let is_unread = |file: &ColdFile| {
            file.surprises < SURPRISES_MAX && (block.is_large() || !file.has_read(block))
        };
        let account = self.accounts.get(&block.account);
        account.is_some_and(|account| account.files.get(&block.file).is_none_or(is_unread))
    }

    /// Tells the loops what is known of the block's file, and of its place there.
    pub fn publish(&self, block: &BlockRead) {
        let file = self.file(block);
        self.published
            .set_file(block.file, file.is_some_and(|file| file.surprises < SURPRISES_MAX));
        for part in block.parts() {
            if let Some(region) = file.and_then(|file| file.regions.get(&part.index)) {
                self.published.set_region(block.file, part.index, region.read());
            }
        }
    }

    /// What a file brings to its account: the smaller its blocks, the sooner a window pays.
    fn opening_balance(block: &BlockRead) -> u64 {
        let window = block.region_bytes();
        (window * window / block.len() * window / block.len() / 512).min(4 * window)
    }

    /// What to read if the block misses. It is empty if the block is already on its way.
    pub fn plan(&self, block: &BlockRead) -> Range<u64> {
        if block.is_large() {
            return block.alone();
        }
        let file = self.file(block);
        let balance = self.accounts.get(&block.account).map_or(0, |account| account.balance);
        let balance = balance + if file.is_none() { Self::opening_balance(block) } else { 0 };
        let mut allowance = balance.min(self.unused.room_for(block.account.app));
        let window = |part: Part| {
            let region = file.and_then(|file| file.regions.get(&part.index)).copied();
            let region = region.unwrap_or_default();
            let cost = |window: u64| block.window_cost(&part, &region, window);
            let windows = region.windows_around(part.touched, part.owned, part.in_file);
            let window = windows.into_iter().find(|window| cost(*window) <= allowance)?;
            allowance -= cost(window);
            (window != 0).then(|| part.range_of(window))
        };
        // An end that was read with a neighbour may be gone. If it is not, the kernel skips it.
        let join = |a: Range<u64>, b: Range<u64>| a.start.min(b.start)..a.end.max(b.end);
        let windows = block.parts().filter_map(window).reduce(join);
        windows.map_or(0..0, |windows| join(windows, block.range.clone()))
    }

    /// The block was not cached, and this read has begun. Returns the bytes read ahead.
    pub fn record_miss(&mut self, block: &BlockRead, read: &Range<u64>) -> u64 {
        let account = self.accounts.entry(block.account).or_default();
        account.missed_at_tick = self.tick;
        let mut balance = account.balance;
        let file = account.files.entry(block.file).or_insert_with(|| {
            self.regions += 1;
            balance += Self::opening_balance(block);
            ColdFile::default()
        });
        file.surprises = 0;
        let (mut ahead, mut cost) = (0, 0);
        self.clock += read.end - read.start;
        for part in block.parts().filter(|_| !block.is_large()) {
            let region = file.regions.entry(part.index).or_insert_with(|| {
                self.regions += 1;
                Region::default()
            });
            // Another thread may have planned the same window meanwhile.
            let window = region.unread(part.granules_of(read));
            if window == 0 {
                // It waits for a window. With many readers at once, this is the first evidence.
                balance += block.seek_bytes() / 4;
                continue;
            }
            // Every miss earns a little, so that a window is tried now and then. One right beside a
            // block that was sent earns much more, since it shows that the reducers leave no gaps.
            balance += if region.adjoins_served(part.touched) {
                block.seek_bytes()
            } else {
                block.len() / 16
            };
            cost += block.window_cost(&part, region, window);
            let unused =
                part.bytes(region.record_read(window, part.touched, part.owned, self.clock));
            self.unused.add(block.account.app, unused);
            ahead += part.bytes(window & !part.touched);
            self.history.push_back(PastRead {
                account: block.account,
                file: block.file,
                region: part.index,
                granule: part.granule,
                clock: self.clock,
                released: self.released,
                tick: self.tick,
            });
        }
        account.balance = balance.saturating_sub(cost).min(Self::savings_max(account, block));
        // A bound that has fallen to nothing must be tried again too.
        self.raise_bound(block.seek_bytes() / 32);
        while let Some(oldest) = self.history.front()
            && self.unused.must_yield(oldest.account.app, block.account.app)
        {
            self.forget_oldest_read();
        }
        self.forget_old_reads();
        ahead
    }

    /// The parts of the block's file that the page cache should drop now. The kernel keeps what was
    /// used and evicts what was not, which is the wrong way round for blocks that are read once.
    pub fn release_spent(&mut self, block: &BlockRead) -> Vec<Range<u64>> {
        let granule = block.region_bytes() / GRANULES;
        // Smaller blocks share a granule, whose state then speaks for only one of them.
        if self.unused.bytes < self.unused.bound / 2 || block.len() < granule {
            return Vec::new();
        }
        let account = self.accounts.get_mut(&block.account);
        let file = account.and_then(|account| account.files.get_mut(&block.file));
        let spent: Vec<_> = (file.into_iter().flat_map(|file| &mut file.regions))
            .flat_map(|(index, region)| {
                let offset = move |at: u64| (index * GRANULES + at) * granule;
                region::runs(region.release_spent())
                    .map(move |run| offset(run.start)..offset(run.end))
            })
            .collect();
        self.released += spent.iter().map(|range| range.end - range.start).sum::<u64>();
        spent
    }

    fn savings_max(account: &Account, block: &BlockRead) -> u64 {
        account.files.len() as u64 * SAVINGS_WINDOWS * block.region_bytes()
    }

    /// The disk was asked for a block that had been read already. The page cache is smaller than it
    /// seemed, so less is read ahead. One report may be mistaken, so it takes an eighth at most.
    pub fn record_eviction(&mut self, block: &BlockRead) {
        let account = self.accounts.get_mut(&block.account);
        let Some(file) = account.and_then(|account| account.files.get_mut(&block.file)) else {
            return;
        };
        for part in block.parts() {
            let region = file.regions.get_mut(&part.index);
            if let Some(region) = region.filter(|region| region.has(part.touched)) {
                let lost = part.bytes(region.forget());
                self.unused.remove(block.account.app, lost);
                if lost > 0 {
                    let bound = self.unused.bound;
                    self.unused.bound = self.unused.bytes.clamp(bound - bound / 8, bound);
                }
            }
        }
    }

    /// The block was expected to miss, and was cached.
    pub fn record_surprise(&mut self, block: &BlockRead) {
        let Some(account) = self.accounts.get_mut(&block.account) else { return };
        let file = account.files.entry(block.file).or_insert_with(|| {
            self.regions += 1;
            ColdFile { surprises: SURPRISES_MAX, ..ColdFile::default() }
        });
        file.surprises = file.surprises.saturating_add(1);
    }

    /// The block has been loaded for its reducer. Returns the bytes of it that had been read ahead.
    pub fn record_use(&mut self, block: &BlockRead) -> u64 {
        let Some(account) = self.accounts.get_mut(&block.account) else { return 0 };
        let Some(file) = account.files.get_mut(&block.file) else { return 0 };
        let uses = block.parts().filter_map(|part| {
            Some(part.bytes(file.regions.get_mut(&part.index)?.record_use(part.owned)))
        });
        let used: u64 = uses.sum();
        if used > 0 {
            let spared = if block.is_large() { used } else { block.seek_bytes() + used };
            account.balance = (account.balance + spared / 2).min(Self::savings_max(account, block));
            self.unused.remove(block.account.app, used);
            self.raise_bound(used / 8);
        }
        used
    }

    fn raise_bound(&mut self, bytes: u64) {
        self.unused.bound = (self.unused.bound + bytes).min(self.cache_bytes / 2);
    }

    /// Call it every few seconds.
    pub fn tick(&mut self) {
        self.tick += 1;
        self.raise_bound(self.cache_bytes / 64);
        self.forget_old_reads();
        let (tick, regions) = (self.tick, &mut self.regions);
        self.accounts.retain(|_, account| {
            let is_active = tick <= account.missed_at_tick + READ_AHEAD_IDLE_TICKS;
            if !is_active {
                *regions -=
                    account.files.values().map(|file| 1 + file.regions.len()).sum::<usize>();
            }
            is_active
        });
        if self.accounts.is_empty() {
            (self.accounts, self.history) = Default::default();
        }
    }

    fn forget_oldest_read(&mut self) {
        let Some(read) = self.history.pop_front() else { return };
        let file = self.accounts.get_mut(&read.account).and_then(|a| a.files.get_mut(&read.file));
        let region = file.and_then(|file| file.regions.get_mut(&read.region));
        if let Some(region) = region.filter(|region| region.was_last_read_at(read.clock)) {
            let lost = u64::from(region.forget().count_ones()) * read.granule;
            self.unused.remove(read.account.app, lost);
            self.published.set_region(read.file, read.region, 0);
        }
    }

    fn forget_old_reads(&mut self) {
        while let Some(read) = self.history.front()
            && (self.clock - read.clock > self.cache_bytes + (self.released - read.released)
                || self.tick - read.tick >= READ_AHEAD_IDLE_TICKS
                || self.history.len() > READ_AHEAD_REGIONS_MAX / 4)
        {
            self.forget_oldest_read();
        }
        if self.regions > READ_AHEAD_REGIONS_MAX {
            self.regions = 0;
            for account in self.accounts.values_mut() {
                account.files.retain(|_, file| {
                    file.regions.retain(|_, region| region.is_recent());
                    file.regions.shrink_to_fit();
                    !file.regions.is_empty()
                });
                self.regions +=
                    account.files.values().map(|file| 1 + file.regions.len()).sum::<usize>();
            }
        }
    }
}
