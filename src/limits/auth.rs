//! Bounds on handshakes and ciphers.

use std::time::Duration;

/// A frame from a peer that has not authenticated. Spark's longest handshake step is about 350 bytes.
pub const UNAUTHENTICATED_FRAME_BYTES_MAX: usize = 4096;

/// From accept to the end of all handshakes. Spark's client itself gives up on a step after 30 s.
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(60);

/// Requests from a peer that has not authenticated. Spark needs three: a refused key exchange, then
/// the two steps of SASL. A wrong secret closes the connection at once.
pub const HANDSHAKE_STEPS_MAX: u8 = 5;

/// A secret, or the file that holds one. Spark generates 64 characters.
pub const SECRET_BYTES_MAX: usize = 64 << 10;

/// A PEM file or a key store. A bundle of every public certificate authority is about 250 KiB.
pub const KEY_FILE_BYTES_MAX: usize = 4 << 20;

/// The certificates that a client looks at beside the server's own. Java takes ten in all.
pub const INTERMEDIATES_MAX: usize = 16;

/// Plain bytes in an AES-GCM record that we send. Spark measures records in 32 bits.
pub const GCM_SENT_RECORD_BYTES_MAX: usize = 16 << 20;

/// An AES-GCM record that we receive. Spark sends a frame per record, so about 2 GiB at most, and
/// only one segment of it is buffered.
pub const GCM_RECEIVED_RECORD_BYTES_MAX: u64 = u32::MAX as u64;
