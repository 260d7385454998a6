//! `faro drain`: stops the running faro as SIGTERM does, and follows it to its end.

use super::output::{Format, answer, counted, print_lines};
use super::{ControlArgs, Outcome, block_on};
use crate::node::Phase;
use crate::operator::control::{Replies, Request};
use crate::operator::reports::DrainReport;

#[derive(clap::Args)]
pub struct DrainArgs {
    /// Return as soon as the drain has begun
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    format: Format,
}

pub fn run(DrainArgs { no_wait, control, format }: DrainArgs) -> Outcome {
    block_on(async {
        let dir = control.state_dir().await?;
        let (mut replies, mut report) = Replies::open::<DrainReport>(&dir, &Request::Drain).await?;
        let mut shown = 0;
        while report.phase == Phase::Draining.name() && !no_wait {
            let open = report.open_streams;
            if !format.json && open > 0 && std::mem::replace(&mut shown, open) != open {
                print_lines([format!("Waiting for {}.", counted(open, "open stream"))])?;
            }
            report = replies.next().await?;
        }
        if !no_wait {
            replies.ended().await;
            report.phase = "stopped".into();
        }
        format.print(&report, || vec![describe(&report, no_wait)])?;
        Ok(answer(report.cut_streams == 0))
    })
}

fn describe(DrainReport { pid, cut_streams, .. }: &DrainReport, no_wait: bool) -> String {
    match cut_streams {
        _ if no_wait => format!("faro (pid {pid}) is draining, and exits when its streams end."),
        0 => format!("faro (pid {pid}) has stopped. No stream was cut."),
        _ => format!(
            "faro (pid {pid}) has stopped. The grace period ended first, and cut {}; a longer \
             faro serve --grace waits for them.",
            counted(*cut_streams, "stream")
        ),
    }
}
