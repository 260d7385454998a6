//! One application against another, and against the rest of the host.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use faro::internals::auth::ClientAuth;
use faro::internals::wire::{Frame, MERGER_ID, Message, PushCode, PushMessage};

use super::{App, chunk, merging, receive_code};

#[test]
fn an_application_cannot_touch_anothers_shuffle() {
    let settings = [("spark.authenticate", "true"), ("spark.authenticate.secret", "shared")];
    let faro = settings.iter().fold(merging(1), |faro, (key, value)| faro.conf(key, value)).start();
    let auth = ClientAuth::from_conf(&settings.into_iter().collect()).unwrap();
    let connect = |app_id| faro.connect().secure(&auth, app_id).unwrap();
    let (app, owner) = (App::create("owner", 1, &faro.launcher.roots), &mut connect("owner"));
    owner.register(app.registration()).unwrap();
    let (finalized, open) = (app.merge(0, 0), app.merge(1, 0));
    finalized.merge(owner, 0, 0, b"private");
    finalized.finalize(owner).unwrap();
    open.merge(owner, 0, 0, b"own");

    let other = &mut connect("other");
    other.send(&finalized.removal());
    let dirs = Message::GetLocalDirsForExecutors {
        app_id: "owner".into(),
        exec_ids: vec![MERGER_ID.into()],
    };
    let chunk_id = ["shuffleChunk_0_0_0_0"].iter().collect();
    let by_name = Message::OpenBlocks {
        app_id: "owner".into(),
        exec_id: MERGER_ID.into(),
        block_ids: chunk_id,
    };
    let later_attempt = App::create("owner", 2, &faro.launcher.roots).executor.registration;
    let mut refusals = vec![
        open.finalize(other).unwrap_err(),
        other.rpc(&Message::Push(PushMessage::Remove(open.id.clone()))).unwrap_err(),
        finalized.meta(other, 0).unwrap_err(),
        other.fetch(&finalized.chunks(0, 1)).unwrap_err(),
        other.fetch(&by_name).unwrap_err(),
        other.rpc(&dirs).unwrap_err(),
        other.register(&later_attempt).unwrap_err(),
    ];
    for merge in [&open, &app.merge(0, 1)] {
        other.socket.write_all(&merge.upload(1, 0, b"planted")).unwrap();
        refusals.push(receive_code(other).unwrap_err());
    }
    assert!(refusals.iter().all(|refusal| refusal.contains("not authorized")), "{refusals:?}");
    faro.wait_for_metric(r#"faro_errors_total{cause="unauthorized"}"#, 10.0);

    let stranger = &mut faro.connect();
    stranger.socket.write_all(&open.upload(1, 0, b"planted")).unwrap();
    assert!(matches!(stranger.receive().0, Frame::RpcFailure { .. }));
    open.finalize(owner).unwrap();
    assert_eq!(open.fetch(owner, 0).unwrap(), [chunk(&[0], "own")]);
    assert_eq!(finalized.fetch(owner, 0).unwrap(), [chunk(&[0], "private")]);
}

#[test]
fn links_in_a_merge_directory_are_never_written_through() {
    let faro = merging(1).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let target = faro.launcher.scratch().join("target");
    fs::write(&target, "xx").unwrap();
    let links: [fn(_, _) -> _; 2] = [symlink, fs::hard_link];
    let cases = [false, true].into_iter().flat_map(|reopens| links.map(|link| (link, reopens)));
    for (shuffle, (link, reopens)) in (0..).zip(cases) {
        let merge = app.merge(shuffle, 0);
        merge.merge(connection, 0, 0, b"aa");
        let is_open = |file: &&std::path::PathBuf| file.extension().unwrap() == "open";
        let open_file = app.files().iter().find(is_open).unwrap().clone();
        fs::remove_file(&open_file).unwrap();
        link(target.clone(), open_file).unwrap();
        if reopens {
            faro.wait_for_metric("faro_open_files", 0.0);
        }
        // While its file is still open, the block goes there, and finalizing leaves it out.
        let code = merge.push(connection, 1, 0, b"bb");
        assert!(code == PushCode::Collision || !reopens, "{code:?}");
        for (reduce, extension) in (1..).zip(["data", "index", "meta"]) {
            merge.merge(connection, 0, reduce, b"cc");
            link(target.clone(), merge.path(reduce, extension)).unwrap();
        }
        assert!(merge.finalize(connection).unwrap().is_empty());
        app.wait_for_files(0);
    }
    assert_eq!(fs::read(&target).unwrap(), b"xx");
}

#[test]
fn names_that_would_leave_the_roots_are_not_merged() {
    let faro = merging(1).start();
    let (roots, connection) = (&faro.launcher.roots, &mut faro.connect());
    let mut climbing = App::create("app", 1, roots).executor.registration;
    climbing.shuffle_manager = r#"SortShuffleManager:{"mergeDir":".."}"#.into();
    assert!(connection.register(&climbing).unwrap_err().contains("mergeDir"));

    let mut beside_root = App::create("beside", 1, roots);
    beside_root.executor.registration.local_dirs = vec![roots[0].to_str().unwrap().into()];
    for app in [beside_root, App::create("a/b", 1, roots)] {
        connection.register(app.registration()).unwrap();
        assert!(app.merge(0, 0).finalize(connection).unwrap_err().contains("not registered"));
    }
}
