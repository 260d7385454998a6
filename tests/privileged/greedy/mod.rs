//! A greedy peer beside a normal application, under a cap of 512 MB. faro must stay alive, and
//! answer every request of the normal application.
//!
//! `FARO_GREEDY_SECONDS` sets how long it runs, and `FARO_GREEDY_SEED` what the peer chooses.

mod messages;
mod peer;

use std::fs;
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use faro::internals::shuffle::merge::{IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION};
use faro::internals::wire::{
    Frame, MergeDir, MergeRef, Message, PushBlock, PushMessage, RegisterExecutor,
};
use fastrand::Rng;

use crate::cgroup::ControlGroup;
use crate::support::{ExecutorDirs, Faro, Launcher, Outputs, RawConnection};

const MEMORY_BYTES: u64 = 512_000_000;
const NORMAL_APP: &str = "normal";

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// An executor that can push.
fn executor(faro: &Faro, app_id: &str) -> ExecutorDirs {
    let homes: Vec<_> = faro.launcher.roots.iter().map(|root| root.join(app_id)).collect();
    homes.iter().for_each(|home| fs::create_dir_all(home.join("merges/00")).unwrap());
    let mut executor = ExecutorDirs::create(app_id, "1", &homes);
    executor.registration.sub_dirs_per_local_dir = 1;
    executor.registration.shuffle_manager =
        MergeDir { name: "merges".into(), attempt: -1 }.append_to("sort");
    faro.connect().register(&executor.registration).unwrap();
    executor
}

/// One request of each kind. None may fail, and the connection may not close.
fn behave_normally(faro: &Faro, outputs: &Outputs, connection: &mut RawConnection, round: i32) {
    let (app_id, exec_id) = (String::from(NORMAL_APP), String::from("1"));
    let registration = outputs.executor.registration.clone();
    let latecomer = RegisterExecutor { exec_id: format!("late-{}", round % 8), ..registration };
    faro.connect().register(&latecomer).unwrap();
    outputs.assert_served(connection);
    outputs.assert_served(&mut faro.connect());
    if round % 8 == 0 {
        // Too long to be a small frame.
        let block_ids = (0..5000).map(|_| "shuffle_0_0_0").collect();
        let wide =
            Message::OpenBlocks { app_id: app_id.clone(), exec_id: exec_id.clone(), block_ids };
        assert!(connection.fetch(&wide).unwrap().iter().all(|block| *block == outputs.maps[0][0]));
    }
    let exec_ids = vec![exec_id.clone()];
    connection
        .rpc(&Message::GetLocalDirsForExecutors { app_id: app_id.clone(), exec_ids })
        .unwrap();
    outputs.executor.write("rdd_1_1", b"a");
    let block_ids = ["rdd_1_1"].iter().collect();
    let removed = connection.rpc(&Message::RemoveBlocks { app_id, exec_id, block_ids });
    assert_eq!(removed.unwrap(), Message::BlocksRemoved { count: 1 }.encode());

    let merge = MergeRef { app_id: NORMAL_APP.into(), attempt: -1, shuffle_id: 1, merge_id: round };
    let block = PushBlock { merge: merge.clone(), map_index: 0, reduce_id: 0, index: 0 };
    let meta = Message::Push(PushMessage::Block(block)).encode();
    connection.send(&Frame::UploadStream { request_id: 0, meta, body_len: 1000 });
    connection.socket.write_all(&[0; 1000]).unwrap();
    connection.receive_rpc(0).unwrap();
    connection.rpc(&Message::Push(PushMessage::Finalize(merge))).unwrap();
    assert_eq!(faro.get("/healthz").0, 200);
}

#[test]
fn a_greedy_peer_neither_kills_faro_nor_starves_an_application() {
    let seconds = variable("FARO_GREEDY_SECONDS", 15);
    let seed = variable("FARO_GREEDY_SEED", 7337);
    let group = ControlGroup::memory(MEMORY_BYTES);
    let launcher = Launcher::default().disks(2).conf(IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION);
    let mut faro = group.confine(launcher).start();
    let lens = || [vec![100; 300], vec![40_000; 10], vec![600_000]];
    let outputs = Outputs::write(executor(&faro, NORMAL_APP), lens());
    let greedy = Outputs::write(executor(&faro, "greedy"), lens()).executor.registration;

    let end = Instant::now() + Duration::from_secs(seconds);
    let (mut rounds, mut slowest) = (0, Duration::ZERO);
    let sent = thread::scope(|scope| {
        let peer = scope.spawn(|| peer::run(faro.shuffle, &greedy, Rng::with_seed(seed), end));
        let connection = &mut faro.connect();
        while Instant::now() < end {
            let began = Instant::now();
            behave_normally(&faro, &outputs, connection, rounds);
            (rounds, slowest) = (rounds + 1, slowest.max(began.elapsed()));
        }
        peer.join().unwrap()
    });

    assert!(faro.is_running() && !faro.log().contains("panicked"));
    let (peak, bound) = (faro.proc_status("VmHWM") << 10, faro.metric("faro_memory_bound_bytes"));
    println!("{sent:?}; {rounds} normal rounds, the slowest {slowest:?}; peak {peak} of {bound}");
    let (_, metrics) = faro.get("/metrics");
    let is_telling = |line: &&str| line.starts_with("faro_budget_short") || line.contains("overl");
    metrics.lines().filter(is_telling).for_each(|line| println!("{line}"));
    assert!(peak as f64 <= bound && bound < MEMORY_BYTES as f64);
    assert!(faro.metric("faro_budget_short_seconds_total") > 0.0, "the peer reached no limit");
}
