//! `faro apps` and `faro apps remove`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::{BLOCK, HELD_BYTES, NO, application, fetch, has_dirs, page, run};
use crate::support::{ExecutorDirs, Faro, Launcher};

#[test]
fn lists_what_each_application_holds_and_was_sent() {
    let faro = Launcher::default().disks(2).start();
    run(&faro, &["apps"]).expect(0, "No application");
    fetch(&faro, &application(&faro, "small"));
    application(&faro, "large");
    faro.executor("large", "2").write("temp_local_1", &[0; 5000]);

    let listed = run(&faro, &["apps", "--json"]).json();
    assert_eq!(listed["apps"], page(&faro, "/apps")["apps"]);
    let (large, small) = (&listed["apps"][0], &listed["apps"][1]);
    assert_eq!([&large["id"], &small["id"]], ["large", "small"]);
    assert_eq!([&large["executors"], &large["held_bytes"]], [2, HELD_BYTES + 5000]);
    assert_eq!(small["served_bytes"], BLOCK.len());
    assert!(small["last_fetch"].is_u64() && large["last_fetch"].is_null());
    run(&faro, &["apps"]).expect(0, "2 applications, holding 6.87 KiB");
}

#[test]
fn removal_frees_the_space_for_good_and_spares_the_others() {
    let mut faro = Launcher::default().disks(2).start();
    let [ended, running] = ["ended", "running"].map(|id| application(&faro, id));
    fetch(&faro, &ended);
    run(&faro, &["apps", "remove", "nobody"]).expect(1, "there is no application nobody");
    run(&faro, &["apps", "remove", "ended"]).expect(1, "--force");
    let dry = run(&faro, &["apps", "remove", "ended", "--dry-run"]);
    dry.expect(0, &format!("Would delete {}", ended.registration.local_dirs[1]));
    fetch(&faro, &ended);

    let removal = run(&faro, &["apps", "remove", "ended", "--force", "--json"]).json();
    assert_eq!(removal["deleted_bytes"], HELD_BYTES);
    assert_eq!(faro.metric("faro_removed_bytes_total"), HELD_BYTES as f64);
    assert!(!has_dirs(&ended));
    faro.kill();
    let faro = faro.launcher.start();
    let error = faro.connect().fetch(&ended.blocks(0, 0, [0])).unwrap_err();
    assert!(error.contains("not registered"), "{error}");
    fetch(&faro, &running);
}

#[test]
fn removal_follows_no_link_and_deletes_only_what_is_sparks() {
    let faro = Faro::start();
    let (root, outside) = (&faro.launcher.roots[0], faro.launcher.scratch().join("outside"));
    let precious = [outside.join("blockmgr-x/file"), root.join("notes/file"), root.join("file")];
    for file in &precious {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "precious").unwrap();
    }
    let (ended, neighbour) = (application(&faro, "ended"), application(&faro, "neighbour"));
    symlink(&outside, ended.path("shuffle_1_0_0.data")).unwrap();
    symlink(&precious[0], ended.path("shuffle_2_0_0.data")).unwrap();
    symlink(&outside, root.join("blockmgr-link")).unwrap();
    let claim = |app_id: &str, exec_id: &str, dir: &Path| {
        let mut registration = faro.launcher.executor(app_id, exec_id).registration;
        registration.local_dirs = vec![dir.to_str().unwrap().into()];
        faro.connect().register(&registration).unwrap();
    };
    claim("ended", "2", root);
    claim("ended", "3", &root.join("notes"));
    claim("ended", "4", neighbour.registration.local_dirs[0].as_ref());
    claim("link", "1", &root.join("blockmgr-link"));

    run(&faro, &["apps", "remove", "ended"])
        .expect(0, "notes: it is not one of Spark's")
        .expect(0, "another application uses it");
    run(&faro, &["apps", "remove", "link"]).expect(1, "is a link");
    claim("beyond", "1", &root.join("blockmgr-link/blockmgr-x"));
    run(&faro, &["apps", "remove", "beyond"]).expect(1, "still has files");
    assert!(!has_dirs(&ended) && precious.iter().all(|file| file.exists()));
    fetch(&faro, &neighbour);
}

#[test]
fn a_closed_directory_counts_as_data_and_stays_listed_after_its_removal_fails() {
    let faro = Launcher::default().unprivileged().start();
    // faro would open up a directory that it is to delete, if that were its own.
    let home = faro.launcher.roots[0].join("home");
    let closed = ExecutorDirs::create("closed", "1", std::slice::from_ref(&home));
    faro.connect().register(&closed.registration).unwrap();
    closed.write_map(0, 0, &[BLOCK]);
    let dir = home.to_str().unwrap();
    fs::set_permissions(dir, Permissions::from_mode(0o000)).unwrap();
    let report = run(&faro, &["apps", "--json"]).expect(NO, dir).json();
    assert!(report["apps"][0]["held_bytes"].is_null());
    run(&faro, &["decommission", "--timeout", "0"]).expect(NO, "closed");
    run(&faro, &["apps", "remove", "closed"]).expect(1, "still has files").expect(1, dir);
    assert_eq!(run(&faro, &["apps", "--json"]).json()["apps"][0]["verdict"], "ended");
    run(&faro, &["status"]).expect(NO, dir);
    fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
}
