//! `faro bench`: that it measures what it says, catches wrong data, and leaves nothing behind.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use faro::internals::bench::hdr_log;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Faro, Launcher, Process, Signal, error_line, refusing_address, wait_until};

const SMALL: &str = "--data-size 2m --maps 8 --warmup 0";

/// A temp directory for the bench alone, on the disk of the build: `/tmp` may be a tmpfs.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn bench(&self, flags: &str) -> Command {
        self.bench_by(Launcher::default(), flags)
    }

    fn bench_by(&self, launcher: Launcher, flags: &str) -> Command {
        let mut command = launcher.env("TMPDIR", self.0.path()).command();
        command.arg("bench").args(flags.split_whitespace()).current_dir(&self.0);
        command
    }

    fn against(&self, faro: &Faro, flags: &str) -> Command {
        self.bench(&format!("{SMALL} --server {} {flags}", faro.shuffle))
    }

    #[track_caller]
    fn assert_empty(&self) {
        assert_eq!(entries(self.0.path()), [] as [PathBuf; 0]);
    }
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The bench's own server has its directories on its command line.
fn processes_naming(dir: &Path) -> usize {
    let commands = entries(Path::new("/proc")).into_iter();
    let commands = commands.filter_map(|process| fs::read_to_string(process.join("cmdline")).ok());
    commands.filter(|command| command.contains(dir.to_str().unwrap())).count()
}

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn report(command: &mut Command) -> Value {
    serde_json::from_str(&stdout(command.arg("--json"))).unwrap()
}

fn number(report: &Value, pointer: &str) -> f64 {
    report.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{pointer}: {report}"))
}

#[test]
fn it_runs_its_own_server_and_cleans_up() {
    let scratch = Scratch::new();
    let text = stdout(&mut scratch.bench("--duration 200ms --warmup 100ms --data-size 8m"));
    for expected in ["blocks/s", "Server CPU", "a GiB", "resident", "p99.99", "█"] {
        assert!(text.contains(expected), "{text}");
    }
    scratch.assert_empty();
}

#[test]
fn its_counts_are_the_servers_in_every_workload() {
    let (scratch, faro) = (Scratch::new(), Launcher::default().disks(2).start());
    let dirs = faro.launcher.roots.iter().map(|root| format!("--local-dir={}", root.display()));
    let common = format!("--duration 200ms --server-pid {}", faro.pid());
    let mut served = 0.0;
    for workload in [
        "--block-size 100 --connections 9 --open-streams 5 --client-threads 2",
        "--sizes skewed --block-size 64KiB --stream --blocks-per-fetch 3",
        "--batch 3 --block-size 4k",
        "--wave 4 --blocks-per-fetch 2 --connections 20 --reader-rate 1m",
        "--conf spark.shuffle.useOldFetchProtocol=true --rate 50",
    ] {
        let report =
            report(scratch.against(&faro, &format!("{common} {workload}")).args(dirs.clone()));
        served += number(&report, "/bytes");
        faro.wait_for_metric("faro_served_bytes_total", served);
        assert!(number(&report, "/server/cpu_us_per_block") > 0.0);
        assert!(number(&report, "/server/resident_bytes") > 1e6);
        assert!(number(&report, "/latency_us/p50") <= number(&report, "/latency_us/p99_99"));
    }
    assert!(faro.launcher.roots.iter().all(|root| entries(root).is_empty()));
}

#[test]
fn a_cold_run_reads_from_the_disk_in_every_pass() {
    let flags = format!("{SMALL} --duration 500ms --cache cold --blocks-per-fetch 16");
    let report = report(&mut Scratch::new().bench(&flags));
    assert!(
        number(&report, "/server/disk_read_bytes") > number(&report, "/bytes") / 2.0,
        "{report}"
    );
}

#[test]
fn a_cold_run_accounts_for_each_local_dir() {
    let scratch = Scratch::new();
    for dir in ["a", "b"] {
        fs::create_dir(scratch.0.path().join(dir)).unwrap();
    }
    let flags = "--data-size 2m --maps 32 --warmup 50ms --duration 100ms --cache cold --wave 2 \
                 --batch 2 --blocks-per-fetch 8 --local-dir a --local-dir b --disks 6";
    let report = report(&mut scratch.bench(flags));
    assert_eq!(report["data_set"]["disks"], 6);
    let dirs = report["local_dirs"].as_array().unwrap();
    assert_eq!(dirs.iter().map(|dir| &dir["path"]).collect::<Vec<_>>(), ["a", "b"]);
    let [a, b] = [0, 1].map(|dir| number(&dirs[dir], "/blocks"));
    assert!(a > 0.0 && b > 0.0 && a + b == number(&report, "/blocks"), "{report}");
    assert_eq!(stdout(&mut scratch.bench(flags)).matches("\nLimited by  ").count(), 2);
}

#[test]
fn readers_keep_to_their_rate() {
    let flags = format!("{SMALL} --duration 1s --connections 3 --blocks-per-fetch 4");
    let report = report(&mut Scratch::new().bench(&format!("{flags} --reader-rate 100k")));
    // A busy machine can only lower it.
    assert!(number(&report, "/bytes_per_second") < 1.1 * 3.0 * 102_400.0, "{report}");
}

#[test]
fn a_stall_counts_against_every_fetch_that_was_due() {
    let (scratch, faro) = (Scratch::new(), Faro::start());
    let flags = "--rate 300 --duration 1s --connections 1 --open-streams 1 --blocks-per-fetch 1";
    let mut bench = scratch.against(&faro, flags);
    bench.arg("--local-dir").arg(&faro.launcher.roots[0]);
    let bench = std::thread::spawn(move || report(&mut bench));
    wait_until("the first fetch", || faro.metric("faro_served_bytes_total") > 0.0);
    faro.signal(Signal::SIGSTOP);
    sleep(Duration::from_millis(1500));
    faro.signal(Signal::SIGCONT);

    // A closed loop would have seen a single slow fetch. Load can only add to these latencies.
    let report = bench.join().unwrap();
    assert_eq!(number(&report, "/fetches") + number(&report, "/unsent_fetches"), 300.0);
    assert!(number(&report, "/latency_us/p90") > 0.5e6, "{report}");
}

#[test]
fn one_wrong_byte_fails_the_run() {
    let (scratch, faro) = (Scratch::new(), Faro::start());
    let mut first = scratch.against(&faro, "--duration 10ms --keep --local-dir");
    let first = report(first.arg(&faro.launcher.roots[0]));
    let kept = first["data_set"]["kept"][0].as_str().unwrap();
    let mut again = scratch.against(&faro, &format!("--duration 10ms --data-set {kept}"));
    report(&mut again);

    let mut files = entries(Path::new(kept)).into_iter().flat_map(|sub_dir| entries(&sub_dir));
    let path = files.find(|path| path.ends_with("shuffle_0_5_0.data")).unwrap();
    let (data, at) = (File::options().write(true).open(&path).unwrap(), 2 * 16_384 + 77);
    data.write_all_at(&[!fs::read(&path).unwrap()[at]], at as u64).unwrap();
    assert_eq!(error_line(&mut again), "faro: wrong data: shuffle_0_5_2 differs at byte 77\n");
}

#[test]
fn logs_hold_every_fetch_and_overlay_in_a_plot() {
    let scratch = Scratch::new();
    let path = |name| scratch.0.path().join(name);
    for (log, duration) in [("long.hlog", "1500ms"), ("a<b.hlog", "10ms")] {
        let flags =
            format!("{SMALL} --rate 20 --duration {duration} --hdr-log {log} --svg one.svg");
        let report = report(&mut scratch.bench(&flags));
        let timed = number(&report, "/fetches") + number(&report, "/unsent_fetches");
        let logged = hdr_log::read(&path(log)).unwrap();
        assert_eq!(logged.len() as f64, timed);
        assert_eq!(logged.max() as f64 / 1e3, number(&report, "/latency_us/max"));
    }
    stdout(&mut scratch.bench("plot long.hlog a<b.hlog -o both.svg"));
    let [one, both] = ["one.svg", "both.svg"].map(|name| fs::read_to_string(path(name)).unwrap());
    assert_eq!([&one, &both].map(|svg| svg.matches("<polyline").count()), [1, 2]);
    assert!(
        both.contains(">long<") && both.contains(">a&lt;b<") && !both.contains("NaN"),
        "{both}"
    );
    assert!(
        error_line(&mut scratch.bench("plot one.svg -o x.svg")).contains("not an HdrHistogram log")
    );
}

#[test]
fn it_secures_its_connections_by_sparks_settings() {
    let auth = "--conf spark.authenticate=true --conf spark.authenticate.secret=s3cret";
    let gcm = "--conf spark.network.crypto.enabled=true \
               --conf spark.network.crypto.cipher=AES/GCM/NoPadding";
    let scratch = Scratch::new();
    let flags = format!("{SMALL} --duration 50ms {auth} {gcm}");
    assert!(number(&report(&mut scratch.bench(&flags)), "/blocks") > 0.0);

    let faro = Launcher::default().args(auth.split(' ')).start();
    let error = error_line(&mut scratch.against(&faro, &auth.replace("s3cret", "guess")));
    assert!(error.contains("refused to authenticate") && !error.contains("guess"), "{error}");
    scratch.assert_empty();
}

#[test]
fn mistakes_are_one_line_and_leave_nothing() {
    let (scratch, faro) = (Scratch::new(), Faro::start());
    let (_reserved, nobody) = refusing_address();
    for (flags, cause) in [
        ("--block-size 0", "--block-size"),
        ("--connections many", "--connections"),
        ("--duration 0", "--duration"),
        ("--wave 0", "--wave"),
        ("--reader-rate 0", "--reader-rate"),
        ("--disks 257", "--disks"),
        ("--disks 1 --local-dir . --local-dir ..", "--disks"),
        ("--no-such-flag", "--no-such-flag"),
        ("--server-pid 1", "--server"),
        ("--block-size 1 --data-size 1g", "blocks"),
        ("--block-size 2g", "--stream"),
        ("--svg /no/such/dir/x.svg", "/no/such/dir"),
        ("--local-dir /no/such/dir", "/no/such/dir"),
        ("--threads 0", "--threads"),
        ("--server-cpus 1023", "CPUs"),
        ("--client-cpus 1023", "CPUs"),
        ("--block-size 1g --data-size 900t", "no space"),
        ("--server nowhere", "HOST:PORT"),
        (&format!("--server {nobody}"), "cannot connect"),
        (&format!("--server {} --server-pid 2147483647", faro.shuffle), "not running"),
        (&format!("--server {} --local-dir .", faro.shuffle), "--local-dir"),
    ] {
        let error = error_line(&mut scratch.bench(flags));
        assert!(error.contains(cause), "{flags}: {error}");
        scratch.assert_empty();
    }
}

#[test]
fn a_write_that_fails_midway_leaves_nothing() {
    let scratch = Scratch::new();
    let ignoring_the_signal = ["sh", "-c", r#"trap "" XFSZ; exec "$@""#, "sh"];
    let limited = Launcher::default().through(ignoring_the_signal).rlimit("fsize", 1 << 20);
    let error = error_line(&mut scratch.bench_by(limited, "--maps 2 --data-size 8m --keep"));
    assert!(error.contains("cannot write the data set"), "{error}");
    scratch.assert_empty();
}

#[test]
fn a_signal_stops_the_server_and_leaves_nothing() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let scratch = Scratch::new();
        let mut bench =
            Process::spawn(&mut scratch.bench(&format!("{SMALL} --duration 1h --rate 5")));
        let has_files = |dir: &PathBuf| entries(dir).iter().any(|entry| entry.is_dir());
        wait_until("the data set", || entries(scratch.0.path()).iter().any(has_files));
        assert_eq!(processes_naming(scratch.0.path()), 1);
        bench.signal(signal);
        assert_eq!(bench.wait().code(), Some(128 + signal as i32));
        assert_eq!(processes_naming(scratch.0.path()), 0);
        scratch.assert_empty();
    }
}

#[test]
fn pushes_are_merged_read_back_and_removed() {
    let scratch = Scratch::new();
    let report = report(&mut scratch.bench(&format!("{SMALL} --push --duration 300ms")));
    assert!(number(&report, "/blocks") >= 128.0);
    assert_eq!(report["merged_blocks"], report["blocks"]);
    assert!(number(&report, "/server/cpu_us_per_block") > 0.0);
    scratch.assert_empty();
}
