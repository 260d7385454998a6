//! Which nodes to read: named ones, those in a file, and those behind a DNS name.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use crate::cli::output::clip;
use crate::conf::read_bounded;
use crate::limits::cluster::NODES_FILE_BYTES_MAX;

const HOST_BYTES_MAX: usize = 254;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    /// Absent if it is the one that `--admin-port` gives.
    pub port: Option<u16>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self { host: address.ip().to_string(), port: Some(address.port()) });
        }
        if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(Self { host: ip.to_string(), port: None });
        }
        let (host, port) = text.split_once(':').map_or((text, None), |(h, p)| (h, Some(p.parse())));
        let is_name = (1..=HOST_BYTES_MAX).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        match port.transpose() {
            Ok(port) if is_name => Ok(Self { host: host.to_ascii_lowercase(), port }),
            _ => Err("write a node as HOST or HOST:PORT"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => write!(f, "{}", self.host),
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
        }
    }
}

/// A node that is named twice would otherwise be counted twice.
pub fn distinct(addresses: Vec<Address>, default_port: u16) -> Vec<Address> {
    let plain = |address: Address| Address {
        port: address.port.filter(|port| *port != default_port),
        ..address
    };
    addresses.into_iter().map(plain).collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn from_file(path: &Path) -> Result<Vec<Address>, String> {
    let name = path.display();
    let bytes = read_bounded(path, NODES_FILE_BYTES_MAX)
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    parse_list(&bytes).map_err(|problem| format!("{name} {problem}"))
}

/// Spark's scripts pass each word of `conf/workers` to ssh, so a word may begin with a user.
fn parse_list(bytes: &[u8]) -> Result<Vec<Address>, String> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let mut addresses = Vec::new();
    for (number, line) in (1..).zip(text.split(['\r', '\n'])) {
        let listed = line.split('#').next().unwrap_or_default();
        let words = listed.split(|c: char| c.is_whitespace() || c == ',');
        for word in words.filter(|word| !word.is_empty()) {
            let address = Address::parse(word.rsplit('@').next().unwrap_or_default());
            addresses
                .push(address.map_err(|fix| format!("line {number} has {}; {fix}", clip(word)))?);
        }
    }
    if addresses.is_empty() { Err("names no node".into()) } else { Ok(addresses) }
}

pub async fn from_dns(name: &Address) -> Result<Vec<Address>, String> {
    let found = tokio::net::lookup_host((name.host.as_str(), 0)).await;
    let found = found.map_err(|error| format!("cannot look up {}: {error}", name.host))?;
    Ok(found.map(|each| Address { host: each.ip().to_string(), port: name.port }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(bytes: &[u8]) -> Result<Vec<String>, String> {
        Ok(distinct(parse_list(bytes)?, 7338).iter().map(Address::to_string).collect())
    }

    #[test]
    fn a_list_works_as_people_save_it() {
        let text = "\u{feff}# workers\r\nW1  # rack 1\r\n\r\n spark@w2:9, w1:7338\r[::1]:8\n::2";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(listed(bytes).unwrap(), ["[::1]:8", "::2", "w1", "w2:9"]);
        }
    }

    #[test]
    fn a_mistake_names_its_line() {
        for word in ["http://w2", "w2:99999", "w2:", ":7338", "w\x1b[2J", "spark@"] {
            let error = listed(format!("w1\n{word}").as_bytes()).unwrap_err();
            assert!(error.starts_with("line 2 has ") && !error.contains('\x1b'), "{error}");
        }
        assert_eq!(listed(b"# none\n").unwrap_err(), "names no node");
    }
}
