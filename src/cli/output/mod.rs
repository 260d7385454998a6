//! What the operator's commands print, and how they exit.

mod table;

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

pub use self::table::{Table, shorten};
use crate::bench::units;
pub use crate::bench::units::counted;
use crate::limits::cluster::{NODE_PROBLEMS_SHOWN_MAX, TEXT_WIDTH_MAX};
use crate::metrics::printable;
use crate::operator::reports::NodeReport;

/// The command worked, and its answer is no.
const NO: u8 = 3;
const SIGN_WIDTH_MAX: usize = 12;

pub fn answer(is_yes: bool) -> ExitCode {
    if is_yes { ExitCode::SUCCESS } else { ExitCode::from(NO) }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    pub fn print(
        self,
        value: &impl Serialize,
        lines: impl FnOnce() -> Vec<String>,
    ) -> io::Result<()> {
        if self.json { print_json(value) } else { print_lines(lines()) }
    }
}

/// A reader that has seen enough, as `head` does, is no failure.
pub fn print(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Whatever the lines quote stays text.
pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    let text: String = lines.into_iter().map(|line| printable(line.as_ref()) + "\n").collect();
    print(text.as_bytes())
}

/// JSON allows some characters that terminals act on, so those are escaped as well.
fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        if character < '\x7f' || character.is_alphanumeric() {
            text.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(text, "\\u{unit:04x}");
            }
        }
    }
    print((text + "\n").as_bytes())
}

pub fn bytes(count: u64) -> String {
    units::bytes(count as f64)
}

pub fn count(count: u64) -> String {
    units::count(count as f64)
}

/// A short time, or a dash for the mean of nothing.
pub fn mean_time(seconds: f64, of: u64) -> String {
    if of == 0 { "-".into() } else { units::nanos((seconds * 1e9 / of as f64).round()) }
}

/// A long time, in its two largest units.
pub fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// How long it is since a moment, which is in seconds since the Unix epoch.
pub fn ago(moment: Option<u64>) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    moment.map_or("-".into(), |at| span(now.saturating_sub(Duration::from_secs(at))) + " ago")
}

pub fn alive(sign: Option<&str>) -> String {
    sign.map_or("?".into(), |sign| format!("yes ({})", shorten(&printable(sign), SIGN_WIDTH_MAX)))
}

pub fn uptime(report: &NodeReport) -> String {
    span(Duration::from_secs(report.uptime_seconds as u64))
}

/// Text that a node or a client chose, at a length that leaves the rest of a view readable.
pub fn clip(text: &str) -> String {
    shorten(&printable(text), TEXT_WIDTH_MAX)
}

/// A node may report any number at all.
pub fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// Each with the name of its node.
pub fn node_problems<'a>(
    node: &'a str,
    problems: &'a [String],
) -> impl Iterator<Item = String> + 'a {
    let shown = problems.iter().take(NODE_PROBLEMS_SHOWN_MAX);
    shown.map(move |problem| format!("PROBLEM: {node}: {}", clip(problem)))
}
