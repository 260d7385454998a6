//! Push through the library's client.

use faro::client::{Client, ErrorKind, PushCode, Registration};
use futures_util::future::try_join_all;

use super::{App, SUB_DIRS, merging};
use crate::support::random_bytes;

#[tokio::test]
async fn the_client_pushes_finalizes_reads_and_removes_plain_and_encrypted() {
    let encrypted = [
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", "secret"),
        ("spark.network.crypto.enabled", "true"),
        ("spark.network.crypto.cipher", "AES/GCM/NoPadding"),
    ];
    for settings in [&encrypted[..0], &encrypted] {
        let faro = settings.iter().fold(merging(200_000), |faro, (k, v)| faro.conf(k, v)).start();
        let builder = Client::builder(faro.shuffle.to_string(), "app");
        let client = settings.iter().fold(builder, |b, (k, v)| b.conf(*k, *v)).build().unwrap();
        let app = App::create("app", 1, &faro.launcher.roots);
        let executor = Registration::new("1", &app.registration().local_dirs);
        let executor = executor.sub_dirs(SUB_DIRS as u16).merge_dir("merge_manager_1", 1);
        client.register(executor).await.unwrap();

        let (merge, block) = (client.merge(1, 0, 0), |map| random_bytes(map as u64, 100_000));
        let pushes = (0..31).map(|map| merge.push(map, 2, block(map)));
        assert_eq!(try_join_all(pushes).await.unwrap(), [PushCode::Merged; 31]);
        let [partition] = &merge.finalize().await.unwrap()[..] else { panic!("one partition") };
        assert_eq!(
            (partition.reduce_id, partition.maps.count(), partition.bytes),
            (2, 31, 3_100_000)
        );
        assert_eq!(merge.push(40, 2, block(40)).await.unwrap(), PushCode::TooLate);

        let chunks = merge.chunks(2).await.unwrap();
        let expected: Vec<Vec<u8>> =
            chunks.iter().map(|maps| maps.iter().flat_map(block).collect()).collect();
        assert_eq!(chunks.len(), 16);
        for (old_protocol, streamed) in [(false, false), (true, false), (false, true)] {
            let fetch = merge.fetch(2, 0..16).old_protocol(old_protocol).stream_mode(streamed);
            assert!(fetch.collect().await.unwrap() == expected);
        }
        assert_eq!(merge.chunks(3).await.unwrap_err().kind(), ErrorKind::Refused);

        merge.remove().await.unwrap();
        tokio::task::spawn_blocking(move || app.wait_for_files(0)).await.unwrap();
    }
}
