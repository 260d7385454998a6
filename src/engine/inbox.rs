//! How mail reaches a loop, whichever thread runs it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Instant;

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::host::Token;
use super::mail::Mail;
use crate::limits::LOOP_PATIENCE;
use crate::sync::Mutex;

pub struct Inbox {
    mail: mpsc::Sender<Mail>,
    bell: EventFd,
    is_rung: AtomicBool,
    /// When the loop was sent a sweep that it has not taken yet.
    unanswered_since: Mutex<Option<Instant>>,
}

impl Inbox {
    /// Its users bound it: a connection is woken once between two of its rounds.
    pub fn new() -> io::Result<(Arc<Self>, mpsc::Receiver<Mail>)> {
        let (mail, received) = mpsc::channel();
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let (is_rung, unanswered_since) = Default::default();
        Ok((Arc::new(Self { mail, bell, is_rung, unanswered_since }), received))
    }

    pub fn send(&self, mail: Mail) {
        // A loop that has stopped has nothing left to do.
        if self.mail.send(mail).is_ok() && !self.is_rung.swap(true, SeqCst) {
            let _ = self.bell.write(1);
        }
    }

    /// It is readable while there may be mail.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Call it before taking the mail.
    pub fn silence_bell(&self) {
        let _ = self.bell.read();
        self.is_rung.swap(false, SeqCst);
    }

    /// A loop that is stuck is sent no second one.
    pub fn send_sweep(&self) {
        let since = &mut *self.unanswered_since.lock();
        if since.is_none() {
            *since = Some(Instant::now());
            self.send(Mail::Sweep);
        }
    }

    pub fn answer_sweep(&self) {
        self.unanswered_since.lock().take();
    }

    pub fn is_stuck(&self) -> bool {
        self.unanswered_since.lock().is_some_and(|since| since.elapsed() > LOOP_PATIENCE)
    }

    pub fn waker(self: &Arc<Self>, token: Token) -> Waker {
        Arc::new(Woken(self.clone(), token)).into()
    }
}

struct Woken(Arc<Inbox>, Token);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.send(Mail::Woken(self.1));
    }
}
