//! Streams events in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::atomic::Ordering;

use crate::columns::Decoder;
use crate::records::Event;
use crate::run::{Process, Run};
use crate::segment::{Chunk, Segment};
use crate::time::Time;

/// Merges the sorted chunks of some processes. A segment is listed, and a chunk decoded, only when
/// the merge reaches its first event, so memory holds just the chunks that overlap in time.
pub struct Merge<'run, E> {
    run: &'run Run,
    window: Range<Time>,
    /// Each source's next start, and its place in `sources`.
    queue: BinaryHeap<Reverse<(Time, usize)>>,
    sources: Vec<Source<'run, E>>,
    vacant: Vec<usize>,
    spare_rows: Vec<Vec<E>>,
    buffer: Vec<u8>,
    decoder: Decoder,
    unreadable: u64,
}

struct Source<'run, E> {
    process: usize,
    stage: Stage<'run, E>,
}

enum Stage<'run, E> {
    Listed(&'run Segment),
    Located(&'run Segment, Chunk),
    Decoded { rows: Vec<E>, next: usize },
}

impl<'run, E: Event> Merge<'run, E> {
    /// Yields the events of `processes`, which index [`Run::processes`], that overlap `window`.
    /// Others that share a chunk with them come too.
    pub fn new(run: &'run Run, processes: &[usize], window: Range<Time>) -> Self {
        let mut merge = Self {
            run,
            window,
            queue: BinaryHeap::new(),
            sources: Vec::new(),
            vacant: Vec::new(),
            spare_rows: Vec::new(),
            buffer: Vec::new(),
            decoder: Decoder::default(),
            unreadable: 0,
        };
        for &process in processes {
            for segment in &run.processes[process].segments {
                if let Some(bounds) = segment.bounds[E::TABLE as usize] {
                    merge.add(process, bounds, Stage::Listed(segment));
                }
            }
        }
        merge
    }

    /// The next events, all of one process. None of those still to come starts before them.
    pub fn next_events(&mut self) -> Option<(usize, &[E])> {
        self.next_events_until(Time::MAX)
    }

    /// Like [`Self::next_events`], but leaves those that start after `limit` for later calls.
    #[inline]
    pub fn next_events_until(&mut self, limit: Time) -> Option<(usize, &[E])> {
        let place = loop {
            let Reverse((start, place)) = *self.queue.peek()?;
            if start > limit {
                return None;
            }
            self.queue.pop();
            if matches!(self.sources[place].stage, Stage::Decoded { .. }) {
                break place;
            }
            self.open(place);
        };
        let limit = self.queue.peek().map_or(limit, |Reverse((start, _))| limit.min(*start));
        let Source { process, stage: Stage::Decoded { rows, next } } = &mut self.sources[place]
        else {
            unreachable!("the loop ends on decoded rows");
        };
        let first = *next;
        *next = match rows[rows.len() - 1].start() <= limit {
            true => rows.len(),
            false => {
                first + 1 + rows[first + 1..].iter().take_while(|row| row.start() <= limit).count()
            }
        };
        match rows.get(*next) {
            Some(row) => self.queue.push(Reverse((row.start(), place))),
            None => self.vacant.push(place),
        }
        Some((*process, &rows[first..*next]))
    }

    /// How many events so far were in chunks that failed their checks.
    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }

    fn add(&mut self, process: usize, (start, end): (Time, Time), stage: Stage<'run, E>) {
        let offset = self.run.processes[process].offset;
        let start = start.shifted(offset);
        if start >= self.window.end || end.shifted(offset) < self.window.start {
            return;
        }
        let source = Source { process, stage };
        let place = self.vacant.pop().unwrap_or(self.sources.len());
        match self.sources.get_mut(place) {
            Some(slot) => *slot = source,
            None => self.sources.push(source),
        }
        self.queue.push(Reverse((start, place)));
    }

    #[cold]
    fn open(&mut self, place: usize) {
        self.reclaim_rows();
        let process = self.sources[place].process;
        match self.sources[place].stage {
            Stage::Listed(segment) => {
                self.vacant.push(place);
                let chunks = segment.chunks(E::TABLE);
                self.unreadable += u64::from(chunks.is_err());
                for chunk in chunks.unwrap_or_default() {
                    self.add(process, chunk.header.bounds(), Stage::Located(segment, chunk));
                }
            }
            Stage::Located(segment, chunk) => {
                match self.decode(&self.run.processes[process], segment, chunk) {
                    Some(rows) => {
                        self.queue.push(Reverse((rows[0].start(), place)));
                        self.sources[place].stage = Stage::Decoded { rows, next: 0 };
                    }
                    None => {
                        self.unreadable += chunk.header.rows() as u64;
                        self.vacant.push(place);
                    }
                }
            }
            Stage::Decoded { .. } => {}
        }
    }

    /// Takes back the memory of the chunks used up since the last call, which top `vacant`.
    fn reclaim_rows(&mut self) {
        for &place in self.vacant.iter().rev() {
            match &mut self.sources[place].stage {
                Stage::Decoded { rows, .. } if !rows.is_empty() => {
                    self.spare_rows.push(std::mem::take(rows));
                }
                _ => break,
            }
        }
    }

    fn decode(&mut self, process: &Process, segment: &Segment, chunk: Chunk) -> Option<Vec<E>> {
        let payload = chunk.payload(&*segment.file().ok()?, &mut self.buffer)?;
        let mut rows = self.spare_rows.pop().unwrap_or_default();
        let mut sound = self.decoder.rows(payload, chunk.header.rows(), &mut rows);
        // All readers rely on the order of rows, and on the header's bounds.
        let (mut earliest, last_end) = chunk.header.bounds();
        for row in &mut rows {
            sound &= (earliest <= row.start()) & (row.end() <= last_end);
            earliest = row.start();
            row.shift(process.offset);
            sound &= row.is_defined(&process.definitions);
        }
        self.run.events_read.fetch_add(rows.len() as u64, Ordering::Relaxed);
        (sound && !rows.is_empty()).then_some(rows)
    }
}
