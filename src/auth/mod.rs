//! Handshakes and ciphers, as byte transformers. No sockets.
