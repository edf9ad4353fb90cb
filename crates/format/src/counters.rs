//! Hardware counters: the ones that every vendor is asked for, and the rows that hold them.

use serde::{Deserialize, Serialize};

use crate::catalog::Definitions;
use crate::columns::{fields, row};
use crate::records::{Event, NameId, OpId, QueueId, starts_at};
use crate::time::{Nanos, Time};

/// All but the bytes are shares of the whole device's capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counter {
    /// Cycles in which a core held any work, whether it ran or stalled.
    Resident,
    /// Slots in which an instruction was issued.
    Issuing,
    /// Cycles in which the matrix units worked.
    Tensor,
    /// Warp slots that were filled.
    Warps,
    ReadBytes,
    WriteBytes,
}

impl Counter {
    pub const COUNT: usize = 6;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Resident,
        Self::Issuing,
        Self::Tensor,
        Self::Warps,
        Self::ReadBytes,
        Self::WriteBytes,
    ];

    pub fn is_share(self) -> bool {
        !matches!(self, Self::ReadBytes | Self::WriteBytes)
    }

    /// What a [`Metric`] row calls it.
    pub fn name(self) -> &'static str {
        ["resident", "issuing", "tensor", "warps", "read_bytes", "write_bytes"][self as usize]
    }
}

/// What the one device of a sampler did in one period, whoever caused it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub start: Time,
    pub duration: Nanos,
    stored: [u64; Counter::COUNT],
}

/// Finer shares would be noise, which does not compress.
const PARTS: f64 = 10_000.0;

impl Sample {
    /// `values` are in the order of [`Counter::ALL`].
    pub fn new(start: Time, duration: Nanos, values: [f64; Counter::COUNT]) -> Self {
        let store = |counter: Counter| match values[counter as usize] {
            share if counter.is_share() => (share * PARTS).round() as u64,
            bytes => bytes.round() as u64,
        };
        Self { start, duration, stored: Counter::ALL.map(store) }
    }

    #[inline]
    pub fn value(&self, counter: Counter) -> f64 {
        let stored = self.stored[counter as usize] as f64;
        if counter.is_share() { stored / PARTS } else { stored }
    }
}

/// One value of a launch that was measured alone. The rows of a launch share their `time`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Metric {
    pub time: Time,
    pub op: OpId,
    pub queue: QueueId,
    /// [`Metric::DURATION`], which every launch has first, a [`Counter::name`], or a vendor's name.
    pub name: NameId,
    pub value: f64,
}

impl Metric {
    /// Nanoseconds under the measurement: the base of its rates, and never reported as a time.
    pub const DURATION: &str = "duration";
}

/// Which launches an agent is to measure alone. A launcher passes it as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExactRequest {
    /// A regular expression for a kernel's symbol or demangled name.
    pub kernel: Option<String>,
    pub skip: u64,
    pub count: Option<u64>,
    /// The vendor's own, to be measured instead of the [`Counter`]s.
    pub metrics: Vec<String>,
}

impl ExactRequest {
    pub const VARIABLE: &str = "KERNSCOPE_EXACT";

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }

    pub fn from_environment() -> Option<Self> {
        serde_json::from_str(&std::env::var(Self::VARIABLE).ok()?).ok()
    }
}

fields!(f64: f64::to_bits, f64::from_bits;);

row!(Sample {
    Delta start, Plain duration, Plain stored[0], Plain stored[1], Plain stored[2], Plain stored[3],
    Plain stored[4], Plain stored[5],
});
row!(Metric { Delta time, Plain op, Plain queue, Plain name, Plain value });

impl Event for Sample {
    starts_at!(start);

    #[inline]
    fn end(&self) -> Time {
        self.start + self.duration
    }

    fn is_defined(&self, _: &Definitions) -> bool {
        self.duration > Nanos(0)
    }
}

impl Event for Metric {
    starts_at!(time);

    fn is_defined(&self, definitions: &Definitions) -> bool {
        self.op.index() < definitions.ops.len()
            && self.queue.index() < definitions.queues.len()
            && self.name.index() < definitions.names.len()
    }
}
