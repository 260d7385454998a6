//! The listening sockets, and the accept loop of the two that serve operators.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use socket2::{Domain, Socket, Type};
use tokio::sync::Semaphore;

use super::ServiceError;
use super::settings::Settings;
use crate::limits::service::{LISTEN_BACKLOG, OPERATOR_ACCEPT_RETRY, OPERATOR_CONNECTIONS_MAX};

pub struct Listeners {
    pub shuffle: TcpListener,
    pub admin: TcpListener,
    pub control: Option<UnixListener>,
}

/// What socket activation supplied.
#[derive(Default)]
pub struct Activated {
    pub shuffle: Option<TcpListener>,
    pub admin: Option<TcpListener>,
}

impl Listeners {
    /// Binds the ports that were not supplied. The control socket has to wait for the lock.
    pub fn bind(settings: &Settings, activated: Activated) -> Result<Self, ServiceError> {
        let shuffle = activated.shuffle.map_or_else(|| bind_shuffle(settings), Ok)?;
        let port = if settings.port == 0 { 0 } else { shuffle.local_addr()?.port() };
        let admin = activated.admin.map_or_else(|| bind_admin(settings.options.admin, port), Ok)?;
        Ok(Self { shuffle, admin, control: None })
    }
}

pub fn bind_shuffle(settings: &Settings) -> Result<TcpListener, ServiceError> {
    let on = |ip| bind(SocketAddr::new(ip, settings.port), "--port");
    match settings.options.bind {
        Some(ip) => on(ip),
        // One socket takes both families, unless the host has no IPv6.
        None => match on(Ipv6Addr::UNSPECIFIED.into()) {
            Err(ServiceError::Bind { error, .. }) if error.kind() != io::ErrorKind::AddrInUse => {
                on(Ipv4Addr::UNSPECIFIED.into())
            }
            bound => bound,
        },
    }
}

pub fn bind_admin(
    address: Option<SocketAddr>,
    shuffle_port: u16,
) -> Result<TcpListener, ServiceError> {
    let next_port = if shuffle_port == 0 { Some(0) } else { shuffle_port.checked_add(1) };
    let address = address.or_else(|| Some((Ipv4Addr::LOCALHOST, next_port?).into()));
    let missing = || ServiceError::Setting("there is no port above --port; set --admin".into());
    bind(address.ok_or_else(missing)?, "--admin")
}

/// Never with `SO_REUSEPORT`, which would let a second faro silently share the port.
fn bind(address: SocketAddr, flag: &'static str) -> Result<TcpListener, ServiceError> {
    let bound = Socket::new(Domain::for_address(address), Type::STREAM, None).and_then(|socket| {
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(LISTEN_BACKLOG)?;
        socket.set_nonblocking(true)?;
        Ok(socket.into())
    });
    bound.map_err(|error| ServiceError::Bind { address, flag, error })
}

/// Bounds the connections of one listener.
#[derive(Clone)]
pub struct Seats(Arc<Semaphore>);

impl Default for Seats {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(OPERATOR_CONNECTIONS_MAX as usize)))
    }
}

impl Seats {
    /// Runs each connection that `next` accepts as a task, which outlives this future.
    pub async fn serve<A, C>(&self, mut next: impl FnMut() -> A)
    where
        A: Future<Output = io::Result<C>>,
        C: Future<Output = ()> + Send + 'static,
    {
        while let Ok(seat) = self.0.clone().acquire_owned().await {
            let Ok(connection) = next().await else {
                tokio::time::sleep(OPERATOR_ACCEPT_RETRY).await;
                continue;
            };
            tokio::spawn(async move {
                connection.await;
                drop(seat);
            });
        }
    }
}
