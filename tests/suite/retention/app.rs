//! An application with `faro-spark.jar`, in the directories that the chart's pod template gives it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use faro::internals::auth::{ClientAuth, HandshakeError};
use faro::internals::wire::{Frame, Message, PluginMessage, Proof};

use crate::support::{ExecutorDirs, Faro, Launcher, Outputs, RawConnection};

pub const HELLO: Message = Message::Plugin(PluginMessage::Hello);

/// A few steps of the simulated clock, and more than a busy machine takes between two of a test's.
pub const BRIEF_SECONDS: u32 = 5;

#[derive(Clone, Copy)]
pub struct App {
    pub id: &'static str,
    pub tenant: &'static str,
    /// Without authentication, it is the token that ends the application.
    pub secret: &'static str,
    pub lease_seconds: u32,
}

pub const RED: App =
    App { id: "spark-red", tenant: "team", secret: "the secret of red", lease_seconds: 3600 };
pub const BLUE: App = App { id: "spark-blue", secret: "the secret of blue", ..RED };

impl App {
    /// Every faro sees all processes of the host, so an id on a command line must be one test's.
    /// It has the form of those that Spark makes up on Kubernetes.
    pub fn unique() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let id = format!("spark-{:016x}{:016x}", std::process::id(), MADE.fetch_add(1, Relaxed));
        Self { id: id.leak(), ..RED }
    }

    pub const fn brief(self) -> Self {
        Self { lease_seconds: BRIEF_SECONDS, ..self }
    }

    /// Its directory on each disk.
    pub fn homes(self, launcher: &Launcher) -> Vec<PathBuf> {
        let home = Path::new(self.tenant).join(format!("faro-app-{}", self.id));
        launcher.roots.iter().map(|root| root.join(&home)).collect()
    }

    pub fn executor(self, faro: &Faro, exec_id: &str) -> ExecutorDirs {
        ExecutorDirs::create(self.id, exec_id, &self.homes(&faro.launcher))
    }

    pub fn proof(self, executor: &ExecutorDirs) -> Proof {
        Proof {
            app_id: self.id.into(),
            secret: self.secret.into(),
            lease_seconds: self.lease_seconds,
            dirs: executor.registration.local_dirs.clone(),
        }
    }

    pub fn claim(self, faro: &Faro, executor: &ExecutorDirs) -> Result<(), String> {
        let proof = self.proof(executor);
        let files = || proof.dirs.iter().map(|dir| Path::new(dir).join(Proof::FILE_NAME));
        files().for_each(|file| fs::write(file, proof.encode()).unwrap());
        let outcome = claim(faro, &proof.dirs[0]);
        files().for_each(|file| _ = fs::remove_file(file));
        outcome
    }

    /// Authenticates if faro says that it must.
    pub fn connect(self, faro: &Faro) -> Result<RawConnection, HandshakeError> {
        if faro.connect().rpc(&HELLO).unwrap()[1] == 0 {
            return Ok(faro.connect());
        }
        let conf = [("spark.authenticate", "true"), ("spark.authenticate.secret", self.secret)];
        faro.connect().secure(&ClientAuth::from_conf(&conf.into_iter().collect()).unwrap(), self.id)
    }

    /// An executor that has written, claimed and registered.
    pub fn start(self, faro: &Faro) -> Outputs {
        let outputs = Outputs::write(self.executor(faro, "1"), [[100, 70_000]]);
        self.claim(faro, &outputs.executor).unwrap();
        self.connect(faro).unwrap().register(&outputs.executor.registration).unwrap();
        outputs
    }

    /// The same for an application that lacks the jar, and so only registers.
    pub fn start_without_jar(self, faro: &Faro) -> Outputs {
        let outputs = Outputs::write(self.executor(faro, "1"), [[100, 70_000]]);
        faro.connect().register(&outputs.executor.registration).unwrap();
        outputs
    }

    pub fn renew(self, connection: &mut RawConnection) -> Result<bool, String> {
        let renewal = Message::Plugin(PluginMessage::Renew { app_id: self.id.into() });
        connection.rpc(&renewal).map(|reply| reply == [1][..])
    }

    pub fn end(self, connection: &mut RawConnection) -> Result<(), String> {
        end(connection, &[self.id, self.secret])
    }

    pub fn has_files(self, launcher: &Launcher) -> bool {
        self.homes(launcher).iter().any(|home| home.exists())
    }

    #[track_caller]
    pub fn wait_until_gone(self, faro: &Faro) {
        let what = format!("the files of {} to go", self.id);
        faro.launcher.clock.run_until(&what, || !self.has_files(&faro.launcher));
    }
}

pub fn claim(faro: &Faro, dir: &str) -> Result<(), String> {
    faro.connect().rpc(&Message::Plugin(PluginMessage::Claim { dir: dir.into() })).map(drop)
}

/// Encoded here, so that a test can leave the token out.
pub fn end(connection: &mut RawConnection, fields: &[&str]) -> Result<(), String> {
    let mut body = vec![103];
    for field in fields {
        body.extend((field.len() as u32).to_be_bytes().iter().chain(field.as_bytes()));
    }
    connection.send(&Frame::RpcRequest { request_id: 0, body: body.into() });
    connection.receive_rpc(0).map(drop)
}
