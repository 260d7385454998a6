//! What the host's processes show: which executors run, and whose files somebody has open.
//!
//! Spark gives every executor `--app-id` and `--executor-id`, under every cluster manager.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::owners::Retention;
use super::table::Testimony;
use super::verdict::Sign;
use crate::limits::ID_BYTES_MAX;
use crate::limits::retention::{LOOK_DEADLINE, OPEN_DIRS_MAX};
use crate::shuffle::layout::{is_deletable, spark_name};
use crate::shuffle::{Disks, Executor, Place};

/// The inode of the PID namespace that holds every process of the host.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

#[derive(Default)]
pub(super) struct Processes {
    /// faro's PID namespace and user, which decide what it can see.
    pub view: (u64, u32),
    /// The names of their applications, and their own ids.
    executors: HashSet<(String, String)>,
    /// The directories in which a process has a file open, or works.
    open: HashSet<Place>,
    sees_all: bool,
}

impl Processes {
    pub fn runs(&self, executor: &Executor) -> bool {
        self.executors.contains(&(spark_name(&executor.app.id).into(), executor.id.clone()))
    }

    /// Blocks, since reading a process's memory waits for its page faults.
    fn search(disks: &Disks) -> io::Result<Self> {
        let view = (fs::metadata("/proc/self/ns/pid")?.ino(), nix::unistd::geteuid().as_raw());
        let sees_all = view.0 == HOST_PID_NAMESPACE && fs::read("/proc/1/cmdline").is_ok();
        let (mut found, own) =
            (Self { view, sees_all, ..Self::default() }, fs::read_link("/proc/self")?);
        for entry in fs::read_dir("/proc")? {
            let pid = entry?.file_name();
            if pid.to_str().is_some_and(|pid| pid.parse::<u32>().is_ok()) && pid != own {
                found.add(&Path::new("/proc").join(pid), disks)?;
            }
        }
        Ok(found)
    }

    fn add(&mut self, process: &Path, disks: &Disks) -> io::Result<()> {
        let command = match fs::read(process.join("cmdline")) {
            // Any other error must not pass for an executor's end.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ENOENT | libc::ESRCH | libc::EACCES | libc::EPERM)
                ) =>
            {
                return Ok(());
            }
            command => command?,
        };
        let value = |flag: &str| {
            let mut words = command.split(|byte| *byte == 0).skip_while(|w| *w != flag.as_bytes());
            String::from_utf8(words.nth(1).filter(|word| word.len() <= ID_BYTES_MAX)?.into()).ok()
        };
        if let Some((app_id, exec_id)) = value("--app-id").zip(value("--executor-id")) {
            // It is a sign of life already, and has thousands of files open.
            self.executors.insert((spark_name(&app_id).into(), exec_id));
            return Ok(());
        }
        let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        for link in descriptors.map(|entry| entry.path()).chain([process.join("cwd")]) {
            let Ok(path) = fs::read_link(link) else { continue };
            let Some((disk, relative)) = disks.containing(&path) else { continue };
            let dirs = relative.ancestors().filter(|dir| is_deletable(dir));
            let room = OPEN_DIRS_MAX.saturating_sub(self.open.len());
            self.open.extend(dirs.take(room).map(|dir| (disk, dir.to_owned())));
        }
        Ok(())
    }
}

/// Tells the table what it finds. After a failure, what the last look found still stands.
pub(super) async fn look(retention: &Retention) -> Option<Processes> {
    let searching = async {
        let (turn, disks) =
            (retention.searching.clone().lock_owned().await, retention.shuffle.disks.clone());
        spawn_blocking(move || Processes::search(&disks).map(|found| (found, turn))).await?
    };
    let outcome = timeout(LOOK_DEADLINE, searching).await.unwrap_or_else(|late| Err(late.into()));
    let problem =
        outcome.as_ref().err().map(|error| format!("cannot look at the processes: {error}"));
    retention.set_problem(Sign::OpenFile, problem);
    let (found, _turn) = outcome.ok()?;
    retention.sees_executors.fetch_or(found.sees_all || !found.executors.is_empty(), Relaxed);

    let running: HashSet<_> = found.executors.iter().map(|(name, _)| name.clone()).collect();
    let has_file_open = |id: &&String| {
        let registered = retention.shuffle.registry.executors_of(id).into_iter();
        let places = registered.flat_map(|executor| Vec::from_iter(executor.places()));
        let left = retention.leftovers.of_app(id).into_iter().map(|each| each.place.clone());
        let mut places = places.chain(retention.shuffle.claims.places_of(id)).chain(left);
        places.any(|(disk, dir)| {
            dir.ancestors().take(2).any(|dir| found.open.contains(&(disk, dir.into())))
        })
    };
    let ids = if found.open.is_empty() { Default::default() } else { retention.ids() };
    let unseen = ids.iter().filter(|id| !running.contains(spark_name(id)));
    let open = unseen.filter(has_file_open).map(|id| spark_name(id).to_owned()).collect();
    for (sign, running) in [(Sign::Executor, running), (Sign::OpenFile, open)] {
        retention.hear(
            sign,
            Testimony { running, ..Testimony::default() },
            std::time::Duration::MAX,
        );
    }
    Some(found)
}
