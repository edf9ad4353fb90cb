//! The hottest places of a whole run.

use serde::Serialize;

use super::{Hotspots, KernelSpots, SampleCounts, Stalls};

const MOST_LINES: usize = 8;

#[derive(Debug, Serialize)]
pub struct HotLines {
    pub samples: SampleCounts,
    pub lines: Vec<HotLine>,
}

/// A line, or for a kernel that has none, an instruction.
#[derive(Clone, Debug, Serialize)]
pub struct HotLine {
    pub name: String,
    pub symbol: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub offset: Option<u64>,
    pub text: Option<String>,
    pub samples: u64,
    /// Of all that were kept.
    pub share: f64,
    pub stalls: Stalls,
}

impl HotLine {
    /// Like `sum.cu:12`, or `+0x01f0`.
    pub fn place(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => place(file, line),
            _ => format!("+{:#06x}", self.offset.unwrap_or(0)),
        }
    }
}

pub fn place(file: &str, line: u32) -> String {
    format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))
}

impl KernelSpots {
    /// So many of its places, the hottest first.
    pub(crate) fn hottest(&self, most: usize) -> Vec<HotLine> {
        let row = |stalls: &Stalls| HotLine {
            name: self.name.clone(),
            symbol: self.symbol.clone(),
            file: None,
            line: None,
            offset: None,
            text: None,
            samples: stalls.samples(),
            share: self.share * stalls.samples() as f64 / self.samples.max(1) as f64,
            stalls: stalls.clone(),
        };
        if self.lines.is_empty() {
            let mut addresses: Vec<_> = self.addresses.iter().collect();
            addresses
                .sort_by_cached_key(|(_, address)| std::cmp::Reverse(address.stalls.samples()));
            let rows = addresses
                .into_iter()
                .map(|(&(_, offset), it)| HotLine { offset: Some(offset), ..row(&it.stalls) });
            return rows.take(most).collect();
        }
        let rows = self.lines.iter().map(|it| HotLine {
            file: Some(it.file.clone()),
            line: Some(it.line),
            text: it.text.clone(),
            ..row(&it.stalls)
        });
        rows.take(most).collect()
    }
}

impl Hotspots {
    pub(crate) fn summary(&self) -> HotLines {
        let mut lines: Vec<_> =
            self.kernels.iter().flat_map(|kernel| kernel.hottest(MOST_LINES)).collect();
        lines.sort_by_key(|line| std::cmp::Reverse(line.samples));
        lines.truncate(MOST_LINES);
        HotLines { samples: self.samples, lines }
    }
}
