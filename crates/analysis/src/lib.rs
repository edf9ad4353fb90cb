//! Turns the records of a run, and the samples of a benchmark, into results.
//!
//! Reports stream: memory grows with the distinct names and shapes in a run, never with
//! its length. Nothing here knows a vendor.

#![forbid(unsafe_code)]

pub mod bench;
mod calls;
mod collectives;
mod completeness;
mod counters;
mod devices;
pub mod diff;
mod distribution;
pub mod events;
mod findings;
mod gaps;
pub mod hotspots;
mod kernels;
mod memory;
mod names;
mod occupancy;
pub mod parallel;
mod pass;
mod report;
mod rows;
mod selection;
mod timeline;
mod trace;
pub mod tracks;
mod transfers;
mod tree;
pub mod units;
mod windows;

pub use calls::CallRow;
pub use collectives::Collectives;
pub use completeness::Completeness;
pub use counters::{Counters, Estimate, Figure, Missing, SamplingRow, Verdict, VerdictKind};
pub use findings::{Finding, FindingKind};
pub use gaps::{Cause, GapRow};
pub use hotspots::{HotLine, HotLines};
pub use kernels::{KernelRow, Sampled, Shape};
pub use names::{printable, shortened};
pub use occupancy::{Limiter, Occupancy};
pub use report::{DeviceRow, ProcessRow, Report, Window};
pub use selection::{Bound, Grouping, Order, Selection, SelectionError};
pub use timeline::Idle;
pub use trace::{TraceRow, trace};
pub use transfers::{TransferRow, transfer_label};
pub use tree::{
    Direction, Member, Node, Origin, Ranks, SpaceRow, Span, Spans, Spread, TreeView, ViewRow,
};

pub use windows::{Windows, totals};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        cases: 100,
        ..Default::default()
    }
}
