//! A client's settings, from Spark's keys and from code.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Client;
use super::error::Error;
use super::transport::Settings;
use crate::auth::ClientAuth;
use crate::conf::{ConfError, SparkConf};
use crate::limits::client::CONNECTIONS_MAX;

/// Settings for a [`Client`]. A method beats [`conf`](Self::conf), which beats the
/// [`properties_file`](Self::properties_file). Defaults are Spark's.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    address: String,
    app_id: String,
    properties_file: Option<PathBuf>,
    conf: Vec<(String, String)>,
    connections: Option<usize>,
    timeout: Option<Duration>,
    max_retries: Option<u32>,
    retry_wait: Option<Duration>,
    auth: Option<ClientAuth>,
    read_bytes_per_second: Option<u64>,
}

impl Client {
    /// Starts on a client for the service at `address`, which is `host:port`.
    pub fn builder(address: impl Into<String>, app_id: impl Into<String>) -> Builder {
        Builder { address: address.into(), app_id: app_id.into(), ..Builder::default() }
    }
}

impl Builder {
    /// Reads Spark settings from a file such as `spark-defaults.conf`.
    pub fn properties_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.properties_file = Some(path.into());
        self
    }

    /// Sets one of Spark's keys, such as `spark.authenticate`. Keys that mean nothing to a shuffle
    /// client are passed over.
    pub fn conf(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.conf.push((key.into(), value.into()));
        self
    }

    /// The size of the pool, whose connections take requests in turn
    /// (`spark.shuffle.io.numConnectionsPerPeer`, 1).
    pub fn connections(mut self, count: usize) -> Self {
        self.connections = Some(count);
        self
    }

    /// How long the service may take to accept, or stay silent while it owes a reply. Zero is no
    /// limit (`spark.shuffle.io.connectionTimeout`, else `spark.network.timeout`, 120 s).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Retries for one fetch or registration (`spark.shuffle.io.maxRetries`, 3).
    pub fn max_retries(mut self, count: u32) -> Self {
        self.max_retries = Some(count);
        self
    }

    /// The pause before a retry (`spark.shuffle.io.retryWait`, 5 s).
    pub fn retry_wait(mut self, wait: Duration) -> Self {
        self.retry_wait = Some(wait);
        self
    }

    /// Reads each connection no faster than this, which is above zero.
    pub(crate) fn read_bytes_per_second(mut self, rate: Option<u64>) -> Self {
        self.read_bytes_per_second = rate;
        self
    }

    /// Takes the place of Spark's security settings.
    pub(crate) fn auth(mut self, auth: ClientAuth) -> Self {
        self.auth = Some(auth);
        self
    }

    /// Checks the settings and reads the files that they name. It does not connect.
    pub fn build(self) -> Result<Client, Error> {
        let mut conf = match &self.properties_file {
            Some(path) => SparkConf::from_file(path)?,
            None => SparkConf::default(),
        };
        self.conf.iter().for_each(|(key, value)| conf.set(key, value));
        self.build_from(&conf)
    }

    pub(crate) fn build_from(self, conf: &SparkConf) -> Result<Client, Error> {
        let port = self.address.rsplit_once(':').map(|(_, port)| port.parse::<u16>());
        if !matches!(port, Some(Ok(_))) {
            return Err(Error::invalid(format_args!("{:?} is not a HOST:PORT", self.address)));
        }
        let connections =
            self.connections.or(conf.int("spark.shuffle.io.numConnectionsPerPeer")?).unwrap_or(1);
        if !(1..=CONNECTIONS_MAX).contains(&connections) {
            return Err(Error::invalid(format_args!(
                "a client has 1 to {CONNECTIONS_MAX} connections, not {connections}"
            )));
        }
        let timeout = (self.timeout)
            .or(conf.duration("spark.shuffle.io.connectionTimeout")?)
            .or(conf.duration("spark.network.timeout")?)
            .unwrap_or(Duration::from_secs(120));
        let connect_timeout =
            self.timeout.or(conf.duration("spark.shuffle.io.connectionCreationTimeout")?);
        let handshake_timeout = (self.timeout)
            .or(conf.duration("spark.network.auth.rpcTimeout")?)
            .or(conf.duration("spark.shuffle.sasl.timeout")?)
            .unwrap_or(Duration::from_secs(30));
        let limit = |timeout: Duration| if timeout.is_zero() { Duration::MAX } else { timeout };
        Ok(Client::new(Arc::new(Settings {
            connections,
            connect_timeout: limit(connect_timeout.unwrap_or(timeout)),
            handshake_timeout: limit(handshake_timeout),
            auth: self.auth.map_or_else(|| ClientAuth::from_conf(conf), Ok)?,
            timeout: limit(timeout),
            max_retries: self.max_retries.or(conf.int("spark.shuffle.io.maxRetries")?).unwrap_or(3),
            retry_wait: (self.retry_wait)
                .or(conf.duration("spark.shuffle.io.retryWait")?)
                .unwrap_or(Duration::from_secs(5)),
            old_protocol: conf.bool("spark.shuffle.useOldFetchProtocol")?.unwrap_or(false),
            read_bytes_per_second: self.read_bytes_per_second,
            address: self.address,
            app_id: self.app_id,
        })))
    }
}

/// Leaves out the Spark settings, which may hold a secret.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("address", &self.address)
            .field("app_id", &self.app_id)
            .finish_non_exhaustive()
    }
}

#[doc(hidden)]
impl From<ConfError> for Error {
    fn from(error: ConfError) -> Self {
        Self::invalid(error)
    }
}
