//! One pooled connection: a task that moves bytes between a [`Transport`] and a [`Router`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::error::Error;
use super::router::{Delivery, Request, Router, Waiter};
use super::transport::{Progress, Settings, Transport};

enum State {
    Connecting,
    Established,
    Ended(Error),
}

/// A handle to the task. The connection closes when the last one is dropped.
#[derive(Clone)]
pub struct Connection {
    requests: mpsc::UnboundedSender<(Request, Waiter)>,
    state: watch::Receiver<State>,
}

impl Connection {
    /// Returns at once. Requests queue until the connection is made, and share its fate.
    pub fn open(settings: Arc<Settings>) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        let (report, state) = watch::channel(State::Connecting);
        tokio::spawn(async move {
            let mut task = Task { queue, router: Router::default(), undelivered: None };
            let error = match Transport::connect(&settings).await {
                Ok(mut transport) => {
                    report.send_replace(State::Established);
                    task.run(&mut transport, settings.timeout).await
                }
                Err(error) => error,
            };
            // Dropping the task then wakes all that wait, and they find the cause here.
            report.send_replace(State::Ended(error));
        });
        Self { requests, state }
    }

    pub fn is_closed(&self) -> bool {
        self.requests.is_closed() || matches!(*self.state.borrow(), State::Ended(_))
    }

    /// Why a waiter was dropped unanswered.
    pub fn cause_of_end(&self) -> Error {
        match &*self.state.borrow() {
            State::Ended(error) => error.clone(),
            _ => Error::closed("its runtime shut down"),
        }
    }

    pub async fn established(mut self) -> Result<(), Error> {
        let settled = self.state.wait_for(|state| !matches!(state, State::Connecting)).await;
        let is_up = settled.is_ok_and(|state| matches!(*state, State::Established));
        if is_up { Ok(()) } else { Err(self.cause_of_end()) }
    }

    pub fn send(&self, request: Request, waiter: Waiter) {
        // If the task has ended, this drops the waiter, which is how it learns of that.
        let _ = self.requests.send((request, waiter));
    }

    /// Has a deadline of its own, since other traffic can keep the connection from timing out.
    pub async fn call(self, request: Request, timeout: Duration) -> Result<Bytes, Error> {
        self.clone().established().await?;
        let (caller, reply) = oneshot::channel();
        self.send(request, Waiter::Call(caller));
        match tokio::time::timeout(timeout, reply).await {
            Ok(reply) => reply.unwrap_or_else(|_| Err(self.cause_of_end())),
            Err(_) => Err(Error::timed_out(timeout)),
        }
    }
}

struct Task {
    queue: mpsc::UnboundedReceiver<(Request, Waiter)>,
    router: Router,
    /// An event whose fetch has no room for it. Until it has, nothing more is read.
    undelivered: Option<Delivery>,
}

impl Task {
    /// Serves until the connection ends, and returns the cause.
    async fn run(&mut self, transport: &mut Transport, timeout: Duration) -> Error {
        let mut last_progress = Instant::now();
        let mut alarm = std::pin::pin!(sleep(timeout));
        loop {
            if let Err(error) = self.deliver(transport) {
                return error;
            }
            let slow_fetch = self.undelivered.as_ref().map(|delivery| delivery.to.clone());
            // A slow reader may take as long as it likes, unless it holds up someone else.
            let timed = match &slow_fetch {
                Some(fetch) => self.router.has_others_than(fetch),
                None => !self.router.is_idle(),
            };
            tokio::select! {
                biased;
                request = self.queue.recv() => {
                    let Some((request, waiter)) = request else {
                        return Error::closed("the client was dropped");
                    };
                    if !timed {
                        last_progress = Instant::now();
                    }
                    self.router.request(request, waiter, &mut transport.output);
                }
                _ = async { slow_fetch.as_ref()?.reserve().await.ok() }, if slow_fetch.is_some() => {
                    last_progress = Instant::now();
                }
                progress = transport.exchange(slow_fetch.is_none()) => match progress {
                    Ok(Progress::Received) => last_progress = Instant::now(),
                    Ok(Progress::Sent) => {}
                    Err(error) => return error,
                },
                // Set again only when it rings, which is cheaper than moving it at every read.
                () = &mut alarm, if timed => match timeout.checked_sub(last_progress.elapsed()) {
                    Some(left) => alarm.set(sleep(left)),
                    None if slow_fetch.is_some() => {
                        return Error::closed("a fetch that was left unread held up the others");
                    }
                    // The caller kept the runtime busy; the service was not silent.
                    None if transport.is_readable() => alarm.set(sleep(timeout)),
                    None => return Error::timed_out(timeout),
                },
            }
        }
    }

    /// Hands out what has been received, until it runs out or a fetch has no room.
    fn deliver(&mut self, transport: &mut Transport) -> Result<(), Error> {
        loop {
            let next = match self.undelivered.take() {
                None => self.router.poll(&mut transport.input, &mut transport.output)?,
                waiting => waiting,
            };
            let Some(Delivery { to, event }) = next else { return Ok(()) };
            if let Err(TrySendError::Full(event)) = to.try_send(event) {
                self.undelivered = Some(Delivery { to, event });
                return Ok(());
            }
        }
    }
}
