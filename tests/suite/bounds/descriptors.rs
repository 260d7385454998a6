//! Descriptors run out: faro delays and recovers, and never fails a fetch for it.

use std::thread;
use std::time::Duration;

use crate::support::{Launcher, Outputs};

#[test]
fn more_connections_and_files_than_descriptors_are_all_served() {
    let faro = Launcher::default().unprivileged().rlimit("nofile", 96).start();
    let lens = [100, 5000, 40_000].repeat(50);
    let outputs = Outputs::write(faro.executor("app", "1"), lens.iter().map(|len| [*len]));
    let request = outputs.executor.column(0, 0..lens.len() as i64, 0);
    let expected = outputs.maps.concat();
    assert!(faro.metric("faro_connections_max") < 60.0);

    thread::scope(|scope| {
        for _ in 0..60 {
            let (mut connection, request, expected) = (faro.connect(), &request, &expected);
            scope.spawn(move || assert!(connection.fetch(request).unwrap() == *expected));
        }
    });
    faro.wait_for_metric("faro_connections", 0.0);
}

#[test]
fn with_no_descriptor_at_all_faro_waits_without_spinning() {
    let faro = Launcher::default().unprivileged().start();
    let outputs = Outputs::for_each_path(faro.executor("app", "1"), 2 << 20);
    let mut early = faro.connect();
    early.register(&outputs.executor.registration).unwrap();

    faro.set_soft_limit("nofile", "3");
    let stream = early.request_all(&outputs.request(1));
    let mut late = faro.connect();
    let request = late.send_rpc(&outputs.request(0));
    // Load can only lower the share of a CPU that faro gets.
    let before = faro.cpu_time();
    thread::sleep(Duration::from_secs(1));
    assert!(faro.cpu_time() - before < Duration::from_millis(200));
    early.assert_unanswered();
    late.assert_unanswered();

    faro.set_soft_limit("nofile", "1000");
    assert!(early.receive_all(stream).unwrap() == outputs.maps[1]);
    late.receive_stream(request).unwrap();
    outputs.assert_served(&mut late);
}

#[test]
fn auto_falls_back_when_only_some_loops_can_have_a_ring() {
    let with = |io| Launcher::default().args(["--threads", "48", "--io", io]);
    // Room for the probe's ring and for many more, but not for one in each loop.
    let limit = with("epoll").start().descriptors().len() as u64 + 24;
    let said = with("uring").rlimit("nofile", limit).refusal();
    assert!(said.contains("Too many open files") || said.contains("io_uring"), "{said}");

    let faro = with("auto").rlimit("nofile", limit).start();
    faro.wait_for_log("using epoll");
    assert!(!faro.log().contains("using uring"));
    assert!(!faro.descriptors().iter().any(|target| target.contains("io_uring")));
    Outputs::for_each_path(faro.executor("app", "1"), 2 << 20).assert_served(&mut faro.connect());
}
