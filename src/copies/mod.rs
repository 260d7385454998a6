//! Moving a node's map outputs to its peers, so that the node can go and no map task reruns.
//!
//! On the node that leaves, `departure` carries out what the `board` decides, and `transfer` moves
//! one executor. On a peer, `adoption` answers and `pull` copies. `watch` answers the drivers, which
//! alone decide where Spark looks for an executor's outputs.

mod adoption;
mod board;
mod calls;
mod departure;
mod link;
mod order;
mod pull;
mod report;
mod transfer;
mod turn;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Notify, Semaphore};

use self::board::Board;
pub use self::calls::run;
pub use self::order::{Order, PeerOptions, Peering};
pub use self::report::{EvacuationReport, ExecutorReport, State};
use crate::auth::{ClientAuth, ServerAuth};
use crate::clock;
use crate::engine::Engine;
use crate::limits::evacuation::{PEERS_MAX, PULLS_MAX};
use crate::metrics::Metrics;
use crate::retention::Retention;
use crate::shuffle::Shuffle;
use crate::state::Store;
use crate::sync::Mutex;

pub struct Evacuation {
    engine: Engine,
    shuffle: Arc<Shuffle>,
    store: Store,
    auth: Arc<ServerAuth>,
    metrics: Arc<Metrics>,
    retention: Arc<Retention>,
    peering: Option<Peering>,
    /// The evacuation that is under way, or else the last.
    board: Mutex<Option<Board>>,
    ordered: Notify,
    pulls: Arc<Semaphore>,
}

impl Evacuation {
    pub fn new(engine: Engine, retention: Arc<Retention>, peering: Option<Peering>) -> Self {
        Self {
            shuffle: engine.node().shuffle.clone(),
            store: engine.shared().store.clone(),
            auth: engine.node().auth.clone(),
            metrics: engine.node().metrics.clone(),
            engine,
            retention,
            peering,
            board: Mutex::default(),
            ordered: Notify::new(),
            pulls: Semaphore::new(PULLS_MAX).into(),
        }
    }

    pub fn peer_auth(&self) -> Option<ClientAuth> {
        self.peering.as_ref().map(|peering| peering.auth.clone())
    }

    pub fn is_on(&self) -> bool {
        self.peering.is_some()
    }

    /// Starts an evacuation unless one is under way, and says how far it has come. `address` is the
    /// one on which this faro serves.
    pub fn follow(&self, order: Order, address: SocketAddr) -> Result<EvacuationReport, String> {
        if !self.is_on() {
            return Err(
                "evacuation is off: start faro with --peer-secret-file on every node".into()
            );
        }
        if !(1..=PEERS_MAX).contains(&order.peers.len()) {
            return Err(format!("an evacuation needs between 1 and {PEERS_MAX} peers"));
        }
        let (mut board, now) = (self.board.lock(), clock::now());
        match board.as_mut().filter(|board| !board.is_over() || board.order.id == order.id) {
            Some(board) if board.order.dry_run == order.dry_run => {
                board.join(&order, now);
                return Ok(board.report(now));
            }
            // A node that has had its notice cannot wait for a dry run.
            Some(board) if board.order.dry_run => {}
            Some(_) => return Err("an evacuation is under way; see faro evacuate --cancel".into()),
            None => {}
        }
        self.ordered.notify_one();
        Ok(board.insert(Board::new(order, address, now)).report(now))
    }

    /// The node stays after all. Returns whether it was leaving.
    pub fn cancel(&self) -> bool {
        self.board.lock().iter_mut().for_each(|board| board.cancel(clock::now()));
        self.engine.node().is_leaving.swap(false, SeqCst)
    }

    /// Changes the board of this evacuation, unless that is over or another has taken its place.
    fn with_board<T>(&self, id: &str, change: impl FnOnce(&mut Board) -> T) -> Option<T> {
        let mut board = self.board.lock();
        board.as_mut().filter(|board| board.order.id == id && !board.is_over()).map(change)
    }
}

pub fn is_leaving(node: &Evacuation) -> bool {
    node.engine.node().is_leaving.load(SeqCst)
}
