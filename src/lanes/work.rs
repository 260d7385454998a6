//! The one call for work on a disk, other than the loads of the data path.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Class, Lanes};
use crate::limits::FENCE_PATIENCE;
use crate::shuffle::{DiskId, ReadError};

/// What becomes of work for a disk that is fenced.
#[derive(Clone, Copy, PartialEq)]
pub enum IfFenced {
    Refuse,
    /// It fails only once the disk has left it unanswered for a while, as a fetch does.
    Try,
    Wait,
}

#[derive(Clone, Copy)]
pub struct Work {
    pub class: Class,
    /// What it counts for against its application's share of the disk.
    pub bytes: u64,
    /// A job that has begun by then runs on, and its result is dropped.
    pub deadline: Duration,
    pub if_fenced: IfFenced,
}

impl Work {
    /// For a peer's request, which ends with its connection.
    pub const fn asked(class: Class) -> Self {
        Self { class, bytes: 0, deadline: Duration::MAX, if_fenced: IfFenced::Try }
    }

    /// For what faro does of its own accord.
    pub const fn upkeep(deadline: Duration) -> Self {
        Self { class: Class::Upkeep, bytes: 0, deadline, if_fenced: IfFenced::Refuse }
    }
}

impl Lanes {
    /// Runs `job` on the disk's lane. Dropping the future withdraws it.
    pub async fn run<T: Send + 'static>(
        &self,
        disk: DiskId,
        work: Work,
        job: impl FnOnce() -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, ReadError> {
        let (on, began) = (&self.disks[disk], Instant::now());
        let fenced = || ReadError::Fenced(on.path().into());
        if work.if_fenced == IfFenced::Refuse && on.is_fenced() {
            return Err(fenced());
        }
        let mut running = pin!(self.submit(disk, work.class, job));
        loop {
            let left = work.deadline.saturating_sub(began.elapsed());
            match timeout(left.min(FENCE_PATIENCE), &mut running).await {
                Ok(Ok((result, mut permit))) => {
                    permit.bytes = work.bytes;
                    return result;
                }
                // A job that panics would panic again, so this is not an error that passes.
                Ok(Err(_)) => {
                    let cause = "the work panicked, or faro is stopping".into();
                    return Err(ReadError::Io { path: on.path().into(), cause });
                }
                Err(_) if on.is_fenced() && work.if_fenced != IfFenced::Wait => {
                    return Err(fenced());
                }
                Err(_) if left <= FENCE_PATIENCE => {
                    return Err(ReadError::Silent(on.path().into()));
                }
                Err(_) => {}
            }
        }
    }

    /// Learns how executors spell the roots that are not resolved yet, apart from the first `known`.
    pub async fn resolve_roots(&self, known: usize, deadline: Duration) {
        let unresolved = self.disks.iter().skip(known).filter(|disk| !disk.is_resolved());
        let resolving = unresolved.map(|disk| {
            let (disks, id) = (self.disks.clone(), disk.id());
            let work = Work { if_fenced: IfFenced::Try, ..Work::upkeep(deadline) };
            self.run(id, work, move || Ok(disks[id].resolve_or_foresee()))
        });
        futures_util::future::join_all(resolving).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffle::{Shuffle, ShuffleOptions};

    #[tokio::test]
    async fn a_job_that_panics_fails_its_request_and_spares_the_lane() {
        let roots = vec![std::env::temp_dir()];
        let disks = Shuffle::new(ShuffleOptions { roots, index_cache_bytes: 0 }).disks.clone();
        let (disk, work) = (disks.iter().next().unwrap().id(), Work::asked(Class::Control));
        let lanes = Lanes::new(disks, 1);
        let lost = lanes.run::<()>(disk, work, || panic!("on purpose")).await;
        assert!(lost.unwrap_err().to_string().contains("panicked"));
        assert_eq!(lanes.run(disk, work, || Ok(7)).await.unwrap(), 7);
    }
}
