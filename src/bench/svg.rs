//! Latency by percentile for any number of runs, both axes logarithmic so that tails show.

use std::fmt::{self, Display, Formatter};

use super::{Histogram, units};

const WIDTH: f64 = 760.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 52.0;
const BOTTOM: f64 = 352.0;
const LEGEND_TOP: f64 = BOTTOM + 56.0;
const LEGEND_ROW: f64 = 22.0;
/// One for each nine in the percentile.
const X_LABELS: [&str; 5] = ["min", "p90", "p99", "p99.9", "p99.99"];
const NINES: f64 = (X_LABELS.len() - 1) as f64;
/// Okabe and Ito's palette, which the colour-blind can tell apart. Dashes take over after it.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const DASHES: [&str; 3] = ["none", "8 4", "2 3"];
const LABEL_CHARS_MAX: usize = 40;

/// Prints as an SVG document.
pub struct Plot<'a> {
    runs: &'a [(String, Histogram)],
    /// Round latencies in nanoseconds, ascending, that enclose every curve.
    ticks: Vec<f64>,
}

impl<'a> Plot<'a> {
    pub fn new(runs: &'a [(String, Histogram)]) -> Self {
        let low = runs.iter().map(|(_, run)| latency(run, 0.0)).fold(f64::MAX, f64::min);
        let high = runs.iter().map(|(_, run)| latency(run, NINES)).fold(1.0, f64::max);
        let steps: &[f64] = if high / low > 1e3 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let round =
            (0..=20).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        let round: Vec<f64> = round.collect();
        let first = round.partition_point(|&tick| tick <= low.min(high)) - 1;
        let last = round.partition_point(|&tick| tick <= high);
        Self { runs, ticks: round[first..=last].to_vec() }
    }

    fn y(&self, nanos: f64) -> f64 {
        let (low, high) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        BOTTOM - (BOTTOM - TOP) * (nanos / low).ln() / (high / low).ln()
    }

    fn write_axes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for &tick in &self.ticks {
            let y = self.y(tick);
            writeln!(f, r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#e3e3e3"/>"##)?;
            text(f, LEFT - 8.0, y + 4.0, "end", units::nanos(tick))?;
        }
        let whole = X_LABELS.into_iter().zip((0..).map(f64::from));
        for (label, nines) in whole.chain([("p50", 2f64.log10())]) {
            let x = x(nines);
            writeln!(f, r##"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="#e3e3e3"/>"##)?;
            text(f, x, BOTTOM + 20.0, "middle", label)?;
        }
        Ok(())
    }

    fn write_run(&self, f: &mut Formatter<'_>, number: usize) -> fmt::Result {
        const POINTS: u32 = 240;
        let (label, run) = &self.runs[number];
        let stroke = format!(
            r#"fill="none" stroke="{}" stroke-width="2" stroke-dasharray="{}""#,
            COLOURS[number % COLOURS.len()],
            DASHES[number / COLOURS.len() % DASHES.len()]
        );
        // A curve ends where its run has too few fetches to tell the percentile.
        let known = (run.len() as f64).log10().clamp(0.05, NINES);
        write!(f, r#"<polyline {stroke} stroke-linejoin="round" points=""#)?;
        for nines in (0..=POINTS).map(|point| known * f64::from(point) / f64::from(POINTS)) {
            write!(f, "{:.1},{:.1} ", x(nines), self.y(latency(run, nines)))?;
        }
        writeln!(f, r#""/>"#)?;

        let y = LEGEND_TOP + LEGEND_ROW * (number + 1) as f64;
        writeln!(f, r#"<path d="M{LEFT} {}h24" {stroke}/>"#, y - 4.0)?;
        text(f, LEFT + 32.0, y, "start", escape(label))?;
        let at = |quantile| units::nanos(run.value_at_quantile(quantile) as f64);
        legend_cells(f, y, [&at(0.5), &at(0.99), &at(1.0), &units::count(run.len() as f64)])
    }
}

impl Display for Plot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const TITLE: &str = "Latency of a fetch, by percentile";
        let height = LEGEND_TOP + LEGEND_ROW * (self.runs.len() + 1) as f64;
        write!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" "#)?;
        writeln!(f, r#"viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">"#)?;
        writeln!(f, r#"<title>{TITLE}</title><rect width="100%" height="100%" fill="white"/>"#)?;
        writeln!(f, r#"<text x="{LEFT}" y="30" font-size="16" font-weight="bold">{TITLE}</text>"#)?;
        self.write_axes(f)?;
        legend_cells(f, LEGEND_TOP, ["p50", "p99", "max", "fetches"])?;
        (0..self.runs.len()).try_for_each(|number| self.write_run(f, number))?;
        writeln!(f, "</svg>")
    }
}

fn x(nines: f64) -> f64 {
    LEFT + (RIGHT - LEFT) * nines / NINES
}

fn latency(run: &Histogram, nines: f64) -> f64 {
    run.value_at_quantile(1.0 - 10f64.powf(-nines)).max(1) as f64
}

fn legend_cells(f: &mut Formatter<'_>, y: f64, cells: [&str; 4]) -> fmt::Result {
    let columns = (0..).map(|column| RIGHT - 80.0 * f64::from(column));
    cells.iter().rev().zip(columns).try_for_each(|(cell, x)| text(f, x, y, "end", cell))
}

fn text(f: &mut Formatter<'_>, x: f64, y: f64, anchor: &str, body: impl Display) -> fmt::Result {
    writeln!(f, r##"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="#333">{body}</text>"##)
}

fn escape(label: &str) -> String {
    let shown: String = label.chars().filter(|c| !c.is_control()).take(LABEL_CHARS_MAX).collect();
    shown.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
