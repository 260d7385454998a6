//! How full the disks are, and who fills them.

use std::fs;

use serde_json::json;

use super::cluster::over;
use super::labels::{HOSTILE, assert_only_text};
use super::{BLOCK, HELD_BYTES, application, page, run};
use crate::support::{Faro, Launcher, wait_until};

fn series(faro: &Faro, name: &str) -> Vec<String> {
    let page = faro.get("/metrics").1;
    page.lines().filter(|line| line.starts_with(name)).map(Into::into).collect()
}

#[test]
fn each_disk_that_is_there_has_its_free_bytes() {
    let faro = Launcher::default().disks(2).start();
    fs::remove_dir_all(&faro.launcher.roots[1]).unwrap();
    let stat = nix::sys::statvfs::statvfs(&faro.launcher.roots[0]).unwrap();
    let size = stat.blocks() * stat.fragment_size();
    assert_eq!(series(&faro, "faro_disk_free_bytes").len(), 1);
    assert_eq!(faro.metric("faro_disk_size_bytes"), size as f64);
    assert!((1.0..size as f64).contains(&faro.metric("faro_disk_free_bytes")));
    let disks = &page(&faro, "/status")["disks"];
    assert!(disks[0]["size_bytes"] == size && disks[1]["free_bytes"].is_null(), "{disks}");
}

#[test]
fn scrapes_alone_get_the_files_counted_and_the_largest_applications_have_labels() {
    let faro = Launcher::default().args(["--expiry-interval", "20ms"]).start();
    for number in 0..30 {
        application(&faro, &format!("app-{number}"));
    }
    application(&faro, HOSTILE).write("temp_local_1", &[0; 5000]);
    application(&faro, "large").write("temp_local_1", &[0; 9000]);
    let all = (32 * HELD_BYTES + 14_000) as f64;
    wait_until("the count", || faro.metric("faro_app_held_bytes") == all);
    let held = series(&faro, "faro_app_held_bytes");
    let large = format!(r#"faro_app_held_bytes{{app="large"}} {}"#, HELD_BYTES + 9000);
    assert!(held.len() == 21 && held.contains(&large), "{held:?}");
    assert_only_text(&held.join("\n"));

    run(&faro, &["apps", "remove", "large"]).expect(0, "Removed");
    assert!(!series(&faro, "faro_app_held_bytes").concat().contains("large"));
}

#[test]
fn shuffles_are_added_up_over_executors_disks_and_nodes() {
    let faros = [Launcher::default().disks(2).start(), Faro::start()];
    for faro in &faros {
        application(faro, HOSTILE).write("temp_local_1", &[0; 500]);
        let executors = ["1", "2"].map(|id| faro.executor("session", id));
        for map in 0..6 {
            executors[map as usize % 2].write_map(7, map, &[BLOCK]);
        }
        executors[0].write_map(8, 0, &[BLOCK, BLOCK]);
    }
    let rows = |report: serde_json::Value| {
        let shuffles = report["shuffles"].as_array().unwrap().iter();
        let rows =
            shuffles.map(|each| json!([each["app"], each["shuffle_id"], each["held_bytes"]]));
        json!([rows.collect::<Vec<_>>(), report["other_bytes"]])
    };
    let of_nodes = |n: u64| {
        let (seven, eight) = (6 * HELD_BYTES * n, 2024 * n);
        json!([
            [["session", 7, seven], ["session", 8, eight], [HOSTILE, 0, HELD_BYTES * n]],
            500 * n
        ])
    };
    assert_eq!(rows(run(&faros[0], &["apps", "shuffles", "--json"]).json()), of_nodes(1));
    let nodes = faros.each_ref().map(|faro| faro.admin.to_string());
    assert_eq!(rows(over(&nodes, &["apps", "shuffles", "--json"]).json()), of_nodes(2));

    assert_only_text(&run(&faros[0], &["apps", "shuffles"]).expect(0, "3 shuffles").out);
    assert_only_text(&over(&nodes, &["apps", "shuffles"]).expect(0, "spills").out);
    over(&nodes, &["apps", "shuffles", "session"]).expect(0, "2 shuffles, holding 15.9 KiB");
}
