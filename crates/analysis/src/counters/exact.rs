//! Sums up the launches that were measured alone.

use std::collections::BTreeMap;

use kernscope_format::{Counter, Metric, Process};

use super::figures::{Counters, Estimate, Figure, Reading};
use super::lanes::Lanes;

/// The launches of one row.
#[derive(Default)]
pub struct Launches {
    pub count: u64,

    by_name: BTreeMap<String, Mean>,
}

struct Mean {
    sum: f64,
    weight: f64,
    least: f64,
    greatest: f64,
}

impl Launches {
    /// `rows` are those of one launch.
    pub fn add(&mut self, process: &Process, rows: &[Metric]) {
        let definitions = &process.definitions;
        let name_of = |row: &Metric| String::from_utf8_lossy(definitions.name(row.name));
        let find = |name| rows.iter().find(|row| name_of(row) == name).map(|row| row.value);
        let duration = find(Metric::DURATION).filter(|&ns| ns > 0.0 && ns.is_finite());
        self.count += 1;

        let device = process.devices.get(&definitions.queues[rows[0].queue.index()].device);
        let peak = device.and_then(|device| device.peak_bytes_per_second);
        let most_bytes = peak.zip(duration).map_or(f64::NAN, |(peak, ns)| peak as f64 / 1e9 * ns);
        let values = Lanes(Counter::ALL.map(|counter| find(counter.name()).unwrap_or(f64::NAN)));
        for figure in
            Figure::ALL.into_iter().filter(|f| f.needs().iter().all(|&c| values[c] >= 0.0))
        {
            let (value, weight) = match figure {
                Figure::Read | Figure::Written => (figure.of(values), 1.0),
                Figure::Bandwidth => {
                    (100.0 * figure.of(values) / most_bytes, duration.unwrap_or(1.0))
                }
                _ => (100.0 * figure.of(values).clamp(0.0, 1.0), duration.unwrap_or(1.0)),
            };
            self.note(figure.key(), value, weight);
        }
        for (row, name) in rows.iter().map(|row| (row, name_of(row))) {
            if name != Metric::DURATION && Counter::ALL.iter().all(|counter| counter.name() != name)
            {
                self.note(&name, row.value, 1.0);
            }
        }
    }

    fn note(&mut self, name: &str, value: f64, weight: f64) {
        if value.is_finite() {
            let new = Mean { sum: 0.0, weight: 0.0, least: value, greatest: value };
            let mean = self.by_name.entry(name.into()).or_insert(new);
            (mean.sum, mean.weight) = (mean.sum + value * weight, mean.weight + weight);
            (mean.least, mean.greatest) = (mean.least.min(value), mean.greatest.max(value));
        }
    }

    pub fn reading(&self) -> Option<Reading> {
        let estimate = |(name, mean): (&String, &Mean)| {
            let value = (mean.sum / mean.weight).clamp(mean.least, mean.greatest);
            (name.clone(), Estimate { value, low: mean.least, high: mean.greatest })
        };
        let counters = Counters(self.by_name.iter().map(estimate).collect());
        (!counters.0.is_empty()).then_some(Reading { counters, is_shared: false })
    }
}
