//! Moving a node's map outputs to its peers, so that the node can go and no map task reruns.
//!
//! On the node that leaves, `departure` carries out what the `board` decides, and `transfer` moves
//! one executor. On a peer, `adoption` answers and `pull` copies. `watch` answers the drivers, which
//! alone decide where Spark looks for an executor's outputs.

mod adoption;
mod board;
mod departure;
mod link;
mod pull;
mod report;
mod transfer;
mod turn;
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::poll_fn;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore};

use self::board::Board;
pub use self::report::{EvacuationReport, ExecutorReport, State};
use crate::auth::{ClientAuth, Secret, ServerAuth};
use crate::conf::SparkConf;
use crate::connection::EvacuationCall;
use crate::engine::Engine;
use crate::limits::evacuation::{PEER_SECRET_BYTES_MIN, PEERS_MAX, PULLS_MAX};
use crate::metrics::Metrics;
use crate::retention::Retention;
use crate::rpc::Forwarded;
use crate::shuffle::Shuffle;
use crate::state::Store;

#[derive(Clone)]
pub struct PeerOptions {
    pub secret_file: PathBuf,
    pub free_percent_min: u8,
}

/// What a node needs in order to deal with others.
pub struct Peering {
    pub secret: Secret,
    /// Tells this process from its peers.
    id: u64,
    auth: ClientAuth,
    free_percent_min: u8,
}

impl Peering {
    /// Reads files, so it blocks.
    pub fn load(options: &PeerOptions, conf: &SparkConf) -> Result<Self, String> {
        let PeerOptions { secret_file, free_percent_min } = options;
        let unusable =
            |why: String| format!("cannot use --peer-secret-file {secret_file:?}: {why}");
        let secret = Secret::read(secret_file).map_err(|error| unusable(error.to_string()))?;
        if secret.expose().len() < PEER_SECRET_BYTES_MIN {
            return Err(unusable(format!("it has fewer than {PEER_SECRET_BYTES_MIN} characters")));
        }
        let auth = ClientAuth::between_nodes(conf).map_err(|error| error.to_string())?;
        Ok(Self { secret, id: fastrand::u64(..), auth, free_percent_min: *free_percent_min })
    }
}

/// What `faro evacuate` asks for, again and again until the evacuation is over. So a successor or a
/// restarted faro takes it up, and goes on with what the peers already have.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    /// Tells an evacuation that has just ended from a repetition.
    pub id: String,
    pub peers: Vec<SocketAddr>,
    pub millis_left: u32,
    #[serde(default)]
    pub dry_run: bool,
}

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
        let (mut board, now) = (self.board.lock(), Instant::now());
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
        self.board.lock().iter_mut().for_each(|board| board.cancel(Instant::now()));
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

/// Never returns.
pub async fn run(node: &Evacuation) {
    let answering = async {
        let Some(mut calls) = node.engine.shared().mailbox.take_receiver() else { return };
        let calls = poll_fn(|context| calls.poll_recv(context));
        calls.for_each_concurrent(None, |call| answer(node, call)).await;
    };
    tokio::join!(answering, departure::run(node));
}

async fn answer(node: &Evacuation, (call, mut answer): Forwarded) {
    let reply = match call {
        EvacuationCall::Watch(watch) => watch::answer(node, watch).await,
        EvacuationCall::Peer(request) => tokio::select! {
            reply = adoption::answer(node, request) => reply.map(|reply| reply.encode()),
            () = answer.closed() => return,
        },
    };
    let _ = answer.send(reply);
}
