//! The running components, and the one place where a stored change takes effect in memory.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::ServiceError;
use super::settings::{Options, Settings};
use crate::auth::{Secret, ServerAuth};
use crate::copies::{Evacuation, Peering};
use crate::engine::{Engine, EngineOptions, Parts};
use crate::limits::service::{ROOT_RETRY_INTERVAL, STOP_STAGE_DEADLINE, STORE_CLOSE_DEADLINE};
use crate::metrics::Metrics;
use crate::retention::Upkeep;
use crate::shuffle::{DiskId, RegisterError, Shuffle, ShuffleOptions};
use crate::state::{Change, ExecutorRecord, FenceRecord, SecretRecord, Store, StoreClosed};
use crate::yarn::Yarn;

pub struct Node {
    pub shuffle: Arc<Shuffle>,
    pub store: Store,
    pub auth: Arc<ServerAuth>,
    pub admin_token: Option<Secret>,
    pub metrics: Arc<Metrics>,
    pub engine: Engine,
    pub upkeep: Upkeep,
    pub evacuation: Evacuation,
    pub yarn: Option<Yarn>,
    /// The stored executors that lay under none of the roots at the start.
    unplaced: Mutex<Vec<Change>>,
}

impl Node {
    /// Loads the state, and starts an engine that has no connections yet. The store is paused.
    /// The state is `inherited` from a predecessor, or else read from the file. This blocks.
    pub fn start(
        settings: &Settings,
        state_dir: &Path,
        inherited: Option<Vec<Change>>,
    ) -> Result<Self, ServiceError> {
        let started = Instant::now();
        let Options { conf, yarn, .. } = &settings.options;
        let (peering, admin_token) = (Peering::load(settings)?, settings.admin_token()?);
        let peer_secret = peering.as_ref().map(|peering| peering.secret.clone());
        let auth = Arc::new(settings.auth()?.with_peer_secret(peer_secret));
        let shuffle = Shuffle::new(ShuffleOptions {
            roots: settings.roots.clone(),
            index_cache_bytes: settings.index_cache_bytes,
        });
        shuffle.merger.configure(conf)?;
        if settings.options.leases.is_some() {
            shuffle.app_leases.turn_on();
        }
        let yarn = yarn.then(|| Yarn::new(conf, shuffle.clone())).transpose()?;
        let memory = Memory { shuffle: &shuffle, auth: &auth, yarn: yarn.as_ref(), engine: None };
        let (mut refused, mut cause) = (0, None);
        let mut unplaced = Vec::new();
        let load = |record| {
            if let Err(error) = memory.apply(&record) {
                unplaced.extend(matches!(error, RegisterError::OutsideRoots(_)).then_some(record));
                (refused, cause) = (refused + 1, Some(error));
            }
        };
        let store = match inherited {
            Some(records) => Store::inherit(state_dir, records, load)?,
            None => Store::load(state_dir, load)?,
        };
        if let Some(cause) = cause {
            warn!(refused, %cause, "not serving some stored executors; their records are kept");
        }
        info!(
            executors = shuffle.registry.executor_count(),
            took = ?started.elapsed(),
            ?state_dir,
            roots = ?settings.roots,
            "loaded the state"
        );

        raise_descriptor_limit();
        let metrics = Metrics::new();
        let sampled = store.clone();
        metrics.on_scrape(move |m| _ = m.store_degraded.set(sampled.degraded().is_some().into()));
        let options = EngineOptions {
            threads: settings.threads,
            io: settings.options.io,
            transfer: settings.options.transfer,
            read_ahead: !settings.options.no_read_ahead,
            idle_timeout: settings.idle_timeout,
        };
        let parts = Parts {
            shuffle: shuffle.clone(),
            store: store.clone(),
            auth: auth.clone(),
            metrics: metrics.clone(),
        };
        let engine = Engine::start(options, parts).inspect_err(|_| store.close())?;
        settings.log_ignored_keys();
        Ok(Self {
            shuffle,
            store,
            auth,
            admin_token,
            metrics,
            engine,
            upkeep: Upkeep::default(),
            evacuation: Evacuation::new(peering),
            yarn,
            unplaced: Mutex::new(unplaced),
        })
    }

    /// Makes changes in memory and in the store, and waits for the store as a registration does.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<(), StoreClosed> {
        let ticket = self.store.submit(changes.clone()).await?;
        changes.iter().for_each(|change| self.apply(change));
        self.store.settle(ticket).await;
        Ok(())
    }

    /// Makes this process the writer, starting with the changes that the file may lack.
    pub fn become_writer(&self, journal: Vec<Change>) {
        journal.iter().for_each(|change| self.apply(change));
        self.store.resume_after(journal);
    }

    fn memory(&self) -> Memory<'_> {
        Memory {
            shuffle: &self.shuffle,
            auth: &self.auth,
            yarn: self.yarn.as_ref(),
            engine: Some(&self.engine),
        }
    }

    fn apply(&self, change: &Change) {
        if let Err(cause) = self.memory().apply(change) {
            warn!(%cause, "not serving an executor");
        }
    }

    pub async fn watch_missing_roots(&self) {
        tokio::join!(self.warn_of_missing_roots(), self.place_executors_as_roots_appear());
    }

    /// Executors spell a root with its links resolved, and a link may appear after faro's start.
    async fn place_executors_as_roots_appear(&self) {
        let mut resolved = 0;
        while !self.unplaced.lock().is_empty() {
            let now = self.shuffle.disks.iter().filter(|disk| disk.is_resolved()).count();
            if std::mem::replace(&mut resolved, now) != now {
                let waits = |record: &Change| {
                    self.store.holds(record) && self.memory().apply(record).is_err()
                };
                self.unplaced.lock().retain(waits);
            }
            sleep(ROOT_RETRY_INTERVAL).await;
        }
    }

    /// Not an error, since Spark makes its directories when it needs them. It is often a typo, or
    /// quotes or a comment that the properties syntax keeps as part of the value.
    async fn warn_of_missing_roots(&self) {
        let checks = self.shuffle.disks.iter().map(|disk| {
            let root = disk.path().to_owned();
            self.engine.on_disk(disk.id(), move || {
                if let Err(error) = root.metadata() {
                    warn!(?root, %error, "a local directory is not there");
                }
            })
        });
        futures_util::future::join_all(checks).await;
    }

    pub fn reload_tls(&self) {
        let (auth, peer_auth) = (self.auth.clone(), self.evacuation.peer_auth());
        tokio::task::spawn_blocking(move || {
            if let Some(Err(error)) = peer_auth.map(|auth| auth.reload_tls()) {
                warn!(%error, "keeping the old certificates that peers are trusted by");
            }
            match auth.reload_tls() {
                Ok(true) => info!("reloaded the TLS certificate"),
                Ok(false) => info!("nothing to reload: TLS is off"),
                Err(error) => warn!(%error, "keeping the old TLS certificate"),
            }
        });
    }

    /// Stops the components in the reverse of their start order. None can hold up the next.
    pub async fn stop(&self) {
        if timeout(STOP_STAGE_DEADLINE, self.engine.close()).await.is_err() {
            warn!("some connections did not close in time");
        }
        self.store.close();
        let engine = self.engine.clone();
        let _ = tokio::task::spawn_blocking(move || engine.stop(STOP_STAGE_DEADLINE)).await;
        if timeout(STORE_CLOSE_DEADLINE, self.store.idle()).await.is_err() {
            warn!("the state store did not close in time");
        }
    }
}

/// What a change can affect. The engine does not exist yet while the store loads.
struct Memory<'a> {
    shuffle: &'a Shuffle,
    auth: &'a ServerAuth,
    yarn: Option<&'a Yarn>,
    engine: Option<&'a Engine>,
}

impl Memory<'_> {
    /// A kind of record that this release does not know has no effect.
    fn apply(&self, change: &Change) -> Result<(), RegisterError> {
        self.shuffle.apply_to_merger(change);
        self.shuffle.adoptions.apply(change);
        let registry = &self.shuffle.registry;
        self.yarn.inspect(|yarn| yarn.apply(change));
        if let Some(record) = change.puts::<ExecutorRecord>() {
            let (absent_since, is_released) = (record.absent_since, record.is_released);
            let executor = registry.register(record.into())?;
            is_released.then(|| executor.release());
            absent_since.map(|since| registry.mark_absent(&executor, since));
        } else if let Some(id) = change.removes::<ExecutorRecord>() {
            let executor = id.app.as_ref().and_then(|app| registry.get(app, &id.key));
            executor.map(|executor| registry.remove(&executor));
            id.app.as_ref().inspect(|app| registry.absent.remove(app, &id.key));
        } else if let Some(SecretRecord { app, secret }) = change.puts() {
            match Secret::new(&secret) {
                Ok(secret) => self.auth.set_app_secret(&app, secret),
                Err(error) => warn!(app, %error, "not using a stored secret"),
            }
        } else if let Some(id) = change.removes::<SecretRecord>() {
            id.app.as_ref().map(|app| self.auth.remove_app_secret(app));
        } else if let Some(FenceRecord { dir }) = change.puts() {
            self.shuffle.disks.find(&dir).inspect(|disk| self.fence(*disk, true));
        } else if let Some(id) = change.removes::<FenceRecord>() {
            self.shuffle.disks.find(id.key.as_ref()).inspect(|disk| self.fence(*disk, false));
        } else if let Change::RemoveApp { app } = change {
            registry.remove_app(app);
            self.auth.remove_app_secret(app);
        }
        // Last, so that an application is confined for as long as its secret opens anything.
        self.shuffle.app_leases.apply(change);
        Ok(())
    }

    fn fence(&self, disk: DiskId, fenced: bool) {
        match self.engine {
            Some(engine) => engine.fence(disk, fenced),
            None => self.shuffle.disks[disk].set_fenced(fenced),
        }
        let dir = self.shuffle.disks[disk].path();
        if fenced {
            warn!(?dir, "the disk is fenced: reads that it leaves unanswered fail");
        } else {
            info!(?dir, "the disk is no longer fenced");
        }
    }
}

/// The usual soft limit of 1,024 exists for `select`, which faro does not use.
fn raise_descriptor_limit() {
    let limits = getrlimit(Resource::RLIMIT_NOFILE);
    if let Err(error) = limits.and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
    {
        warn!(%error, "cannot raise the limit on open files");
    }
}
