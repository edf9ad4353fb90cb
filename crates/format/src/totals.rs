//! What is kept of the oldest segments of a run that has a cap on its size.

use std::fs;
use std::io;

use crate::catalog::Definitions;
use crate::columns::{Encoder, row};
use crate::file_name::FileName;
use crate::notes::Note;
use crate::records::{Event, OpId, QueueId, starts_at};
use crate::run::Run;
use crate::segment::Segment;
use crate::time::{Nanos, Time};
use crate::writer::store_whole;

/// All of an op's executions on one queue, within a period whose records are gone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    pub start: Time,
    pub span: Nanos,
    pub op: OpId,
    pub queue: QueueId,
    /// These three are scaled up, if the period was sampled.
    pub calls: u64,
    pub time: Nanos,
    pub bytes: u64,
    /// How many were timed.
    pub seen: u64,
    pub least: Nanos,
    pub greatest: Nanos,
    pub untimed: u64,
    pub unfinished: u64,
}

row!(Total {
    Delta start, Plain span, Plain op, Plain queue, Plain calls, Plain time, Plain bytes, Plain seen,
    Plain least, Plain greatest, Plain untimed, Plain unfinished,
});

impl Total {
    /// Adds the counts of `more`.
    pub fn absorb(&mut self, more: &Self) {
        if more.seen > 0 {
            self.least = if self.seen == 0 { more.least } else { self.least.min(more.least) };
            self.greatest = self.greatest.max(more.greatest);
        }
        self.time += more.time;
        for (sum, more) in [
            (&mut self.calls, more.calls),
            (&mut self.bytes, more.bytes),
            (&mut self.seen, more.seen),
            (&mut self.untimed, more.untimed),
            (&mut self.unfinished, more.unfinished),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

impl Event for Total {
    starts_at!(start);

    fn end(&self) -> Time {
        self.start + self.span
    }

    fn is_defined(&self, definitions: &Definitions) -> bool {
        let has_queue = self.seen == 0 || self.queue.index() < definitions.queues.len();
        self.op.index() < definitions.ops.len() && has_queue
    }
}

/// A process's first segment of records, which nothing will be added to.
pub struct Oldest {
    pub process: usize,
    pub end: Time,
    /// That of the process's next segment, if that is closed too.
    pub next_end: Option<Time>,
    /// How many of the process's segments go with it: itself, and its totals so far.
    segments: usize,
}

/// With fewer bytes of events, a short-lived process's totals would be no smaller.
const LEAST_TO_DROP: u64 = 4096;

impl Run {
    /// One for each process that has any, oldest first. `is_over` says whether a process that has
    /// not closed its records is gone.
    pub fn oldest_segments(&self, is_over: impl Fn(&crate::Process) -> bool) -> Vec<Oldest> {
        let candidates = self.processes.iter().enumerate().filter_map(|(process, it)| {
            let end_if_closed = |at: usize| {
                let segment = it.segments.get(at)?;
                let is_closed = at + 1 < it.segments.len()
                    || (segment.event_bytes >= LEAST_TO_DROP && is_over(it));
                let ends = segment.bounds.iter().flatten().map(|&(_, end)| end.shifted(it.offset));
                is_closed.then(|| ends.max().unwrap_or_default())
            };
            let at = it.segments.iter().position(|segment| !segment.is_totals())?;
            let (end, next_end) = (end_if_closed(at)?, end_if_closed(at + 1));
            Some(Oldest { process, end, next_end, segments: at + 1 })
        });
        let mut all = Vec::from_iter(candidates);
        all.sort_by_key(|oldest| oldest.end);
        all
    }

    /// From here on, it reads as if that process had nothing later.
    pub fn cut_after(&mut self, oldest: &Oldest) {
        self.processes[oldest.process].segments.truncate(oldest.segments);
    }

    /// Gives the bytes saved. Readers see the records or the totals, and never both or neither.
    pub fn replace(&self, oldest: &Oldest, mut totals: Vec<Total>) -> io::Result<u64> {
        let process = &self.processes[oldest.process];
        let replaced = &process.segments[..oldest.segments];
        let last = &replaced[replaced.len() - 1].path;
        let (mut encoder, mut notes, mut checkpoint) = (Encoder::default(), Vec::new(), None);
        let keep = |note| match note {
            Note::Checkpoint(_) => checkpoint = Some(note),
            _ => notes.push(note),
        };
        Segment::scan(last.clone(), &mut Definitions::default(), keep).map_err(io::Error::other)?;
        let until = process.trimmed_until.unwrap_or_default().max(oldest.end);
        notes.push(Note::Trimmed { until: until.shifted(process.offset.wrapping_neg()) });
        encoder.preamble();
        notes.iter().chain(&checkpoint).for_each(|note| encoder.note(note));
        encoder.names(&process.definitions.names);
        encoder.definitions(&process.definitions.ops);
        encoder.definitions(&process.definitions.queues);
        totals.iter_mut().for_each(|total| total.shift(process.offset.wrapping_neg()));
        encoder.events(&mut totals);
        store_whole(&last.with_extension(FileName::TOTALS_EXTENSION), &encoder.output, 0o600)?;
        let mut removed = 0;
        for Segment { path, .. } in replaced {
            removed += path.metadata()?.len();
            fs::remove_file(path)?;
        }
        Ok(removed.saturating_sub(encoder.output.len() as u64))
    }
}
