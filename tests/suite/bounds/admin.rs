//! The admin port answers probes whatever other clients do, and whatever faro is short of.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use faro::internals::limits::service::OPERATOR_CONNECTIONS_MAX;

use crate::support::{Faro, Launcher};

#[test]
fn clients_that_never_finish_a_request_make_way_for_a_probe() {
    let faro = Faro::start();
    for start in ["", "GET /healthz HTTP/1.1\r\n"] {
        let connect = |_| {
            let mut idle = TcpStream::connect(faro.admin).unwrap();
            idle.write_all(start.as_bytes()).unwrap();
            idle
        };
        // Were each of these left its 30 s, the probe would give up before its turn.
        let idle: Vec<_> = (0..4 * OPERATOR_CONNECTIONS_MAX).map(connect).collect();
        assert_eq!(faro.get("/healthz").0, 200);
        assert!(faro.descriptors().len() < 2 * OPERATOR_CONNECTIONS_MAX as usize);
        assert!(matches!((&idle[0]).read(&mut [0]), Ok(0) | Err(_)));
    }
}

#[test]
fn pages_are_served_at_the_limit_on_threads() {
    let mut faro = Launcher::default().unprivileged().start();
    faro.set_soft_limit("nproc", "1");
    // The runtime would by default have let its idle threads go by then.
    std::thread::sleep(Duration::from_secs(11));
    for page in ["/metrics", "/status", "/apps"] {
        assert_eq!(faro.get(page).0, 200, "{page}");
    }
    faro.stop();
    assert!(!faro.log().contains("panicked"));
}
