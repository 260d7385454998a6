//! What a driver, a leaving node and its peers say to each other about an evacuation.

use std::fmt;

use bytes::{BufMut, Bytes};

use super::codec::{DecodeError, Reader, Writer};
use crate::limits::evacuation::{BATCH_MAPS, COMPARED_MAPS_MAX, SHUFFLES_MAX};

/// A driver's account of its executors that have outputs on this node. The reply is a [`Notice`].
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
    pub shuffles: Option<Vec<i32>>,
}

impl Watch {
    pub(super) const KIND: u8 = 104;

    pub(super) fn decode(r: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self {
            app_id: r.string("appId")?,
            lease_seconds: seconds(r)?,
            has_ended: r.u8("hasEnded")? != 0,
            writing: r.array("writing", Reader::string)?,
            settled: r.array("settled", Reader::string)?,
            released: r.array("released", Reader::string)?,
            shuffles: optional(r, "shuffles", |r, field| {
                at_most(r, field, SHUFFLES_MAX, Reader::i32)
            })?,
        })
    }

    pub(super) fn encode_into(&self, out: &mut Vec<u8>) {
        out.put_u8(Self::KIND);
        out.put_string(&self.app_id);
        out.put_u32(self.lease_seconds);
        out.put_u8(self.has_ended.into());
        [&self.writing, &self.settled, &self.released].iter().for_each(|ids| out.put_strings(ids));
        out.put_u8(self.shuffles.is_some().into());
        self.shuffles.iter().for_each(|ids| out.put_i32s(ids));
    }
}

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

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Notice {
    pub intent: Intent,
    /// Each is an executor, and the peer that serves it now. With none, its outputs are given up.
    pub moves: Vec<(String, Option<String>)>,
}

impl Notice {
    pub fn encode(&self) -> Bytes {
        let mut out = vec![self.intent as u8];
        out.put_array(&self.moves, |out, (exec_id, peer)| {
            out.put_string(exec_id);
            out.put_string(peer.as_deref().unwrap_or_default());
        });
        out.into()
    }

    #[cfg(feature = "internals")]
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        let r = &mut Reader::new(body);
        let intents = [Intent::Staying, Intent::Surveying, Intent::Leaving, Intent::Hurrying];
        let intent = intents.get(usize::from(r.u8("intent")?));
        Ok(Self {
            intent: *intent.ok_or(DecodeError::Invalid("intent"))?,
            moves: r.array("moves", |r, field| {
                Ok((r.string(field)?, Some(r.string(field)?).filter(|peer| !peer.is_empty())))
            })?,
        })
    }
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

impl MapVersion {
    fn decode(r: &mut Reader, field: &'static str) -> Result<Self, DecodeError> {
        let (shuffle_id, map_id) = (r.i32(field)?, r.i64(field)?);
        Ok(Self {
            shuffle_id,
            map_id,
            len: r.byte_count(field)?,
            modified_ns: r.byte_count(field)?,
        })
    }

    fn encode_into(out: &mut Vec<u8>, map: &Self) {
        out.put_i32(map.shuffle_id);
        out.put_i64(map.map_id);
        out.put_u64(map.len);
        out.put_u64(map.modified_ns);
    }
}

/// All of a map output but its data, which the peer fetches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapDigest {
    pub version: MapVersion,
    pub data_crc32: u32,
    pub index: Bytes,
    /// Spark's checksum file: the name of its algorithm, and its bytes.
    pub checksums: Option<(String, Bytes)>,
}

/// The executor that a peer is asked to take.
#[derive(Clone, PartialEq, Eq)]
pub struct Offer {
    pub app_id: String,
    pub exec_id: String,
    /// Its first directory on the leaving node, since a new attempt of an application reuses ids.
    pub origin: String,
    /// The application's, if the cluster authenticates.
    pub secret: Option<String>,
    /// Whether the application has asked that its secret be written to no disk.
    pub stays_in_memory: bool,
    pub lease_seconds: u32,
}

/// Leaves out the secret.
impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Offer").field(&self.app_id).field(&self.exec_id).finish_non_exhaustive()
    }
}

/// From a leaving node to a peer. Each may be repeated. `copy` is what [`PeerReply::Begun`] gave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PeerRequest {
    /// Declined by the process that has this id, since a node may be among its own peers.
    Ping { sender: u64 },
    /// Starts a copy, or finds the one that was started before.
    Begin(Offer),
    /// Asks which of these map outputs the copy lacks.
    Compare { copy: String, maps: Vec<MapVersion> },
    /// Asks for room for so many more bytes. With an empty `copy`, none is set aside.
    Reserve { copy: String, bytes: u64 },
    /// Has the peer fetch these from the node at `source`, verify them and put them in place.
    Pull { copy: String, source: String, maps: Vec<MapDigest> },
    /// Has the peer serve the copy.
    Adopt { copy: String },
    /// Has the peer delete the copy, unless it has adopted it.
    Abandon { copy: String },
}

impl PeerRequest {
    pub(super) const FIRST: u8 = 110;
    pub(super) const LAST: u8 = 116;

    pub(super) fn decode(kind: u8, r: &mut Reader) -> Result<Self, DecodeError> {
        let bytes = |r: &mut Reader, field| r.bytes(field).map(Bytes::copy_from_slice);
        Ok(match kind {
            110 => Self::Ping { sender: r.i64("sender")?.cast_unsigned() },
            111 => Self::Begin(Offer {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                origin: r.string("origin")?,
                secret: optional(r, "secret", Reader::string)?,
                stays_in_memory: r.u8("staysInMemory")? != 0,
                lease_seconds: seconds(r)?,
            }),
            112 => Self::Compare {
                copy: r.string("copy")?,
                maps: at_most(r, "maps", COMPARED_MAPS_MAX, MapVersion::decode)?,
            },
            113 => Self::Reserve { copy: r.string("copy")?, bytes: r.byte_count("bytes")? },
            114 => Self::Pull {
                copy: r.string("copy")?,
                source: r.string("source")?,
                maps: at_most(r, "maps", BATCH_MAPS, |r, field| {
                    Ok(MapDigest {
                        version: MapVersion::decode(r, field)?,
                        data_crc32: r.i32(field)?.cast_unsigned(),
                        index: bytes(r, field)?,
                        checksums: optional(r, field, |r, f| Ok((r.string(f)?, bytes(r, f)?)))?,
                    })
                })?,
            },
            115 => Self::Adopt { copy: r.string("copy")? },
            116 => Self::Abandon { copy: r.string("copy")? },
            _ => return Err(DecodeError::UnknownMessage(kind)),
        })
    }

    pub(super) fn encode_into(&self, out: &mut Vec<u8>) {
        let mut start = |kind, texts: &[&String]| {
            out.put_u8(kind);
            texts.iter().for_each(|text| out.put_string(text));
        };
        match self {
            Self::Ping { sender } => {
                start(110, &[]);
                out.put_u64(*sender);
            }
            Self::Begin(offer) => {
                start(111, &[&offer.app_id, &offer.exec_id, &offer.origin]);
                out.put_u8(offer.secret.is_some().into());
                offer.secret.iter().for_each(|secret| out.put_string(secret));
                out.put_u8(offer.stays_in_memory.into());
                out.put_u32(offer.lease_seconds);
            }
            Self::Compare { copy, maps } => {
                start(112, &[copy]);
                out.put_array(maps, MapVersion::encode_into);
            }
            Self::Reserve { copy, bytes } => {
                start(113, &[copy]);
                out.put_u64(*bytes);
            }
            Self::Pull { copy, source, maps } => {
                start(114, &[copy, source]);
                out.put_array(maps, |out, map| {
                    MapVersion::encode_into(out, &map.version);
                    out.put_u32(map.data_crc32);
                    out.put_byte_array(&map.index);
                    out.put_u8(map.checksums.is_some().into());
                    if let Some((algorithm, checksums)) = &map.checksums {
                        out.put_string(algorithm);
                        out.put_byte_array(checksums);
                    }
                });
            }
            Self::Adopt { copy } => start(115, &[copy]),
            Self::Abandon { copy } => start(116, &[copy]),
        }
    }
}

/// A failure reply, in place of any of these, means that another try may succeed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PeerReply {
    Done,
    /// Another peer should be asked, for this reason.
    Declined(String),
    /// The copy's name.
    Begun(String),
    /// For each map output that was named, whether the copy lacks it.
    Lacking(Vec<bool>),
}

impl PeerReply {
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        let r = &mut Reader::new(body);
        Ok(match r.u8("the reply's type")? {
            0 => Self::Done,
            1 => Self::Declined(r.string("reason")?),
            2 => Self::Begun(r.string("copy")?),
            3 => Self::Lacking(r.bytes("lacking")?.iter().map(|flag| *flag != 0).collect()),
            kind => return Err(DecodeError::UnknownMessage(kind)),
        })
    }

    pub fn encode(&self) -> Bytes {
        let (kind, bytes): (u8, Vec<u8>) = match self {
            Self::Done => return Bytes::from_static(&[0]),
            Self::Declined(why) => (1, why.as_bytes().into()),
            Self::Begun(copy) => (2, copy.as_bytes().into()),
            Self::Lacking(flags) => (3, flags.iter().map(|flag| u8::from(*flag)).collect()),
        };
        let mut out = vec![kind];
        out.put_byte_array(&bytes);
        out.into()
    }
}

fn seconds(r: &mut Reader) -> Result<u32, DecodeError> {
    r.i32("lease")?.try_into().or(Err(DecodeError::Invalid("lease")))
}

/// The count is checked first, since room is made for all of them before any is read.
fn at_most<'a, T>(
    r: &mut Reader<'a>,
    field: &'static str,
    count_max: usize,
    element: impl FnMut(&mut Reader<'a>, &'static str) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    if r.clone().element_count(field)? > count_max {
        return Err(DecodeError::TooManyElements(field));
    }
    r.array(field, element)
}

fn optional<'a, T>(
    r: &mut Reader<'a>,
    field: &'static str,
    value: impl FnOnce(&mut Reader<'a>, &'static str) -> Result<T, DecodeError>,
) -> Result<Option<T>, DecodeError> {
    (r.u8(field)? != 0).then(|| value(r, field)).transpose()
}
