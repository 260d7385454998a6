//! A CPU quota that is smaller than the host.

use std::fs;
use std::path::{Path, PathBuf};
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
    let is_loop = |thread: &PathBuf| {
        fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.starts_with("faro-loop-"))
    };
    let loops: Vec<_> = threads.map(|thread| thread.path()).filter(is_loop).collect();
    assert_eq!(loops.len(), 1);
    // What the service's own timers cost depends on the machine, so the CPU only rules out a spin.
    wait_until("a second in which the loop is not woken and no thread spins", || {
        let (switches_before, cpu_before) = (context_switches(&loops[0]), faro.cpu_time());
        sleep(Duration::from_secs(1));
        context_switches(&loops[0]) == switches_before
            && faro.cpu_time() - cpu_before < Duration::from_millis(50)
    });
}

fn context_switches(thread: &Path) -> u64 {
    let status = fs::read_to_string(thread.join("status")).unwrap();
    let counts = status.lines().filter_map(|line| line.split_once("voluntary_ctxt_switches:"));
    counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).reduce(|a, b| a + b).unwrap()
}
