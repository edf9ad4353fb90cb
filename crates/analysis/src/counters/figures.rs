//! The figures that a report gives for a kernel, and how each follows from the counters.

use std::collections::BTreeMap;

use kernscope_format::Counter::{self, *};
use serde::Serialize;

use super::lanes::Lanes;

/// From samples, `low` to `high` is a 95% interval. In exact mode it is the range of the launches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// How far the interval reaches from the value.
    pub fn margin(&self) -> f64 {
        (self.high - self.value).max(self.value - self.low)
    }

    pub(super) fn scaled(self, factor: f64) -> Self {
        Self { value: self.value * factor, low: self.low * factor, high: self.high * factor }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Active,
    Stall,
    Idle,
    Read,
    Written,
    Bandwidth,
    Tensor,
    Issue,
    Occupancy,
}

impl Figure {
    pub const ALL: [Self; 9] = [
        Self::Active,
        Self::Stall,
        Self::Idle,
        Self::Read,
        Self::Written,
        Self::Bandwidth,
        Self::Tensor,
        Self::Issue,
        Self::Occupancy,
    ];

    /// Its name in JSON and CSV.
    pub fn key(self) -> &'static str {
        match self {
            Self::Active => "active_percent",
            Self::Stall => "stall_percent",
            Self::Idle => "idle_percent",
            Self::Read => "dram_read_bytes",
            Self::Written => "dram_write_bytes",
            Self::Bandwidth => "dram_percent_of_peak",
            Self::Tensor => "tensor_percent",
            Self::Issue => "issue_percent",
            Self::Occupancy => "occupancy_percent",
        }
    }

    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Read | Self::Written)
    }

    pub(super) fn needs(self) -> &'static [Counter] {
        match self {
            Self::Active => &[Issuing],
            Self::Stall | Self::Issue => &[Resident, Issuing],
            Self::Idle => &[Resident],
            Self::Read => &[ReadBytes],
            Self::Written => &[WriteBytes],
            Self::Bandwidth => &[ReadBytes, WriteBytes],
            Self::Tensor => &[Tensor],
            Self::Occupancy => &[Resident, Warps],
        }
    }

    /// Whether it rises with every counter that it needs.
    pub(super) fn rises(self) -> bool {
        !matches!(self, Self::Stall | Self::Idle | Self::Issue | Self::Occupancy)
    }

    /// As a share, from rates in which bytes are shares of the peak.
    pub(super) fn of(self, rates: Lanes) -> f64 {
        let while_resident = |counter| rates[counter] / rates[Resident].max(1e-9);
        match self {
            Self::Active => rates[Issuing],
            Self::Stall => rates[Resident] - rates[Issuing],
            Self::Idle => 1.0 - rates[Resident],
            Self::Read => rates[ReadBytes],
            Self::Written => rates[WriteBytes],
            Self::Bandwidth => rates[ReadBytes] + rates[WriteBytes],
            Self::Tensor => rates[Tensor],
            Self::Issue => while_resident(Issuing),
            Self::Occupancy => while_resident(Warps),
        }
    }
}

/// By [`Figure::key`] or a vendor's name for a metric. What could not be told is left out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counters(pub BTreeMap<String, Estimate>);

impl Counters {
    pub fn get(&self, figure: Figure) -> Option<Estimate> {
        self.0.get(figure.key()).copied()
    }

    /// The metrics that were asked for by a vendor's name.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, Estimate)> {
        let is_ours = |name: &str| Figure::ALL.iter().any(|figure| figure.key() == name);
        self.0
            .iter()
            .map(|(name, &value)| (name.as_str(), value))
            .filter(move |(name, _)| !is_ours(name))
    }
}

/// Why a kernel has no counters in a run that has some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    /// The samples cannot tell it from the work before and after it.
    TooShort,
    /// They cannot tell it from the kernels that ran beside it.
    Overlapped,
    /// No sample covers it, or none of its launches was measured.
    NotMeasured,
}

/// What the counters say of one row of a report.
pub struct Reading {
    pub counters: Counters,
    /// Most of its time was beside other kernels.
    pub is_shared: bool,
}
