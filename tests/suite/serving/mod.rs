//! What the real server does with good requests, bad requests and bad files.

mod bad_files;
mod bad_input;
mod bytes;
mod changing_files;
mod control;
mod fallback;
mod ring;
mod stuck_loop;

use faro::client::{BlockId, Client, Error, ErrorKind};

use crate::support::Faro;

const APP: &str = "app";
const EXECUTOR: &str = "1";
const TRANSFERS: [&str; 3] = ["auto", "splice", "copy"];

/// Without retries, which would hide a closed connection.
fn client(faro: &Faro) -> Client {
    Client::builder(faro.shuffle.to_string(), APP).max_retries(0).build().unwrap()
}

fn block(name: &str) -> BlockId {
    name.parse().unwrap()
}

/// The text of a failure reply.
#[track_caller]
fn refusal<T>(result: Result<T, Error>) -> String {
    let error = result.err().expect("a failure reply");
    assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
    error.to_string()
}
