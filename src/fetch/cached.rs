//! The load that a loop does itself, of blocks whose index, open file and bytes are all in memory.
//!
//! It is planned without a call to the kernel. Then the loads of all the loop's connections run
//! together, so that their reads share one submission. Any of those calls can, rarely, block.

use super::kernel::Kernel;
use super::load::{Load, Loaded};
use super::path::{Filling, Path};
use super::plan::BatchPlan;
use super::resources::Resources;
use crate::connection::ChunkRequest;
use crate::shuffle::{BlockTable, DiskId, Found, Lookup, OpenFile};
use crate::sync::Handle;

pub struct CachedLoad {
    id: u64,
    home: usize,
    plan: BatchPlan,
    path: Path,
    /// Chunks that can go straight to their index's disk, if this is still their data file.
    unindexed: Vec<(ChunkRequest, Handle<OpenFile>)>,
}

impl CachedLoad {
    /// Plans the chunks that are likely to be cached. The others miss.
    pub fn plan(load: Load, table: &mut BlockTable, resources: &Resources) -> Self {
        let (paths, Load { id, home, chunks, bytes_max, .. }) = (load.paths(resources), load);
        let (mut plan, mut unindexed) = (BatchPlan::new(chunks), Vec::new());
        while let Some(mut chunk) = plan.next_chunk(bytes_max) {
            let found = match chunk.source() {
                None => {
                    plan.push(chunk, None);
                    continue;
                }
                Some(_) if chunk.missed => Found::Nothing,
                Some((executor, block)) => {
                    table.find(&resources.node.shuffle, executor, block, chunk.lookup())
                }
            };
            chunk.unlocated = !chunk.missed && !matches!(found, Found::Segment(_));
            let goes_on = match found {
                Found::Segment(segment) if resources.is_worth_a_try(&chunk, &segment) => {
                    paths.add(&mut plan, chunk, segment)
                }
                Found::Unindexed(file) if !chunk.is_pinned() && resources.may_try(&file) => {
                    unindexed.push((chunk, file));
                    true
                }
                _ => {
                    chunk.missed = true;
                    plan.leftovers.redirect(chunk)
                }
            };
            if !goes_on {
                break;
            }
        }
        let path = paths.choose(&mut plan, bytes_max);
        Self { id, home, plan, path, unindexed }
    }

    pub fn bytes(&self) -> u64 {
        self.plan.bytes()
    }

    pub fn path(&self) -> Path {
        self.path
    }

    /// Those that it may block on.
    pub fn disks(&self) -> impl Iterator<Item = DiskId> {
        let unindexed = self.unindexed.iter().map(|(_, file)| file);
        self.plan.files().filter_map(|(_, file)| file).chain(unindexed).map(|file| file.disk)
    }

    /// The results are in the order of the loads.
    pub fn run_all(loads: Vec<Self>, resources: &Resources, kernel: &dyn Kernel) -> Vec<Loaded> {
        let expects_patches = resources.prefetcher.expects_patches();
        let begin = |mut load: Self| {
            load.check_files();
            let filling = Filling::begin(
                load.path,
                &mut load.plan,
                &resources.pools[load.home],
                expects_patches,
            );
            (load, filling)
        };
        let mut loads: Vec<_> = loads.into_iter().map(begin).collect();
        let mut reads = Vec::with_capacity(loads.iter().map(|(l, _)| 2 * l.plan.count()).sum());
        loads.iter_mut().for_each(|(load, filling)| filling.add_reads(&load.plan, &mut reads));
        kernel.read_cached(&mut reads);
        let mut results = Vec::from_iter(reads.iter().map(|read| read.is_whole)).into_iter();
        drop(reads);
        let finish = |(Self { id, mut plan, .. }, filling): (Self, Filling)| {
            let carrier = filling.finish_cached(&mut plan, &mut results, kernel);
            Loaded::new(id, plan, carrier, resources)
        };
        loads.into_iter().map(finish).collect()
    }

    /// A chunk whose file has changed misses, and its disk's lane finds out what has happened.
    fn check_files(&mut self) {
        let mut checked = None;
        let is_right = |(chunk, file): (&ChunkRequest, Option<&Handle<OpenFile>>)| match file {
            None => true,
            // A reply that has begun goes on from its file, whatever has become of the name.
            Some(file) if chunk.sent() > 0 => file.is_unwritten(),
            Some(file) if checked == Some(file.stamp) => true,
            Some(file) => file.is_current().then(|| checked = Some(file.stamp)).is_some(),
        };
        let hits: Vec<_> = self.plan.files().map(is_right).collect();
        self.plan.remove_misses(&hits);
        for (mut chunk, file) in self.unindexed.drain(..) {
            if file.is_current() {
                chunk.set_lookup(Lookup::NeedsIndex { data: Some(file.stamp), is_named: false });
            }
            chunk.missed = true;
            self.plan.leftovers.moved.push(chunk);
        }
    }
}
