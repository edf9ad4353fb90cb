//! Rows of intervals in bounded memory.
//!
//! Every event has a slice of its own until there are too many. Then evenly spaced excerpts keep
//! that detail, and between them short events that start in one cell of time share a slice.

use std::ops::Range;

use kernscope_format::{Nanos, Time};

/// A span has from half as many excerpts to so many.
const MOST_EXCERPTS: u64 = 16;
/// At first a span has about two to this power of cells.
const FIRST_CELLS_LOG: u32 = 22;

/// One event, or several merged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice {
    pub start: Time,
    pub end: Time,
    pub events: u64,
    /// With any of them running.
    pub busy: Nanos,
    pub bytes: u64,
    /// That of the longest.
    pub label: u32,
    longest: Nanos,
}

impl Slice {
    #[inline]
    pub(super) fn new(start: Time, duration: Nanos, label: u32, bytes: u64) -> Self {
        let end = start + duration;
        Self { start, end, events: 1, busy: end - start, bytes, label, longest: duration }
    }

    #[inline]
    fn absorb(&mut self, next: &Self) {
        self.busy += next.busy.min(next.end - self.end);
        self.end = self.end.max(next.end);
        self.events += next.events;
        self.bytes = self.bytes.saturating_add(next.bytes);
        if next.longest > self.longest {
            (self.label, self.longest) = (next.label, next.longest);
        }
    }
}

/// Which events keep slices of their own: those in the first `excerpt` of each `period`, and those
/// as long as a cell.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    origin: Time,
    /// A power of two.
    pub period: Nanos,
    pub excerpt: Nanos,
    cell_log: u32,
}

impl Detail {
    #[inline]
    fn is_in_excerpt(&self, time: Time) -> bool {
        (time - self.origin).0 & (self.period.0 - 1) < self.excerpt.0
    }

    #[inline]
    fn merges(&self, last: &Slice, next: &Slice) -> bool {
        ((last.start.0 ^ next.start.0) | (next.end - next.start).0)
            .checked_shr(self.cell_log)
            .is_none_or(|beyond| beyond == 0)
            && !self.is_in_excerpt(last.start)
            && !self.is_in_excerpt(next.start)
    }
}

pub struct Rows {
    /// In each, the slices are in order and do not overlap.
    pub all: Vec<Vec<Slice>>,
    pub detail: Detail,
    held: usize,
    most: usize,
}

impl Rows {
    /// They hold `most` slices, or half as many once any are merged, and two more for each row.
    pub(super) fn new(span: &Range<Time>, most: usize) -> Self {
        let period = Nanos(((span.end - span.start).0 / MOST_EXCERPTS).next_power_of_two());
        let cell_log = (period.0.ilog2() + MOST_EXCERPTS.ilog2()).saturating_sub(FIRST_CELLS_LOG);
        let detail = Detail { origin: span.start, period, excerpt: period, cell_log };
        Self { all: Vec::new(), detail, held: 0, most }
    }

    /// Puts a slice in the first of a track's `rows` that is free, adding one up to `most_rows`.
    /// Beyond that it joins what is in the last.
    #[inline]
    pub(super) fn pack(&mut self, rows: &mut Vec<usize>, most_rows: usize, slice: Slice) {
        let is_free = |&row: &usize| self.all[row].last().is_none_or(|it| it.end <= slice.start);
        let row = rows.iter().copied().find(is_free);
        let row = row.unwrap_or_else(|| self.row(rows, rows.len().min(most_rows - 1)));
        self.add(row, slice);
    }

    /// A track's row at that depth.
    #[inline]
    pub(super) fn row(&mut self, rows: &mut Vec<usize>, depth: usize) -> usize {
        while rows.len() <= depth {
            rows.push(self.all.len());
            self.all.push(Vec::new());
        }
        rows[depth]
    }

    #[inline]
    pub(super) fn add(&mut self, row: usize, slice: Slice) {
        match self.all[row].last_mut() {
            Some(last) if slice.start < last.end || self.detail.merges(last, &slice) => {
                last.absorb(&slice)
            }
            _ => {
                self.all[row].push(slice);
                self.held += 1;
                if self.held > self.most.saturating_add(2 * self.all.len()) {
                    self.coarsen();
                }
            }
        }
    }

    #[cold]
    fn coarsen(&mut self) {
        let detail = &mut self.detail;
        // A merged slice takes twice the room, once it is compressed.
        if detail.excerpt == detail.period {
            self.most /= 2;
        }
        while self.held > self.most - self.most / 8 + self.all.len() {
            let in_excerpts = self.all.iter().flatten().filter(|it| detail.is_in_excerpt(it.start));
            if in_excerpts.count() > self.most / 2 {
                detail.excerpt.0 /= 2;
            } else {
                detail.cell_log += 1;
                // Only the excerpts can keep a row from being one slice now.
                detail.excerpt.0 >>= u32::from(detail.cell_log > u64::BITS);
            }
            for row in &mut self.all {
                row.dedup_by(|next, last| {
                    let merges = detail.merges(last, next);
                    merges.then(|| last.absorb(next)).is_some()
                });
                row.shrink_to(2 * row.len());
            }
            self.held = self.all.iter().map(Vec::len).sum();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::timeline::Union;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn merging_keeps_counts_busy_time_and_excerpts_within_its_limit(
            events in prop::collection::vec((0..3usize, 0..20u32, 0..20u32), 1..2000),
            most in 0..1500usize,
        ) {
            let mut now = Time(1000);
            let events = Vec::from_iter((0..).zip(events).map(|(label, (track, gap, length))| {
                now = now + Nanos(1 << gap);
                (track, Slice::new(now, Nanos((1 << length) - 1), label, 2))
            }));
            let (mut rows, mut tracks) = (Rows::new(&(Time(1000)..now), most), [const { Vec::new() }; 3]);
            // The first track must merge what overlaps, and the others never need to.
            let most_rows = |track| if track == 0 { 1 } else { usize::MAX };
            for &(track, slice) in &events {
                rows.pack(&mut tracks[track], most_rows(track), slice);
            }
            prop_assert!(rows.all.iter().flatten().count() <= most + 2 * rows.all.len());
            prop_assert!(rows.all.iter().all(|row| row.is_sorted_by(|a, b| a.end <= b.start)));
            for (track, own) in tracks.iter().enumerate() {
                let found = Vec::from_iter(own.iter().flat_map(|&row| &rows.all[row]));
                let given = Vec::from_iter(events.iter().filter(|it| it.0 == track).map(|it| &it.1));
                let sums = |all: &[&Slice]| all.iter().fold([0; 2], |[a, b], it| [a + it.events, b + it.bytes]);
                prop_assert_eq!(sums(&found), sums(&given));
                let busy = |all: &[&Slice]| all.iter().map(|it| it.busy).sum::<Nanos>();
                let mut union = Union::default();
                given.iter().for_each(|it| union.add(it.start, it.end));
                prop_assert_eq!(busy(&found), if track == 0 { union.length } else { busy(&given) });
                let is_kept = |it: &&&Slice| events.len() <= most || rows.detail.is_in_excerpt(it.start);
                prop_assert!(track == 0 || given.iter().filter(is_kept).all(|it| found.contains(it)));
            }
        }
    }
}
