//! What the operator's commands print, and how they exit.

mod table;

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

pub use self::table::{Table, shorten};
use crate::bench::units;
pub use crate::bench::units::counted;
use crate::metrics::printable;

/// The command worked, and its answer is no.
const NO: u8 = 3;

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
