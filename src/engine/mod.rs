//! The acceptor, the core loops, the disk lanes and the transfer between them.
