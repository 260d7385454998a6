//! Reading ahead across reducers. `privileged/cold_disk.rs` has the same on a real file system.

mod model;
mod policy;
