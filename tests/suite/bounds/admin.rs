//! The admin port answers probes whatever other clients do.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use faro::internals::limits::service::{ADMIN_REQUEST_BYTES_MAX, OPERATOR_CONNECTIONS_MAX};

use crate::support::Faro;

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
fn a_connection_gets_one_answer_even_after_closing_its_half_and_a_request_is_bounded() {
    let faro = Faro::start();
    let answer_to = |request: &str| {
        let (mut socket, mut answer) = (TcpStream::connect(faro.admin).unwrap(), String::new());
        socket.write_all(request.as_bytes()).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer
    };
    let twice = answer_to(&"GET /status HTTP/1.1\r\nHost: faro\r\n\r\n".repeat(2));
    assert_eq!(twice.matches("HTTP/1.1 200").count(), 1, "{twice}");
    let endless = format!("{:x<ADMIN_REQUEST_BYTES_MAX$}", "GET /status HTTP/1.1\r\nLong: ");
    assert!(answer_to(&endless).starts_with("HTTP/1.1 431"));
}
