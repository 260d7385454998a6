//! Which answers are right for a request, given all that happened while it waited.

use std::collections::BTreeMap;
use std::time::Duration;

use faro::internals::shuffle::Block;

use crate::world::World;

#[derive(Debug, Clone, Copy)]
pub struct Asked {
    pub output: usize,
    pub block: Block,
    pub at: Duration,
}

impl Asked {
    /// A body must be one version's block from its first byte to its last.
    pub fn expect_body(self, len: u64, world: &World) -> Body {
        let blocks = world.files.versions_since(self.output, self.at).filter_map(|version| {
            let range = version.range(self.block).filter(|range| range.end - range.start == len)?;
            Some(&version.bytes[range.start as usize..range.end as usize])
        });
        let candidates: Vec<_> = blocks.collect();
        assert!(!candidates.is_empty(), "{self:?} never had {len} bytes");
        Body { asked: self, began: world.now, candidates }
    }

    /// A failure makes Spark rerun map tasks, so only a real loss excuses one.
    pub fn check_failure(self, error: &str, world: &mut World) {
        let cause =
            self.loss(world).unwrap_or_else(|| panic!("{self:?} failed needlessly: {error}"));
        world.seen.insert(cause);
    }

    /// Whether its reply could have become impossible to finish after it had begun.
    pub fn may_break(&self, world: &World) -> bool {
        let has_gone = world.files.versions_since(self.output, self.at).any(|v| v.ended.is_some());
        self.fault(world).is_some() || has_gone && !world.may_hold_files
    }

    fn loss(&self, world: &World) -> Option<&'static str> {
        let is_deleted = world.files.outputs[self.output].is_deleted;
        self.fault(world).or(is_deleted.then_some("a failure for a deleted file"))
    }

    fn fault(&self, world: &World) -> Option<&'static str> {
        let output = &world.files.outputs[self.output];
        let lasted =
            |ends: &BTreeMap<_, Duration>, disk| ends.get(&disk).is_some_and(|end| *end >= self.at);
        // A fence fails nothing that can be read.
        let was_fenced =
            |disk| lasted(&world.fenced_until, disk) && lasted(&world.hung_until, disk);
        let mut versions = world.files.versions_since(self.output, self.at);
        let damage = versions.find_map(|version| match version.range(self.block) {
            None => Some("a failure for a range beyond the index"),
            Some(range) if !range.is_empty() && range.end > version.bad_from => {
                Some("a failure for a bad sector")
            }
            Some(_) => None,
        });
        damage.or(output.disks().any(was_fenced).then_some("a failure for a fenced disk"))
    }
}

pub struct Body {
    pub asked: Asked,
    began: Duration,
    /// The rest of each version's block that agrees with all bytes so far.
    candidates: Vec<&'static [u8]>,
}

impl Body {
    /// Returns how many of the bytes belong to it.
    pub fn check(&mut self, bytes: &[u8]) -> usize {
        let bytes = &bytes[..bytes.len().min(self.candidates[0].len())];
        self.candidates.retain_mut(|rest| rest.split_off(..bytes.len()) == Some(bytes));
        assert!(!self.candidates.is_empty(), "a wrong byte in {:?}", self.asked);
        bytes.len()
    }

    /// Notes what a whole body came through.
    pub fn record(self, world: &mut World) {
        if world.files.versions_since(self.asked.output, self.began).any(|v| v.ended.is_some()) {
            world.seen.insert("a block that outlived its file");
        }
        if world.stays_fresh {
            world.seen.insert("a block whose times stay fresh");
        }
    }

    pub fn is_whole(&self) -> bool {
        self.candidates[0].is_empty()
    }
}
