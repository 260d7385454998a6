//! The part of a round that touches files, and so can block although all seemed cached.
//!
//! An errand has copies of all that it needs, so the loop can go on without it on another thread.

use std::net::TcpStream;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::host::Token;
use crate::fetch::{CachedLoad, Kernel, Loaded, Resources, Sendfile, SendfileOutcome, StuckThread};
use crate::shuffle::DiskId;

pub enum Errand {
    /// It touches no socket, so its result can be thrown away.
    Loads(Vec<Token>, Vec<CachedLoad>),
    /// The socket is lent to it, so its connection alone must wait for its result.
    Sendfile { token: Token, sendfile: Sendfile, bytes_max: u64, socket: Arc<TcpStream> },
}

pub enum Finished {
    Loads(Vec<Token>, Vec<Loaded>),
    Sendfile(Token, SendfileOutcome),
    /// The loads panicked. They are tried again on the lanes, where that closes one connection.
    Lost,
}

impl Errand {
    pub fn disks(&self) -> Vec<DiskId> {
        match self {
            Self::Loads(_, loads) => loads.iter().flat_map(CachedLoad::disks).collect(),
            Self::Sendfile { sendfile, .. } => vec![sendfile.file.disk],
        }
    }

    pub fn run(self, resources: &Resources, kernel: &dyn Kernel) -> Finished {
        match self {
            Self::Loads(tokens, loads) => {
                catch_unwind(AssertUnwindSafe(|| CachedLoad::run_all(loads, resources, kernel)))
                    .map_or(Finished::Lost, |loaded| Finished::Loads(tokens, loaded))
            }
            Self::Sendfile { token, sendfile, bytes_max, socket } => {
                Finished::Sendfile(token, sendfile.run_cached(bytes_max, kernel, socket.as_fd()))
            }
        }
    }
}

/// Sends the blocks of the disks that an errand is stuck on to their lanes. Of several disks, the
/// lanes will show which one hangs. A single one stays a suspect until the result is dropped.
pub(super) fn suspect(disks: &[DiskId], resources: &Resources) -> Option<StuckThread> {
    disks.iter().for_each(|disk| resources.health(*disk).suspect());
    let only = disks.first().filter(|first| disks.iter().all(|disk| disk == *first))?;
    Some(resources.health(*only).blame())
}
