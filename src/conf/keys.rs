//! The keys that faro uses, and how to tell that another key was meant as one of them.

use strsim::osa_distance;

/// Keys that turn a protection on. Whoever misspells one runs without that protection.
pub const PROTECTIONS: [&str; 3] =
    ["spark.authenticate", "spark.network.crypto.enabled", "spark.ssl.rpc.enabled"];

/// The other keys that the service or the client reads.
const OTHERS: [&str; 31] = [
    "spark.authenticate.enableSaslEncryption",
    "spark.authenticate.secret",
    "spark.authenticate.secret.file",
    "spark.local.dir",
    "spark.network.auth.rpcTimeout",
    "spark.network.crypto.authEngineVersion",
    "spark.network.crypto.cipher",
    "spark.network.crypto.saslFallback",
    "spark.network.sasl.serverAlwaysEncrypt",
    "spark.network.timeout",
    "spark.shuffle.io.connectionCreationTimeout",
    "spark.shuffle.io.connectionTimeout",
    "spark.shuffle.io.maxRetries",
    "spark.shuffle.io.numConnectionsPerPeer",
    "spark.shuffle.io.retryWait",
    "spark.shuffle.push.server.mergedShuffleFileManagerImpl",
    "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile",
    "spark.shuffle.sasl.timeout",
    "spark.shuffle.service.index.cache.size",
    "spark.shuffle.service.port",
    "spark.shuffle.useOldFetchProtocol",
    "spark.ssl.rpc.certChain",
    "spark.ssl.rpc.enabledAlgorithms",
    "spark.ssl.rpc.keyPassword",
    "spark.ssl.rpc.keyStore",
    "spark.ssl.rpc.keyStorePassword",
    "spark.ssl.rpc.privateKey",
    "spark.ssl.rpc.privateKeyPassword",
    "spark.ssl.rpc.protocol",
    "spark.ssl.rpc.trustStore",
    "spark.ssl.rpc.trustStorePassword",
];

/// Spark's own keys that begin like this only look like faro's. They secure its web pages.
const LOOKALIKES: [&str; 3] = ["spark.ssl.enabled", "spark.ssl.fs.", "spark.ssl.ui."];

/// Letters that a slip adds, drops, changes or swaps. Spark's own keys differ by more.
const EDITS_MAX: usize = 3;

fn used() -> impl Iterator<Item = &'static str> {
    PROTECTIONS.into_iter().chain(OTHERS)
}

/// A key under `spark.ssl.` is the default of its namesake under `spark.ssl.rpc.`.
pub fn is_used(key: &str) -> bool {
    let heir = key.replacen("spark.ssl.", "spark.ssl.rpc.", 1);
    used().any(|used| used == key || used == heir)
}

/// The key of faro's that `key` misspells, if any.
pub fn misspelt_by(key: &str) -> Option<&'static str> {
    if LOOKALIKES.iter().any(|start| key.starts_with(start)) {
        return None;
    }
    let written = letters(key);
    let distances = used().filter_map(|used| {
        let right = letters(used);
        let edits_max = (right.len() / 4).min(EDITS_MAX);
        // Comparing the lengths first keeps a very long key cheap.
        let is_comparable = written.len().abs_diff(right.len()) <= edits_max;
        let edits = is_comparable.then(|| osa_distance(&written, &right))?;
        (edits <= edits_max).then_some((edits, used))
    });
    distances.min().map(|(_, used)| used)
}

/// The key of faro's that stands inside a line which is no Spark setting, as it does in
/// `--conf spark.authenticate=true`.
pub fn buried_in(key: &str, value: &str) -> Option<&'static str> {
    let is_inside = |used: &&str| key.contains(used) || value.contains(used);
    used().filter(|_| !key.starts_with("spark.")).filter(is_inside).max_by_key(|used| used.len())
}

/// What is left of a key without its prefix, its punctuation and its letter case.
fn letters(key: &str) -> String {
    let mut letters = key.to_ascii_lowercase();
    letters.retain(|letter| letter.is_ascii_alphanumeric());
    let has_prefix = letters.get(..5).is_some_and(|start| osa_distance(start, "spark") <= 2);
    letters.split_off(if has_prefix { 5 } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_leads_to_the_key_that_was_meant() {
        let [authenticate, crypto, tls] = PROTECTIONS;
        for (written, meant) in [
            ("spark.authenticat", authenticate),
            ("spark.authentication", authenticate),
            ("Spark.Authenticate", authenticate),
            ("SPARK_AUTHENTICATE", authenticate),
            ("authenticate", authenticate),
            ("sprak.authenticate", authenticate),
            ("spark.network.crypto.enable", crypto),
            ("spark.netwrok.crypto.enabled", crypto),
            ("spark.ssl.rpc.enable", tls),
            ("spark.ssl.rpc.certchain", "spark.ssl.rpc.certChain"),
            ("spark.local.dirs", "spark.local.dir"),
        ] {
            assert_eq!(misspelt_by(written), Some(meant), "{written}");
        }
        for other in ["spark.ssl.enabled", "spark.ssl.ui.protocol", "spark.app.name", ""] {
            assert_eq!(misspelt_by(other), None, "{other}");
        }
    }
}
