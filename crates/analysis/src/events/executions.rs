//! A process's kernels and transfers, each with its launch and the ranges open at that.

use std::ops::Range;

use kernscope_format::{Time, Work};

use super::{Events, Operation, Operations, Rows};
use crate::names::text;
use crate::tree::{Origin, Walk, bare};

#[derive(Clone, Copy)]
pub struct Execution {
    pub work: Work,
    /// Its place in [`Operations::all`].
    pub operation: u32,
    pub device: usize,
    pub origin: Origin,
}

/// Yields them in the order of their starts.
pub struct Executions<'a> {
    events: &'a Events,
    process: usize,
    works: Rows<'a, Work>,
    /// For each of the process's ops, its operation if that is wanted.
    operations: Vec<Option<u32>>,
    walk: Option<Walk<'a>>,
}

impl<'a> Executions<'a> {
    /// Finding origins takes the process's calls and ranges from its start, whatever the window.
    pub fn new(
        events: &'a Events,
        process: usize,
        window: Range<Time>,
        has_origins: bool,
        keeps: impl Fn(&Operation) -> bool,
    ) -> Self {
        let Operations { all, of_op } = events.operations();
        let kept = |&place: &u32| keeps(&all[place as usize]).then_some(place);
        let operations: Vec<_> = of_op[process].iter().map(kept).collect();
        let is_any_kept = operations.iter().any(Option::is_some);
        let works = events.rows(process, if is_any_kept { window } else { Time(0)..Time(0) });
        let walk = has_origins.then(|| Walk::new(&events.run, process, Time(0)..Time(0)));
        Self { events, process, works, operations, walk }
    }

    /// The names on an origin's path, the outermost first.
    pub fn path(&self, path: u32) -> Vec<String> {
        let definitions = &self.events.run.processes[self.process].definitions;
        self.walk.as_ref().map_or(Vec::new(), |walk| walk.stacks.paths.names(path, definitions))
    }

    /// The Kokkos label that a path ends in, if any.
    pub fn label(&self, path: u32) -> Option<String> {
        let name = self.walk.as_ref()?.label(path)?;
        Some(text(bare(self.events.run.processes[self.process].definitions.name(name))))
    }
}

impl Iterator for Executions<'_> {
    type Item = Execution;

    #[inline]
    fn next(&mut self) -> Option<Execution> {
        self.works.find_map(|work| {
            let device = self.events.device_of(self.process, work.queue);
            let operation = self.operations[work.op.index()]
                .filter(|_| self.events.selection.keeps_device(device))?;
            let origin = self.walk.as_mut().map(|walk| walk.origin(&work)).unwrap_or_default();
            Some(Execution { work, operation, device, origin })
        })
    }
}
