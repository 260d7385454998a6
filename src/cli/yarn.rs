//! `faro yarn`: what the NodeManager runs.

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{Outcome, block_on};
use crate::limits::service::{YARN_CALL_DEADLINE, YARN_CHECK_INTERVAL};
use crate::metrics::printable;
use crate::operator::control::{self, ControlError, Request};

#[derive(clap::Args)]
pub struct YarnArgs {
    #[command(subcommand)]
    command: Command,
    /// The state directory of the running faro
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/faro")]
    state_dir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Succeed if faro runs and accepts the NodeManager
    Check {
        /// How long to keep trying, so that a restart of faro does not count as an outage
        #[arg(long, value_name = "TIME", default_value = "30s", value_parser = crate::conf::time)]
        wait: Duration,
    },
    /// Carry the auxiliary service's reports from standard input to the control socket
    Relay,
}

pub fn run(YarnArgs { command, state_dir }: YarnArgs) -> Outcome {
    match command {
        Command::Check { wait } => block_on(check(&state_dir, wait)),
        Command::Relay => block_on(relay(&state_dir)),
    }
}

async fn check(state_dir: &Path, wait: Duration) -> Outcome {
    let started = Instant::now();
    loop {
        match call(state_dir, &Request::YarnCheck).await {
            Ok(()) => return Ok(ExitCode::SUCCESS),
            Err(Failure::Refused(why) | Failure::Down(why)) if started.elapsed() >= wait => {
                return Err(why.into());
            }
            Err(_) => sleep(YARN_CHECK_INTERVAL).await,
        }
    }
}

/// Answers each line with one of its own. It outlives upgrades of faro, so it does not look inside
/// a report.
async fn relay(state_dir: &Path) -> Outcome {
    for line in io::stdin().lock().lines() {
        let outcome = match serde_json::from_str::<Value>(&line?) {
            Ok(report) => call(state_dir, &report).await,
            Err(error) => Err(Failure::Refused(format!("the report is not JSON: {error}"))),
        };
        let answer = match outcome {
            Ok(()) => "accepted".into(),
            Err(Failure::Refused(why)) => format!("refused {why}"),
            Err(Failure::Down(why)) => format!("down {why}"),
        };
        writeln!(io::stdout(), "{}", printable(&answer))?;
    }
    Ok(ExitCode::SUCCESS)
}

enum Failure {
    /// A mistake in the set-up, which waiting will not mend.
    Refused(String),
    Down(String),
}

async fn call(state_dir: &Path, request: &impl Serialize) -> Result<(), Failure> {
    match timeout(YARN_CALL_DEADLINE, control::ask(state_dir, request)).await {
        Ok(Ok(serde::de::IgnoredAny)) => Ok(()),
        Ok(Err(ControlError::Refused(why))) => Err(Failure::Refused(why)),
        Ok(Err(ControlError::Unreachable { socket, error }))
            if error.kind() == io::ErrorKind::PermissionDenied =>
        {
            let advice = "give faro the NodeManager's user as --control-user";
            Err(Failure::Refused(format!("this user may not open {socket:?}; {advice}")))
        }
        Ok(Err(error)) => Err(Failure::Down(error.to_string())),
        Err(_) => Err(Failure::Down(format!("faro did not answer in {YARN_CALL_DEADLINE:?}"))),
    }
}
