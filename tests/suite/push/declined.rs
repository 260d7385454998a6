//! Spark pushes and fetches on one connection, so a push that faro cannot take must spare it.

use faro::internals::shuffle::merge::{IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION};
use faro::internals::wire::PushCode;

use super::{App, Merge, merging};
use crate::support::{Faro, Launcher};

/// Pushes in the middle of a fetch, which must go on.
#[track_caller]
fn assert_declined(faro: &Faro, app: &App, merge: &Merge, code: PushCode) {
    app.executor.write_map(0, 0, &["first", "second"]);
    let connection = &mut faro.connect();
    let (stream, _) = connection.open(&app.executor.blocks(0, 0, [0, 1])).unwrap();
    assert_eq!(connection.chunk(stream, 0).unwrap(), b"first");
    for len in [0, 1, 1 << 20] {
        assert_eq!(merge.push(connection, 0, 0, &vec![0; len]), code);
    }
    assert_eq!(connection.chunk(stream, 1).unwrap(), b"second");
    assert!(app.files().is_empty());
}

#[test]
fn a_faro_that_does_not_merge_declines_pushes() {
    let faro = Faro::start();
    let app = App::on(&faro, "app");
    assert_declined(&faro, &app, &app.merge(0, 0), PushCode::Collision);
    assert_eq!(faro.metric(r#"faro_errors_total{cause="unsupported"}"#), 3.0);
}

#[test]
fn a_faro_that_began_to_merge_after_the_registration_declines_pushes() {
    let old = Launcher::default().start();
    let app = App::on(&old, "app");
    let launcher = old.launcher.clone().conf(IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION);
    let faro = launcher.args(["--takeover"]).start();
    assert_declined(&faro, &app, &app.merge(0, 0), PushCode::Collision);
    faro.wait_for_log("not registered for push-based shuffle");
}

#[test]
fn a_push_from_another_attempt_is_declined() {
    let faro = merging(1).start();
    let app = App::on(&faro, "app");
    let mut merge = app.merge(0, 0);
    merge.id.attempt = 0;
    assert_declined(&faro, &app, &merge, PushCode::OtherAttempt);
}
