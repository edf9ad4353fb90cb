//! Quantities as people read them, to three significant digits.

use kernscope_format::{Nanos, Time};

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn duration(nanos: Nanos) -> String {
    scaled(nanos.0 as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

/// An instant of the run, in the form that `--from` and `--to` take.
pub fn moment(time: Time) -> String {
    format!("{:.3} s", time.0 as f64 / 1e9)
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub fn bandwidth(bytes_per_second: f64) -> String {
    rate(bytes_per_second, "B/s")
}

/// With a prefix before `unit`, such as `FLOP/s`.
pub fn rate(per_second: f64, unit: &str) -> String {
    scaled(per_second, 1000.0, &["", "k", "M", "G", "T", "P"]) + unit
}

/// What is not nothing or everything never reads as 0 or 100.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value if value > 0.0 && value < 0.05 => "<0.1%".into(),
        value if value > 99.95 && value < 100.0 => ">99.9%".into(),
        value => format!("{value:.1}%"),
    }
}

pub fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// `noun` is singular, and regular.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let shown = [999, 9_996, 999_499, 999_500, 4_000_000_000_000].map(|ns| duration(Nanos(ns)));
        assert_eq!(shown, ["999 ns", "10.0 µs", "999 µs", "1.00 ms", "4000 s"]);
        assert_eq!(bytes(1023 << 20), "1.00 GiB");
        assert_eq!(counted(1_002_003, "process"), "1,002,003 processes");
        assert_eq!([0.0, 1e-9, 0.99999, 1.0].map(percent), ["0.0%", "<0.1%", ">99.9%", "100.0%"]);
    }
}
