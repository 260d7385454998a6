//! The room for registrations and claims under a real limit on memory. `tools/soak.py churn` is the
//! long form.

use std::fs;

use serde_json::json;

use crate::app::{App, BLUE, RED};
use crate::cgroup::ControlGroup;
use crate::mounts::Mount;
use crate::support::{ExecutorDirs, Faro, Launcher, wait_until};

const MIB: u64 = 1 << 20;
/// As long as Spark's names are.
const APP: App = App { id: "spark-5f1c0e7a9b3d4c62a8e1f0b7d2c94e35", ..RED };

struct Node {
    faro: Faro,
    _disks: Mount,
    _group: ControlGroup,
    _scratch: Launcher,
}

/// With 12 disks and otherwise default flags.
fn node(memory: u64, flags: &[&str]) -> Node {
    let (scratch, group) = (Launcher::default(), ControlGroup::memory(memory));
    let disks = Mount::tmpfs("64m,nr_inodes=0", &scratch.roots[0]);
    let mut launcher = group.confine(Launcher::default()).args(flags);
    launcher.roots = (0..12).map(|n| scratch.roots[0].join(format!("disk{n}"))).collect();
    for root in &launcher.roots {
        fs::create_dir_all(root.join("lost+found")).unwrap();
    }
    Node { faro: launcher.start(), _disks: disks, _group: group, _scratch: scratch }
}

fn executor(faro: &Faro, app: App, number: u32) -> ExecutorDirs {
    let mut executor = app.executor(faro, &number.to_string());
    for dir in &mut executor.registration.local_dirs {
        let named =
            format!("{}/blockmgr-{:032x}", dir.rsplit_once('/').unwrap().0, fastrand::u128(..));
        fs::rename(std::mem::replace(dir, named.clone()), named).unwrap();
    }
    executor
}

fn registered_bytes(faro: &Faro) -> f64 {
    faro.metric(r#"faro_budget_used_bytes{budget="registrations"}"#)
}

fn problems(faro: &Faro) -> String {
    faro.control(json!({"op": "status"}))["problems"].to_string()
}

#[test]
fn one_application_registers_4000_executors_on_12_disks_in_512_mib() {
    let Node { faro, .. } = &node(512 * MIB, &[]);
    let mut connection = faro.connect();
    for number in 0..4000 {
        let outcome = connection.register(&executor(faro, APP, number).registration);
        assert_eq!(outcome, Ok(()), "executor {number}");
    }
    assert_eq!((faro.metric("faro_executors"), &*problems(faro)), (4000.0, "[]"));
}

#[test]
fn executors_that_come_and_go_leave_nothing_behind() {
    let Node { faro, .. } = &node(128 * MIB, &["--leases"]);
    let mut connection = faro.connect();
    for number in 0..1600 {
        let executor = executor(faro, APP, number);
        let outcome =
            APP.claim(faro, &executor).and_then(|()| connection.register(&executor.registration));
        assert_eq!(outcome, Ok(()), "executor {number}");
        executor.delete();
    }
    BLUE.start(faro);
    assert_eq!(problems(faro), "[]");
}

#[test]
fn a_tenant_that_makes_up_applications_uses_up_its_own_share_and_status_says_so() {
    let Node { faro, .. } = &node(128 * MIB, &["--leases"]);
    let claim = |app: App| app.claim(faro, &app.executor(faro, "1"));
    let made_up = || App { tenant: "greedy", secret: "s".repeat(4000).leak(), ..App::unique() };
    let admitted =
        Vec::from_iter(std::iter::repeat_with(made_up).take_while(|app| claim(*app).is_ok()));
    assert!(admitted.len() > 10, "{}", admitted.len());
    assert!(problems(faro).contains("greedy"), "{}", problems(faro));
    APP.start(faro).assert_served(&mut faro.connect());

    let full = registered_bytes(faro);
    admitted[..5].iter().for_each(|app| app.end(&mut faro.connect()).unwrap());
    wait_until("the room to return", || registered_bytes(faro) < full && claim(made_up()).is_ok());
}
