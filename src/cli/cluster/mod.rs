//! Reading many nodes at once, through their admin ports.

pub mod apps;
mod http;
mod nodes;
pub mod status;

use std::collections::HashSet;
use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::http::PageReader;
use self::nodes::Address;
use super::ControlArgs;
use super::output::{Format, clip, count, counted};
use crate::limits::cluster::{NODE_DEADLINE, NODES_MAX};
use crate::metrics::process::raise_descriptor_limit;

const LOCAL_FLAGS: [&str; 2] = ["state_dir", "port"];

/// The flags of a command that shows this node or many.
#[derive(clap::Args)]
pub struct ViewArgs {
    #[command(flatten)]
    pub control: ControlArgs,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub nodes: NodeArgs,
}

/// The flags that name a cluster's nodes. Together they name all that any of them does.
#[derive(clap::Args)]
#[command(next_help_heading = "Many nodes")]
pub struct NodeArgs {
    /// Read these nodes' admin ports instead of the faro on this host
    #[arg(long, global = true, value_name = "HOST[:PORT],...", value_delimiter = ',')]
    #[arg(value_parser = Address::parse, conflicts_with_all = LOCAL_FLAGS)]
    nodes: Vec<Address>,
    /// Read the nodes in this file, such as Spark's conf/workers: one on each line
    #[arg(long, global = true, value_name = "FILE", conflicts_with_all = LOCAL_FLAGS)]
    nodes_file: Option<PathBuf>,
    /// Read every address of this DNS name, such as a headless service's
    #[arg(long, global = true, value_name = "NAME[:PORT]", conflicts_with_all = LOCAL_FLAGS)]
    #[arg(value_parser = Address::parse)]
    nodes_dns: Option<Address>,
    /// The admin port of each node that is named without one
    #[arg(long, global = true, value_name = "PORT", default_value_t = 7338)]
    admin_port: u16,
    /// The file with the token that the admin ports ask for
    #[arg(long, global = true, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// How long each node may take to answer [default: 3s, or 13s to count its files]
    #[arg(long, global = true, value_name = "TIME", value_parser = crate::conf::time)]
    node_timeout: Option<Duration>,
}

impl NodeArgs {
    pub fn names_any(&self) -> bool {
        !self.nodes.is_empty() || self.nodes_file.is_some() || self.nodes_dns.is_some()
    }

    /// `None` if no flag names any node.
    pub async fn cluster(&self) -> Result<Option<Cluster>, Box<dyn Error + Send + Sync>> {
        if !self.names_any() {
            return Ok(None);
        }
        let mut addresses = self.nodes.clone();
        if let Some(path) = &self.nodes_file {
            addresses.extend(nodes::from_file(path)?);
        }
        if let Some(name) = &self.nodes_dns {
            addresses.extend(nodes::from_dns(name).await?);
        }
        let addresses = nodes::distinct(addresses, self.admin_port);
        if addresses.len() > NODES_MAX {
            let count = addresses.len();
            return Err(format!("that is {count} nodes, and the limit is {NODES_MAX}").into());
        }
        // A node takes a socket, and the lookup of its name may take another descriptor or two.
        let at_once = raise_descriptor_limit().saturating_sub(32) as usize / 3;
        Ok(Some(Cluster {
            addresses,
            reader: PageReader::new(self.admin_port, self.admin_token_file.as_deref())?,
            turns: Semaphore::new(at_once.clamp(1, NODES_MAX)),
            timeout: self.node_timeout,
        }))
    }
}

pub struct Cluster {
    addresses: Vec<Address>,
    reader: PageReader,
    turns: Semaphore,
    timeout: Option<Duration>,
}

/// A node that gave no usable answer.
#[derive(Clone, Serialize)]
pub struct Silent {
    pub node: String,
    pub error: String,
}

#[derive(Serialize)]
pub struct Answer<T> {
    pub node: String,
    #[serde(flatten)]
    pub page: T,
}

/// As JSON it is promised, like the reports in it.
#[derive(Serialize)]
pub struct Answers<T> {
    pub nodes: Vec<Answer<T>>,
    pub not_answering: Vec<Silent>,
}

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), not_answering: Vec::new() }
    }
}

impl Cluster {
    pub fn leave_out(&mut self, silent: &[Silent]) {
        let names: HashSet<_> = silent.iter().map(|each| &each.node).collect();
        self.addresses.retain(|address| !names.contains(&address.to_string()));
    }

    /// Asks every node for a page, which may take a sound node `work` to make.
    pub async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        route: &str,
        work: Duration,
    ) -> Answers<T> {
        let deadline = self.timeout.unwrap_or(NODE_DEADLINE + work);
        let ask = async |address: &Address| {
            let _turn = self.turns.acquire().await;
            (address.to_string(), self.reader.get(address, route, deadline).await)
        };
        let mut answers = Answers::default();
        for (node, page) in join_all(self.addresses.iter().map(ask)).await {
            match page {
                Ok(page) => answers.nodes.push(Answer { node, page }),
                Err(error) => answers.not_answering.push(Silent { node, error: clip(&error) }),
            }
        }
        answers
    }
}

impl<T> Answers<T> {
    /// Such as "2 of 3 nodes answered".
    pub fn headline(&self) -> String {
        let all = self.nodes.len() + self.not_answering.len();
        format!("{} of {} answered", count(self.nodes.len() as u64), counted(all as u64, "node"))
    }

    pub fn silences(&self) -> impl Iterator<Item = String> {
        let describe = |Silent { node, error }: &Silent| format!("NOT ANSWERING: {node}: {error}");
        self.not_answering.iter().map(describe)
    }
}
