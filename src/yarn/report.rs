//! What the auxiliary service sends. Nothing here has `Debug`, since it holds secrets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// The NodeManager's whole state, so that any one report makes up for all that faro missed.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub local_dirs: Vec<PathBuf>,
    /// The security settings that are on in the NodeManager.
    pub demands: Vec<String>,
    /// The NodeManager's values of the settings in [`super::site`].
    pub site: BTreeMap<String, String>,
    /// Each application that has started a container with this service since the NodeManager
    /// started, and the container's service data in base64.
    pub running: BTreeMap<String, String>,
    /// The applications that ended since the last report that faro accepted.
    pub ended: Vec<String>,
}

impl Report {
    pub fn demands(&self, key: &str) -> bool {
        self.demands.iter().any(|demand| demand == key)
    }
}

/// What Spark attaches to an executor's container: nothing, the secret, or this as JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceData {
    pub secret: Option<String>,
    #[serde(rename = "spark.yarn.shuffle.server.recovery.disabled")]
    pub recovery_disabled: bool,
}

impl ServiceData {
    /// The application chooses the bytes, so nonsense must cost only that application its secret.
    pub fn decode(base64: &str) -> Self {
        let bytes = BASE64_STANDARD.decode(base64).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        match serde_json::from_str(&text) {
            Ok(json @ serde_json::Value::Object(_)) => Self::deserialize(json).unwrap_or_default(),
            _ => Self { secret: Some(text.into()), recovery_disabled: false },
        }
    }
}
