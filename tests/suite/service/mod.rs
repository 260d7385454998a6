//! The life of the process: start, state, control, drain and takeover.

mod control;
mod drain;
mod hand_over_protocol;
mod lost_files;
mod promises;
mod released;
mod stand_by;
mod start;
mod state;
mod store;
mod systemd;
mod takeover;

use faro::internals::wire::Message;
use serde_json::Value;

use crate::support::{ExecutorDirs, Faro, RawConnection, wait_until};

/// A registered executor with one map output of two blocks.
pub struct Job {
    pub executor: ExecutorDirs,
    blocks: Vec<Vec<u8>>,
}

impl Job {
    pub fn unregistered(executor: ExecutorDirs) -> Self {
        let id = &executor.registration.exec_id;
        let blocks = vec![format!("first of {id}").into(), format!("second of {id}").into()];
        executor.write_map(0, 0, &blocks);
        Self { executor, blocks }
    }

    pub fn on(faro: &Faro, exec_id: &str) -> Self {
        Self::unregistered(faro.executor("app", exec_id))
    }

    fn request(&self) -> Message {
        self.executor.blocks(0, 0, 0..2)
    }

    #[track_caller]
    pub fn assert_served(&self, connection: &mut RawConnection) {
        assert_eq!(connection.fetch(&self.request()).as_ref(), Ok(&self.blocks));
    }

    /// Opens a stream on a new connection and takes its first chunk.
    fn half_fetch(&self, faro: &Faro) -> (RawConnection, i64) {
        let mut connection = faro.connect();
        let (stream, _) = connection.open(&self.request()).unwrap();
        assert_eq!(connection.chunk(stream, 0).unwrap(), self.blocks[0]);
        (connection, stream)
    }

    #[track_caller]
    fn finish(&self, connection: &mut RawConnection, stream: i64) {
        assert_eq!(connection.chunk(stream, 1).unwrap(), self.blocks[1]);
    }
}

fn health(faro: &Faro) -> Value {
    serde_json::from_str(&faro.get("/healthz").1).unwrap()
}

fn wait_for_phase(faro: &Faro, phase: &str) {
    wait_until(phase, || health(faro)["phase"] == phase);
}
