//! `faro serve`: the service and its signals.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use super::{ConfArgs, Outcome, block_on};
use crate::conf::ConfError;
use crate::daemon::{Command, Service};
use crate::node::Options;

#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    conf: ConfArgs,
}

pub fn options(ServeArgs { options, conf }: ServeArgs) -> Result<Options, ConfError> {
    Ok(Options { conf: conf.load()?, is_daemon: true, ..options })
}

pub fn run(args: ServeArgs) -> Outcome {
    block_on(serve(Service::new(options(args)?)?))
}

async fn serve(service: Service) -> Outcome {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // A limit on file sizes must fail a write, as a full disk does, and not end the process.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let commands = service.commands();
    let mut running = std::pin::pin!(service.run());
    let mut is_draining = false;
    loop {
        let command = tokio::select! {
            outcome = &mut running => return Ok(outcome.map(|()| ExitCode::SUCCESS)?),
            _ = terminate.recv() => Command::Drain,
            _ = interrupt.recv() => Command::Drain,
            _ = hangup.recv() => Command::ReloadTls,
        };
        if matches!(command, Command::Drain) && std::mem::replace(&mut is_draining, true) {
            return Err("a second signal cut the drain short".into());
        }
        let _ = commands.send(command);
    }
}
