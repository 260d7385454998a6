//! Every bound, with its reason. `docs/limits.md` lists them for operators.

pub mod auth;
pub mod client;
pub mod service;

/// Array elements in one message: a map id, a list and two reduce ids for each of a million blocks.
pub const ARRAY_ELEMENTS_MAX: usize = 4 << 20;
