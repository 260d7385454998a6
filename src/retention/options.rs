//! What the operator says about retention.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone)]
pub struct RetentionOptions {
    /// Between two looks at the disks, the processes, the list and the Masters.
    pub interval: Duration,
    pub orphans_after: Duration,
    pub list: Option<ListOptions>,
    /// The Masters' pages of applications.
    pub masters: Vec<reqwest::Url>,
}

#[derive(Clone)]
pub struct ListOptions {
    pub path: PathBuf,
    pub max_age: Duration,
    pub after: Duration,
    pub dry_run: bool,
}

impl Default for RetentionOptions {
    fn default() -> Self {
        let (interval, orphans_after) = (Duration::from_secs(30), Duration::from_secs(600));
        Self { interval, orphans_after, list: None, masters: Vec::new() }
    }
}
