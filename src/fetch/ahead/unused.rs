//! Bytes that were read ahead and not yet asked for, and each application's share of their bound.

use std::collections::HashMap;

#[derive(Default)]
pub struct Unused {
    pub bytes: u64,
    by_app: HashMap<u64, u64>,
    /// Half of the page cache, and less for a while after a window was evicted before its use.
    pub bound: u64,
}

impl Unused {
    /// What each application may hold, if `asker` is one of them.
    fn share(&self, asker: u64) -> u64 {
        self.bound / (self.by_app.len() as u64 + u64::from(!self.by_app.contains_key(&asker)))
    }

    fn held_by(&self, app: u64) -> u64 {
        self.by_app.get(&app).copied().unwrap_or(0)
    }

    pub fn room_for(&self, app: u64) -> u64 {
        let in_share = self.share(app).saturating_sub(self.held_by(app));
        in_share.min(self.bound.saturating_sub(self.bytes))
    }

    pub fn must_yield(&self, holder: u64, asker: u64) -> bool {
        holder != asker && self.held_by(holder) > self.share(asker)
    }

    pub fn add(&mut self, app: u64, bytes: u64) {
        if bytes > 0 {
            self.bytes += bytes;
            *self.by_app.entry(app).or_default() += bytes;
        }
    }

    pub fn remove(&mut self, app: u64, bytes: u64) {
        self.bytes -= bytes;
        if self.by_app.get_mut(&app).is_some_and(|own| {
            *own -= bytes;
            *own == 0
        }) {
            self.by_app.remove(&app);
        }
    }
}
