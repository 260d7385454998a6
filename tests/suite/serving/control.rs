//! The requests that are not fetches.

use std::collections::BTreeMap;
use std::fs;

use faro::client::{CorruptionCause, Registration};

use super::{APP, EXECUTOR, block, client, refusal};
use crate::support::{Faro, Launcher, wait_until};

#[tokio::test]
async fn a_new_registration_replaces_the_old_with_all_that_was_cached() {
    let faro = Launcher::default().disks(2).start();
    let client = client(&faro);
    for (contents, sub_dirs) in [("first", 64), ("second", 300)] {
        let mut executor = faro.launcher.executor(APP, EXECUTOR);
        executor.registration.sub_dirs_per_local_dir = sub_dirs.into();
        executor.write_map(0, 0, &[contents]);
        let registration = Registration::new(EXECUTOR, executor.registration.local_dirs);
        client.register(registration.sub_dirs(sub_dirs)).await.unwrap();
        let fetch = client.fetch(EXECUTOR, [block("shuffle_0_0_0")]);
        assert_eq!(fetch.collect().await.unwrap(), [contents.as_bytes()]);
    }
}

#[tokio::test]
async fn removal_deletes_the_named_files_and_frees_their_space() {
    let faro = Launcher::default().disks(2).start();
    let (executor, client) = (faro.executor(APP, EXECUTOR), client(&faro));
    let (removed, kept) = (executor.write_map(0, 0, &["a"]), executor.write_map(0, 1, &["b"]));
    executor.write("rdd_4_0", b"c");
    client.fetch(EXECUTOR, [block("shuffle_0_0_0"), block("rdd_4_0")]).collect().await.unwrap();

    let names = ["shuffle_0_0_0.index", "shuffle_0_0_0.data", "rdd_4_0", "rdd_4_1"];
    assert_eq!(client.remove_blocks(EXECUTOR, names).await.unwrap(), 3);
    assert!(!removed.exists() && kept.exists());
    for name in ["shuffle_0_0_0", "rdd_4_0"] {
        let error = refusal(client.fetch(EXECUTOR, [block(name)]).collect().await);
        assert!(error.contains("does not exist"), "{error}");
    }
    let is_deleted = |path: &String| path.contains("blockmgr") && path.ends_with("(deleted)");
    wait_until("the deleted files to close", || !faro.descriptors().iter().any(is_deleted));

    assert!(refusal(client.remove_blocks("nobody", names).await).contains("not registered"));
}

#[tokio::test]
async fn removal_stays_within_the_executors_directories() {
    let faro = Faro::start();
    let executor = faro.executor(APP, EXECUTOR);
    let bystander = faro.launcher.roots[0].join("bystander");
    fs::write(&bystander, "").unwrap();
    let names = ["", ".", "..", "../../bystander", bystander.to_str().unwrap(), "a\0b"];
    for sub_dir in 0..64 {
        fs::create_dir(format!("{}/{sub_dir:02x}", executor.registration.local_dirs[0])).unwrap();
    }
    assert_eq!(client(&faro).remove_blocks(EXECUTOR, names).await.unwrap(), 0);
    assert!(bystander.exists());
}

#[tokio::test]
async fn local_dirs_come_back_as_they_were_registered() {
    let faro = Launcher::default().disks(2).start();
    let client = client(&faro);
    let roots = [0, 1].map(|disk| faro.launcher.roots[disk].display());
    let registered = BTreeMap::from([
        ("1".to_owned(), vec![format!("{}//b/", roots[1]), format!("{}/数据", roots[0])]),
        ("2".to_owned(), vec![format!("{}/c", roots[0])]),
    ]);
    for (exec_id, dirs) in &registered {
        client.register(Registration::new(exec_id, dirs)).await.unwrap();
    }
    assert_eq!(client.local_dirs(["2", "1"]).await.unwrap(), registered);
    assert!(refusal(client.local_dirs(["1", "3"]).await).contains("not registered"));
}

#[tokio::test]
async fn diagnosis_blames_the_right_party() {
    use CorruptionCause::{ChecksumVerified, Disk, Network, Unknown, UnsupportedAlgorithm};
    let faro = Launcher::default().disks(3).start();
    let (executor, client) = (faro.executor(APP, EXECUTOR), client(&faro));
    executor.write_map(0, 0, &["rotten", "123456789"]);
    let diagnose =
        |name, algorithm, checksum| client.diagnose(EXECUTOR, block(name), algorithm, checksum);

    // Each algorithm's published check value, which is that of "123456789".
    for (algorithm, sum) in
        [("ADLER32", 0x091e_01de), ("CRC32", 0xcbf4_3926), ("CRC32C", 0xe306_9283)]
    {
        assert_eq!(diagnose("shuffle_0_0_1", algorithm, sum).await.unwrap(), Unknown);
        let recorded = [sum, sum].map(u64::to_be_bytes);
        executor.write(&format!("shuffle_0_0_0.checksum.{algorithm}"), recorded.as_flattened());
        assert_eq!(diagnose("shuffle_0_0_1", algorithm, sum).await.unwrap(), ChecksumVerified);
        assert_eq!(diagnose("shuffle_0_0_1", algorithm, sum + 1).await.unwrap(), Network);
        assert_eq!(diagnose("shuffle_0_0_0", algorithm, sum).await.unwrap(), Disk);
    }
    for algorithm in ["MD5", "crc32", "../CRC32"] {
        assert_eq!(diagnose("shuffle_0_0_1", algorithm, 0).await.unwrap(), UnsupportedAlgorithm);
    }
    assert!(refusal(diagnose("shuffle_0_0_2", "CRC32", 0).await).contains("out of bounds"));
    assert!(refusal(diagnose("shuffle_0_1_0", "CRC32", 0).await).contains("does not exist"));
}
