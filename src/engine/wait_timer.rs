//! Where one connection's time goes while it has fetches under way.
//!
//! The time between two turns belongs to whatever the sender was left waiting for, so this reads
//! no clock of its own. A socket takes a small reply at once however slow the network is, so the
//! network's share comes from the kernel, which is asked when the sums are reported.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use crate::connection::Node;
use crate::fetch::{Awaited, Kernel, SendTimes, Sender};
use crate::limits::operations::{CONGESTED_ROUND_TRIP, WAIT_REPORT_INTERVALS};
use crate::metrics::WaitTimes;
use crate::shuffle::DiskId;

#[derive(Default)]
pub struct WaitTimer {
    /// Absent while the connection is not fetching.
    period: Option<Period>,
    /// The kernel's sums at the last report.
    send_times: Option<SendTimes>,
}

/// What has been counted since the last report.
struct Period {
    began: Instant,
    counted_until: Instant,
    report_at: Instant,
    socket_full: Duration,
    turn: Duration,
    disks: Vec<(DiskId, WaitTimes)>,
}

/// A connection that has long made no progress reports less often, as there may be thousands. One
/// that waits for a disk does not, so that even a short look sees a disk that hangs.
fn report_interval(awaited: Option<Awaited>, stalled_for: Duration) -> Duration {
    let (shortest, longest) = WAIT_REPORT_INTERVALS;
    match awaited {
        Some(Awaited::Disks(_)) => shortest,
        Some(Awaited::Socket | Awaited::Turn) | None => (stalled_for / 8).clamp(shortest, longest),
    }
}

impl Period {
    fn new(sender: &Sender, now: Instant) -> Self {
        let length = report_interval(sender.awaited(), now - sender.active_at());
        let (socket_full, turn, disks) = Default::default();
        Self { began: now, counted_until: now, report_at: now + length, socket_full, turn, disks }
    }

    fn of_disk(&mut self, disk: DiskId) -> &mut WaitTimes {
        let at = self.disks.iter().position(|(each, _)| *each == disk).unwrap_or_else(|| {
            self.disks.push((disk, WaitTimes::default()));
            self.disks.len() - 1
        });
        &mut self.disks[at].1
    }

    /// `sending` is what the kernel counted meanwhile, if it says.
    fn total(&self, sending: Option<SendTimes>) -> WaitTimes {
        let queue = self.turn + self.disks.iter().map(|(_, times)| times.queue).sum::<Duration>();
        let disk = self.disks.iter().map(|(_, times)| times.disk).sum();
        let sending = sending.unwrap_or_default();
        // Sending that overlapped with faro's own work has kept nobody waiting.
        let rest = (self.counted_until - self.began).saturating_sub(queue + disk);
        let outside = sending.busy.max(self.socket_full).min(rest);
        // A long queue on the way also fills the peer's window, though the peer reads at once.
        let is_congested = sending.round_trip >= CONGESTED_ROUND_TRIP;
        let reader = if is_congested { Duration::ZERO } else { sending.window_full.min(outside) };
        WaitTimes { queue, disk, network: outside - reader, reader }
    }
}

impl WaitTimer {
    /// Counts the time since the last turn.
    pub fn before_turn(&mut self, sender: &Sender, now: Instant) {
        let Some(period) = &mut self.period else { return };
        let since = std::mem::replace(&mut period.counted_until, now);
        match sender.awaited() {
            None => {}
            Some(Awaited::Socket) => period.socket_full += now - since,
            Some(Awaited::Turn) => period.turn += now - since,
            Some(Awaited::Disks(trips)) => {
                for (disk, started_at) in sender.disk_trips() {
                    let start = started_at.unwrap_or(now).max(since).min(now);
                    let times = period.of_disk(disk);
                    times.queue += (start - since) / trips;
                    times.disk += (now - start) / trips;
                }
            }
        }
    }

    pub fn after_turn(
        &mut self,
        sender: &Sender,
        node: &Node,
        kernel: &dyn Kernel,
        socket: BorrowedFd,
        now: Instant,
    ) {
        match &self.period {
            Some(period) if period.report_at <= now => {
                self.report(sender, node, kernel, socket);
                let is_sending = || kernel.unacknowledged_bytes(socket) > 0;
                if sender.awaited().is_some() || is_sending() {
                    self.period = Some(Period::new(sender, now));
                }
            }
            Some(_) => {}
            None => {
                let has_opened_stream =
                    sender.active_at() >= now && sender.connection.has_streams();
                if has_opened_stream || sender.awaited().is_some() {
                    // A socket that came from a predecessor has a past.
                    self.send_times = self.send_times.or_else(|| kernel.send_times(socket));
                    self.period = Some(Period::new(sender, now));
                }
            }
        }
    }

    /// When a turn is due, so that a wait shows while it lasts.
    pub fn deadline(&self) -> Option<Instant> {
        self.period.as_ref().map(|period| period.report_at)
    }

    /// Adds what has been counted to the meters of the node, the disks and the application.
    pub fn report(
        &mut self,
        sender: &Sender,
        node: &Node,
        kernel: &dyn Kernel,
        socket: BorrowedFd,
    ) {
        let Some(period) = self.period.take() else { return };
        let before = std::mem::replace(&mut self.send_times, kernel.send_times(socket));
        let total = period.total(self.send_times.zip(before).map(|(now, then)| now.since(&then)));
        let app = sender.connection.app();
        node.metrics.waits.add(&total);
        app.iter().for_each(|app| app.meter.waits.add(&total));
        for (disk, times) in &period.disks {
            node.shuffle.disks[*disk].meter.waits.add(times);
            app.iter().for_each(|app| app.meter.record_disk_wait(disk.index(), times));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of one second. All times are in milliseconds: queue, network and reader come back.
    fn split(turn: u64, socket_full: u64, kernel: Option<[u64; 3]>) -> [u128; 3] {
        let (began, ms) = (Instant::now(), Duration::from_millis);
        let end = began + ms(1000);
        let (turn, socket_full, disks) = (ms(turn), ms(socket_full), Vec::new());
        let period = Period { began, counted_until: end, report_at: end, socket_full, turn, disks };
        let sending = kernel.map(|times| {
            let [busy, window_full, round_trip] = times.map(ms);
            SendTimes { busy, window_full, round_trip, ..SendTimes::default() }
        });
        let total = period.total(sending);
        [total.queue, total.network, total.reader].map(|time| time.as_millis())
    }

    #[test]
    fn a_slow_network_shows_although_the_socket_took_everything() {
        assert_eq!(split(10, 0, Some([900, 0, 300])), [10, 900, 0]);
    }

    #[test]
    fn a_full_window_is_the_readers_unless_the_network_is_congested() {
        assert_eq!(split(0, 1000, Some([1000, 950, 1])), [0, 50, 950]);
        assert_eq!(split(0, 1000, Some([1000, 950, 400])), [0, 1000, 0]);
    }

    #[test]
    fn a_long_wait_for_a_disk_is_reported_as_often_as_a_short_one() {
        let after_a_minute = |awaited| report_interval(Some(awaited), Duration::from_secs(60));
        let intervals = (after_a_minute(Awaited::Disks(1)), after_a_minute(Awaited::Socket));
        assert_eq!(intervals, WAIT_REPORT_INTERVALS);
    }

    #[test]
    fn no_moment_is_counted_twice() {
        assert_eq!(split(700, 0, Some([1000, 0, 1])), [700, 300, 0]);
    }

    #[test]
    fn without_the_kernels_figures_a_full_socket_counts_as_the_network() {
        assert_eq!(split(0, 600, None), [0, 600, 0]);
    }
}
