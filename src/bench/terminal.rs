//! The report as text.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::local_dirs::Limit;
use super::report::{Cpu, Report};
use super::units::counted;
use super::{Cache, Sizes, units};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_workload(f)?;
        writeln!(f)?;
        let rates = throughput(self.blocks, self.bytes, Duration::from_secs_f64(self.seconds));
        let ((_, many), seconds) = (self.noun(), self.seconds);
        writeln!(f, "Throughput  {rates}, {} {many}/s", units::count(self.fetches_per_second))?;
        if let Some(merged) = self.merged_blocks {
            let percent = 100.0 * merged as f64 / self.blocks as f64;
            writeln!(f, "Merged      {percent:.1}% of the blocks")?;
        }
        let bytes = self.merged_blocks.map_or(self.bytes, |n| n * self.workload.block_bytes);
        let bytes = units::bytes(bytes as f64);
        writeln!(f, "Checked     every byte of {bytes}, in {seconds:.1} s")?;
        if self.unsent_fetches > 0 {
            let unsent = units::count(self.unsent_fetches as f64);
            writeln!(f, "Overload    {unsent} {many} were due and never sent: lower --rate")?;
        }
        if let Some(server) = &self.server {
            writeln!(f, "Server CPU  {}", cpu(&server.cpu, seconds))?;
            writeln!(f, "Server RAM  {} resident", units::bytes(server.resident_bytes as f64))?;
            if let Some(read) = server.disk_read_bytes.filter(|&read| read > 0) {
                writeln!(f, "Disk reads  {}", units::bytes(read as f64))?;
            }
        }
        writeln!(f, "Client CPU  {}", cpu(&self.client, seconds))?;
        self.write_local_dirs(f)?;
        self.write_percentiles(f)?;
        self.write_histogram(f)?;
        for dir in &self.data_set.kept {
            writeln!(f, "\nKept        {}", dir.display())?;
        }
        Ok(())
    }
}

impl Report {
    fn noun(&self) -> (&str, &str) {
        if self.workload.push { ("push batch", "batches") } else { ("fetch", "fetches") }
    }

    fn write_workload(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (w, (one, many)) = (&self.workload, self.noun());
        let disks = self.data_set.disks;
        writeln!(f, "Server      {}", self.target)?;
        writeln!(
            f,
            "Data        {} in {} × {} of {}{}{}, {} cache",
            units::bytes(self.data_set.bytes as f64),
            counted(w.maps, "map"),
            counted(self.data_set.partitions as u64, "block"),
            units::bytes(w.block_bytes as f64),
            if w.sizes == Sizes::Skewed { " on average" } else { "" },
            if disks > 1 { format!(", on {disks} disks") } else { String::new() },
            if w.cache == Cache::Cold { "cold" } else { "warm" },
        )?;
        let (connections, streams) =
            (counted(w.connections, "connection"), counted(w.open_streams, "stream"));
        write!(
            f,
            "Load        {connections} × {streams}, {} a {one}",
            counted(w.blocks_per_fetch, "block")
        )?;
        if w.batch > 1 {
            write!(f, " in batches of {}", w.batch)?;
        }
        if w.stream_mode {
            write!(f, ", stream mode")?;
        }
        if let Some(wave) = w.wave {
            write!(f, ", waves of {}", counted(wave, "reducer"))?;
        }
        if let Some(rate) = w.reader_bytes_per_second {
            write!(f, ", {}/s a connection", units::bytes(rate as f64))?;
        }
        match w.rate {
            Some(rate) => writeln!(f, ", {} {many}/s", units::count(rate as f64)),
            None => writeln!(f, ", closed loop"),
        }
    }

    fn write_local_dirs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for dir in &self.local_dirs {
            writeln!(f, "\nLocal dir   {}, {}", dir.path.display(), counted(dir.blocks, "block"))?;
            match &dir.device {
                Some(device) => writeln!(
                    f,
                    "Device      {}: {:.2} reads a block, {} reads/s, {}/s, {:.0}% busy",
                    device.name,
                    device.reads_per_block,
                    units::count(device.reads_per_second),
                    units::bytes(device.bytes_per_second),
                    100.0 * device.busy_share,
                )?,
                None => {
                    writeln!(f, "Device      its file system names none, so reads are not counted")?
                }
            }
            writeln!(f, "Limited by  {}", describe(dir.limit))?;
        }
        Ok(())
    }

    fn write_percentiles(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let from = if self.workload.rate.is_some() { "when it was due" } else { "its request" };
        writeln!(f, "\nLatency of a {}, from {from} to its last byte", self.noun().0)?;
        let l = &self.latency_us;
        for name in ["min", "p50", "p90", "p99", "p99.9", "p99.99", "max"] {
            write!(f, "{name:>10}")?;
        }
        writeln!(f)?;
        for micros in [l.min, l.p50, l.p90, l.p99, l.p99_9, l.p99_99, l.max] {
            write!(f, "{:>10}", units::nanos(micros * 1e3))?;
        }
        writeln!(f, "\n")
    }

    /// Rows of equal width on a logarithmic scale, from the fastest fetch to the slowest.
    fn write_histogram(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const ROWS_MAX: usize = 12;
        const BAR_CELLS: f64 = 44.0;
        let histogram = &self.histogram;
        let rows = histogram.iter_recorded().count().clamp(1, ROWS_MAX);
        let (min, max) = (histogram.min().max(1) as f64, histogram.max() as f64);
        let row_width = (max / min).ln() / rows as f64;
        let mut counts = vec![0; rows];
        for value in histogram.iter_recorded() {
            let row = (value.value_iterated_to() as f64 / min).ln() / row_width;
            counts[(row as usize).min(rows - 1)] += value.count_at_value();
        }
        let most = counts.iter().copied().max().unwrap_or(1) as f64;
        for (row, &count) in counts.iter().enumerate() {
            let edge = units::nanos(min * (row_width * (row + 1) as f64).exp());
            let eighths = (count as f64 / most * BAR_CELLS * 8.0).ceil() as usize;
            let bar =
                "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
            let line = format!("  ≤ {edge:>8} {:>9} {bar}", units::count(count as f64));
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

pub fn throughput(blocks: u64, bytes: u64, elapsed: Duration) -> String {
    let rate = |count: u64| count as f64 / elapsed.as_secs_f64();
    format!("{} blocks/s, {}/s", units::count(rate(blocks)), units::bytes(rate(bytes)))
}

fn describe(limit: Limit) -> &'static str {
    match limit {
        Limit::ReadsCap => "the control group's cap on reads a second",
        Limit::BytesCap => "the control group's cap on bytes a second",
        Limit::Rate => "the rate that was asked for",
        Limit::ClientCpu => "the client's CPU: raise --client-threads",
        Limit::ServerCpu => "the server's CPU",
        Limit::HostCpu => "the CPUs that the client and the server share",
        Limit::DiskReads => "the disk's reads a second",
        Limit::DiskBytes => "the disk's bytes a second",
        Limit::AnotherDisk => "another disk",
        Limit::Unknown => "nothing that was measured: try more --connections",
    }
}

fn cpu(cpu: &Cpu, seconds: f64) -> String {
    format!(
        "{} a block, {} a GiB, {:.2} cores busy",
        units::nanos(cpu.cpu_us_per_block * 1e3),
        units::nanos(cpu.cpu_seconds_per_gib * 1e9),
        cpu.cpu_seconds / seconds
    )
}
