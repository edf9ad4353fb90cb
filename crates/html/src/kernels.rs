//! The kernels' rows, a column at a time: 100,000 rows would mostly repeat their keys.

use kernscope_analysis::{KernelRow, parallel};
use kernscope_format::demangle;
use serde::ser::{Serialize, SerializeMap, Serializer};

/// Later kernels have their symbols alone, and coarser histograms.
const MOST_IN_FULL: usize = 5000;
const BINS: usize = 32;
const COARSE_BINS: usize = 12;

pub struct Columns(pub Vec<KernelRow>);

impl Serialize for Columns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, rows) = (serializer.serialize_map(None)?, || self.0.iter());
        macro_rules! fields {
            ($($field:ident)*) => {
                $(map.serialize_entry(stringify!($field), &Vec::from_iter(rows().map(|row| &row.$field)))?;)*
            };
        }
        fields!(name symbol labels calls untimed replayed total_ns median_ns min_ns max_ns p99_ns);
        fields!(sampled shape occupancy counters counters_missing verdict);
        let titles = rows().map(|row| Some(row.verdict.as_ref()?.kind.title()));
        map.serialize_entry("verdict_title", &Vec::from_iter(titles))?;
        let demangled = rows().take(MOST_IN_FULL).map(|row| demangle(row.symbol.as_bytes(), true));
        map.serialize_entry("demangled", &Vec::from_iter(demangled))?;
        let bins = parallel::map(rows().enumerate(), MOST_IN_FULL, |(place, row)| {
            let bins = if place < MOST_IN_FULL { BINS } else { COARSE_BINS };
            Some(row.durations.histogram(bins, row.min_ns?, row.max_ns?))
        });
        map.serialize_entry("bins", &bins)?;
        map.end()
    }
}
