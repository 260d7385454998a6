//! Bounds on handshakes and ciphers.
