//! What an evacuation starts from: the means to reach peers, the order, and the transfers in it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use crate::auth::{ClientAuth, Secret};
use crate::conf::SparkConf;
use crate::limits::evacuation::PEER_SECRET_BYTES_MIN;
use crate::shuffle::Executor;
use crate::shuffle::listing::MapOutput;

#[derive(Clone, clap::Args)]
pub struct PeerOptions {
    /// A file with a secret that all nodes share. It turns evacuation on, from this node and to it
    #[arg(long = "peer-secret-file", value_name = "FILE", required = false)]
    pub secret_file: PathBuf,
    /// The part of each disk that the outputs of other nodes must leave free
    #[arg(
        long = "keep-free",
        value_name = "PERCENT",
        default_value_t = 15,
        requires = "secret_file"
    )]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    pub free_percent_min: u8,
}

/// What a node needs in order to deal with others.
pub struct Peering {
    pub secret: Secret,
    /// Tells this process from its peers.
    pub(super) id: u64,
    pub(super) auth: ClientAuth,
    pub(super) free_percent_min: u8,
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Only to learn whether the peer has room for so many bytes.
    Room(u64),
    /// The executor still writes, so the peer does not serve its copy yet.
    CatchUp,
    Adoption,
}

pub struct Transfer {
    pub executor: Arc<Executor>,
    pub maps: Arc<[MapOutput]>,
    pub lease_seconds: u32,
    pub goal: Goal,
    /// Where this faro listens.
    pub source: SocketAddr,
    pub peer: SocketAddr,
    pub bytes_on_peer: Arc<AtomicU64>,
    /// Outputs that were left out, since this node could not serve them either.
    pub damaged_maps: Arc<AtomicU64>,
    /// For the whole evacuation.
    pub copied_bytes: Arc<AtomicU64>,
}
