//! The operator's read-only HTTP endpoints.
