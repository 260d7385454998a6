//! `faro doctor`: what stands in the way of `faro serve`, each thing with its fix.

use serde_json::json;

use super::output::{Format, answer, counted};
use super::serve::{self, ServeArgs};
use super::{Outcome, block_on};
use crate::operator::checkup::{self, Check, Verdict};

#[derive(clap::Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    serve: ServeArgs,
}

pub fn run(DoctorArgs { format, serve }: DoctorArgs) -> Outcome {
    let options = serve::options(serve)?;
    block_on(async {
        let checks = checkup::run(options).await;
        format.print(&json!({"checks": checks}), || describe(&checks))?;
        Ok(answer(checks.iter().all(|check| check.verdict != Verdict::Fail)))
    })
}

fn describe(checks: &[Check]) -> Vec<String> {
    let mut lines = Vec::new();
    for Check { name, verdict, found, fix } in checks {
        let verdict = match verdict {
            Verdict::Ok => "ok",
            Verdict::Warn => "WARN",
            Verdict::Fail => "FAIL",
        };
        lines.push(format!("{verdict:6}{name:14}{found}"));
        lines.extend(fix.iter().map(|fix| format!("{:20}Fix: {fix}", "")));
    }
    let total = |verdict| checks.iter().filter(|check| check.verdict == verdict).count() as u64;
    lines.push(String::new());
    lines.push(match (total(Verdict::Fail), total(Verdict::Warn)) {
        (0, 0) => "All is well.".into(),
        (0, warnings) => format!("faro can serve here, with {}.", counted(warnings, "warning")),
        (failures, _) => format!("{} failed.", counted(failures, "check")),
    });
    lines
}
