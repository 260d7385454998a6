//! One of an executor's disks hangs, and its other disks are served as before.

use std::fs;
use std::path::Path;
use std::process::Command;

use faro::internals::auth::ClientAuth;
use faro::internals::wire::{DiagnoseCorruption, Message};

use crate::fuse::{Call, EVERY_CALL, FaultyDisk};
use crate::mounts::{Mount, make_ext4};
use crate::run;
use crate::support::{
    Faro, LEN_FOR_EACH_PATH, Launcher, Outputs, RawConnection, Signal, random_bytes, wait_until,
};

/// Which of a map's files lie on the bad disk: its index, and its data.
const PLACINGS: [[bool; 2]; 4] = [[false, false], [true, true], [true, false], [false, true]];

/// An executor on three disks, of which the last is to go bad. With two, Spark's hash would put
/// each index beside its data.
struct Node {
    launcher: Launcher,
    /// Each map has one block for each path.
    outputs: Outputs,
    /// One for each of the placings.
    maps: [usize; 4],
}

impl Node {
    fn new(launcher: Launcher) -> Self {
        let launcher = launcher.disks(3);
        let executor = launcher.executor("app", "1");
        let placing = |map| {
            let path = |kind| executor.path(&format!("shuffle_0_{map}_0.{kind}"));
            ["index", "data"].map(|kind| path(kind).starts_with(&launcher.roots[2]))
        };
        let maps = PLACINGS.map(|wanted| (0..1000).find(|map| placing(*map) == wanted).unwrap());
        let mut outputs = Outputs { executor, maps: vec![Vec::new(); 1000] };
        for map in maps {
            outputs.maps[map] = LEN_FOR_EACH_PATH.map(|len| random_bytes(map as u64, len)).into();
            outputs.executor.write_map(0, map as i64, &outputs.maps[map]);
        }
        Self { launcher, outputs, maps }
    }

    fn bad_root(&self) -> &Path {
        &self.launcher.roots[2]
    }

    fn start(&self) -> Faro {
        let faro = self.launcher.start();
        faro.connect().register(&self.outputs.executor.registration).unwrap();
        faro
    }

    fn ask(&self, connection: &mut RawConnection, map: usize, block: usize) -> Asked {
        let request = self.outputs.executor.blocks(0, map as i64, [block as i32]);
        Asked {
            stream: connection.request_all(&request),
            block: self.outputs.maps[map][block].clone(),
        }
    }

    /// Asks for every block that needs the bad disk, each on a connection of its own. They are more
    /// than the disk has threads.
    fn ask_bad_disk(&self, faro: &Faro) -> Vec<(RawConnection, Asked)> {
        let blocks = self.maps[1..].iter().flat_map(|map| (0..3).map(move |block| (*map, block)));
        let ask = |(map, block)| {
            let mut connection = faro.connect();
            let asked = self.ask(&mut connection, map, block);
            (connection, asked)
        };
        blocks.map(ask).collect()
    }

    #[track_caller]
    fn assert_healthy_disks_serve(&self, connection: &mut RawConnection) {
        (0..3)
            .for_each(|block| self.ask(connection, self.maps[0], block).assert_served(connection));
        connection.register(&self.outputs.executor.registration).unwrap();
    }

    /// The disk must be stalled already, and serves again when `stall` is dropped.
    fn assert_isolated<T>(&self, faro: &Faro, disk: &FaultyDisk, stall: T) {
        let mut waiting = self.ask_bad_disk(faro);
        disk.wait_for_stuck_call();
        self.assert_healthy_disks_serve(&mut faro.connect());
        for (connection, _) in &mut waiting {
            self.assert_healthy_disks_serve(connection);
        }
        let age = format!("faro_disk_longest_job_seconds{{disk={:?}}}", self.bad_root());
        wait_until("a metric to name the disk", || faro.metric(&age) > 0.1);

        drop(stall);
        waiting.iter_mut().for_each(|(connection, asked)| asked.assert_served(connection));
    }

    /// FUSE drops a file's pages when it is opened.
    fn drop_cached_pages(&self) {
        for map in self.maps {
            fs::File::open(self.outputs.executor.path(&format!("shuffle_0_{map}_0.data"))).unwrap();
        }
    }

    fn fence(&self, flags: &[&str]) {
        let mut fence = self.launcher.command();
        fence.arg("fence").arg(self.bad_root()).arg("--state-dir").arg(&self.launcher.state_dir);
        run(fence.args(flags));
    }
}

struct Asked {
    stream: (i64, i32),
    block: Vec<u8>,
}

impl Asked {
    #[track_caller]
    fn assert_served(&self, connection: &mut RawConnection) {
        assert!(connection.receive_all(self.stream).unwrap().concat() == self.block);
    }
}

#[test]
fn a_hang_in_any_call_stops_only_the_blocks_on_that_disk() {
    for call in [Call::Stat, Call::Open, Call::Read] {
        let node = Node::new(Launcher::default());
        let disk = FaultyDisk::over(node.bad_root());
        node.assert_isolated(&node.start(), &disk, disk.stall(&[call]));
    }
}

#[test]
fn a_hang_under_open_files_and_cached_indexes_stops_only_that_disk() {
    for calls in [&[Call::Read][..], &EVERY_CALL] {
        let mut node = Node::new(Launcher::default());
        // Once its index is cached, the map that has only its index there no longer needs the disk.
        node.maps[2] = node.maps[1];
        let disk = FaultyDisk::uncached_over(node.bad_root());
        let faro = node.start();
        for (mut connection, asked) in node.ask_bad_disk(&faro) {
            asked.assert_served(&mut connection);
        }
        node.drop_cached_pages();
        node.assert_isolated(&faro, &disk, disk.stall(calls));
    }
}

#[test]
fn a_takeover_does_not_hold_a_connections_healthy_disks_behind_a_slow_one() {
    let node = Node::new(Launcher::default().args(["--grace", "1h"]));
    let disk = FaultyDisk::over(node.bad_root());
    let mut old = node.start();
    let (mut connection, stall) = (old.connect(), disk.stall(&[Call::Read]));
    let slow = node.ask(&mut connection, node.maps[1], 0);
    disk.wait_for_stuck_call();
    let _idle = old.connect();
    let new = old.successor();
    new.wait_for_metric("faro_connections", 1.0);

    for block in 0..3 {
        node.ask(&mut connection, node.maps[0], block).assert_served(&mut connection);
    }
    drop(stall);
    slow.assert_served(&mut connection);
    assert!(old.wait().success());
    node.assert_healthy_disks_serve(&mut connection);
}

#[test]
fn a_read_that_hangs_holds_no_pipe() {
    let node = Node::new(Launcher::default().args(["--transfer", "splice"]));
    let disk = FaultyDisk::over(node.bad_root());
    let faro = node.start();
    let (stall, mut connection) = (disk.stall(&[Call::Read]), faro.connect());
    let asked = node.ask(&mut connection, node.maps[3], 1);
    disk.wait_for_stuck_call();
    assert_eq!(faro.metric("faro_pipes_in_use"), 0.0);
    drop(stall);
    asked.assert_served(&mut connection);
}

#[test]
fn a_close_that_hangs_stops_no_loop() {
    let node = Node::new(Launcher::default().args(["--threads", "1"]));
    let disk = FaultyDisk::over(node.bad_root());
    let faro = node.start();
    let mut connection = faro.connect();
    // Only the data of this map is on the disk, and stays open until a sweep.
    let _stall = disk.stall(&[Call::Close]);
    node.ask(&mut connection, node.maps[3], 1).assert_served(&mut connection);
    disk.wait_for_stuck_call();
    node.assert_healthy_disks_serve(&mut connection);
}

/// Here the kernel waits in other places: for directories, inodes, extents and pages.
#[test]
fn a_cold_ext4_whose_device_hangs_stops_only_its_own_blocks() {
    for has_cached_metadata in [false, true] {
        let node = Node::new(Launcher::default());
        let (device, image) =
            ["device", "device/image"].map(|name| node.launcher.scratch().join(name)).into();
        fs::create_dir(&device).unwrap();
        make_ext4(&image, node.bad_root());
        let disk = FaultyDisk::uncached_over(&device);
        let _mount = Mount::ext4(&image, "ro,noload", node.bad_root());
        if has_cached_metadata {
            run(Command::new("ls").arg("-lR").arg(node.bad_root()));
        }
        node.assert_isolated(&node.start(), &disk, disk.stall(&[Call::Read]));
    }
}

#[test]
fn handshakes_and_registrations_need_no_disk() {
    let auth = [("spark.authenticate", "true"), ("spark.authenticate.secret", "secret")];
    let launcher = auth.iter().fold(Launcher::default(), |launcher, (k, v)| launcher.conf(k, v));
    let auth = ClientAuth::from_conf(&auth.into_iter().collect()).unwrap();
    let outputs = Outputs::write(launcher.executor("app", "1"), [[10]]);
    let newcomer = launcher.executor("app", "2");
    let disk = FaultyDisk::over(&launcher.roots[0]);
    let faro = launcher.start();
    let connect = || faro.connect().secure(&auth, "app").unwrap();
    connect().register(&outputs.executor.registration).unwrap();

    let _stall = disk.stall(&EVERY_CALL);
    let block_ids = ["rdd_0_0"].iter().collect();
    let removal = Message::RemoveBlocks { app_id: "app".into(), exec_id: "1".into(), block_ids };
    let mut waiting = Vec::from_iter((0..16).map(|_| connect()));
    for connection in &mut waiting {
        connection.request_all(&outputs.request(0));
        connection.send_rpc(&removal);
    }
    disk.wait_for_stuck_call();
    waiting.push(connect());
    for connection in &mut waiting {
        connection.register(&newcomer.registration).unwrap();
        let exec_ids = vec!["2".into()];
        connection
            .rpc(&Message::GetLocalDirsForExecutors { app_id: "app".into(), exec_ids })
            .unwrap();
    }
}

#[test]
fn a_peer_that_waits_for_the_disk_is_not_silent() {
    let node = Node::new(Launcher::default().conf("spark.network.timeout", "3s"));
    let disk = FaultyDisk::over(node.bad_root());
    let faro = node.start();
    let stall = disk.stall(&EVERY_CALL);
    let mut waiting = faro.connect();
    let asked = node.ask(&mut waiting, node.maps[1], 0);
    disk.wait_for_stuck_call();
    faro.connect().expect_closed();
    drop(stall);
    asked.assert_served(&mut waiting);
}

#[test]
fn a_fence_fails_all_that_waits_for_the_disk() {
    let node = Node::new(Launcher::default());
    let disk = FaultyDisk::over(node.bad_root());
    let faro = node.start();
    let stall = disk.stall(&EVERY_CALL);
    let mut waiting = node.ask_bad_disk(&faro);
    let mut diagnosing = faro.connect();
    let diagnosis = diagnosing.send_rpc(&Message::DiagnoseCorruption(DiagnoseCorruption {
        app_id: "app".into(),
        exec_id: "1".into(),
        shuffle_id: 0,
        map_id: node.maps[1] as i64,
        reduce_id: 0,
        checksum: 0,
        algorithm: "ADLER32".into(),
    }));
    node.assert_healthy_disks_serve(&mut diagnosing);
    disk.wait_for_stuck_call();

    node.fence(&[]);
    for (connection, asked) in &mut waiting {
        let error = connection.receive_all(asked.stream).unwrap_err();
        assert!(error.contains("fenced"), "{error}");
        node.assert_healthy_disks_serve(connection);
    }
    assert!(diagnosing.receive_rpc(diagnosis).unwrap_err().contains("fenced"));
    // Only the closing of files may still wait for a thread.
    wait_until("the loads to be withdrawn", || faro.metric("faro_disk_queued_jobs") <= 1.0);

    // What the abandoned jobs load now must not be sent.
    drop(stall);
    node.fence(&["--undo"]);
    for (connection, _) in &mut waiting {
        node.ask(connection, node.maps[1], 1).assert_served(connection);
    }
}

/// A process cannot exit while one of its threads is stuck, so it must let go of all else first.
#[test]
fn a_stop_and_a_takeover_both_make_way_while_threads_are_stuck() {
    for by_takeover in [false, true] {
        let node = Node::new(Launcher::default().args(["--grace", "100ms"]));
        let disk = FaultyDisk::over(node.bad_root());
        let mut old = node.start();
        let new;
        let stall = disk.stall(&EVERY_CALL);
        let mut waiting = node.ask_bad_disk(&old);
        disk.wait_for_stuck_call();
        if by_takeover {
            new = old.successor();
        } else {
            old.signal(Signal::SIGTERM);
            old.wait_for_log("stopped");
            new = node.launcher.clone().args(["--port", &old.shuffle.port().to_string()]).start();
        }
        waiting.iter_mut().for_each(|(connection, _)| connection.expect_closed());
        node.assert_healthy_disks_serve(&mut new.connect());
        assert!(old.wait_for_log("stuck on a disk").contains(node.bad_root().to_str().unwrap()));

        drop(stall);
        assert!(old.wait().success());
        for (mut connection, asked) in node.ask_bad_disk(&new) {
            asked.assert_served(&mut connection);
        }
    }
}

#[test]
fn a_read_error_is_a_failure_reply_only_if_it_lasts() {
    let node = Node::new(Launcher::default());
    let disk = FaultyDisk::uncached_over(node.bad_root());
    let faro = node.start();
    let mut connection = faro.connect();
    for block in 0..3 {
        node.drop_cached_pages();
        disk.fail_reads(usize::MAX);
        let asked = node.ask(&mut connection, node.maps[3], block);
        let error = connection.receive_all(asked.stream).unwrap_err();
        assert!(error.contains("Input/output error"), "{error}");
        disk.fail_reads(2);
        node.ask(&mut connection, node.maps[3], block).assert_served(&mut connection);
    }
}

#[test]
fn a_hung_disk_that_is_fenced_does_not_keep_the_node_from_going() {
    let node = Node::new(Launcher::default());
    let disk = FaultyDisk::over(node.bad_root());
    let faro = node.start();
    let on_healthy_disks = &node.outputs.executor.registration.local_dirs[..2];
    on_healthy_disks.iter().for_each(|dir| fs::remove_dir_all(dir).unwrap());
    let _stall = disk.stall(&EVERY_CALL);
    assert_eq!(faro.get("/status").0, 200);

    node.fence(&[]);
    let mut decommission = node.launcher.command();
    decommission.args(["decommission", "--timeout", "0", "--state-dir"]);
    run(decommission.arg(&node.launcher.state_dir));
}
