//! One faro replaces another.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use super::{Job, wait_for_phase};
use crate::support::{Faro, Launcher, RawConnection, Signal, random_bytes, wait_until};

fn with_grace(grace: &str) -> Faro {
    Launcher::default().args(["--grace", grace]).start()
}

#[test]
fn a_connection_follows_with_its_held_fetch_when_its_stream_ends() {
    let mut old = with_grace("1h");
    let job = Job::on(&old, "1");
    let mut idle = old.connect();
    job.assert_served(&mut idle);
    let (mut busy, stream) = job.half_fetch(&old);

    let new = old.successor();
    assert_eq!((new.shuffle, new.admin), (old.shuffle, old.admin));
    new.wait_for_metric("faro_connections", 1.0);
    job.assert_served(&mut idle);
    assert!(old.is_running());

    // The old process serves new fetches for as long as one from before the takeover keeps it.
    job.assert_served(&mut busy);
    let (late, _) = busy.open(&job.request()).unwrap();
    job.finish(&mut busy, stream);
    assert_eq!(busy.chunk(late, 0).unwrap(), job.blocks[0]);

    let held = busy.send_rpc(&job.request());
    job.finish(&mut busy, late);
    let (stream, _) = busy.receive_stream(held).unwrap();
    assert!(old.wait().success());
    assert_eq!(busy.chunk(stream, 0).unwrap(), job.blocks[0]);
    assert!(new.launcher.refusal().contains("another faro holds"));
}

#[test]
fn an_abandoned_stream_does_not_keep_the_old_process() {
    let mut old = with_grace("500ms");
    let job = Job::on(&old, "1");
    let (mut abandoned, _) = job.half_fetch(&old);
    let new = old.successor();
    assert!(old.wait().success());
    abandoned.expect_closed();
    job.assert_served(&mut new.connect());
}

#[test]
fn a_stream_that_moves_outlasts_the_grace_period() {
    let mut old = with_grace("1500ms");
    let executor = old.executor("app", "1");
    executor.write_map(0, 0, &["block"; 30_000]);
    let mut moving = old.connect();
    let (stream, count) = moving.open(&executor.blocks(0, 0, 0..30_000)).unwrap();
    let _abandoned = Job::on(&old, "2").half_fetch(&old);
    let mut chunks = 0..count;
    let mut read = |chunk| assert_eq!(moving.chunk(stream, chunk).unwrap(), b"block");
    read(chunks.next().unwrap());
    let _new = old.successor();
    wait_until("the grace period to end", || {
        read(chunks.next().unwrap());
        old.log().contains("grace")
    });
    read(chunks.next().unwrap());
    assert!(old.is_running());
    drop(moving);
    assert!(old.wait().success());
}

#[test]
fn a_slow_stream_may_span_several_takeovers() {
    let mut first = with_grace("1h");
    let job = Job::on(&first, "1");
    let (mut slow, stream) = job.half_fetch(&first);
    let mut second = first.successor();
    let _third = second.successor();
    job.finish(&mut slow, stream);
    assert!(first.wait().success() && second.wait().success());
    job.assert_served(&mut slow);
}

#[test]
fn the_old_process_serves_again_if_its_successor_is_killed() {
    let old = with_grace("1h");
    let job = Job::on(&old, "1");
    let (mut busy, stream) = job.half_fetch(&old);
    let mut new = old.successor();
    old.wait_for_log("handing over");
    let meanwhile = Job::on(&new, "2");
    new.wait_for_metric("faro_store_degraded", 0.0);
    new.kill();

    meanwhile.assert_served(&mut old.connect());
    job.finish(&mut busy, stream);
    job.assert_served(&mut busy);
    let newer = old.successor();
    meanwhile.assert_served(&mut newer.connect());
}

#[test]
fn the_old_process_does_not_undo_a_deliberate_stop() {
    let mut old = with_grace("1h");
    let job = Job::on(&old, "1");
    let (mut busy, stream) = job.half_fetch(&old);
    old.successor().stop();
    job.finish(&mut busy, stream);
    assert!(old.wait().success());
}

#[test]
fn a_successor_that_cannot_start_changes_nothing() {
    let old = Faro::start();
    let job = Job::on(&old, "1");
    let said = old.launcher.clone().args(["--takeover"]).conf("spark.authenticate", "?").refusal();
    assert!(said.contains("spark.authenticate"), "{said}");
    let said = old.launcher.clone().disks(0).root("/elsewhere").args(["--takeover"]).refusal();
    assert!(said.contains(&job.executor.registration.local_dirs[0]), "{said}");
    let elsewhere = Launcher::default().args(["--takeover", "--admin", &old.admin.to_string()]);
    let said = elsewhere.refusal();
    assert!(said.contains("no faro has this state directory") && said.contains("same --port"));
    old.wait_for_log("serving on");
    job.assert_served(&mut old.connect());
}

#[test]
fn a_draining_faro_is_not_taken_over_and_a_stopped_one_need_not_be() {
    let mut old = with_grace("1h");
    let job = Job::on(&old, "1");
    let (mut busy, stream) = job.half_fetch(&old);
    old.signal(Signal::SIGTERM);
    wait_for_phase(&old, "draining");
    assert!(old.launcher.clone().args(["--takeover"]).refusal().contains("on its way out"));
    job.finish(&mut busy, stream);
    drop(busy);
    assert!(old.wait().success());
    let new = old.successor();
    job.assert_served(&mut new.connect());
}

#[test]
fn the_new_process_starts_as_usual_if_the_old_one_dies_while_it_loads() {
    let mut old = Faro::start();
    let job = Job::on(&old, "1");
    old.wait_for_metric("faro_store_degraded", 0.0);
    old.signal(Signal::SIGSTOP);
    let port = old.shuffle.port().to_string();
    let new = old.launcher.clone().args(["--takeover", "--port", &port]).spawn();
    let socket = old.launcher.state_dir.join("control.sock");
    // The listener, and a connection that waits for it.
    wait_until("the request", || {
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        sockets.matches(socket.to_str().unwrap()).count() > 1
    });
    old.kill();
    let new = Faro::listening(new, old.launcher.clone());
    assert!(new.shuffle == old.shuffle && new.log().contains("ended during the takeover"));
    job.assert_served(&mut new.connect());
}

#[test]
fn connections_wait_for_a_successor_that_has_no_descriptor_to_spare() {
    let mut old = with_grace("1h");
    let job = Job::on(&old, "1");
    let mut streams: Vec<_> = (0..50).map(|_| job.half_fetch(&old)).collect();
    let new = old.successor();
    new.set_soft_limit("nofile", "3");
    streams.iter_mut().for_each(|(connection, stream)| job.finish(connection, *stream));
    old.wait_for_log("handing over");
    let sockets = || old.descriptors().iter().filter(|fd| fd.starts_with("socket:")).count();
    wait_until("the old process to send them all", || sockets() < 20);

    new.set_soft_limit("nofile", "1024");
    assert!(old.wait().success());
    streams.iter_mut().for_each(|(connection, _)| job.assert_served(connection));
}

#[test]
fn takeovers_under_load_lose_no_connection_and_no_registration() {
    let launcher = Launcher::default().args(["--grace", "1h"]);
    assert_takeovers_under_load_lose_nothing(&launcher, &launcher);
}

/// The launchers share their directories. Raw connections never retry, so one
/// refusal, reset or failure reply fails this.
pub fn assert_takeovers_under_load_lose_nothing(first: &Launcher, next: &Launcher) {
    let mut faro = first.start();
    let (address, launcher) = (faro.shuffle, faro.launcher.clone());
    let executor = faro.executor("app", "loaded");
    let blocks = [100, 5_000, 70_000, 700_000].map(|len| random_bytes(len as u64, len));
    executor.write_map(0, 0, &blocks);
    let fetch = |connection: &mut RawConnection| {
        assert!(connection.fetch(&executor.blocks(0, 0, 0..4)).unwrap() == blocks);
    };
    let (is_over, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    let going = || !is_over.load(Relaxed);

    let jobs = thread::scope(|scope| {
        let _stop_the_load = SetOnDrop(&is_over);
        scope.spawn(|| {
            let mut lasting = RawConnection::connect(address);
            while going() {
                fetch(&mut lasting);
            }
        });
        let registering = scope.spawn(|| {
            let mut jobs = Vec::new();
            while going() {
                let job = Job::unregistered(launcher.executor("app", &jobs.len().to_string()));
                let mut fresh = RawConnection::connect(address);
                fresh.register(&job.executor.registration).unwrap();
                job.assert_served(&mut fresh);
                fetch(&mut RawConnection::connect(address));
                jobs.push(job);
                rounds.fetch_add(1, Relaxed);
            }
            jobs
        });
        for _ in 0..10 {
            let before = rounds.load(Relaxed);
            wait_until("more load", || rounds.load(Relaxed) > before + 1);
            let successor = next.clone().args(["--takeover"]).start();
            assert_eq!(successor.get("/readyz").0, 200);
            let mut old = std::mem::replace(&mut faro, successor);
            assert!(old.wait().success());
            assert!(!old.log().contains("rebuilt"), "an intact store was written anew");
        }
        is_over.store(true, Relaxed);
        registering.join().unwrap()
    });
    jobs.iter().for_each(|job| job.assert_served(&mut faro.connect()));
    faro.stop();
    assert_eq!(launcher.start().metric("faro_executors"), jobs.len() as f64 + 1.0);
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
