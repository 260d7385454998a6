//! One loop's thread is stopped, as by a debugger or a fault in the kernel.

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};

use super::{APP, EXECUTOR};
use crate::support::{Faro, Outputs, wait_until};

#[test]
fn a_stuck_loop_makes_faro_unready_and_gets_no_new_connection() {
    let faro = Faro::start();
    let outputs = Outputs::write(faro.executor(APP, EXECUTOR), [[100]]);
    faro.wait_for_metric("faro_connections", 0.0);
    let thread = faro.threads("faro-loop-0")[0];
    ptrace::seize(thread, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(thread).unwrap();
    waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();

    wait_until("faro to turn unready", || faro.get("/readyz").0 == 503);
    assert!(faro.metric("faro_stuck_loops") >= 1.0);
    assert!(faro.get("/status").1.contains("core loops do not answer"));
    let mut connections = Vec::from_iter((0..6).map(|_| faro.connect()));
    connections.iter_mut().for_each(|connection| outputs.assert_served(connection));

    ptrace::detach(thread, None).unwrap();
    wait_until("faro to be ready again", || faro.get("/readyz").0 == 200);
}
