//! `faro serve --leases`, with the tests in the part of `faro-spark.jar`.

mod claims;
mod clean_up;

use std::fs;
use std::path::{Path, PathBuf};

use faro::internals::auth::{ClientAuth, HandshakeError};
use faro::internals::wire::{Message, PluginMessage, Proof};
use serde_json::Value;

use crate::support::{ExecutorDirs, Faro, Launcher, Outputs, RawConnection};

const HOUR: u32 = 3600;

fn launcher() -> Launcher {
    Launcher::default().disks(2).args(["--leases"]).conf("spark.authenticate", "true")
}

fn status(faro: &Faro) -> Value {
    serde_json::from_str(&faro.get("/status").1).unwrap()
}

#[derive(Clone, Copy)]
struct App {
    id: &'static str,
    secret: &'static str,
    lease_seconds: u32,
}

const RED: App = App { id: "spark-red", secret: "the secret of red", lease_seconds: HOUR };
const BLUE: App = App { id: "spark-blue", secret: "the secret of blue", lease_seconds: HOUR };

impl App {
    /// Its directory on each disk, as the chart's pod template lays them out.
    fn homes(self, launcher: &Launcher) -> Vec<PathBuf> {
        launcher.roots.iter().map(|root| root.join(format!("team/faro-app-{}", self.id))).collect()
    }

    fn executor(self, faro: &Faro, exec_id: &str) -> ExecutorDirs {
        ExecutorDirs::create(self.id, exec_id, &self.homes(&faro.launcher))
    }

    fn proof(self, executor: &ExecutorDirs) -> Proof {
        Proof {
            app_id: self.id.into(),
            secret: self.secret.into(),
            lease_seconds: self.lease_seconds,
            dirs: executor.registration.local_dirs.clone(),
        }
    }

    fn claim(self, faro: &Faro, executor: &ExecutorDirs) -> Result<(), String> {
        let proof = self.proof(executor);
        let files = || proof.dirs.iter().map(|dir| Path::new(dir).join(Proof::FILE_NAME));
        files().for_each(|file| fs::write(file, proof.encode()).unwrap());
        let outcome = claim(faro, &proof.dirs[0]);
        files().for_each(|file| fs::remove_file(file).unwrap());
        outcome
    }

    fn connect(self, faro: &Faro) -> Result<RawConnection, HandshakeError> {
        let conf = [("spark.authenticate", "true"), ("spark.authenticate.secret", self.secret)];
        faro.connect().secure(&ClientAuth::from_conf(&conf.into_iter().collect()).unwrap(), self.id)
    }

    /// An executor that has claimed, registered and written.
    fn start(self, faro: &Faro) -> Outputs {
        let executor = self.executor(faro, "1");
        self.claim(faro, &executor).unwrap();
        self.connect(faro).unwrap().register(&executor.registration).unwrap();
        Outputs::write(executor, [[100, 70_000]])
    }

    fn renew(self, connection: &mut RawConnection) -> Result<bool, String> {
        let renewal = Message::Plugin(PluginMessage::Renew { app_id: self.id.into() });
        connection.rpc(&renewal).map(|reply| reply == [1][..])
    }

    fn end(self, connection: &mut RawConnection) -> Result<(), String> {
        connection.rpc(&Message::Plugin(PluginMessage::End { app_id: self.id.into() })).map(drop)
    }

    fn has_files(self, launcher: &Launcher) -> bool {
        self.homes(launcher).iter().any(|home| home.exists())
    }
}

fn claim(faro: &Faro, dir: &str) -> Result<(), String> {
    faro.connect().rpc(&Message::Plugin(PluginMessage::Claim { dir: dir.into() })).map(drop)
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, String>, why: &str) {
    let refusal = outcome.err().expect("it was not refused");
    assert!(refusal.contains(why), "{refusal}");
}
