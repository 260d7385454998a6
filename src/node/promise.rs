//! The values of `--allow-change`.

/// What a takeover changes only when it is told to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Promise {
    /// Turn authentication off, or on under running applications
    Authentication,
    /// Drop or weaken encryption, or change it under running applications
    Cipher,
    /// Change the cluster's secret under running applications
    Secret,
    /// Drop --yarn, add it under running applications, or shut the NodeManager's user out
    Yarn,
    /// Drop a local directory that executors use
    Roots,
    /// Drop --leases
    Leases,
    /// Drop --admin-token-file
    Token,
    /// Drop --peer-secret-file
    Evacuation,
}

impl Promise {
    /// As `--allow-change` spells it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
