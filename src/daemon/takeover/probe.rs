//! Finds out what a running faro promises when its release is too early to say, by asking it as an
//! operator and a client would. The words that this looks for are that release's, and so are fixed.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use serde_json::Value;
use tokio::time::timeout;
use tracing::warn;

use super::promises::Promises;
use crate::auth::ServerAuth;
use crate::client::{Client, Error, ErrorKind};
use crate::conf::SparkConf;
use crate::limits::service::TAKEOVER_PROBE_DEADLINE;
use crate::operator::control::{Request, ask};
use crate::operator::reports::NodeReport;

/// The application that the running faro's log names for these attempts.
const APP: &str = "faro-takeover-check";

pub struct Findings {
    /// Whatever cannot be found out is taken to be as in the new process.
    pub promises: Promises,
    pub executors: u64,
}

/// `None` if the running faro does not answer. `conf` and `ours` are the new process's.
pub async fn probe(state_dir: &Path, conf: &SparkConf, ours: &Promises) -> Option<Findings> {
    let asking = async {
        let report: NodeReport = ask(state_dir, &Request::Status).await.ok()?;
        Some((report, ask::<Value>(state_dir, &Request::YarnCheck).await))
    };
    let (report, yarn) = timeout(TAKEOVER_PROBE_DEADLINE, asking).await.ok()??;
    let mut address: SocketAddr = report.shuffle_address.parse().ok()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let mut promises = ours.clone();
    promises.uid = Some(report.uid);
    promises.settings.io = report.io;
    promises.settings.yarn = !yarn.is_err_and(|error| error.to_string().contains("without --yarn"));
    probe_security(address, conf, &mut promises).await;
    Some(Findings { promises, executors: report.executors })
}

/// Corrects `found`, which starts as the new process's own promises.
async fn probe_security(address: SocketAddr, conf: &SparkConf, found: &mut Promises) {
    let ours = found.settings.clone();
    let old = &mut found.settings;
    let Err(error) = request(address, &SparkConf::default()).await else {
        (old.authentication, old.requires_encryption) = (false, false);
        old.cipher = ServerAuth::NO_CIPHER.into();
        return;
    };
    // Any doubt counts as a protection.
    old.authentication = true;
    match error.kind() {
        ErrorKind::Refused | ErrorKind::Authentication => {}
        ErrorKind::Closed | ErrorKind::Protocol => {
            (old.cipher, old.requires_encryption) = (ServerAuth::TLS.into(), true);
            return warn!("the running faro speaks TLS, so its secret cannot be compared");
        }
        _ => return warn!(%error, "taking the running faro to authenticate, as it does not answer"),
    }

    let refusal = async |key_exchange| {
        let settings = [
            ("spark.authenticate", "true"),
            ("spark.authenticate.secret", APP),
            ("spark.network.crypto.enabled", key_exchange),
            ("spark.network.crypto.saslFallback", "false"),
        ];
        let outcome = request(address, &settings.into_iter().collect()).await;
        outcome.err().map(|error| error.to_string()).unwrap_or_default()
    };
    old.requires_encryption = refusal("false").await.contains("requires encryption");
    let has_aes = !refusal("true").await.contains("is off in this shuffle service");
    if !has_aes {
        old.cipher = ServerAuth::NO_CIPHER.into();
    } else if !ours.cipher.starts_with("AES") {
        old.cipher = "AES".into();
    }

    // An application with the new settings gets through only if the secret and the cipher fit.
    if found.secret_digest.is_none() || old.cipher != ours.cipher {
        warn!("the running faro's secret and its kind of AES, if any, cannot be compared");
    } else if let Err(error) = request(address, conf).await {
        warn!(%error, "the running faro does not serve a client with this one's settings");
        found.secret_digest = Some("another".into());
        if has_aes && error.kind() != ErrorKind::Authentication {
            (old.cipher, found.secret_digest) = ("another kind of AES".into(), None);
        }
    }
}

/// A request that changes nothing and needs no executor.
async fn request(address: SocketAddr, conf: &SparkConf) -> Result<(), Error> {
    let builder = Client::builder(address.to_string(), APP).max_retries(0);
    let client = builder.timeout(TAKEOVER_PROBE_DEADLINE).build_from(conf)?;
    client.local_dirs([""; 0]).await.map(drop)
}
