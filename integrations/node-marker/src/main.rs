//! Tells Kubernetes whether this node's faro is ready, and whether it holds data. Tells faro when
//! the node is being removed, and when an application without its jar has ended.

mod evacuation;
mod faro;
mod holding;
mod ledger;
mod marks;
mod pods;
mod removal;

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tracing::{error, warn};

use crate::evacuation::Evacuator;
use crate::faro::Faro;
use crate::holding::Holding;
use crate::marks::Mark;
use crate::pods::Reporter;

type Outcome<T> = Result<T, Box<dyn Error>>;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Labels this node while its faro is ready, and asks autoscalers to leave it while it holds data
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The name of this node
    #[arg(long)]
    node: String,
    /// The label that says that faro is ready
    #[arg(long, value_name = "KEY")]
    label: String,
    /// faro's admin port
    #[arg(long, value_name = "ADDR:PORT")]
    admin: SocketAddr,
    /// faro's state directory
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    pods: pods::Options,
    #[command(flatten)]
    evacuation: evacuation::Options,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Outcome<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let faro = Faro::new(args.admin, &args.state_dir)?;
    let cluster = kube::Client::try_from(kube::Config::incluster()?)?;
    let evacuator = Evacuator {
        nodes: kube::Api::all(cluster.clone()),
        node: &args.node,
        ready_label: &args.label,
        state_dir: &args.state_dir,
        options: &args.evacuation,
    };
    let reporter = Reporter::new(cluster.clone(), &args.node, &faro, &args.state_dir);
    let mut ready = Mark::ready(cluster.clone(), &args.node, &args.label);
    let mut data = Mark::data(cluster, &args.node, &args.label);
    tokio::select! {
        _ = terminate.recv() => {}
        () = follow_readiness(&faro, &mut ready, args.evacuation.is_on()) => {}
        () = follow_data(&faro, &mut data) => {}
        () = evacuator.run() => {}
        () = reporter.run(&args.pods) => {}
    }
    // Nobody would correct the label if faro failed now. The data is still here, so its mark stays.
    ready.apply(false).await
}

async fn follow_readiness(faro: &Faro, mark: &mut Mark, may_leave: bool) {
    loop {
        mark.keep(faro.is_ready().await && !(may_leave && faro.is_leaving().await)).await;
        sleep(POLL_INTERVAL).await;
    }
}

/// While faro does not answer the mark stays as it is, since the files outlast a restart.
async fn follow_data(faro: &Faro, mark: &mut Mark) {
    let (mut holding, mut last_problem) = (Holding::default(), None);
    loop {
        let problem = match holds_data(faro, &mut holding).await {
            Ok(holds_data) => {
                mark.keep(holds_data).await;
                None
            }
            Err(error) => Some(error.to_string()),
        };
        if let Some(cause) = problem.as_ref().filter(|_| problem != last_problem) {
            warn!(cause, "cannot ask faro what it holds");
        }
        last_problem = problem;
        sleep(POLL_INTERVAL).await;
    }
}

async fn holds_data(faro: &Faro, holding: &mut Holding) -> Outcome<bool> {
    holding.handle_executors(faro.status().await?.executors, Instant::now());
    if holding.wants_count(Instant::now()) {
        holding.handle_count(faro.apps().await?.apps_with_data > 0, Instant::now());
    }
    Ok(holding.holds_data())
}
