//! What is too slow to make for each seed. A run leaves no trace in it, so any seed replays alone.

use std::cell::Cell;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use faro::internals::auth::{ClientAuth, ServerAuth};
use faro::internals::conf::SparkConf;
use faro::internals::metrics::Metrics;
use faro::internals::shuffle::{Executor, Settling, Shuffle, ShuffleOptions};
use faro::internals::wire::RegisterExecutor;
use tempfile::TempDir;

pub const APP: &str = "app";
pub const RIVAL: &str = "rival";
const DAY: Duration = Duration::from_secs(24 * 3600);

thread_local! {
    /// Commits that are under way or too recent to trust.
    pub static FRESH_COMMITS: Cell<u32> = const { Cell::new(0) };
    /// The run's time.
    pub static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static EPOCH: Instant = Instant::now();
}

/// Change times cannot be set, so it is the clock that decides whether files look fresh.
fn clock() -> SystemTime {
    SystemTime::now() + if FRESH_COMMITS.get() > 0 { Duration::ZERO } else { 2 * DAY }
}

/// Files must lie for a day here, which a second of the run stands for.
fn steady_clock() -> Instant {
    EPOCH.with(|epoch| *epoch) + NOW.get() * DAY.as_secs() as u32
}

pub struct Rig {
    /// With an index cache and without. The last executor is the rival's.
    pub shuffles: [(Arc<Shuffle>, [Arc<Executor>; 3]); 2],
    /// Plain, AES-CTR and AES-GCM.
    pub auths: [(Arc<ServerAuth>, ClientAuth); 3],
    pub metrics: Arc<Metrics>,
    _dir: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let roots = ["a", "b", "c"].map(|name| dir.path().join(name));
        roots.iter().for_each(|root| fs::create_dir_all(root.join("00")).unwrap());
        let shuffles = [16 << 20, 0].map(|index_cache_bytes| {
            let options = ShuffleOptions { roots: roots.to_vec(), index_cache_bytes };
            let settling = Settling { together: DAY, apart: DAY, clock, steady_clock };
            let shuffle = Shuffle::with_settling(options, settling);
            let executors = [
                (APP, "three disks", &roots[..]),
                (APP, "one disk", &roots[..1]),
                (RIVAL, "1", &roots[..]),
            ];
            let executors = executors.map(|(app, exec_id, roots)| {
                let registration = RegisterExecutor {
                    app_id: app.into(),
                    exec_id: exec_id.into(),
                    local_dirs: roots.iter().map(|root| root.to_str().unwrap().into()).collect(),
                    sub_dirs_per_local_dir: 1,
                    shuffle_manager: "sort".into(),
                };
                shuffle.registry.register(registration).unwrap()
            });
            (shuffle, executors)
        });
        let auths = [None, Some("AES/CTR/NoPadding"), Some("AES/GCM/NoPadding")].map(|cipher| {
            let settings = cipher.map(|cipher| {
                [
                    ("spark.authenticate", "true"),
                    ("spark.authenticate.secret", "secret"),
                    ("spark.network.crypto.enabled", "true"),
                    ("spark.network.crypto.cipher", cipher),
                ]
            });
            let conf: SparkConf = settings.into_iter().flatten().collect();
            (ServerAuth::from_conf(&conf).unwrap().into(), ClientAuth::from_conf(&conf).unwrap())
        });
        Self { shuffles, auths, metrics: Metrics::new(), _dir: dir }
    }
}
