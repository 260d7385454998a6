//! Blocks through every mode, to a raw connection and to faro's own commands.

use faro::internals::wire::Frame;

use super::{APP, Certificate, SECRET, Session, Settings};
use crate::support::{error_line, faro_command};

fn encrypted(certificate: &Certificate) -> impl Iterator<Item = Settings> {
    let tls = [
        Settings::default().with_tls(certificate),
        Settings::sasl().with_tls(certificate).with("spark.ssl.rpc.protocol", "TLSv1.2"),
        Settings::aes("GCM", 2).with_tls(certificate),
    ];
    Settings::every_aes().into_iter().chain(tls)
}

#[test]
fn every_mode_serves_blocks_of_every_size() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate).chain([Settings::sasl()]) {
        let mut faro = settings.launcher().start();
        let lens = [1, 0, 4096, 65_536, 3 << 20, 17];
        let mut session = Session::with_blocks(&faro, &settings, APP, &lens);
        session.assert_fetches();

        let request = session.request();
        let (stream, _) = session.connection.open(&request).unwrap();
        for (chunk, block) in session.blocks.iter().enumerate() {
            session
                .connection
                .send(&Frame::StreamRequest { stream_id: format!("{stream}_{chunk}") });
            assert!(session.connection.receive().1 == *block, "{settings:?}");
        }
        faro.stop();
        assert!(!faro.log().contains(SECRET));
    }
}

#[test]
fn sasl_keeps_the_zero_copy_path() {
    let faro = Settings::sasl().launcher().start();
    Session::with_blocks(&faro, &Settings::sasl(), APP, &[100_000]).assert_fetches();
    faro.wait_for_metric("faro_served_bytes_total", 100_000.0);
    assert_eq!(faro.metric(r#"faro_served_bytes_total{path="gather"}"#), 0.0);
}

#[test]
fn faro_fetch_speaks_every_mode() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate).chain([Settings::sasl()]) {
        let faro = settings.launcher().start();
        let session = Session::start(&faro, &settings, APP);
        let fetch = |settings: &Settings| {
            let mut command = faro_command();
            command.args([
                "fetch",
                "shuffle_0_0_1",
                "--app",
                APP,
                "--executor",
                "1",
                "--retries=0",
            ]);
            command.arg(format!("--server={}", faro.shuffle));
            command.args(settings.0.iter().map(|(key, value)| format!("--conf={key}={value}")));
            command
        };
        assert!(fetch(&settings).output().unwrap().stdout == session.blocks[1], "{settings:?}");
        error_line(&mut fetch(&Settings::default()));
    }
}

#[test]
fn faro_bench_speaks_every_mechanism() {
    let certificate = Certificate::self_signed();
    let tls = Settings::sasl().with_tls(&certificate);
    for settings in [Settings::sasl(), Settings::aes("CTR", 1), Settings::aes("GCM", 2), tls] {
        let faro = settings.launcher().start();
        let mut bench = faro_command();
        bench.args("bench --duration=200ms --warmup=10ms --maps=2 --data-size=1m".split(' '));
        bench.args(["--blocks-per-fetch=2", "--local-dir"]).arg(&faro.launcher.roots[0]);
        bench.arg(format!("--server={}", faro.shuffle));
        bench.args(settings.0.iter().map(|(key, value)| format!("--conf={key}={value}")));
        let output = bench.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(faro.metric("faro_served_blocks_total") > 0.0);
    }
}
