//! A process's ranges and marks one by one, nested as the tree nests them.

use std::ops::Range;

use kernscope_format::{Definitions, Edge, Merge, NameId, RangeClass, Run, Time};

use super::stacks::Stacks;

/// A range, or a mark, whose end is its start. A range that outlives one around it comes in
/// pieces, each with its own depth. One that was never closed ends with its process's records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// The one that began it.
    pub thread: u32,
    /// How many of its thread's spans lie around it.
    pub depth: u32,
    /// In its process's definitions.
    pub name: NameId,
    pub class: RangeClass,
    /// Stands for its name and those around it; see [`Spans::path`].
    pub path: u32,
    pub start: Time,
    pub end: Time,
    /// Of a deep copy.
    pub bytes: u64,
    /// It is a piece other than the first.
    pub is_continued: bool,
    /// It begins at the same instant as the one around it, as pieces can.
    pub starts_with_parent: bool,
    /// It is one of many in flight. It has depth 0, and may overlap any other of its thread's.
    pub is_apart: bool,
}

/// Yields the spans of one process that overlap a window, whole, in the order of their ends.
/// Each comes before those around it.
pub struct Spans<'run> {
    stacks: Stacks,
    edges: Merge<'run, Edge>,
    definitions: &'run Definitions,
    /// When the process's records end. Absent once they have.
    end: Option<Time>,
    next: usize,
}

impl<'run> Spans<'run> {
    /// `process` indexes [`Run::processes`].
    pub fn new(run: &'run Run, process: usize, window: Range<Time>) -> Self {
        let until = if window.is_empty() { Time(0) } else { Time::MAX };
        let mut stacks = Stacks::new(window);
        stacks.ended = Some(Vec::new());
        let end = run.processes[process].checkpoint.map_or(Time(0), |it| it.good_until);
        let edges = Merge::new(run, &[process], Time(0)..until);
        let definitions = &run.processes[process].definitions;
        Self { stacks, edges, definitions, end: Some(end), next: 0 }
    }

    /// The names on a span's path, the outermost first.
    pub fn path(&self, path: u32) -> Vec<String> {
        self.stacks.paths.names(path, self.definitions)
    }

    /// What the program has called the thread so far.
    pub fn thread_name(&self, thread: u32) -> Option<NameId> {
        self.stacks.thread_name(thread)
    }
}

impl Iterator for Spans<'_> {
    type Item = Span;

    #[inline]
    fn next(&mut self) -> Option<Span> {
        loop {
            let ended = self.stacks.ended.as_mut()?;
            if let Some(&span) = ended.get(self.next) {
                self.next += 1;
                return Some(span);
            }
            ended.clear();
            self.next = 0;
            let end = self.end.take()?;
            match self.edges.next_events() {
                Some((_, edges)) => {
                    edges.iter().for_each(|edge| self.stacks.add(edge));
                    self.end = edges.last().map(|edge| edge.time.max(end));
                }
                None => self.stacks.finish(end),
            }
        }
    }
}
