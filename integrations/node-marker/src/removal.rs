//! Whether a node is being removed, and which others can take its outputs. No I/O.

use std::hash::{BuildHasher, RandomState};

use k8s_openapi::api::core::v1::Node;

const ZONE: &str = "topology.kubernetes.io/zone";

/// As many as `faro evacuate` asks.
const PEERS_MAX: usize = 32;

/// Only the Node says so. The end of faro's pod does not, since an upgrade ends it too.
pub fn is_being_removed(node: &Node, taint_keys: &[String]) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    node.metadata.deletion_timestamp.is_some() || taints.any(|t| taint_keys.contains(&t.key))
}

/// The addresses of those that stay. The own zone comes first, where traffic is cheap. Otherwise the
/// order is random, so that nodes which leave together choose different peers.
pub fn peers(own: &Node, mut ready: Vec<Node>, taint_keys: &[String]) -> Vec<String> {
    let zone = |node: &Node| node.metadata.labels.as_ref()?.get(ZONE).cloned();
    let address = |node: Node| {
        let mut addresses = node.status?.addresses?.into_iter();
        Some(addresses.find(|each| each.type_ == "InternalIP")?.address)
    };
    let is_cordoned = |node: &Node| node.spec.as_ref().and_then(|s| s.unschedulable) == Some(true);
    let random = RandomState::new();
    ready.retain(|n| n.metadata.name != own.metadata.name && !is_being_removed(n, taint_keys));
    ready.sort_by_cached_key(|node| {
        (is_cordoned(node), zone(node) != zone(own), random.hash_one(&node.metadata.name))
    });
    ready.into_iter().filter_map(address).take(PEERS_MAX).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str, zone: &str, taint: &str) -> Node {
        let node = json!({
            "metadata": {"name": name, "labels": {ZONE: zone}},
            "spec": {"unschedulable": taint == "cordon", "taints": [{"key": taint, "effect": "NoSchedule"}]},
            "status": {"addresses": [{"type": "Hostname", "address": "x"}, {"type": "InternalIP", "address": name}]},
        });
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn peers_are_the_nodes_that_stay_with_the_own_zone_first() {
        let (keys, own) = (["spot".to_owned()], node("own", "a", "spot"));
        assert!(
            is_being_removed(&own, &keys) && !is_being_removed(&node("n", "a", "cordon"), &keys)
        );
        let all = [
            ("cordoned", "a", "cordon"),
            ("far", "b", "gpu"),
            ("going", "a", "spot"),
            ("near", "a", ""),
        ];
        let all = all.map(|(name, zone, taint)| node(name, zone, taint));
        assert_eq!(peers(&own, all.into(), &keys), ["near", "far", "cordoned"]);
    }
}
