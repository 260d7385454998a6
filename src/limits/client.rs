//! Bounds in the wire client and the bench.
