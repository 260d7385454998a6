//! Applications' ids come from clients: whatever they are, and however many.

use faro::internals::limits::operations::APP_LABELS_MAX;
use faro::internals::wire::Message;
use serde_json::Value;

use super::{application, fetch, has_dirs, run};
use crate::support::{Launcher, RawConnection};

/// Quotes, a forged sample and log line, terminal codes in both widths, and reversed text.
pub const HOSTILE: &str = "a\"} 1\nforged 1\r\x1b[2J\x1b]0;title\x07\u{9b}31m\u{202e}\\";

#[track_caller]
pub fn assert_only_text(text: &str) {
    let acts = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
    assert!(text.contains("forged") && !text.contains(acts), "{text:?}");
    assert!(!text.lines().any(|line| line.starts_with("forged")), "{text}");
}

#[test]
fn a_hostile_id_stays_text() {
    for format in ["plain", "json"] {
        let mut faro = Launcher::default().args(["--log-format", format]).start();
        let executor = application(&faro, HOSTILE);
        fetch(&faro, &executor);
        faro.connect()
            .fetch(&faro.launcher.executor(HOSTILE, HOSTILE).blocks(0, 0, [0]))
            .unwrap_err();

        let metrics = faro.get("/metrics").1;
        assert_only_text(&metrics);
        assert!(metrics.contains(r#"{app="a\"} 1\\nforged 1\\r\\u{1b}[2J"#), "{metrics}");
        for args in [
            &["apps"][..],
            &["apps", "--json"],
            &["top", "--interval", "100ms"],
            &["decommission", "--timeout", "0"],
            &["apps", "remove", HOSTILE],
            &["apps", "remove", HOSTILE, "--dry-run"],
        ] {
            let said = run(&faro, args);
            assert_only_text(&(said.out + &said.error));
        }
        assert_eq!(run(&faro, &["apps", "--json"]).json()["apps"][0]["id"], HOSTILE);

        // As the table shows it, which is how an operator would give it.
        let table = run(&faro, &["apps"]).out;
        let shown = table.lines().nth(1).unwrap().split("  ").next().unwrap();
        run(&faro, &["apps", "remove", shown, "--force"]).expect(0, "Removed");
        assert!(!has_dirs(&executor));
        faro.stop();
        assert_only_text(&faro.log());
        let is_json = |line| serde_json::from_str::<Value>(line).is_ok();
        assert_eq!(faro.log().lines().all(is_json), format == "json");
    }
}

/// One step on every connection, so that they all share faro's writes and wake-ups.
fn in_turn<I, T>(
    connections: &mut [RawConnection],
    inputs: impl IntoIterator<Item = I>,
    mut step: impl FnMut(&mut RawConnection, I) -> T,
) -> Vec<T> {
    connections.iter_mut().zip(inputs).map(|(connection, input)| step(connection, input)).collect()
}

#[test]
fn a_thousand_applications_do_not_grow_the_labels() {
    const WAVES: usize = 4;
    const WAVE_APPS: usize = 250;
    const CONNECTIONS: usize = 250;
    let faro = Launcher::default().args(["--expiry-interval", "1h"]).start();
    let mut executor = application(&faro, "busy");
    let busy = executor.blocks(0, 0, [0; 200]);
    let mut connections: Vec<_> = (0..CONNECTIONS).map(|_| faro.connect()).collect();
    let (mut blocks, mut series) = (0, Vec::new());
    for wave in 0..WAVES {
        for round in 0..WAVE_APPS / CONNECTIONS {
            let mut requests = Vec::new();
            let ids = in_turn(&mut connections, 0.., |connection, at| {
                executor.registration.app_id = format!("app-{wave}-{round}-{at}");
                requests.push(executor.blocks(0, 0, [0]));
                connection.send_rpc(&Message::RegisterExecutor(executor.registration.clone()))
            });
            in_turn(&mut connections, ids, |c, id| c.receive_rpc(id).unwrap());
            let ids = in_turn(&mut connections, requests, |c, request| c.send_rpc(&request));
            let streams = in_turn(&mut connections, ids, |c, id| c.receive_stream(id).unwrap().0);
            in_turn(&mut connections, &streams, |c, stream| c.request_chunk(*stream, 0));
            blocks +=
                in_turn(&mut connections, streams, |c, s| c.receive_chunk(s, 0).unwrap()).len();
        }
        blocks += connections[0].fetch(&busy).unwrap().len();
        faro.wait_for_metric("faro_served_blocks_total", blocks as f64);
        let page = faro.get("/metrics").1;
        assert_eq!(page.matches("faro_app_served_bytes_total{").count(), APP_LABELS_MAX + 1);
        series.push(page.lines().count());
    }
    assert!(series.iter().all(|count| *count == series[0]), "{series:?}");
    assert_eq!(faro.metric("faro_applications"), (WAVES * WAVE_APPS + 1) as f64);
    faro.wait_for_metric("faro_app_served_blocks_total{app=\"busy\"}", 200.0 * WAVES as f64);
    assert_eq!(run(&faro, &["apps", "--json"]).json()["apps_with_data"], WAVES * WAVE_APPS + 1);
}
