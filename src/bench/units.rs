//! Quantities as people read them, to about three digits.

pub fn bytes(count: f64) -> String {
    scaled(count, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub fn nanos(count: f64) -> String {
    scaled(count, 1000.0, &["ns", "µs", "ms", "s"])
}

/// With thousands separators.
pub fn count(count: f64) -> String {
    if count < 100.0 {
        digits(count)
    } else {
        indicatif::HumanCount(count.round() as u64).to_string()
    }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number as f64), if number == 1 { "" } else { "s" })
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    format!("{} {}", digits(value), units[unit])
}

fn digits(value: f64) -> String {
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}
