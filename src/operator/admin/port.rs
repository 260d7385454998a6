//! The admin port's connections. Anybody may open one, so a new one displaces an old one rather
//! than waits: a health probe that waited behind idle clients would get the pod killed.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Router;
use axum::serve::Listener;
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::limits::Descriptors;
use crate::limits::service::{
    ADMIN_REQUEST_BYTES_MAX, ADMIN_REQUEST_PATIENCE, ADMIN_SILENCE_PATIENCE, OPERATOR_ACCEPT_RETRY,
    OPERATOR_DEADLINE,
};

#[derive(Clone)]
pub struct AdminPort {
    free: Arc<Semaphore>,
    max: u32,
    admitted: mpsc::UnboundedSender<DuplexStream>,
}

/// What axum listens on. It bounds nothing by itself, so it gets a pipe for each client, and the
/// socket stays here.
struct Admitted(mpsc::UnboundedReceiver<DuplexStream>);

impl Listener for Admitted {
    type Io = DuplexStream;
    type Addr = ();

    async fn accept(&mut self) -> (DuplexStream, ()) {
        let Some(pipe) = self.0.recv().await else { return pending().await };
        (pipe, ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Client {
    task: AbortHandle,
    accepted_at: Instant,
    has_spoken: Arc<AtomicBool>,
}

impl Client {
    fn displaceable_at(&self) -> Instant {
        let has_spoken = self.has_spoken.load(Relaxed);
        self.accepted_at + if has_spoken { ADMIN_REQUEST_PATIENCE } else { ADMIN_SILENCE_PATIENCE }
    }
}

impl AdminPort {
    /// Also returns the server, which answers the clients of every listener until it is dropped.
    pub fn new(routes: Router) -> (Self, impl Future<Output = io::Result<()>>) {
        let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        let max = Descriptors::admin_within(limit as usize) as u32;
        let (admitted, waiting) = mpsc::unbounded_channel();
        let server = axum::serve(Admitted(waiting), routes).into_future();
        (Self { free: Arc::new(Semaphore::new(max as usize)), max, admitted }, server)
    }

    /// Each client gets a task, which outlives this future.
    pub async fn accept(self, listener: TcpListener) {
        let mut clients = Vec::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(OPERATOR_ACCEPT_RETRY).await;
                continue;
            };
            self.make_room(&mut clients).await;
            let Ok(permit) = self.free.clone().acquire_owned().await else { return };
            let (has_spoken, accepted_at) = (Arc::new(AtomicBool::new(false)), Instant::now());
            let (speaks, admitted) = (has_spoken.clone(), self.admitted.clone());
            let task = tokio::spawn(timeout_at(accepted_at + OPERATOR_DEADLINE, async move {
                let _permit = permit;
                // A client that leaves without a word, as a TCP probe does, frees its place at once.
                if socket.peek(&mut [0]).await? == 0 {
                    return Ok(());
                }
                speaks.store(true, Relaxed);
                let (ours, theirs) = io::duplex(ADMIN_REQUEST_BYTES_MAX);
                let _ = admitted.send(theirs);
                relay(socket, ours).await
            }));
            clients.push(Client { task: task.abort_handle(), accepted_at, has_spoken });
        }
    }

    async fn make_room(&self, clients: &mut Vec<Client>) {
        loop {
            clients.retain(|client| !client.task.is_finished());
            let first = clients.iter().min_by_key(|client| client.displaceable_at());
            match first.filter(|_| self.free.available_permits() == 0) {
                None => return,
                Some(client) if client.displaceable_at() <= Instant::now() => {
                    return client.task.abort();
                }
                Some(client) => _ = timeout_at(client.displaceable_at(), self.free.acquire()).await,
            }
        }
    }

    pub async fn all_empty(&self) {
        let _ = self.free.acquire_many(self.max).await;
    }
}

/// The end of the request is not passed on, since a client may close its half and still read.
async fn relay(mut socket: TcpStream, pipe: DuplexStream) -> io::Result<()> {
    let ((request, mut to_client), (mut answer, mut to_server)) = (socket.split(), io::split(pipe));
    let mut request = request.take(ADMIN_REQUEST_BYTES_MAX as u64);
    let is_too_long =
        async { io::copy(&mut request, &mut to_server).await.is_ok() && request.limit() == 0 };
    tokio::select! {
        true = is_too_long => {}
        sent = io::copy(&mut answer, &mut to_client) => return sent.map(drop),
    }
    to_client.write_all(b"HTTP/1.1 431 Request Header Fields Too Large\r\n\r\n").await
}
