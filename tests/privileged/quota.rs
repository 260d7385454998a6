//! A CPU quota that is smaller than the host.

use std::fs;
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

    let threads = fs::read_dir(format!("/proc/{}/task", faro.pid())).unwrap().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    assert_eq!(names.filter(|name| name.starts_with("faro-loop-")).count(), 1);
    wait_until("a second in which faro uses no CPU to speak of", || {
        let before = faro.cpu_time();
        sleep(Duration::from_secs(1));
        faro.cpu_time() - before < Duration::from_millis(2)
    });
}
