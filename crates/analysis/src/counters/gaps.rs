//! What the device does between calls: nothing, unless work without a record was seen on it.
//!
//! Such work comes and goes, so a gap that has it says nothing of one that does not. If they shared
//! a rate, the error would be put down to the kernels beside them.

use std::ops::Range;

use super::equations::Piece;
use super::stretches::{CLEARANCE_NS, Kept, Stretch};

/// Each is also the index of its unknown.
#[derive(Clone, Copy, PartialEq)]
pub enum Gap {
    Idle,
    /// Too short to show unexplained work.
    Brief,
    /// The start, middle and end of one that shows it. It may begin and end anywhere in them.
    DisturbedStart,
    Disturbed,
    DisturbedEnd,
}

impl Gap {
    pub const ALL: [Self; 5] =
        [Self::Idle, Self::Brief, Self::DisturbedStart, Self::Disturbed, Self::DisturbedEnd];

    /// How far its rate is expected to be from zero: a standard deviation.
    pub fn spread(self) -> f64 {
        if self == Self::Idle { 0.05 } else { 0.5 }
    }

    /// How far one period may be from that rate, whatever the residuals show.
    pub fn noise(self) -> f64 {
        if matches!(self, Self::Idle | Self::Brief) { 0.0 } else { 0.5 }
    }
}

/// All the time that the calls of `stretch` leave.
pub fn pieces(kept: &Kept, stretch: &Stretch) -> Vec<Piece> {
    let (mut pieces, reach) = (Vec::new(), stretch.reach(&kept.clock));
    let is_disturbed = |gap: &Range<f64>| {
        let next = kept.unexplained.partition_point(|it| it.end <= gap.start.max(reach.start));
        kept.unexplained.get(next).is_some_and(|it| it.start < gap.end.min(reach.end))
    };
    let mut add = |gap: Gap, start, end| pieces.push(Piece { start, end, unknown: gap as u32 });
    for gap @ Range { start, end } in stretch.gaps() {
        if is_disturbed(&gap) {
            add(Gap::DisturbedStart, start, start + CLEARANCE_NS);
            add(Gap::Disturbed, start + CLEARANCE_NS, end - CLEARANCE_NS);
            add(Gap::DisturbedEnd, end - CLEARANCE_NS, end);
        } else if stretch.is_brief(&gap) {
            add(Gap::Brief, start, end);
        } else {
            add(Gap::Idle, start, end);
        }
    }
    pieces
}
