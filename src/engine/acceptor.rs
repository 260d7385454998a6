//! Taking connections off the listener, and giving each to the least loaded loop.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::sync::OwnedSemaphorePermit;

use super::{Admission, Engine, Mail, PassedConnection, sys};
use crate::connection::Handover;
use crate::limits::{RETRY_DELAY, SOCKET_UNSENT_BYTES_MAX};

impl Engine {
    /// Accepts until the future is dropped, which loses no connection. `listener` must not block.
    /// At the limit on connections, new ones wait in its backlog.
    pub async fn accept(&self, listener: &TcpListener) {
        loop {
            let Err(error) = self.accept_until_error(listener).await;
            match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ECONNABORTED | Errno::EINTR) => continue,
                Some(Errno::EMFILE | Errno::ENFILE) => self.0.shared.shed(),
                _ => tracing::warn!(%error, "cannot accept a connection"),
            }
            self.0.shared.metrics().error("accept");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    async fn accept_until_error(
        &self,
        listener: &TcpListener,
    ) -> io::Result<std::convert::Infallible> {
        let watched = sys::watch_readable(listener.as_fd())?;
        loop {
            let permit = self.0.connection_room.clone().acquire_owned().await.ok();
            let (socket, _) = watched.async_io(Interest::READABLE, |_| listener.accept()).await?;
            self.assign(socket, None, permit);
        }
    }

    /// Continues a connection that another process began.
    pub fn adopt(&self, PassedConnection { socket, mut handover }: PassedConnection) {
        handover.is_relayed = !is_tcp(&socket);
        let permit = self.0.connection_room.clone().try_acquire_owned().ok();
        self.assign(socket, Some(handover), permit);
    }

    fn assign(
        &self,
        socket: TcpStream,
        handover: Option<Handover>,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        if let Err(error) = configure(&socket) {
            return tracing::debug!(%error, "a connection was lost as it arrived");
        }
        let loops = self.0.loops.handles.iter();
        if let Some(least) = loops.min_by_key(|it| (it.inbox.is_stuck(), it.load.load(Relaxed))) {
            let (handover, admission) =
                (handover.map(Box::new), Admission::new(least.load.clone(), permit));
            least.inbox.send(Mail::Serve { socket, handover, seed: fastrand::u32(..), admission });
        }
    }
}

fn is_tcp(socket: &TcpStream) -> bool {
    SockRef::from(socket).local_addr().is_ok_and(|address| !address.is_unix())
}

fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    if !is_tcp(socket) {
        return Ok(());
    }
    socket.set_nodelay(true)?;
    let socket = SockRef::from(socket);
    // Linux before 3.12 lacks it. A stalled reader then costs more memory, and that is all.
    let _ = socket.set_tcp_notsent_lowat(SOCKET_UNSENT_BYTES_MAX);
    // Finds the peer that vanished while it waited on faro, which no idle timeout closes.
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))
}
