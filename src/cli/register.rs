//! `faro register`: tell a service where an executor keeps its files.

use std::process::ExitCode;

use clap::Args;

use super::remote::RemoteArgs;
use super::{Outcome, block_on};
use crate::client::Registration;

#[derive(Args)]
pub struct RegisterArgs {
    /// The executor's blockmgr-* directories, in the executor's order
    #[arg(value_name = "DIR", required = true, value_parser = absolute)]
    dirs: Vec<String>,
    /// The executor's spark.diskStore.subDirectories
    #[arg(long, value_name = "N", default_value_t = Registration::SUB_DIRS)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    sub_dirs: u16,
    /// The executor's shuffle manager
    #[arg(long, value_name = "CLASS", default_value = Registration::SHUFFLE_MANAGER)]
    shuffle_manager: String,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub fn run(args: RegisterArgs) -> Outcome {
    let client = args.remote.client()?;
    let registration = Registration::new(args.remote.executor, args.dirs)
        .sub_dirs(args.sub_dirs)
        .shuffle_manager(args.shuffle_manager);
    block_on(async {
        client.register(registration).await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// The service has another working directory, so a relative path would mean something else to it.
fn absolute(dir: &str) -> Result<String, String> {
    let path = std::path::absolute(dir).map_err(|error| error.to_string())?;
    path.into_os_string().into_string().map_err(|_| "the full path is not UTF-8".into())
}
