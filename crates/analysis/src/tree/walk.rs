//! Gives each of a process's kernels and transfers to the range that was open at its launch.

use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{Call, Edge, NameId, Nanos, OpKind, RangeClass, Run, Step, Time, Work};

use super::graphs::Graphs;
use super::paths::ROOT;
use super::spaces::Spaces;
use super::stacks::Stacks;
use crate::rows::Rows;
use crate::windows::Weights;

/// Many more calls than can come between a launch and its work's start.
const LAUNCHES_REMEMBERED: usize = 1 << 18;
/// How far past the work in hand calls are read. It covers the error between the two clocks.
const LOOKAHEAD: Nanos = Nanos::from_millis(1);
/// A launch is placed this far into its call, away from the edge that may come just before.
const INSIDE_CALL: u64 = 500;

/// Where some work came from.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// When the call that launched it began, and on which thread.
    pub launch: Option<(Time, u32)>,
    /// No earlier work came from that call.
    pub is_first: bool,
    /// Stands for the ranges that own it. Zero is for none.
    pub path: u32,
    /// They are another thread's, since the one that launched it had none.
    pub is_inferred: bool,
}

#[derive(Clone, Copy, Default)]
struct Launch {
    start: Time,
    thread: u32,
    correlation: u32,
    node: u32,
    is_inferred: bool,
    has_work: bool,
}

pub struct Walk<'run> {
    pub stacks: Stacks,
    pub spaces: Spaces,
    /// The time of each symbol under each Kokkos label.
    pub labelled: HashMap<(NameId, NameId), Nanos>,
    /// For each name, whether a kernel with it ran under no label.
    pub is_unlabelled: Vec<bool>,
    graphs: Graphs,
    edges: Rows<'run, Edge>,
    calls: Rows<'run, Call>,
    /// It grows with the correlations, since most ranks of a large job have few.
    launches: Vec<Launch>,
    last_edge: Time,
    window: Range<Time>,
}

impl<'run> Walk<'run> {
    pub fn new(run: &'run Run, index: usize, window: Range<Time>) -> Self {
        Self {
            stacks: Stacks::new(window.clone()),
            spaces: Spaces::default(),
            labelled: HashMap::default(),
            is_unlabelled: Vec::new(),
            graphs: Graphs::default(),
            edges: Rows::new(run, index, Time(0)..Time::MAX),
            calls: Rows::new(run, index, Time(0)..Time::MAX),
            launches: Vec::new(),
            last_edge: Time(0),
            window,
        }
    }

    /// A whole walk. `keeps` says whether some work is on a selected device.
    pub fn of(
        run: &'run Run,
        index: usize,
        window: Range<Time>,
        keeps: impl Fn(&Work) -> bool,
    ) -> Self {
        let process = &run.processes[index];
        let mut walk = Self::new(run, index, window.clone());
        let weights = Weights::of(run, index, Time::MAX);
        for mut work in Rows::new(run, index, window).filter(keeps) {
            if let Some(weights) = &weights {
                work.duration = Nanos((work.duration.0 as f64 * weights.at(work.start)) as u64);
            }
            let op = &process.definitions.ops[work.op.index()];
            walk.add(&work, (op.kind == OpKind::Kernel).then_some(op.name));
        }
        walk.read_until(Time::MAX);
        walk.stacks
            .finish(process.checkpoint.map_or(Time(0), |it| it.good_until).max(walk.last_edge));
        walk.stacks.faults.has_lost |= walk.edges.unreadable() > 0;
        walk
    }

    /// Work must be asked about in order of its start.
    #[inline]
    pub fn origin(&mut self, work: &Work) -> Origin {
        let place_of = |correlation: u32| correlation as usize % LAUNCHES_REMEMBERED;
        while let Some(call) = self.calls.next_until(work.start + LOOKAHEAD) {
            let Call { start, thread, correlation, .. } = call;
            if call.class.submits_work() {
                self.read_until(start + Nanos(INSIDE_CALL.min(call.duration.0 / 2)));
                let (node, is_inferred) = self.stacks.owner(thread);
                let place = place_of(correlation);
                self.launches.resize(self.launches.len().max(place + 1), Launch::default());
                self.launches[place] =
                    Launch { start, thread, correlation, node, is_inferred, has_work: false };
            }
        }
        let launch = self.launches.get_mut(place_of(work.correlation));
        let launch = launch.filter(|it| it.correlation == work.correlation && it.correlation != 0);
        let mut origin = launch.map_or(Origin::default(), |launch| Origin {
            launch: Some((launch.start, launch.thread)),
            is_first: !std::mem::replace(&mut launch.has_work, true),
            path: launch.node,
            is_inferred: launch.is_inferred,
        });
        if work.graph != 0 {
            origin.path = self.graphs.replay(&mut self.stacks.paths, origin.path, work.node);
        }
        origin
    }

    /// The Kokkos range that a path ends in, if it stands for a kernel.
    #[inline]
    pub fn label(&self, path: u32) -> Option<NameId> {
        let node = &self.stacks.paths[path];
        let is_label =
            path != ROOT && matches!(node.class, RangeClass::Kernel | RangeClass::Launch);
        is_label.then_some(node.name)
    }

    #[inline]
    fn add(&mut self, work: &Work, symbol: Option<NameId>) {
        let Origin { path, is_inferred, .. } = self.origin(work);
        let figures = &mut self.stacks.paths[path].value;
        let Some(symbol) = symbol else {
            figures.self_transfer += work.duration;
            return;
        };
        figures.self_device += work.duration;
        if is_inferred {
            figures.inferred += work.duration;
        }
        match self.label(path) {
            Some(label) => *self.labelled.entry((symbol, label)).or_default() += work.duration,
            None => {
                self.is_unlabelled.resize(self.is_unlabelled.len().max(symbol.index() + 1), false);
                self.is_unlabelled[symbol.index()] = true;
            }
        }
    }

    #[inline]
    fn read_until(&mut self, until: Time) {
        while let Some(edge) = &self.edges.next_until(until) {
            match edge.step {
                Step::Allocate | Step::Release if edge.time < self.window.end => {
                    self.spaces.add(edge)
                }
                Step::Capture | Step::CloneFrom | Step::CloneTo => {
                    self.graphs.add(edge, &mut self.stacks)
                }
                _ => self.stacks.add(edge),
            }
            self.last_edge = edge.time;
        }
    }
}
