//! Admin ports that answer as a test tells them to.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use faro::internals::operator::reports::{Activity, AppReport, DiskReport, NodeReport};
use faro::internals::operator::waits::DiskWaits;
use serde_json::{Value, json};

pub const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";

pub fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Waits for a connection, and reads its request.
pub fn accept(listener: &TcpListener) -> TcpStream {
    let (socket, _) = listener.accept().unwrap();
    BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
    socket
}

/// Calls `answer` with each connection and its number. Returns the address.
pub fn node(answer: impl Fn(TcpStream, usize) + Clone + Send + 'static) -> String {
    let (listener, address) = listener();
    thread::spawn(move || {
        for number in 0.. {
            let (socket, answer) = (accept(&listener), answer.clone());
            thread::spawn(move || answer(socket, number));
        }
    });
    address
}

pub fn saying(text: impl Into<String>) -> String {
    let text = text.into();
    node(move |mut socket, _| _ = socket.write_all(text.as_bytes()))
}

/// The page of an idle node's status, apart from `fields`.
pub fn status(fields: Value) -> Value {
    overlay(json!(NodeReport::default()), fields)
}

pub fn activity(fields: Value) -> Value {
    overlay(json!(Activity::default()), fields)
}

/// Commands want every field of a report, and a test gives only those that matter to it.
pub fn overlay(mut page: Value, fields: Value) -> Value {
    let (Value::Object(_), Value::Object(named)) = (&page, &fields) else { return fields };
    for (name, value) in named.clone() {
        let entry = match name.as_str() {
            "apps" => json!(AppReport::default()),
            "disks" => json!(DiskReport::default()),
            "disk_waits" => json!(DiskWaits::default()),
            "budgets" => json!({"used_bytes": 0, "max_bytes": 0}),
            _ => Value::Null,
        };
        page[&name] = match value {
            Value::Array(list) => list.into_iter().map(|e| overlay(entry.clone(), e)).collect(),
            value => overlay(page[&name].take(), value),
        };
    }
    page
}

/// Answers with each page in turn, and then starts again.
pub fn showing(pages: [Value; 2]) -> String {
    node(move |mut socket, number| _ = write!(socket, "{OK}{}", pages[number % 2]))
}
