//! A loop's host on a real thread: the kernel, and work on the lanes.

use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{Abortable, BoxFuture};
use tokio::runtime::Handle;

use super::host::{Claim, Directions, Host, Outcome, Token};
use super::inbox::Inbox;
use super::sys::{Linux, Reactor};
use crate::fetch::{Done, Kernel, Loaded, Work};
use crate::lanes::Class;
use crate::rpc::{self, Shared};

pub struct ThreadHost<'a> {
    pub reactor: &'a Reactor,
    pub kernel: Linux<'a>,
    pub shared: &'a Arc<Shared>,
    pub inbox: &'a Arc<Inbox>,
    /// For the timers of calls, which must go on if this thread is blocked.
    pub timers: &'a Handle,
}

impl Host for ThreadHost<'_> {
    fn kernel(&self) -> &dyn Kernel {
        &self.kernel
    }

    fn add(&self, token: Token, socket: BorrowedFd) -> io::Result<()> {
        self.reactor.add(token, socket)
    }

    fn watch(&self, token: Token, socket: BorrowedFd, directions: Directions) {
        self.reactor.watch(token, socket, directions);
    }

    fn remove(&self, token: Token, socket: BorrowedFd, watched: Directions) {
        self.reactor.remove(token, socket, watched);
    }

    fn start(&self, work: Work, socket: &Arc<TcpStream>) -> BoxFuture<'static, Outcome> {
        let (lanes, shared) = (&self.shared.lanes, self.shared.clone());
        match work {
            Work::Call(call, pending) => {
                let timers = self.timers.clone();
                let mut running = Box::pin(async move { rpc::run(&shared, call).await });
                let outcome = poll_fn(move |context| {
                    let _timers = timers.enter();
                    running.poll_unpin(context)
                });
                outcome.map(|outcome| Some((Done::Call(pending, outcome), None))).boxed()
            }
            Work::Load { mut load, disk, whereabouts, withdrawn } => {
                let (id, resources) = (load.id, shared.resources.clone());
                let running = lanes.tour(disk, Class::Data { app: load.app }, move |disk| {
                    whereabouts.start(Instant::now());
                    let next = load.run_cold(disk, &resources, &Linux::PLAIN);
                    if let ControlFlow::Continue(disk) = next {
                        whereabouts.move_to(disk);
                    }
                    next
                });
                let outcome = Abortable::new(running, withdrawn).map(move |finished| {
                    let Ok(finished) = finished else {
                        return Some((Done::Load(Loaded::withdrawn(id)), None));
                    };
                    let (loaded, mut permit) = finished.ok()?;
                    if loaded.leftovers.must_pause {
                        // Descriptors may be short.
                        shared.lanes.tidy_files();
                    }
                    permit.bytes = loaded.cost;
                    Some((Done::Load(loaded), Some(Box::new(permit) as Claim)))
                });
                outcome.boxed()
            }
            Work::Sendfile(sendfile, whereabouts) => {
                let (class, socket) = (Class::Data { app: sendfile.app }, socket.clone());
                let running = lanes.submit(sendfile.file.disk, class, move || {
                    whereabouts.start(Instant::now());
                    sendfile.run_cold(&Linux::PLAIN, socket.as_fd())
                });
                let outcome = running.map(|finished| {
                    let (outcome, mut permit) = finished.ok()?;
                    permit.bytes = outcome.bytes;
                    Some((Done::Sendfile(outcome), Some(Box::new(permit) as Claim)))
                });
                outcome.boxed()
            }
        }
    }

    fn waker(&self, token: Token) -> Waker {
        self.inbox.waker(token)
    }

    fn close_unused_files(&self) {
        self.shared.lanes.tidy_files();
    }
}
