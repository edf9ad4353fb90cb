//! A first look at one device: what ran on it, for how long, and what its samples cover.

use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{Counter, Event, Merge, Nanos, OpKind, Run, Sample, Time, Work};

use crate::devices::Devices;
use crate::kernels::Shape;

/// One device's part of a run. It has all processes' work, since the counters do.
pub struct Scope<'a> {
    pub run: &'a Run,
    pub devices: &'a Devices<'a>,
    pub device: usize,
    pub samplers: Vec<usize>,
    pub window: Range<Time>,
}

impl<'a> Scope<'a> {
    /// With work from before the window, which may reach into it.
    pub fn work(&self) -> Merge<'a, Work> {
        Merge::new(self.run, &self.users(), Time(0)..Time::MAX)
    }

    fn users(&self) -> Vec<usize> {
        let uses_it = |&process: &usize| self.devices.of_queue[process].contains(&self.device);
        (0..self.run.processes.len()).filter(uses_it).collect()
    }

    pub fn is_here(&self, process: usize, work: &Work) -> bool {
        self.devices.of_queue[process][work.queue.index()] == self.device
    }

    pub fn samples(&self) -> Merge<'a, Sample> {
        Merge::new(self.run, &self.samplers, Time(0)..Time::MAX)
    }
}

/// A kernel with its launch shape, or a kind of transfer, in whichever process.
pub struct ShapeTotal {
    pub symbol: u32,
    pub is_kernel: bool,
    pub time: f64,
}

#[derive(Default)]
pub struct Census {
    pub shapes: Vec<ShapeTotal>,
    /// For each op of each process.
    pub shape_of: Vec<Vec<u32>>,
    /// From the start of the window's first work to the end of its last.
    pub span: Range<Time>,
    /// In a run with windows, from the first work of each to its last. Unrecorded work lies between.
    pub recorded: Vec<Range<Time>>,
    pub kernel_time: Nanos,
    pub unsampled_kernel_time: Nanos,
    pub most_bytes_per_nanosecond: f64,
}

/// Samples that follow each other within this time leave no gap.
const SEAM: Nanos = Nanos::from_micros(5);

impl Census {
    pub fn take(scope: &Scope) -> Self {
        let mut census = Self { span: Time::MAX..Time(0), ..Self::default() };
        census.name_shapes(scope.run);
        let covered = census.read_samples(scope);
        let (mut merge, mut covered) = (scope.work(), &covered[..]);
        let mut openings =
            crate::windows::openings(scope.run, &scope.users()).into_iter().peekable();
        while let Some((process, works)) = merge.next_events_until(scope.window.end) {
            let counts = |w: &&Work| scope.window.contains(&w.start) && scope.is_here(process, w);
            for work in works.iter().filter(counts) {
                let shape = &mut census.shapes[census.shape_of[process][work.op.index()] as usize];
                shape.time += work.duration.0 as f64;
                census.span = census.span.start.min(work.start)..census.span.end.max(work.end());
                if std::iter::from_fn(|| openings.next_if(|&it| it <= work.start)).count() > 0 {
                    census.recorded.push(work.start..work.end());
                } else if let Some(last) = census.recorded.last_mut() {
                    last.end = last.end.max(work.end());
                }
                while covered.first().is_some_and(|part| part.end <= work.start) {
                    covered = &covered[1..];
                }
                if shape.is_kernel {
                    let parts = covered.iter().take_while(|part| part.start < work.end());
                    let seen =
                        parts.map(|part| part.end.min(work.end()) - part.start.max(work.start));
                    census.kernel_time += work.duration;
                    census.unsampled_kernel_time += work.duration - seen.sum();
                }
            }
        }
        census
    }

    /// Whether every kernel that ran in that period has a record.
    pub fn knows(&self, start: Time, end: Time) -> bool {
        let before = self.recorded.partition_point(|it| it.start <= start).checked_sub(1);
        self.recorded.is_empty() || before.is_some_and(|at| end <= self.recorded[at].end)
    }

    fn name_shapes(&mut self, run: &Run) {
        let (mut symbols, mut shapes) = (HashMap::default(), HashMap::default());
        for definitions in run.processes.iter().map(|process| &process.definitions) {
            let ids = definitions.ops.iter().map(|op| {
                let next = symbols.len() as u32;
                let symbol = *symbols
                    .entry((op.kind, op.pageable, definitions.name(op.name)))
                    .or_insert(next);
                *shapes.entry((symbol, Shape::from(op))).or_insert_with(|| {
                    let is_kernel = op.kind == OpKind::Kernel;
                    self.shapes.push(ShapeTotal { symbol, is_kernel, time: 0.0 });
                    self.shapes.len() as u32 - 1
                })
            });
            self.shape_of.push(ids.collect());
        }
    }

    fn read_samples(&mut self, scope: &Scope) -> Vec<Range<Time>> {
        let (mut merge, mut covered) = (scope.samples(), Vec::<Range<Time>>::new());
        while let Some((_, samples)) = merge.next_events() {
            for sample in samples {
                match covered.last_mut() {
                    Some(last) if sample.start <= last.end + SEAM => {
                        last.end = last.end.max(sample.end())
                    }
                    _ => covered.push(sample.start..sample.end()),
                }
                let bytes = sample.value(Counter::ReadBytes) + sample.value(Counter::WriteBytes);
                self.most_bytes_per_nanosecond =
                    self.most_bytes_per_nanosecond.max(bytes / sample.duration.0 as f64);
            }
        }
        covered
    }
}
