//! The sweeper deletes on the word of a fresh list, and on nothing else.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::evidence::{with_list, write_list};
use crate::operations::{NO, application, fetch, has_dirs, page, run};
use crate::support::{Faro, Launcher, wait_until};

const LIVE: &str = "spark-5f1c0e7a9b3d4c62a8e1f0b7d2c94e35";
const ENDED: &str = "spark-00000000000000000000000000000001";
const MINUTE: Duration = Duration::from_secs(60);

fn start(flags: &[&str]) -> Faro {
    with_list(Launcher::default().args(["--expiry-interval", "20ms"]).args(flags)).start()
}

/// Keeps the list fresh until the sweeper's report passes `check`.
#[track_caller]
fn refresh_until(faro: &Faro, check: impl Fn(&Value) -> bool) {
    wait_until("the sweeper", || {
        write_list(&faro.launcher, LIVE, SystemTime::now());
        check(&page(faro, "/status"))
    });
}

#[test]
fn an_application_is_shown_as_alive_while_a_fresh_list_names_it() {
    let faro = start(&[]);
    let _applications = [ENDED, LIVE].map(|id| application(&faro, id));
    let signs = || [0, 1].map(|at| page(&faro, "/apps")["apps"][at]["alive_by"].clone());
    refresh_until(&faro, |status| status["sweeper"]["unlisted"] == 1);
    assert_eq!(signs(), [json!(null), json!("list")]);
    run(&faro, &["apps"]).expect(0, "yes (list)");
    write_list(&faro.launcher, LIVE, SystemTime::now() - 10 * MINUTE);
    wait_until("the doubt", || signs() == [json!(null), json!(null)]);
}

#[test]
fn only_a_list_that_can_be_trusted_removes_anything() {
    let faro = start(&["--sweep-after", "0"]);
    let [live, ended] = [LIVE, ENDED].map(|id| application(&faro, id));
    faro.wait_for_log("cannot read");
    let now = SystemTime::now();
    for (text, written, problem) in [
        (LIVE, now - 10 * MINUTE, "older than --live-apps-max-age"),
        ("", now, "names no Spark application"),
        (LIVE, now + 60 * MINUTE, "dated in the future"),
        ("Unable to connect to the server", now, "names no Spark application"),
    ] {
        write_list(&faro.launcher, text, written);
        wait_until(problem, || page(&faro, "/status")["sweeper"].to_string().contains(problem));
    }
    run(&faro, &["status"]).expect(NO, "the sweeper is held up");
    assert_eq!(faro.metric("faro_sweeper_blocked"), 1.0);
    assert!(has_dirs(&ended));

    refresh_until(&faro, |status| status["applications"] == 1);
    wait_until("its files to go", || !has_dirs(&ended));
    fetch(&faro, &live);
    faro.wait_for_metric("faro_removed_applications_total", 1.0);
    assert_eq!(faro.metric("faro_sweeper_blocked"), 0.0);
}

#[test]
fn a_list_from_before_an_application_began_never_condemns_it() {
    let faro = start(&["--sweep-after", "0"]);
    write_list(&faro.launcher, "none\n", SystemTime::now() - MINUTE);
    let first = application(&faro, ENDED);
    wait_until("one round", || page(&faro, "/status")["sweeper"]["unlisted"] == 1);
    let second = application(&faro, LIVE);
    wait_until("a later round", || page(&faro, "/status")["sweeper"]["unlisted"] == 2);
    assert!(has_dirs(&first) && has_dirs(&second));
}

#[test]
fn an_application_must_be_missing_for_long_enough() {
    let faro = start(&[]);
    let ended = application(&faro, ENDED);
    refresh_until(&faro, |status| status["sweeper"]["unlisted"] == 1);
    application(&faro, "another");
    refresh_until(&faro, |status| status["sweeper"]["unlisted"] == 2);
    fetch(&faro, &ended);
}

#[test]
fn a_dry_run_only_reports_and_a_fetch_is_a_sign_of_life() {
    let faro = start(&["--sweep-after", "0", "--sweep-dry-run"]);
    let ended = application(&faro, ENDED);
    refresh_until(&faro, |status| status["sweeper"]["would_remove"] == json!([ENDED]));
    assert!(faro.wait_for_log("would remove").contains(ENDED));
    write_list(&faro.launcher, LIVE, SystemTime::now());
    fetch(&faro, &ended);
    wait_until("a reprieve", || page(&faro, "/status")["sweeper"]["would_remove"] == json!([]));
}

#[test]
fn its_flags_need_a_list() {
    assert!(Launcher::default().args(["--sweep-after", "1h"]).refusal().contains("--live-apps"));
}
