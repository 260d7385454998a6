//! Spark's files and who wrote them. What touches a disk here blocks, so the loops never call it.

pub mod placement;
pub mod store;
