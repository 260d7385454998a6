//! Where a fetch's time went, and latency and errors by application.

use super::{application, fetch, run};
use crate::support::{Faro, wait_until};

#[test]
fn latency_and_errors_go_to_the_application_that_had_them() {
    let faro = Faro::start();
    let [sound, failing] = ["sound", "failing"].map(|id| application(&faro, id));
    fetch(&faro, &sound);
    faro.connect().fetch(&failing.blocks(0, 9, [0])).unwrap_err();
    faro.connect().fetch(&faro.launcher.executor("unknown", "1").blocks(0, 0, [0])).unwrap_err();

    faro.wait_for_metric("faro_app_fetch_duration_seconds_count{app=\"sound\"}", 1.0);
    faro.wait_for_metric("faro_app_errors_total{app=\"failing\"}", 1.0);
    faro.wait_for_metric("faro_app_errors_total{app=\"(other)\"}", 1.0);
    assert_eq!(faro.metric("faro_app_errors_total{app=\"sound\"}"), 0.0);
}

#[test]
fn the_first_read_of_a_file_waits_for_its_disk() {
    let faro = Faro::start();
    fetch(&faro, &application(&faro, "app"));
    for metric in ["faro_app_wait_seconds_total", "faro_disk_wait_seconds_total"] {
        wait_until(metric, || faro.metric(&format!("{metric}{{cause=\"disk\"}}")) > 0.0);
    }
    let report = run(&faro, &["apps", "--json"]).json();
    let disk = &report["apps"][0]["disk_waits"][0];
    assert_eq!(disk["dir"], faro.launcher.roots[0].to_str().unwrap());
    assert!(disk["disk_seconds"].as_f64().unwrap() > 0.0, "{disk}");
}

#[test]
fn a_reader_that_stalls_is_blamed_while_it_stalls() {
    let faro = Faro::start();
    let executor = faro.executor("app", "1");
    executor.write_map(0, 0, &[vec![7; 1 << 20]]);
    let mut connection = faro.connect();
    connection.request_all(&executor.blocks(0, 0, [0; 64]));

    let waited = |cause| faro.metric(&format!("faro_app_wait_seconds_total{{cause=\"{cause}\"}}"));
    wait_until("the reader's share to pass all others", || {
        waited("reader") > 1.0 + ["queue", "disk", "network"].map(waited).iter().sum::<f64>()
    });
    assert!(faro.metric("faro_wait_seconds_total{cause=\"reader\"}") > 1.0);
}
