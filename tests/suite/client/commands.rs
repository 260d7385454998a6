//! `faro register` and `faro fetch`.

use std::fs;
use std::process::Command;

use faro::internals::wire::Message;

use super::mock::{Mock, failure};
use crate::support::{error_line, faro_command, refusing_address};

const BLOCKS: [&str; 3] = ["shuffle_3_7_0", "shuffle_3_7_1", "shuffle_3_7_2"];

fn faro(subcommand: &str, server: impl ToString) -> Command {
    let mut command = faro_command();
    command.args([subcommand, "--app", "app", "--executor", "2", "--server", &server.to_string()]);
    command.args(["--conf", "spark.shuffle.io.retryWait=1ms"]);
    command
}

#[test]
fn register_sends_absolute_paths_in_order() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let (id, Message::RegisterExecutor(request)) = peer.rpc() else { panic!() };
        assert_eq!((&*request.app_id, &*request.exec_id), ("app", "2"));
        assert_eq!(request.local_dirs, ["/z/blockmgr-1", "/a/blockmgr-2"]);
        assert_eq!(request.sub_dirs_per_local_dir, 32);
        peer.reply(id, None);
    });
    let args = ["/z/blockmgr-1", "a/blockmgr-2", "--sub-dirs", "32"];
    assert!(faro("register", mock.address).args(args).current_dir("/").status().unwrap().success());
    mock.verify();
}

#[test]
fn fetch_prints_blocks_in_the_order_asked_for() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let chunks = peer.open(&[0, 1, 2]);
        peer.serve(&chunks[2], b"two");
        peer.serve_part(&chunks[1], b"one,", 2);
        drop(peer);
        let mut peer = listener.accept();
        let chunks = peer.open(&[0, 1]);
        peer.serve(&chunks[0], b"zero,");
        peer.serve(&chunks[1], b"one,");
    });
    let output = faro("fetch", mock.address).args(BLOCKS).output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, b"zero,one,two");
    mock.verify();
}

#[test]
fn fetch_leaves_only_whole_blocks_in_a_directory() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let chunks = peer.open(&[0, 1, 2]);
        peer.serve(&chunks[0], b"zero");
        peer.serve_part(&chunks[1], b"one", 2);
    });
    let dir = tempfile::tempdir().unwrap();
    let mut fetch = faro("fetch", mock.address);
    let error = error_line(fetch.args(BLOCKS).args(["--retries=0", "-o"]).arg(dir.path()));
    assert!(error.contains("the connection closed"), "{error}");
    assert_eq!(fs::read(dir.path().join(BLOCKS[0])).unwrap(), b"zero");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    mock.verify();
}

#[test]
fn failures_are_one_line() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let chunks = peer.open(&[0]);
        peer.0.send(&failure(&chunks[0], "Executor is not registered\n\tat Somewhere"));
    });
    let (_reserved, nobody) = refusing_address();
    for (server, block, cause) in [
        (mock.address, BLOCKS[0], "refused shuffle_3_7_0: Executor is not registered"),
        (nobody, BLOCKS[0], &format!("cannot connect to {nobody}")),
        (nobody, "shuffle_3", "Unexpected block id format"),
    ] {
        let error = error_line(faro("fetch", server).args([block, "--retries=0"]));
        assert!(error.contains(cause), "{error}");
    }
    mock.verify();
}

#[test]
fn a_misspelt_key_is_named() {
    let (_reserved, nobody) = refusing_address();
    let mut fetch = faro("fetch", nobody);
    fetch.args([BLOCKS[0], "--retries=0", "--conf", "spark.network.crypto.enable=true"]);
    let said = String::from_utf8(fetch.output().unwrap().stderr).unwrap();
    assert!(said.contains("did you mean spark.network.crypto.enabled?"), "{said}");
}
