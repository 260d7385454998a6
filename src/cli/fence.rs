//! `faro fence`: gives up on a disk, or takes that back.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::{ControlArgs, Outcome, block_on};
use crate::metrics::printable;
use crate::operator::control::Request;

#[derive(clap::Args)]
pub struct FenceArgs {
    /// One of the running faro's local directories
    dir: PathBuf,
    /// Take the fence away, so that faro waits for the disk again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    control: ControlArgs,
}

pub fn run(FenceArgs { dir, undo, control }: FenceArgs) -> Outcome {
    // Links stay unresolved, since looking at the disk may hang.
    let dir = std::path::absolute(dir)?;
    block_on(async {
        let reply: serde_json::Value =
            control.ask(&Request::Fence { dir: dir.clone(), undo }).await?;
        if let Some(cause) = reply["degraded"].as_str() {
            tracing::warn!(cause, "the change may not outlive a restart");
        }
        let state = if undo {
            "is no longer fenced"
        } else {
            "is fenced: reads that it leaves unanswered now fail"
        };
        writeln!(io::stdout(), "{} {state}", printable(&dir.to_string_lossy()))?;
        Ok(ExitCode::SUCCESS)
    })
}
