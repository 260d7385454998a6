//! Handshakes and ciphers, as byte transformers. No sockets.
//!
//! A connection may have TLS from its first byte. Inside that, or without it, the client proves its
//! application's secret by [`sasl`], or by the key [`exchange`], which also starts a [`Cipher`].

mod certificates;
mod cipher;
mod client;
mod ctr;
mod error;
pub mod exchange;
mod gate;
pub mod gcm;
mod key_files;
mod peer;
mod primitives;
pub mod sasl;
mod secret;
mod server;
mod settings;
mod summary;
mod tls;
mod tls_config;
mod tls_records;

pub use cipher::Cipher;
pub use client::{ClientAuth, ClientStep};
#[cfg(feature = "internals")]
pub use client::{ClientHandshake, HandshakeError};
pub use error::CipherError;
pub use gate::{Gate, Step, is_handshake};
pub use peer::PEER_ID;
pub use secret::Secret;
pub use server::ServerAuth;
pub use settings::idle_encryption;
pub use tls::is_tls_greeting;
