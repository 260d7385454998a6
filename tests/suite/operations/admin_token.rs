//! `--admin-token-file` closes all pages but the probes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::NO;
use super::cluster::over;
use crate::support::{Faro, Launcher};

fn status_with(faro: &Faro, route: &str, authorization: &str) -> u16 {
    let (mut socket, mut response) = (TcpStream::connect(faro.admin).unwrap(), String::new());
    let request = format!("GET {route} HTTP/1.0\r\nAuthorization: {authorization}\r\n\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn only_the_probes_are_open_without_the_token() {
    let launcher = Launcher::default();
    let file = launcher.scratch().join("token");
    let launcher = launcher.args(["--admin-token-file"]).args([&file]);
    assert!(launcher.refusal().contains("cannot use --admin-token-file"));
    fs::write(&file, "\n").unwrap();
    assert!(launcher.refusal().contains("empty"));

    fs::write(&file, "\u{feff}sesame\r\n").unwrap();
    let faro = launcher.start();
    for route in ["/metrics", "/status", "/apps", "/activity", "/shuffles"] {
        assert_eq!(faro.get(route), (401, String::new()));
        for wrong in ["Bearer sesam", "Bearer ", "Basic sesame", "sesame"] {
            assert_eq!(status_with(&faro, route, wrong), 401);
        }
        assert_eq!(status_with(&faro, route, "Bearer sesame"), 200);
    }
    assert_eq!((faro.get("/healthz").0, faro.get("/readyz").0), (200, 200));

    let nodes = [faro.admin.to_string()];
    over(&nodes, &["status"]).expect(NO, "it wants its token");
    over(&nodes, &["status", "--admin-token-file", file.to_str().unwrap()]).expect(0, "1 of 1");
}
