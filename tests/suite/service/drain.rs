//! Signals.

use super::{Job, wait_for_phase};
use crate::support::{Faro, Launcher, Signal};

/// Longer than the tests' patience, so that only an early end can pass.
fn with_long_grace() -> Faro {
    Launcher::default().args(["--grace", "1h"]).start()
}

#[test]
fn a_half_fetched_stream_completes_while_new_fetches_are_held() {
    let mut faro = with_long_grace();
    let job = Job::on(&faro, "1");
    let (mut connection, stream) = job.half_fetch(&faro);
    faro.signal(Signal::SIGTERM);
    wait_for_phase(&faro, "draining");
    assert_eq!(faro.get("/readyz").0, 503);

    // The reply to the registration shows that the fetch before it was read, and not answered.
    let late = Job::unregistered(faro.launcher.executor("app", "2"));
    let mut newcomer = faro.connect();
    newcomer.send_rpc(&job.request());
    newcomer.register(&late.executor.registration).unwrap();

    job.finish(&mut connection, stream);
    newcomer.expect_closed();
    drop((connection, newcomer));
    assert!(faro.wait().success());
    let restarted = faro.launcher.start();
    late.assert_served(&mut restarted.connect());
}

#[test]
fn an_idle_faro_does_not_wait_for_the_grace_period() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let mut faro = with_long_grace();
        let mut idle = faro.connect();
        Job::on(&faro, "1").assert_served(&mut idle);
        faro.signal(signal);
        idle.expect_closed();
        assert!(faro.wait().success());
    }
}

#[test]
fn an_abandoned_stream_ends_with_the_grace_period() {
    let mut faro = Launcher::default().args(["--grace", "200ms"]).start();
    let (mut connection, _) = Job::on(&faro, "1").half_fetch(&faro);
    faro.stop();
    connection.expect_closed();
    assert!(faro.log().contains("the grace period is over"));
}

#[test]
fn a_second_signal_exits_now() {
    let mut faro = with_long_grace();
    let _open = Job::on(&faro, "1").half_fetch(&faro);
    faro.signal(Signal::SIGTERM);
    wait_for_phase(&faro, "draining");
    faro.signal(Signal::SIGINT);
    assert_eq!(faro.wait().code(), Some(1));
    assert!(faro.log().contains("a second signal"));
}

#[test]
fn a_hangup_does_not_stop_it() {
    let faro = Faro::start();
    faro.signal(Signal::SIGHUP);
    faro.wait_for_log("TLS is off");
    Job::on(&faro, "1").assert_served(&mut faro.connect());
}
