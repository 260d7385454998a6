//! What an evacuation needs of the engine.

use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::mpsc::UnboundedReceiver;

use super::{Command, Engine, crash_point};
use crate::lanes::Class;
use crate::rpc::Forwarded;
use crate::shuffle::{DiskId, ReadError, Shuffle};

/// All copying together gets one application's share of a disk. No application has this key.
const COPYING: Class = Class::Data { app: u64::MAX };

/// What a turn counts for at least, since opening a file takes a disk's time too.
const TURN_BYTES_MIN: u64 = 16 << 10;

impl Engine {
    pub fn take_evacuation_calls(&self) -> Option<UnboundedReceiver<Forwarded>> {
        self.0.shared.mailbox.take_receiver()
    }

    /// Makes every driver that watches this node ask again.
    pub fn recall_drivers(&self) {
        self.node().recalls.fetch_add(1, SeqCst);
        self.tell_all(|| Command::WakeAll);
    }

    /// Runs blocking work that reads or writes about `bytes`, when it is the copying's turn.
    pub async fn copy_on<T: Send + 'static>(
        &self,
        disk: DiskId,
        bytes: u64,
        work: impl FnOnce(&Shuffle) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, ReadError> {
        let (shuffle, on) = (self.0.shared.shuffle().clone(), &self.node().shuffle.disks[disk]);
        if on.is_fenced() {
            return Err(ReadError::Fenced(on.path().into()));
        }
        let running = self.0.shared.lanes.submit(disk, COPYING, move || work(&shuffle));
        let Ok((result, mut permit)) = running.await else {
            return Err(ReadError::Io { path: on.path().into(), cause: "faro is stopping".into() });
        };
        permit.bytes = bytes.max(TURN_BYTES_MIN);
        drop(permit);
        crash_point();
        if matches!(result, Err(ReadError::Scarce)) {
            self.free_descriptors();
        }
        result
    }
}
