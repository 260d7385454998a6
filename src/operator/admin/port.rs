//! The admin port's connections. Anybody may open one, so a new one displaces an old one rather
//! than waits: a health probe that waited behind idle clients would get the pod killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::limits::Descriptors;
use crate::limits::service::{
    ADMIN_REQUEST_PATIENCE, ADMIN_SILENCE_PATIENCE, OPERATOR_ACCEPT_RETRY, OPERATOR_DEADLINE,
};

#[derive(Clone)]
pub struct AdminConnections {
    free: Arc<Semaphore>,
    max: u32,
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

impl Default for AdminConnections {
    fn default() -> Self {
        let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        let max = Descriptors::admin_within(limit as usize) as u32;
        Self { free: Arc::new(Semaphore::new(max as usize)), max }
    }
}

impl AdminConnections {
    /// Runs `answer` for each connection as a task, which outlives this future.
    pub async fn serve(
        &self,
        listener: TcpListener,
        answer: impl Fn(TcpStream) -> BoxFuture<'static, ()> + Clone + Send + 'static,
    ) {
        let mut clients = Vec::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(OPERATOR_ACCEPT_RETRY).await;
                continue;
            };
            self.make_room(&mut clients).await;
            let Ok(permit) = self.free.clone().acquire_owned().await else { return };
            let (has_spoken, accepted_at) = (Arc::new(AtomicBool::new(false)), Instant::now());
            let (speaks, answer) = (has_spoken.clone(), answer.clone());
            let task = tokio::spawn(timeout_at(accepted_at + OPERATOR_DEADLINE, async move {
                let _permit = permit;
                speaks.store(socket.readable().await.is_ok(), Relaxed);
                answer(socket).await;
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
