//! What a driver, a leaving node and its peers say to each other about an evacuation.

use std::fmt;

use bytes::Bytes;

use super::codec::{DecodeError, Reader};
use super::schema::{Field, at_most, wire};
use crate::limits::evacuation::{BATCH_MAPS, COMPARED_MAPS_MAX, SHUFFLES_MAX};

wire! {
    /// A driver's account of its executors with outputs on this node. The reply is a [`Notice`].
    ///
    /// The driver then leaves the connection open, and faro closes it when it has news.
    #[derive(Debug, Clone, Default, PartialEq, Eq)]
    pub struct Watch {
        pub app_id: String,
        /// How long adopted executors stay without another `Watch`.
        pub lease_seconds: u32,
        pub has_ended: bool,
        /// Executors that may still finish a map task.
        pub writing: Vec<String>,
        /// Executors that finish none, unless a later notice says that the node stays.
        pub settled: Vec<String>,
        /// Executors whose outputs Spark no longer looks for on this node.
        pub released: Vec<String>,
        /// The shuffles that are still needed. Only sent once a notice has asked for them.
        pub shuffles: Option<Vec<i32>> [|r, name| {
            bool::read(r, name)?.then(|| at_most(r, name, SHUFFLES_MAX)).transpose()
        }],
    }

    /// Tells one map output, and one writing of it, from all others of its executor.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub struct MapVersion {
        pub shuffle_id: i32,
        pub map_id: i64,
        /// Of the data file.
        pub len: u64,
        /// Of the index. A copy's files are given the same.
        pub modified_ns: u64,
    }

    /// All of a map output but its data, which the peer fetches.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct MapDigest {
        pub version: MapVersion,
        pub data_crc32: u32 [|r, name| r.i32(name).map(i32::cast_unsigned)],
        pub index: Bytes,
        /// Spark's checksum file: the name of its algorithm, and its bytes.
        pub checksums: Option<(String, Bytes)>,
    }

    /// The executor that a peer is asked to take.
    #[derive(Clone, PartialEq, Eq)]
    pub struct Offer {
        pub app_id: String,
        pub exec_id: String,
        /// Its first directory on the leaving node, since an application's attempts share ids.
        pub origin: String,
        /// The application's, if the cluster authenticates.
        pub secret: Option<String>,
        /// Whether the application has asked that its secret be written to no disk.
        pub stays_in_memory: bool,
        pub lease_seconds: u32,
    }
}

/// Leaves out the secret.
impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Offer").field(&self.app_id).field(&self.exec_id).finish_non_exhaustive()
    }
}

wire! {
    /// What a node wants of the drivers.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub enum Intent {
        /// Nothing.
        #[default]
        Staying = 0,
        /// A dry run: name the shuffles, and change nothing.
        Surveying = 1,
        /// Give the executors here no more tasks.
        Leaving = 2,
        /// Stop those that still run one.
        Hurrying = 3,
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Notice {
    pub intent: Intent,
    /// Each is an executor, and the peer that serves it now. With none, its outputs are given up.
    pub moves: Vec<(String, Option<String>)>,
}

impl Notice {
    pub fn encode(&self) -> Bytes {
        let moves = self.moves.iter().cloned().map(|(id, peer)| (id, peer.unwrap_or_default()));
        (self.intent, Vec::from_iter(moves)).to_bytes()
    }

    #[cfg(feature = "internals")]
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        let (intent, moves): (_, Vec<(_, String)>) = Field::read(&mut Reader::new(body), "notice")?;
        let moves = moves.into_iter().map(|(id, peer)| (id, Some(peer).filter(|p| !p.is_empty())));
        Ok(Self { intent, moves: moves.collect() })
    }
}

wire! {
    /// From a leaving node to a peer. Each may be repeated. [`PeerReply::Begun`] gives `copy`.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum PeerRequest {
        /// Declined by the process that has this id, since a node may be among its own peers.
        Ping { sender: u64 [|r, name| r.i64(name).map(i64::cast_unsigned)] } = 110,
        /// Starts a copy, or finds the one that was started before.
        Begin(Offer) = 111,
        /// Asks which of these map outputs the copy lacks.
        Compare {
            copy: String,
            maps: Vec<MapVersion> [|r, name| at_most(r, name, COMPARED_MAPS_MAX)],
        } = 112,
        /// Asks for room for so many more bytes. With an empty `copy`, none is set aside.
        Reserve { copy: String, bytes: u64 } = 113,
        /// Has the peer fetch these from the node at `source`, verify them and put them in place.
        Pull {
            copy: String,
            source: String,
            maps: Vec<MapDigest> [|r, name| at_most(r, name, BATCH_MAPS)],
        } = 114,
        /// Has the peer serve the copy.
        Adopt { copy: String } = 115,
        /// Has the peer delete the copy, unless it has adopted it.
        Abandon { copy: String } = 116,
    }
}

wire! {
    /// A failure reply, in place of any of these, means that another try may succeed.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum PeerReply {
        Done = 0,
        /// Another peer should be asked, for this reason.
        Declined(String) = 1,
        /// The copy's name.
        Begun(String) = 2,
        /// For each map output that was named, whether the copy lacks it.
        Lacking(Vec<bool> [|r, name| Ok(r.bytes(name)?.iter().map(|f| *f != 0).collect())]) = 3,
    }
}

impl PeerReply {
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        Self::read(&mut Reader::new(body), "the reply's type")
    }

    pub fn encode(&self) -> Bytes {
        self.to_bytes()
    }
}
