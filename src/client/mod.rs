//! The standard wire client.
