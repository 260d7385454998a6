//! An evacuation under each kind of encryption.

use super::{Certificate, Settings};
use crate::evacuation::{Driver, Evacuation, node_from};

fn assert_evacuates(settings: &Settings) {
    let [a, b] = [(); 2].map(|()| node_from(settings.launcher()).start());
    let driver = Driver::start(Some(settings.client()));
    let outputs = driver.executor(&a, "1", &[&[100, 1 << 20]]);
    Evacuation::start(&a, &[&b], &[]).succeeds();
    driver.assert_reads_from(&b, &outputs);
    // Only a connection that is encrypted copies so large a block.
    assert_eq!(a.metric("faro_served_bytes_total{path=\"gather\"}"), f64::from(100 + (1 << 20)));
}

#[test]
fn peers_copy_under_the_clusters_aes() {
    assert_evacuates(&Settings::aes("CTR", 1));
}

#[test]
fn peers_copy_under_tls_with_and_without_authentication() {
    let certificate = Certificate::self_signed();
    assert_evacuates(&Settings::sasl().with_tls(&certificate));
    assert_evacuates(&Settings::default().with_tls(&certificate));
}
