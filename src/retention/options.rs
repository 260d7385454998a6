//! What the operator says about retention.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use crate::conf::time;

#[derive(Clone, clap::Args)]
pub struct RetentionOptions {
    /// How often to look for executors and applications that have ended
    #[arg(long = "expiry-interval", value_name = "TIME", value_parser = time)]
    #[arg(default_value = "30s")]
    pub interval: Duration,
    /// The web UI of the standalone Master, which says when an application has ended. May be
    /// repeated for its standbys, or a comma-separated list
    #[arg(long = "master", value_name = "URL", value_parser = master_url, value_delimiter = ',')]
    pub masters: Vec<reqwest::Url>,
    /// How long a faro-app-* directory stays if no executor in it ever registers, and none runs
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "10m")]
    #[arg(requires = "leases")]
    pub orphans_after: Duration,
    #[command(flatten)]
    pub list: Option<ListOptions>,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Sweeper")]
pub struct ListOptions {
    /// A file that you keep current with the ids of all live applications. faro deletes the files
    /// of those that it does not name
    #[arg(long = "live-apps", value_name = "FILE", required = false)]
    pub path: PathBuf,
    /// With a file older than this, nothing is deleted
    #[arg(long = "live-apps-max-age", value_name = "TIME", value_parser = time)]
    #[arg(default_value = "5m", requires = "path")]
    pub max_age: Duration,
    /// How long an application must be missing from the file, with no fetch and no new executor
    #[arg(long = "sweep-after", value_name = "TIME", value_parser = time, default_value = "10m")]
    #[arg(requires = "path")]
    pub after: Duration,
    /// Only log the applications that would be removed
    #[arg(long = "sweep-dry-run", requires = "path")]
    pub dry_run: bool,
}

impl Default for RetentionOptions {
    fn default() -> Self {
        let (interval, orphans_after) = (Duration::from_secs(30), Duration::from_secs(600));
        Self { interval, orphans_after, list: None, masters: Vec::new() }
    }
}

/// From the address of a Master's web UI to that of its page of applications.
fn master_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(&format!("{}/json/", text.trim().trim_end_matches('/'))).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "give the address of the Master's web UI, such as http://master:8080".into())
}
