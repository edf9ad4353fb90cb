//! Says what limits a kernel, and how much of its time could be won.

use kernscope_format::Nanos;
use serde::Serialize;

use super::figures::{Figure, Reading};
use crate::occupancy::{Limiter, Occupancy};
use crate::units::counted;

/// A unit that is busy for this percentage of the time is the limit.
const BOUND: f64 = 60.0;
/// The best kernels reach about this percentage of a peak.
const ATTAINABLE: f64 = 90.0;
/// With wider intervals the verdict would be a guess.
const WIDEST_MARGIN: f64 = 15.0;
const LOW_OCCUPANCY: f64 = 50.0;

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub kind: VerdictKind,
    pub evidence: String,
    /// The share of its time that would go if its busiest unit ran at 90% of its peak.
    pub headroom: Option<f64>,
    /// That share of its timed calls.
    pub gain_ns: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum VerdictKind {
    MemoryBound,
    ComputeBound,
    LatencyBound,
    TooFewBlocks,
    LimitedByRegisters,
    LimitedBySharedMemory,
    /// Its figures are its share of a device that other kernels used too.
    SharesDevice,
}

impl VerdictKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::MemoryBound => "memory-bound",
            Self::ComputeBound => "compute-bound",
            Self::LatencyBound => "latency-bound",
            Self::TooFewBlocks => "too few blocks",
            Self::LimitedByRegisters => "limited by registers",
            Self::LimitedBySharedMemory => "limited by shared memory",
            Self::SharesDevice => "shares the device",
        }
    }
}

impl Verdict {
    /// `total` is absent for a kernel with no timed call.
    pub fn of(
        reading: &Reading,
        occupancy: Option<Occupancy>,
        total: Option<Nanos>,
    ) -> Option<Self> {
        let sure = |figure| {
            reading
                .counters
                .get(figure)
                .filter(|it| it.margin() <= WIDEST_MARGIN)
                .map(|it| it.value)
        };
        if reading.is_shared {
            let evidence = "it ran beside other kernels for most of its time".into();
            return Some(Self {
                kind: VerdictKind::SharesDevice,
                evidence,
                headroom: None,
                gain_ns: None,
            });
        }
        let (memory, issue, idle) =
            (sure(Figure::Bandwidth)?, sure(Figure::Active)?, sure(Figure::Idle)?);
        let (compute, unit) = match sure(Figure::Tensor) {
            Some(tensor) if tensor > issue => (tensor, "tensor cores"),
            _ => (issue, "instruction issue"),
        };
        let (kind, evidence) = if memory >= BOUND.max(compute) {
            (VerdictKind::MemoryBound, format!("memory runs at {memory:.0}% of its peak"))
        } else if compute >= BOUND {
            (VerdictKind::ComputeBound, format!("{unit} at {compute:.0}% of the peak"))
        } else {
            let (kind, cause) = why_underused(idle, sure(Figure::Occupancy), occupancy);
            (kind, format!("{cause}, with memory at {memory:.0}% and {unit} at {compute:.0}%"))
        };
        let headroom = (1.0 - memory.max(compute) / ATTAINABLE).max(0.0);
        let gain_ns = total.map(|total| Nanos((total.0 as f64 * headroom) as u64));
        Some(Self { kind, evidence, headroom: Some(headroom), gain_ns })
    }
}

fn why_underused(
    idle: f64,
    achieved: Option<f64>,
    occupancy: Option<Occupancy>,
) -> (VerdictKind, String) {
    use VerdictKind::*;
    let Some(Occupancy { theoretical_percent, limiter, blocks_per_core, blocks, cores }) =
        occupancy
    else {
        return match idle >= 100.0 - BOUND {
            true => (TooFewBlocks, format!("cores have no work for {idle:.0}% of its time")),
            false => (LatencyBound, "no unit is near its peak".into()),
        };
    };
    let room = u64::from(cores) * u64::from(blocks_per_core);
    let held = |resource| {
        let blocks = counted(blocks_per_core.into(), "block");
        format!("{resource} an SM to {blocks} ({theoretical_percent:.0}% occupancy)")
    };
    let is_capped = theoretical_percent <= LOW_OCCUPANCY
        && achieved.is_none_or(|achieved| achieved >= 0.7 * theoretical_percent);
    match limiter {
        _ if blocks <= room / 2 || (blocks < 2 * room && idle >= 100.0 - BOUND) => {
            (TooFewBlocks, format!("{} for {cores} SMs that hold {room}", counted(blocks, "block")))
        }
        Limiter::Registers if is_capped => (LimitedByRegisters, held("registers hold")),
        Limiter::SharedMemory if is_capped => (LimitedBySharedMemory, held("shared memory holds")),
        _ if idle >= 100.0 - BOUND => (
            LatencyBound,
            format!("SMs idle for {idle:.0}% of its time, as its blocks are tiny or uneven"),
        ),
        _ => (LatencyBound, "no unit is near its peak".into()),
    }
}
