//! The listening sockets, and the accept loop of the control socket.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::settings::{DEFAULT_PORT, PORT, Settings};
use super::{Options, ServiceError};
use crate::limits::service::{LISTEN_BACKLOG, OPERATOR_ACCEPT_RETRY, OPERATOR_CONNECTIONS_MAX};

pub struct Listeners {
    pub shuffle: TcpListener,
    pub admin: TcpListener,
    /// Whether systemd passed `admin`, to this process or to one before it.
    pub admin_is_activated: bool,
    pub control: Option<UnixListener>,
}

/// What socket activation supplied.
#[derive(Default)]
pub struct Activated {
    pub shuffle: Option<TcpListener>,
    pub admin: Option<TcpListener>,
}

impl Activated {
    pub fn try_clone(&self) -> io::Result<Self> {
        let clone =
            |socket: &Option<TcpListener>| socket.as_ref().map(|s| s.try_clone()).transpose();
        Ok(Self { shuffle: clone(&self.shuffle)?, admin: clone(&self.admin)? })
    }
}

impl Listeners {
    /// Binds the ports that were not supplied. The control socket has to wait for the lock.
    pub fn bind(settings: &Settings, activated: Activated) -> Result<Self, ServiceError> {
        settings.log_ignored_addresses(&activated);
        let shuffle = activated.shuffle.map_or_else(|| bind_shuffle(settings), Ok)?;
        let port = if settings.port == 0 { 0 } else { shuffle.local_addr()?.port() };
        let admin_is_activated = activated.admin.is_some();
        let admin = activated.admin.map_or_else(|| bind_admin(settings.options.admin, port), Ok)?;
        Ok(Self { shuffle, admin, admin_is_activated, control: None })
    }

    /// Follows `--admin` with listeners that another process still uses. If the new address can be
    /// bound only once the old one is closed, this returns it, for [`Self::move_admin`].
    pub fn adapt_to(&mut self, settings: &Settings) -> Result<Option<SocketAddr>, ServiceError> {
        let (shuffle, admin) = (self.shuffle.local_addr()?, self.admin.local_addr()?);
        // Executors have told their drivers the port, so it cannot change under them.
        let Options { bind: ip, port, .. } = settings.options;
        let asks_for_port = port.is_some() || settings.port != DEFAULT_PORT;
        if asks_for_port && ![0, shuffle.port()].contains(&settings.port)
            || ip.is_some_and(|ip| ip != shuffle.ip())
        {
            warn!(%shuffle, "a takeover keeps the running faro's --bind and --port; restart to change them");
        }
        let Some(asked) = settings.options.admin else {
            if !admin.ip().is_loopback() && !self.admin_is_activated {
                warn!(%admin, "keeping the running faro's admin address; --admin changes it");
            }
            return Ok(None);
        };
        if asked.ip() == admin.ip() && [0, admin.port()].contains(&asked.port()) {
            return Ok(None);
        }
        if self.admin_is_activated {
            warn!("ignoring --admin, since systemd passed a socket on {admin}");
            return Ok(None);
        }
        info!("the admin address changes from {admin} to {asked}");
        match bind(asked, "--admin") {
            Err(ServiceError::Bind { error, .. })
                if error.kind() == io::ErrorKind::AddrInUse && asked.port() == admin.port() =>
            {
                return Ok(Some(asked));
            }
            bound => self.admin = bound?,
        }
        Ok(None)
    }

    /// The old process keeps its copy of the listener until it exits, so closing would not do.
    pub fn move_admin(&mut self, address: SocketAddr) {
        let _ = SockRef::from(&self.admin).shutdown(Shutdown::Both);
        match bind(address, "--admin") {
            Ok(admin) => self.admin = admin,
            Err(error) => {
                warn!(%error, "keeping the running faro's admin address");
                self.reopen_admin();
            }
        }
    }

    /// Undoes [`Self::move_admin`], by this process or by a successor that has died.
    pub fn reopen_admin(&self) {
        if let Err(error) = SockRef::from(&self.admin).listen(LISTEN_BACKLOG) {
            warn!(%error, "cannot listen on the admin address again");
        }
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
pub struct ConnectionLimit(Arc<Semaphore>);

impl Default for ConnectionLimit {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(OPERATOR_CONNECTIONS_MAX as usize)))
    }
}

impl ConnectionLimit {
    /// Runs each connection that `next` accepts as a task, which outlives this future.
    pub async fn serve<A, C>(&self, mut next: impl FnMut() -> A)
    where
        A: Future<Output = io::Result<C>>,
        C: Future<Output = ()> + Send + 'static,
    {
        while let Ok(permit) = self.0.clone().acquire_owned().await {
            let Ok(connection) = next().await else {
                tokio::time::sleep(OPERATOR_ACCEPT_RETRY).await;
                continue;
            };
            tokio::spawn(async move {
                connection.await;
                drop(permit);
            });
        }
    }
}

impl Settings {
    /// Says which addresses of the settings gave way to a socket that systemd passed.
    pub fn log_ignored_addresses(&self, activated: &Activated) {
        let Options { bind, port, admin, conf, .. } = &self.options;
        let address = |socket: &Option<TcpListener>| socket.as_ref()?.local_addr().ok();
        let ignore = |setting: &str, actual: SocketAddr| {
            tracing::warn!(
                "ignoring {setting}, since systemd passed a socket on {actual}; to change that, \
                 set ListenStream= in the socket unit"
            );
        };
        if let Some(actual) = address(&activated.shuffle) {
            let source = port.map(|_| "--port").or(conf.get(PORT).map(|_| PORT));
            if let Some(source) = source.filter(|_| ![0, actual.port()].contains(&self.port)) {
                ignore(source, actual);
            }
            if bind.is_some_and(|ip| ip != actual.ip()) {
                ignore("--bind", actual);
            }
        }
        if let Some(actual) = address(&activated.admin)
            && admin.is_some_and(|asked| asked != actual)
        {
            ignore("--admin", actual);
        }
    }
}
