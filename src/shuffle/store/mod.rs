//! The state store: what must outlive the process.
