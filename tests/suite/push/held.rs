//! What `faro apps` says of merged files.

use serde_json::{Value, json};

use super::{App, merging};

#[test]
fn merged_files_count_among_the_bytes_held() {
    let faro = merging(1000).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let merge = app.merge(0, 0);
    (0..8).for_each(|reduce| merge.merge(connection, 0, reduce, &[7; 5000]));
    merge.finalize(connection).unwrap();

    let on_disk: u64 = app.files().iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(on_disk > 40_000);
    let report: Value = serde_json::from_str(&faro.get("/apps").1).unwrap();
    assert_eq!(report["apps"][0]["held_bytes"], json!(on_disk));
    let report: Value = serde_json::from_str(&faro.get("/shuffles").1).unwrap();
    let shuffle = &report["shuffles"][0];
    assert_eq!([&shuffle["held_bytes"], &shuffle["merged_bytes"]], [on_disk; 2]);
}
