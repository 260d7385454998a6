//! The flags that `register` and `fetch` share.

use std::error::Error;
use std::time::Duration;

use clap::Args;

use super::ConfArgs;
use crate::client::Client;

#[derive(Args)]
pub struct RemoteArgs {
    /// The application's id
    #[arg(long, value_name = "ID")]
    app: String,
    /// The id of the executor that owns the files
    #[arg(long, value_name = "ID")]
    pub executor: String,
    /// The service: faro or Spark's own [default: 127.0.0.1, at spark.shuffle.service.port or 7337]
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<String>,
    /// How long the service may stay silent [default: Spark's setting, or 120s]
    #[arg(long, value_name = "TIME", value_parser = crate::conf::time)]
    timeout: Option<Duration>,
    /// Retries when the connection fails [default: Spark's setting, or 3]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    #[command(flatten)]
    conf: ConfArgs,
}

impl RemoteArgs {
    pub fn client(&self) -> Result<Client, Box<dyn Error + Send + Sync>> {
        let conf = self.conf.load_and_warn()?;
        let port: u16 = conf.int("spark.shuffle.service.port")?.unwrap_or(7337);
        let address = self.server.clone().unwrap_or_else(|| format!("127.0.0.1:{port}"));
        let mut builder = Client::builder(address, &self.app);
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout);
        }
        if let Some(retries) = self.retries {
            builder = builder.max_retries(retries);
        }
        Ok(builder.build_from(&conf)?)
    }
}
