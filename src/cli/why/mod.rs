//! `faro why`: which nodes slow an application's fetches, with what, and who else is there.

mod diagnosis;
mod sentences;

use std::time::Duration;

use self::diagnosis::{Diagnosis, Verdict};
use super::args::time_from;
use super::cluster::{Answer, Answers, NodeArgs};
use super::output::{Format, answer};
use super::top::{Rates, Sampler};
use super::{ControlArgs, Outcome, block_on};
use crate::clock::sleep;
use crate::operator::control::{ControlError, Request};

/// Connections that make progress, or wait for a disk, report their waits twice a second.
const INTERVAL_MIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct WhyArgs {
    /// The application's id, as Spark's UI and faro apps show it
    app: String,
    /// How long to watch its fetches
    #[arg(long, value_name = "TIME", default_value = "5s")]
    #[arg(value_parser = |text: &str| time_from(INTERVAL_MIN, text))]
    interval: Duration,
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    nodes: NodeArgs,
}

pub fn run(WhyArgs { app, interval, control, format, nodes }: WhyArgs) -> Outcome {
    block_on(async {
        let rates = match nodes.cluster().await? {
            Some(cluster) => Sampler::new(cluster).over(interval).await,
            None => watch_this_node(&control, interval).await?,
        };
        let diagnosis = Diagnosis::of(&app, interval, rates);
        if diagnosis.verdict == Verdict::NeverFetched {
            if format.json {
                format.print(&diagnosis, Vec::new)?;
            }
            return Err(format!(
                "no node has a record of a fetch by {app}. Check the id with faro apps. If it is \
                 right, the application has not fetched from these nodes since their faro started, \
                 or a node has lost its state: look for executor_unknown in faro status"
            )
            .into());
        }
        format.print(&diagnosis, || sentences::explain(&diagnosis))?;
        Ok(answer(diagnosis.verdict.clears_faro()))
    })
}

async fn watch_this_node(
    control: &ControlArgs,
    time: Duration,
) -> Result<Answers<Rates>, ControlError> {
    let before = control.ask(&Request::Activity).await?;
    sleep(time).await;
    let page = Rates::between(&before, &control.ask(&Request::Activity).await?);
    Ok(Answers {
        nodes: vec![Answer { node: "this node".into(), page }],
        not_answering: Vec::new(),
    })
}
