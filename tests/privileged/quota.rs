//! A CPU quota that is smaller than the host.

use std::thread::sleep;
use std::time::Duration;

use crate::cgroup::ControlGroup;
use crate::support::{Faro, Launcher, Outputs, Process, wait_until};

#[test]
fn the_quota_decides_the_loops_and_idle_ones_sleep() {
    let group = ControlGroup::one_cpu();
    let launcher = group.confine(Launcher::default());
    let mut serve = launcher.command();
    serve.args(["serve", "--bind", "127.0.0.1", "--port", "0", "--admin", "127.0.0.1:0"]);
    serve.arg("--state-dir").arg(&launcher.state_dir).arg("--local-dir").arg(&launcher.roots[0]);
    let faro = Faro::listening(Process::spawn(&mut serve), launcher);
    let mut idle = faro.connect();
    Outputs::for_each_path(faro.executor("app", "1"), 2 << 20).assert_served(&mut idle);

    let loops = faro.threads("faro-loop-");
    assert_eq!(loops.len(), 1);
    let context_switches = || {
        ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
            .map(|field| faro.thread_status(loops[0], field))
    };
    // What the service's own timers cost depends on the machine, so the CPU only rules out a spin.
    wait_until("a second in which the loop is not woken and no thread spins", || {
        let (switches_before, cpu_before) = (context_switches(), faro.cpu_time());
        sleep(Duration::from_secs(1));
        context_switches() == switches_before
            && faro.cpu_time() - cpu_before < Duration::from_millis(50)
    });
}
