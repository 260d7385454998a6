//! What the pods have shown of the applications that run without faro's jar. No I/O.
//!
//! Anyone may put any label on a pod of their own. So a namespace speaks for an application only if
//! it ran one of its executors on this node's network, which takes a privilege. If several did, the
//! application has ended only when it has in each.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};

pub const APP_LABEL: &str = "spark-app-selector";

const APPS_MAX: usize = 10_000;

/// An application's driver pod in one namespace.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Driver {
    /// In client mode there is none, so its absence proves nothing.
    Unseen,
    Seen,
    /// It was seen, and since then no pod of the application was left alive.
    Ended,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    /// By application, and then by namespace.
    apps: BTreeMap<String, BTreeMap<String, Driver>>,
    /// Those with an executor since the last pruning. faro may not know them yet.
    #[serde(skip)]
    recent: BTreeSet<String>,
}

/// What a list of driver pods says of one application.
#[derive(Debug, PartialEq)]
pub enum Finding {
    Nothing,
    Running,
    /// It has ended unless a pod of it still lives.
    DriverIsGone,
}

fn app_of(pod: &Pod) -> Option<&str> {
    pod.metadata.labels.as_ref()?.get(APP_LABEL).map(String::as_str).filter(|id| !id.is_empty())
}

fn is_live(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed"))
}

impl Ledger {
    /// Takes an executor's pod on this node. Returns whether there is a new driver to look for.
    pub fn handle_executor(&mut self, pod: &Pod) -> bool {
        let (Some(id), Some(namespace)) = (app_of(pod), &pod.metadata.namespace) else {
            return false;
        };
        let shares_network = pod.spec.as_ref().and_then(|spec| spec.host_network) == Some(true);
        let has_room = self.apps.len() < APPS_MAX || self.apps.contains_key(id);
        if !(shares_network && is_live(pod) && has_room) {
            return false;
        }
        self.recent.insert(id.into());
        let drivers = self.apps.entry(id.into()).or_default();
        // After an end, this is another application with the same id.
        let is_new = drivers.get(namespace).is_none_or(|driver| *driver == Driver::Ended);
        if is_new {
            drivers.insert(namespace.clone(), Driver::Unseen);
        }
        is_new
    }

    /// For each namespace, the applications that have not ended there.
    pub fn open(&self) -> BTreeMap<String, Vec<String>> {
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for (id, drivers) in &self.apps {
            for (namespace, _) in drivers.iter().filter(|(_, driver)| **driver != Driver::Ended) {
                open.entry(namespace.clone()).or_default().push(id.clone());
            }
        }
        open
    }

    /// `drivers` holds all of the application's driver pods in that namespace, among others.
    pub fn handle_drivers(&mut self, id: &str, namespace: &str, drivers: &[Pod]) -> Finding {
        let Some(driver) = self.driver(id, namespace) else { return Finding::Nothing };
        for pod in drivers.iter().filter(|pod| app_of(pod) == Some(id)) {
            *driver = Driver::Seen;
            if is_live(pod) {
                return Finding::Running;
            }
        }
        if *driver == Driver::Seen { Finding::DriverIsGone } else { Finding::Nothing }
    }

    /// Follows [`Finding::DriverIsGone`].
    pub fn handle_no_live_pod(&mut self, id: &str, namespace: &str) {
        if let Some(driver) = self.driver(id, namespace) {
            *driver = Driver::Ended;
        }
    }

    fn driver(&mut self, id: &str, namespace: &str) -> Option<&mut Driver> {
        self.apps.get_mut(id)?.get_mut(namespace)
    }

    pub fn ended(&self) -> Vec<String> {
        let ended = self.apps.iter().filter(|(_, all)| all.values().all(|d| *d == Driver::Ended));
        ended.map(|(id, _)| id.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.apps.is_empty()
    }

    /// Forgets the applications that faro does not know.
    pub fn prune(&mut self, known: &BTreeSet<String>) {
        let recent = std::mem::take(&mut self.recent);
        self.apps.retain(|id, _| known.contains(id) || recent.contains(id));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(namespace: &str, phase: &str, shares_network: bool) -> Pod {
        let pod = json!({
            "metadata": {"namespace": namespace, "labels": {APP_LABEL: "app"}},
            "spec": {"containers": [], "hostNetwork": shares_network},
            "status": {"phase": phase},
        });
        serde_json::from_value(pod).unwrap()
    }

    fn with_executor_in(namespace: &str) -> Ledger {
        let mut ledger = Ledger::default();
        assert!(ledger.handle_executor(&pod(namespace, "Pending", true)));
        assert!(!ledger.handle_executor(&pod(namespace, "Running", true)));
        ledger
    }

    /// As the marker does when no other pod lives. `phase` is that of the driver's pod.
    fn round(ledger: &mut Ledger, namespace: &str, phase: Option<&str>) -> Finding {
        let drivers = phase.map(|phase| pod(namespace, phase, false));
        let finding = ledger.handle_drivers("app", namespace, drivers.as_slice());
        if finding == Finding::DriverIsGone {
            ledger.handle_no_live_pod("app", namespace);
        }
        finding
    }

    #[test]
    fn a_driver_that_finished_or_was_deleted_is_proof_and_one_never_seen_is_not() {
        for last in [Some("Succeeded"), Some("Failed"), None] {
            let mut ledger = with_executor_in("red");
            assert_eq!(round(&mut ledger, "red", None), Finding::Nothing);
            for phase in ["Pending", "Running", "Unknown"] {
                assert_eq!(round(&mut ledger, "red", Some(phase)), Finding::Running);
            }
            assert!(ledger.ended().is_empty());
            let mut restarted: Ledger = serde_json::from_value(json!(ledger)).unwrap();
            round(&mut restarted, "red", last);
            assert!(restarted.ended() == ["app"] && restarted.open().is_empty());
        }
    }

    #[test]
    fn another_namespace_cannot_end_an_application() {
        let mut ledger = with_executor_in("red");
        assert!(!ledger.handle_executor(&pod("blue", "Running", false)));
        assert_eq!(round(&mut ledger, "blue", Some("Succeeded")), Finding::Nothing);

        assert!(ledger.handle_executor(&pod("blue", "Running", true)));
        round(&mut ledger, "blue", Some("Succeeded"));
        assert!(ledger.ended().is_empty());
        round(&mut ledger, "red", Some("Succeeded"));
        assert_eq!(ledger.ended(), ["app"]);
    }

    #[test]
    fn an_id_that_is_used_again_needs_new_proof() {
        let mut ledger = with_executor_in("red");
        round(&mut ledger, "red", Some("Failed"));
        assert!(!ledger.handle_executor(&pod("red", "Failed", true)));
        assert!(ledger.handle_executor(&pod("red", "Running", true)));
        assert_eq!(round(&mut ledger, "red", None), Finding::Nothing);
        assert!(ledger.ended().is_empty());
    }

    #[test]
    fn an_application_is_forgotten_once_it_has_no_executor_and_faro_does_not_know_it() {
        let mut ledger = with_executor_in("red");
        ledger.prune(&BTreeSet::new());
        ledger.prune(&["app".into()].into());
        assert!(!ledger.is_empty());
        ledger.prune(&BTreeSet::new());
        assert!(ledger.is_empty());
    }
}
