//! One peer takes all that it can of a running faro, and another application is served.

use std::io::Write;

use faro::internals::limits::{FETCH_BLOCKS_MAX, FRAME_BYTES_MAX};
use faro::internals::wire::{Frame, Message, Names};

use super::resident_bytes;
use crate::support::{Faro, LEN_FOR_EACH_PATH, Launcher, Outputs, RawConnection, wait_until};

fn open(app_id: &str, blocks: usize) -> Message {
    let block_ids = std::iter::repeat_n("shuffle_0_0_0", blocks).collect();
    Message::OpenBlocks { app_id: app_id.into(), exec_id: "1".into(), block_ids }
}

#[test]
fn frames_that_only_claim_a_length_hold_nothing() {
    let faro = Faro::start();
    let claim = |_| {
        let mut peer = faro.connect();
        peer.socket.write_all(&[&FRAME_BYTES_MAX.to_be_bytes()[..], &[3]].concat()).unwrap();
        peer
    };
    let _claims: Vec<_> = (0..100).map(claim).collect();
    assert_eq!(faro.connect().open(&open("app", 20_000)).unwrap().1, 20_000);
    faro.wait_for_metric(r#"faro_budget_used_bytes{budget="requests"}"#, 0.0);
}

#[test]
fn an_application_at_its_share_of_streams_waits_alone_and_status_names_it() {
    let faro = Faro::start();
    let (executor, hog) = (faro.executor("app", "1"), faro.executor("hog", "1"));
    executor.write_map(0, 0, &["served"]);
    let mut greedy = faro.connect();
    let request = hog.blocks(0, 0, vec![0; FETCH_BLOCKS_MAX / 4]);
    wait_until("the share to run out", || {
        greedy.send_rpc(&request);
        faro.metric(r#"faro_budget_short_seconds_total{budget="streams"}"#) > 0.0
    });
    assert_eq!(faro.connect().fetch(&open("app", 1)).unwrap(), [b"served"]);
    faro.connect().open(&open("app", 100_000)).unwrap();

    let mut status = faro.launcher.command();
    let status = status.args(["status", "--state-dir"]).arg(&faro.launcher.state_dir);
    let status = status.output().unwrap();
    let said = String::from_utf8(status.stdout).unwrap();
    assert!(said.contains(r#""hog" has used up its share of the streams budget"#), "{said}");
    assert!(!status.status.success());
}

#[test]
fn a_long_removal_takes_a_few_times_its_size() {
    const NAMES: usize = 1_000_000;
    let faro = Faro::start();
    faro.executor("app", "1");
    // All but the last 50,000 are no blocks, which keeps the disk's part short.
    let name = |n| if n < NAMES - 50_000 { "foreign" } else { "rdd_0_0" };
    let block_ids: Names = (0..NAMES).map(name).collect();
    let removal = Message::RemoveBlocks { app_id: "app".into(), exec_id: "1".into(), block_ids };
    let resident = resident_bytes(&faro);
    assert_eq!(faro.connect().rpc(&removal).unwrap(), Message::BlocksRemoved { count: 0 }.encode());
    assert!((faro.proc_status("VmHWM") << 10) - resident < 4 * 11 * NAMES as u64);
}

#[test]
fn idle_connections_make_way_for_a_new_one() {
    let faro = Launcher::default().rlimit("nofile", 128).start();
    faro.executor("app", "1").write_map(0, 0, &["served"]);
    let count = faro.metric("faro_connections_max") as usize + 5;
    let _idle: Vec<RawConnection> = (0..count).map(|_| faro.connect()).collect();
    // The idle timeout is twice the test's patience.
    assert_eq!(faro.connect().fetch(&open("app", 1)).unwrap(), [b"served"]);
}

#[test]
fn refused_uploads_that_never_end_leave_their_loop_to_the_others() {
    std::thread::scope(|scope| {
        // Its end is the end of the uploads.
        let faro = Launcher::default().args(["--threads", "1"]).start();
        let outputs = Outputs::write(faro.executor("app", "1"), [LEN_FOR_EACH_PATH]);
        for mut peer in (0..4).map(|_| faro.connect()) {
            peer.send(&Frame::UploadStream { request_id: 1, meta: "".into(), body_len: 1 << 50 });
            peer.receive_rpc(1).unwrap_err();
            scope.spawn(move || while peer.socket.write_all(&[0; 1 << 16]).is_ok() {});
        }
        (0..10).for_each(|_| outputs.assert_served(&mut faro.connect()));
        faro.wait_for_metric("faro_connections", 4.0);
    });
}
