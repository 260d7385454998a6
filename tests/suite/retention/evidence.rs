//! Stand-ins for whatever tells faro that an application lives or has ended.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;
use serde_json::json;

use super::App;
use super::app::BRIEF_SECONDS;
use crate::operations::mock_node;
use crate::support::{Faro, Launcher, wait_until};

/// A process that does nothing. It is killed when this is dropped.
pub struct Idler(Child);

impl Idler {
    fn spawn(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", "read -r line", "sh"]).stdin(Stdio::piped()).current_dir("/");
        Self(configure(&mut command).spawn().unwrap())
    }

    /// With the command line of Spark's executors.
    pub fn executor(app: App, exec_id: &str) -> Self {
        Self::spawn(|sh| sh.args(["--executor-id", exec_id, "--cores", "1", "--app-id", app.id]))
    }

    pub fn holding(file: &Path) -> Self {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let file = File::options().create(true).append(true).open(file).unwrap();
        Self::spawn(|sh| sh.stdout(file))
    }

    pub fn working_in(dir: &Path) -> Self {
        fs::create_dir_all(dir).unwrap();
        Self::spawn(|sh| sh.current_dir(dir))
    }
}

impl Drop for Idler {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The web UI of a standalone Master.
pub struct Master {
    pub url: String,
    page: Arc<Mutex<String>>,
    requests: Arc<AtomicUsize>,
}

impl Master {
    pub fn start() -> Self {
        let (page, requests) = (Arc::new(Mutex::new(String::new())), Arc::<AtomicUsize>::default());
        let (its_page, its_requests) = (page.clone(), requests.clone());
        let address = mock_node::node(move |mut socket, _| {
            its_requests.fetch_add(1, Relaxed);
            let _ = socket.write_all(its_page.lock().clone().as_bytes());
        });
        Self { url: format!("http://{address}"), page, requests }
    }

    pub fn says(&self, status: &str, active: &[&str], completed: &[&str]) {
        let apps = |ids: &[&str], state| -> Vec<_> {
            ids.iter().map(|id| json!({"id": id, "name": "a job", "state": state})).collect()
        };
        let page = json!({
            "url": "spark://127.0.0.1:7077",
            "workers": [],
            "activeapps": apps(active, "RUNNING"),
            "completedapps": apps(completed, "FINISHED"),
            "status": status,
        });
        self.answers(&format!("{}{page}", mock_node::OK));
    }

    pub fn answers(&self, response: &str) {
        *self.page.lock() = response.into();
    }

    /// It answers nobody until this is dropped.
    pub fn hold(&self) -> impl Sized {
        self.page.lock()
    }

    /// Waits until faro has read the present answer, and has come back for more.
    pub fn wait_until_read(&self) {
        let before = self.requests.load(Relaxed);
        wait_until("faro to ask the Master", || self.requests.load(Relaxed) > before + 1);
    }
}

/// What the node marker passes on from Kubernetes.
#[track_caller]
pub fn report_pods(faro: &Faro, running: &[&str], ended: &[&str]) {
    let reply = faro.control(json!({"op": "report_pods", "running": running, "ended": ended}));
    assert_eq!(reply["ok"], true, "{reply}");
}

fn list_of(launcher: &Launcher) -> PathBuf {
    launcher.scratch().join("live-apps")
}

pub fn with_list(launcher: Launcher) -> Launcher {
    let list = list_of(&launcher);
    launcher.args(["--live-apps"]).args([list])
}

pub fn write_list(launcher: &Launcher, text: &str, written: SystemTime) {
    let temporary = launcher.scratch().join("new-list");
    fs::write(&temporary, text).unwrap();
    File::open(&temporary).unwrap().set_modified(written).unwrap();
    fs::rename(temporary, list_of(launcher)).unwrap();
}

/// Lets another application's lease run out, and calls `meanwhile` until its files have gone. By
/// then faro has looked at everything again, and any brief lease or term has run out too.
#[track_caller]
pub fn outlast_a_lease(faro: &Faro, mut meanwhile: impl FnMut()) {
    let witness = App { lease_seconds: BRIEF_SECONDS + 1, ..App::unique() };
    witness.claim(faro, &witness.executor(faro, "1")).unwrap();
    faro.launcher.clock.run_until("a lease to run out", || {
        meanwhile();
        !witness.has_files(&faro.launcher)
    });
}
