//! What faro keeps and what it deletes, with the tests in the parts of `faro-spark.jar`, the
//! executors and the Master.

mod absent;
mod alive;
mod app;
mod claims;
mod copies;
mod ended;
mod evidence;
mod executors;
mod leases;
mod live_list;
mod master;
mod owners;
mod simulation;
mod stored;
mod strangers;

use serde_json::{Value, json};

use self::app::{App, BLUE, RED, claim};
use crate::operations::page;
use crate::support::{Faro, Launcher, wait_until};

/// Takes leases, and looks at its disks and at the processes all the time.
fn open_launcher() -> Launcher {
    Launcher::default().disks(2).args(["--leases", "--expiry-interval", "50ms"])
}

/// The same with authentication.
fn launcher() -> Launcher {
    open_launcher().conf("spark.authenticate", "true")
}

fn status(faro: &Faro) -> Value {
    page(faro, "/status")
}

fn problems(faro: &Faro) -> String {
    status(faro)["problems"].to_string()
}

fn apps(faro: &Faro) -> Vec<Value> {
    faro.control(json!({"op": "apps"}))["apps"].as_array().unwrap().clone()
}

/// An application's line in `faro apps`, or null.
fn entry(faro: &Faro, id: &str) -> Value {
    apps(faro).into_iter().find(|app| app["id"] == id).unwrap_or_default()
}

#[track_caller]
fn wait_for_entry(faro: &Faro, id: &str, key: &str, value: &str) {
    wait_until(&format!("{id} to have the {key} {value}"), || entry(faro, id)[key] == value);
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, String>, why: &str) {
    let refusal = outcome.err().expect("it was not refused");
    assert!(refusal.contains(why), "{refusal}");
}
