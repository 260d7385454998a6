//! Starting the loops, and the watchdog's thread, which gives a blocked one a new thread.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use tokio::runtime::Handle;

use super::core::Core;
use super::inbox::Inbox;
use super::link::Link;
use super::mail::Mail;
use super::thread::{self, Crew, Loop, Post};
use super::watchdog::Watch;
use crate::limits::{STUCK_THREADS_MAX, WATCHDOG_INTERVAL};
use crate::rpc::Shared;
use crate::sync::Mutex;

/// Looks that find no errand, after which the watchdog sleeps.
const IDLE_LOOKS: u32 = 50;

pub struct LoopHandle {
    pub inbox: Arc<Inbox>,
    /// Its connections.
    pub load: Arc<AtomicUsize>,
}

/// They stop when this is dropped.
pub struct Loops {
    pub handles: Vec<LoopHandle>,
    /// Disconnects when every loop has stopped.
    pub alive: Mutex<mpsc::Receiver<()>>,
    crew: Arc<Crew>,
}

impl Loops {
    /// If one cannot start, returns once the others have stopped and given back what they held.
    pub fn start(
        shared: &Arc<Shared>,
        link: &Arc<Link>,
        with_ring: bool,
        timers: Handle,
    ) -> io::Result<Self> {
        let (watchdog, watchdog_sleeps, stuck_threads, is_stopping) = Default::default();
        let crew = Crew {
            shared: shared.clone(),
            with_ring,
            timers,
            watchdog,
            watchdog_sleeps,
            stuck_threads,
            is_stopping,
        };
        let (living, alive) = mpsc::channel();
        let mut loops = Self { handles: Vec::new(), alive: alive.into(), crew: crew.into() };
        let started = loops.start_threads(link, living);
        if started.is_err() {
            loops.stop();
            let _ = loops.alive.lock().recv();
        }
        started.map(|()| loops)
    }

    fn start_threads(&mut self, link: &Arc<Link>, living: mpsc::Sender<()>) -> io::Result<()> {
        let (resources, mut watched) = (&self.crew.shared.resources, Vec::new());
        for index in 0..resources.options.loops {
            let (core, (inbox, mail)) =
                (Core::new(index, resources.clone(), link.clone()), Inbox::new()?);
            let first = Post::with(Loop { core, mail, _alive: living.clone() });
            let post = thread::spawn(index, self.crew.with_ring, &self.crew, &inbox, &first)?
                .unwrap_or(first);
            watched.push(Watched {
                index,
                inbox: inbox.clone(),
                post,
                watch: Watch::default(),
                has_failed: false,
            });
            self.handles.push(LoopHandle { inbox, load: Arc::default() });
        }
        let crew = self.crew.clone();
        let thread = std::thread::Builder::new().name("faro-watchdog".into());
        let watchdog = thread.spawn(move || keep_watch(&crew, watched))?;
        self.crew.watchdog.get_or_init(|| watchdog.thread().clone());
        Ok(())
    }

    pub fn tell_all(&self, mail: impl Fn() -> Mail) {
        self.handles.iter().for_each(|handle| handle.inbox.send(mail()));
    }

    pub fn stop(&self) {
        self.tell_all(|| Mail::Stop);
        self.crew.is_stopping.store(true, SeqCst);
        self.crew.watchdog.get().inspect(|watchdog| watchdog.unpark());
    }
}

impl Drop for Loops {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Watched {
    index: usize,
    inbox: Arc<Inbox>,
    post: Arc<Post>,
    watch: Watch,
    /// A new thread could not be started. The next does without a ring, which takes locked memory.
    has_failed: bool,
}

impl Watched {
    fn look(&mut self, crew: &Arc<Crew>) {
        let errand = Some(self.post.errands()).filter(|count| count % 2 == 1);
        if !self.watch.is_stuck(errand, || self.post.is_runnable())
            || crew.stuck_threads.load(SeqCst) >= STUCK_THREADS_MAX
        {
            return;
        }
        match thread::spawn(
            self.index,
            crew.with_ring && !self.has_failed,
            crew,
            &self.inbox,
            &self.post,
        ) {
            Ok(None) => {}
            Ok(Some(post)) => {
                tracing::warn!(
                    index = self.index,
                    "a disk has blocked a loop, which goes on in a new thread"
                );
                (self.post, self.watch, self.has_failed) = (post, Watch::default(), false);
            }
            Err(error) => {
                if !std::mem::replace(&mut self.has_failed, true) {
                    tracing::warn!(%error, "a disk has blocked a loop, and a new thread cannot start");
                }
                if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                    crew.shared.shed();
                }
            }
        }
    }
}

fn keep_watch(crew: &Arc<Crew>, mut loops: Vec<Watched>) {
    let errands = |loops: &[Watched]| loops.iter().map(|it| it.post.errands()).sum::<u64>();
    let (mut seen, mut idle_looks) = (0, 0);
    while !crew.is_stopping.load(SeqCst) {
        std::thread::sleep(WATCHDOG_INTERVAL);
        loops.iter_mut().for_each(|watched| watched.look(crew));
        let is_idle = std::mem::replace(&mut seen, errands(&loops)) == seen
            && loops.iter().all(|watched| watched.post.errands() % 2 == 0);
        idle_looks = if is_idle { idle_looks + 1 } else { 0 };
        if idle_looks >= IDLE_LOOKS {
            crew.watchdog_sleeps.store(true, SeqCst);
            if errands(&loops) == seen {
                std::thread::park();
            }
            crew.watchdog_sleeps.store(false, SeqCst);
        }
    }
}
