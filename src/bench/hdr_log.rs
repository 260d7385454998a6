//! HdrHistogram's interval log: a compressed histogram for each second of a run.

use std::path::Path;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::interval_log::{
    IntervalLogIterator, IntervalLogWriterBuilder, LogEntry,
};
use hdrhistogram::serialization::{Deserializer, V2DeflateSerializer};

use super::{Histogram, Result, new_histogram};
use crate::conf::read_bounded;
use crate::limits::client::BENCH_LOG_BYTES_MAX;

const INTERVAL: Duration = Duration::from_secs(1);
const IN_MEMORY: &str = "writing to memory does not fail";

/// Holds finished intervals as text, a hundredth of the size of their histograms.
pub struct Log {
    lines: Vec<u8>,
    current: Histogram,
    start: Duration,
    len: Duration,
}

impl Default for Log {
    fn default() -> Self {
        let (start, len) = Default::default();
        Self { lines: Vec::new(), current: new_histogram(), start, len }
    }
}

impl Log {
    pub fn add(&mut self, latency: &Histogram, elapsed: Duration) {
        if self.len >= INTERVAL {
            let line = self.current_line();
            self.lines.extend(line);
            self.current.reset();
            self.start += std::mem::take(&mut self.len);
        }
        self.current += latency;
        self.len += elapsed;
    }

    /// The whole file. As is the custom, values are nanoseconds and the maximum is in milliseconds.
    pub fn to_file(&self, started: SystemTime) -> Vec<u8> {
        let mut header = Vec::new();
        IntervalLogWriterBuilder::new()
            .add_comment("[Logged with faro bench: the latency of a fetch, in nanoseconds]")
            .add_comment("[Histogram log format version 1.3]")
            .with_start_time(started)
            .with_base_time(started)
            .begin_log_with(&mut header, &mut V2DeflateSerializer::new())
            .expect(IN_MEMORY);
        [&header[..], &self.lines, &self.current_line()].concat()
    }

    fn current_line(&self) -> Vec<u8> {
        let mut line = Vec::new();
        IntervalLogWriterBuilder::new()
            .with_max_value_divisor(1e6)
            .begin_log_with(&mut line, &mut V2DeflateSerializer::new())
            .expect(IN_MEMORY)
            .write_histogram(&self.current, self.start, self.len, None)
            .expect(IN_MEMORY);
        // Without the comment on the divisor, which the library repeats for each writer.
        let start = line[..line.len() - 1].iter().rposition(|&byte| byte == b'\n');
        line.split_off(start.map_or(0, |at| at + 1))
    }
}

/// The sum of all the intervals in a log file.
pub fn read(path: &Path) -> Result<Histogram> {
    sum_intervals(path).map_err(|why| format!("cannot plot {}: {why}", path.display()).into())
}

fn sum_intervals(path: &Path) -> Result<Histogram> {
    const NOT_A_LOG: &str = "it is not an HdrHistogram log, such as --hdr-log writes";
    let text = read_bounded(path, BENCH_LOG_BYTES_MAX as usize)?;
    let mut sum = new_histogram();
    for entry in IntervalLogIterator::new(&text) {
        if let LogEntry::Interval(interval) = entry.map_err(|_| NOT_A_LOG)? {
            let encoded = BASE64_STANDARD.decode(interval.encoded_histogram());
            let histogram: Histogram = Deserializer::new()
                .deserialize(&mut encoded.map_err(|_| NOT_A_LOG)?.as_slice())
                .map_err(|_| NOT_A_LOG)?;
            sum.add(histogram)?;
        }
    }
    if sum.is_empty() { Err("it holds no latencies".into()) } else { Ok(sum) }
}
