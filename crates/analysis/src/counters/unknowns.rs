//! Chooses the rates to solve for.
//!
//! One rate for each kernel fits badly: a kernel's traffic changes with its shape, its arguments
//! (seen in its duration), what the kernel before left in the caches, and from its start to its
//! end. So the unknowns form a tree with those levels. Each is expected to be near its parent, and
//! a node that is too small, or for which there is no room, is left to its parent.

use foldhash::HashMap;

use super::census::Census;
use super::equations::Piece;
use super::gaps::{self, Gap};
use super::stretches::{Call, Kept, Stretch};

/// Factoring takes the cube of this in time, and its square in memory.
const MOST_UNKNOWNS: usize = 4096;
/// Phases end at these times from a call's start, and begin at them before its end.
const PHASE_EDGES_NS: [f64; 3] = [8e3, 40e3, 200e3];
const PHASE_SPREAD: f64 = 0.12;

const ROOT: u32 = Gap::ALL.len() as u32;

struct Level {
    /// How far a rate is expected to be from its parent's: a standard deviation.
    spread: f64,
    /// How much a nanosecond of it counts in the contest for room.
    precedence: f64,
    /// How many periods it must fill, in all, to be worth an unknown.
    least_periods: f64,
}

/// Symbol, shape, duration, and what ran before and beside.
const LEVELS: [Level; 4] = [
    Level { spread: 0.35, precedence: 100.0, least_periods: 0.02 },
    Level { spread: 0.2, precedence: 10.0, least_periods: 0.02 },
    Level { spread: 0.2, precedence: 3.0, least_periods: 0.2 },
    Level { spread: 0.1, precedence: 1.0, least_periods: 0.5 },
];

#[derive(Clone, Default)]
pub struct Unknown {
    /// Without one, it is expected to be near zero.
    pub parent: Option<u32>,
    pub spread: f64,
    /// It is a variant of one kernel, and its spread shrinks with that kernel's rate.
    pub is_detail: bool,
    /// The parts of its calls: each one's unknown, and the share of the call at which it ends.
    pub phases: Vec<(u32, f64)>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    parent: usize,
    depth: usize,
    time: f64,
    calls: usize,
    unknown: u32,
    is_admitted: bool,
    /// Of the first level that was left out, if that is a symbol or a shape.
    pooled_spread: f64,
}

/// Where a call's rate is found.
#[derive(Clone, Copy)]
pub struct Place {
    pub unknown: u32,
    /// If it shares the unknown with other kernels or shapes, how far it may be from their mean.
    pub pooled_spread: f64,
}

pub struct Unknowns {
    pub all: Vec<Unknown>,
    /// For each call of each stretch.
    pub places: Vec<Vec<Place>>,
}

impl Unknowns {
    pub fn choose(stretches: &[Stretch], census: &Census, period: f64) -> Self {
        let (mut nodes, leaves) = tree(stretches, census);
        let apart = |spread| Unknown { spread, ..Unknown::default() };
        let all = Gap::ALL.into_iter().map(Gap::spread).chain([0.5]).map(apart).collect();
        let mut new = Self { all, places: Vec::new() };
        new.admit(&mut nodes, period);
        let place = |&leaf: &u32| {
            let Node { unknown, pooled_spread, .. } = nodes[leaf as usize];
            Place { unknown, pooled_spread }
        };
        new.places = leaves.iter().map(|leaves| leaves.iter().map(place).collect()).collect();
        new.add_phases(stretches, period);
        new
    }

    fn add(&mut self, parent: u32, spread: f64, is_detail: bool) -> u32 {
        self.all.push(Unknown { parent: Some(parent), spread, is_detail, phases: Vec::new() });
        self.all.len() as u32 - 1
    }

    fn admit(&mut self, nodes: &mut [Node], period: f64) {
        let claim = |node: &Node| node.time * LEVELS[node.depth - 1].precedence;
        let mut order: Vec<_> = (1..nodes.len()).collect();
        order.sort_by(|&a, &b| claim(&nodes[b]).total_cmp(&claim(&nodes[a])));
        nodes[0].is_admitted = true;
        for index in order {
            let (node, parent) = (nodes[index], nodes[nodes[index].parent]);
            let level = &LEVELS[node.depth - 1];
            let is_worthy = node.time >= level.least_periods * period;
            let (unknown, pooled_spread) = (parent.unknown, parent.pooled_spread);
            nodes[index] = if !parent.is_admitted || (node.depth > 1 && node.calls == parent.calls)
            {
                Node { unknown, pooled_spread, is_admitted: parent.is_admitted, ..node }
            } else if is_worthy && self.all.len() < MOST_UNKNOWNS {
                let unknown = self.add(unknown, level.spread, node.depth == LEVELS.len());
                Node { unknown, is_admitted: true, ..node }
            } else {
                let pooled_spread = if node.depth <= 2 { level.spread } else { 0.0 };
                Node { unknown, pooled_spread, ..node }
            };
        }
    }

    fn add_phases(&mut self, stretches: &[Stretch], period: f64) {
        let mut totals = vec![(0.0, 0.0); self.all.len()];
        let calls = stretches.iter().flat_map(|stretch| &stretch.calls);
        for (call, place) in calls.zip(self.places.iter().flatten()) {
            let (time, calls) = &mut totals[place.unknown as usize];
            (*time, *calls) = (*time + call.duration(), *calls + 1.0);
        }
        let mut order: Vec<_> = (0..totals.len()).filter(|&at| totals[at].0 >= period).collect();
        order.sort_by(|&a, &b| totals[b].0.total_cmp(&totals[a].0));
        for unknown in order {
            let mean = totals[unknown].0 / totals[unknown].1;
            let early = PHASE_EDGES_NS.iter().map(|edge| edge / mean).filter(|&share| share < 0.34);
            let late = early.clone().rev().map(|share| 1.0 - share);
            let ends: Vec<_> = early.chain(late).chain([1.0]).collect();
            if ends.len() > 1 && self.all.len() + ends.len() <= MOST_UNKNOWNS {
                let phase = |end| (self.add(unknown as u32, PHASE_SPREAD, true), end);
                self.all[unknown].phases = ends.into_iter().map(phase).collect();
            }
        }
    }

    /// The unknowns that make up the calls of `unknown`, each from and until a share of the call.
    pub fn parts(&self, unknown: u32) -> impl Iterator<Item = (u32, f64, f64)> {
        let phases = &self.all[unknown as usize].phases;
        let whole = phases.is_empty().then_some((unknown, 1.0));
        let parts = phases.iter().copied().chain(whole);
        parts.scan(0.0, |from, (part, until)| Some((part, std::mem::replace(from, until), until)))
    }

    /// Of the stretch with this index, with or without the phases, sorted by start.
    pub fn pieces(&self, kept: &Kept, index: usize, has_phases: bool) -> Vec<Piece> {
        let stretch = &kept.stretches[index];
        let mut pieces = gaps::pieces(kept, stretch);
        for (call, &Place { unknown, .. }) in stretch.calls.iter().zip(&self.places[index]) {
            let at = |share: f64| call.start + share * call.duration();
            let piece = |(unknown, from, until)| Piece { start: at(from), end: at(until), unknown };
            match has_phases {
                true => pieces.extend(self.parts(unknown).map(piece)),
                false => pieces.push(piece((unknown, 0.0, 1.0))),
            }
        }
        pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
        pieces
    }
}

/// Every node that has a call, with the root first, and each call's deepest node.
fn tree(stretches: &[Stretch], census: &Census) -> (Vec<Node>, Vec<Vec<u32>>) {
    let classes = duration_classes(stretches, census);
    let (mut nodes, mut children) =
        (vec![Node { unknown: ROOT, ..Node::default() }], HashMap::default());
    let mut leaf_of = |call: &Call| {
        let class = classes[call.shape as usize].partition_point(|&least| least <= call.duration());
        let context = u64::from(call.after) << 1 | u64::from(call.is_shared());
        let symbol = census.shapes[call.shape as usize].symbol;
        [symbol.into(), call.shape.into(), class as u64, context].into_iter().fold(
            0,
            |parent, key| {
                let child = *children.entry((parent, key)).or_insert_with(|| {
                    nodes.push(Node { parent, depth: nodes[parent].depth + 1, ..Node::default() });
                    nodes.len() - 1
                });
                nodes[child].time += call.duration();
                nodes[child].calls += 1;
                child
            },
        ) as u32
    };
    let leaves = stretches.iter().map(|s| s.calls.iter().map(&mut leaf_of).collect()).collect();
    (nodes, leaves)
}

/// For each shape, the least duration of each class of its calls.
fn duration_classes(stretches: &[Stretch], census: &Census) -> Vec<Vec<f64>> {
    let mut classes = vec![Vec::new(); census.shapes.len()];
    for call in stretches.iter().flat_map(|stretch| &stretch.calls) {
        classes[call.shape as usize].push(call.duration());
    }
    for durations in &mut classes {
        durations.sort_unstable_by(f64::total_cmp);
        durations.dedup_by(|later, least| *later <= *least * 1.3 + 2e3);
    }
    classes
}
