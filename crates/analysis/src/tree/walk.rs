//! Gives each of a process's kernels and transfers to the range that was open at its launch.

use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{
    Call, Edge, Merge, NameId, Nanos, OpKind, RangeClass, Run, Step, Time, Work,
};

use super::graphs::Graphs;
use super::paths::ROOT;
use super::spaces::Spaces;
use super::stacks::Stacks;

/// Many more calls than can come between a launch and its work's start.
const LAUNCHES_REMEMBERED: usize = 1 << 18;
/// How far past the work in hand calls are read. It covers the error between the two clocks.
const LOOKAHEAD: Nanos = Nanos::from_millis(1);
/// A launch is placed this far into its call, away from the edge that may come just before.
const INSIDE_CALL: u64 = 500;

#[derive(Clone, Copy, Default)]
struct Launch {
    correlation: u32,
    node: u32,
    is_inferred: bool,
}

pub struct Walk<'run> {
    pub stacks: Stacks,
    pub spaces: Spaces,
    /// The time of each symbol under each Kokkos label, and under none.
    pub labelled: HashMap<(NameId, Option<NameId>), Nanos>,
    graphs: Graphs,
    edges: Merge<'run, Edge>,
    last_edge: Time,
    window: Range<Time>,
}

impl<'run> Walk<'run> {
    /// `keeps` says whether some work is on a selected device.
    pub fn of(
        run: &'run Run,
        index: usize,
        window: Range<Time>,
        keeps: impl Fn(&Work) -> bool,
    ) -> Self {
        let process = &run.processes[index];
        let mut walk = Self {
            stacks: Stacks::new(window.clone()),
            spaces: Spaces::default(),
            labelled: HashMap::default(),
            graphs: Graphs::default(),
            edges: Merge::new(run, &[index], Time(0)..Time::MAX),
            last_edge: Time(0),
            window: window.clone(),
        };
        let mut calls = Merge::<Call>::new(run, &[index], Time(0)..Time::MAX);
        let mut works = Merge::<Work>::new(run, &[index], window.clone());
        // It grows with the correlations, since most ranks of a large job have few.
        let mut launches = Vec::<Launch>::new();
        let place_of = |correlation: u32| correlation as usize % LAUNCHES_REMEMBERED;
        while let Some((_, works)) = works.next_events() {
            for work in works.iter().filter(|work| window.contains(&work.start) && keeps(work)) {
                while let Some((_, calls)) = calls.next_events_until(work.start + LOOKAHEAD) {
                    for call in calls.iter().filter(|call| call.class.submits_work()) {
                        walk.read_until(call.start + Nanos(INSIDE_CALL.min(call.duration.0 / 2)));
                        let (node, is_inferred) = walk.stacks.owner(call.thread);
                        let place = place_of(call.correlation);
                        launches.resize(launches.len().max(place + 1), Launch::default());
                        launches[place] =
                            Launch { correlation: call.correlation, node, is_inferred };
                    }
                }
                let launch = launches.get(place_of(work.correlation)).copied();
                let launch =
                    launch.filter(|it| it.correlation == work.correlation && it.correlation != 0);
                let op = &process.definitions.ops[work.op.index()];
                walk.add(
                    work,
                    (op.kind == OpKind::Kernel).then_some(op.name),
                    launch.unwrap_or_default(),
                );
            }
        }
        walk.read_until(Time::MAX);
        walk.stacks
            .finish(process.checkpoint.map_or(Time(0), |it| it.good_until).max(walk.last_edge));
        walk.stacks.faults.has_lost |= walk.edges.unreadable() > 0;
        walk
    }

    #[inline]
    fn add(&mut self, work: &Work, symbol: Option<NameId>, mut launch: Launch) {
        if work.graph != 0 {
            launch.node = self.graphs.replay(&mut self.stacks.paths, launch.node, work.node);
        }
        let node = &mut self.stacks.paths[launch.node];
        let Some(symbol) = symbol else {
            node.value.self_transfer += work.duration;
            return;
        };
        node.value.self_device += work.duration;
        if launch.is_inferred {
            node.value.inferred += work.duration;
        }
        let is_label =
            launch.node != ROOT && matches!(node.class, RangeClass::Kernel | RangeClass::Launch);
        *self.labelled.entry((symbol, is_label.then_some(node.name))).or_default() += work.duration;
    }

    #[inline]
    fn read_until(&mut self, until: Time) {
        while let Some((_, edges)) = self.edges.next_events_until(until) {
            for edge in edges {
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
}
