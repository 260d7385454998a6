//! The marks on the Node object.
//!
//! Each is applied on the server's side under a field manager of its own. Taking one off then
//! leaves the other alone, and also leaves an annotation that somebody else had set before.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::Outcome;

const API_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// A mark is applied again this often, in case somebody has changed it.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);

pub struct Mark {
    nodes: Api<Node>,
    node: String,
    manager: String,
    /// The node's metadata without the mark, and with it.
    metadata: [Value; 2],
    applied: Option<(bool, Instant)>,
}

impl Mark {
    /// It is set to false and not removed, since a node may have been born with it.
    pub fn ready(cluster: kube::Client, node: &str, label: &str) -> Self {
        let metadata = ["false", "true"].map(|value| json!({"labels": {label: value}}));
        Self::new(cluster, node, label.into(), metadata)
    }

    pub fn data(cluster: kube::Client, node: &str, label: &str) -> Self {
        let annotations = json!({
            "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
            "karpenter.sh/do-not-disrupt": "true",
        });
        Self::new(
            cluster,
            node,
            format!("{label}-data"),
            [json!({}), json!({"annotations": annotations})],
        )
    }

    fn new(cluster: kube::Client, node: &str, manager: String, metadata: [Value; 2]) -> Self {
        Self { nodes: Api::all(cluster), node: node.into(), manager, metadata, applied: None }
    }

    /// Calls the API server only for a change or a refresh.
    pub async fn keep(&mut self, is_set: bool) {
        if self.applied.is_some_and(|(was, at)| was == is_set && at.elapsed() < REFRESH_INTERVAL) {
            return;
        }
        if let Err(error) = self.apply(is_set).await {
            warn!(mark = self.manager, %error, "cannot mark the node");
            sleep(RETRY_DELAY).await;
        }
    }

    pub async fn apply(&mut self, is_set: bool) -> Outcome<()> {
        // A request that fails may still have taken effect.
        let before = self.applied.take();
        let mut metadata = self.metadata[usize::from(is_set)].clone();
        metadata["name"] = self.node.as_str().into();
        let node = Patch::Apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
        let options = PatchParams::apply(&self.manager).force();
        timeout(API_DEADLINE, self.nodes.patch(&self.node, &options, &node)).await??;
        if before.is_none_or(|(was, _)| was != is_set) {
            info!(mark = self.manager, is_set, "marked the node");
        }
        self.applied = Some((is_set, Instant::now()));
        Ok(())
    }
}
