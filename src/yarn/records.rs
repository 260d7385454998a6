//! What the store holds about YARN. As with every record, fields may only be added.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::state::record;

/// One of the NodeManager's local directories.
#[derive(Serialize, Deserialize)]
pub struct RootRecord {
    pub dir: PathBuf,
}

record!(RootRecord, "yarn_root", key: |r| r.dir.to_string_lossy().into_owned());

/// The protections that the NodeManager demanded in the last report that faro accepted.
#[derive(Serialize, Deserialize)]
pub struct DemandsRecord {
    pub demands: Vec<String>,
}

record!(DemandsRecord, "yarn_demands");

/// An application that the NodeManager announced. Written once, before any of its executors.
#[derive(Serialize, Deserialize)]
pub struct AppRecord {
    pub app: String,
    /// The protections that the NodeManager demanded when the application started.
    pub demands: Vec<String>,
}

record!(AppRecord, "yarn_app", app: app);
