//! `faro top`: the busiest applications and disks, live.

mod rates;
mod view;

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use self::rates::Rates;
use self::view::Line;
use super::output::Format;
use super::{ControlArgs, Outcome, block_on};
use crate::service::control::{self, ControlError, Request};
use crate::service::reports::Activity;

const INTERVAL_MIN: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct TopArgs {
    /// The time that rates are taken over
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = "1s")]
    interval: Duration,
    /// Print one view and exit, as it does with --json or without a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    format: Format,
}

fn interval(text: &str) -> Result<Duration, String> {
    match super::serve::time(text).map_err(|error| error.to_string())? {
        time if time < INTERVAL_MIN => Err(format!("it must be at least {INTERVAL_MIN:?}")),
        time => Ok(time),
    }
}

async fn sample(dir: &Path) -> Result<Activity, ControlError> {
    control::ask(dir, &Request::Activity).await
}

pub fn run(TopArgs { interval, once, control, format }: TopArgs) -> Outcome {
    block_on(async {
        let dir = control.state_dir().await?;
        let first = sample(&dir).await?;
        if !(once || format.json) && io::stdout().is_terminal() {
            return live(&dir, first, interval).await;
        }
        sleep(interval).await;
        let rates = Rates::between(&first, &sample(&dir).await?);
        let lines = || view::render(&rates, None, usize::MAX, usize::MAX);
        format.print(&rates, || lines().into_iter().map(|line| line.text).collect())?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Samples apart from the keys, so that a faro that hangs does not keep the user from leaving.
async fn live(dir: &Path, mut last: Activity, interval: Duration) -> Outcome {
    let (publish, mut shown) = watch::channel((Rates::between(&last, &last), None));
    let sampling = async {
        loop {
            sleep(interval).await;
            match sample(dir).await {
                Ok(now) => {
                    publish.send_replace((Rates::between(&last, &now), None));
                    last = now;
                }
                Err(error) => publish.send_modify(|(_, lost)| *lost = Some(error.to_string())),
            }
        }
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let _screen = Screen::enter()?;
    let (sender, mut events) = mpsc::channel(1);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
    });
    let mut sampling = std::pin::pin!(sampling);
    loop {
        let (width, height) = terminal::size()?;
        let lines = {
            let (rates, lost) = &*shown.borrow_and_update();
            view::render(rates, lost.as_deref(), width.into(), height.into())
        };
        draw(&lines, height)?;
        tokio::select! {
            () = &mut sampling => {}
            _ = shown.changed() => {}
            event = events.recv() => if event.is_none_or(is_quit) { break },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn is_quit(event: Event) -> bool {
    let Event::Key(key) = event else { return false };
    let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
    is_interrupt || matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
}

/// In one write, so that it does not flicker.
fn draw(lines: &[Line], height: u16) -> io::Result<()> {
    let mut frame = Vec::new();
    for row in 0..height {
        queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
        if let Some(Line { text, style }) = lines.get(usize::from(row)) {
            queue!(frame, SetAttribute(*style), Print(text), SetAttribute(Attribute::Reset))?;
        }
    }
    let mut stdout = io::stdout();
    stdout.write_all(&frame)?;
    stdout.flush()
}

/// Dropping it gives the terminal back as it was.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
