//! Remembers the ranges in which each graph node was captured, and puts them below its launch's.

use foldhash::HashMap;
use kernscope_format::{Edge, NameId, RangeClass, Step};

use super::paths::{Figures, Paths, ROOT};
use super::stacks::{MOST_DEPTH, Stacks};

/// A node is forgotten once twice this many others have been made or replayed since it was.
const GENERATION: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Captured {
    path: u32,
    /// So many of its innermost ranges begin with it, and have a call for each of its replays.
    begins: u8,
}

#[derive(Default)]
pub struct Graphs {
    recent: HashMap<u64, Captured>,
    older: HashMap<u64, Captured>,
    /// By thread.
    being_cloned: HashMap<u32, u64>,
    /// By the paths of a launch and of a capture: their join, and how many levels that adds.
    joined: HashMap<(u32, u32), (u32, u8)>,
}

impl Graphs {
    pub fn add(&mut self, edge: &Edge, stacks: &mut Stacks) {
        let &Edge { thread, key: graph, bytes: node, .. } = edge;
        let captured = match edge.step {
            Step::Capture => Some(Captured {
                path: stacks.owner(thread).0,
                begins: stacks.first_in_graph(thread, graph) as u8,
            }),
            Step::CloneTo => self.being_cloned.remove(&thread).and_then(|from| self.find(from)),
            _ => {
                self.being_cloned.insert(thread, node);
                return;
            }
        };
        // A clone is announced as a new node first, and the ranges open then are not its own.
        self.remember(node, captured.unwrap_or(Captured { path: ROOT, begins: 0 }));
    }

    /// The path that owns one execution of `node`, in a graph that was launched under `launch`.
    #[inline]
    pub fn replay(&mut self, paths: &mut Paths<NameId, Figures>, launch: u32, node: u64) -> u32 {
        let Some(Captured { path, begins }) = self.find(node) else { return launch };
        let (owner, added) =
            *self.joined.entry((launch, path)).or_insert_with(|| join(paths, launch, path));
        let mut range = owner;
        for _ in 0..begins.min(added) {
            paths[range].value.calls += 1;
            range = paths[range].parent;
        }
        owner
    }

    #[inline]
    fn find(&mut self, node: u64) -> Option<Captured> {
        self.recent
            .get(&node)
            .copied()
            .or_else(|| self.older.remove(&node).inspect(|&captured| self.remember(node, captured)))
    }

    fn remember(&mut self, node: u64, captured: Captured) {
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(node, captured);
    }
}

/// The outer ranges that both paths have are not repeated.
fn join(paths: &mut Paths<NameId, Figures>, launch: u32, capture: u32) -> (u32, u8) {
    let downwards = |node| {
        let ranges = paths.upwards(node).filter(|range| range.class != RangeClass::Thread);
        let mut names: Vec<_> = ranges.map(|range| (range.name, range.class)).collect();
        names.reverse();
        names
    };
    let (above, below) = (downwards(launch), downwards(capture));
    let shared = above.iter().zip(&below).take_while(|(a, b)| a == b).count();
    // Where the tree would grow too deep, the innermost ranges say the most.
    let added = &below[shared.max((above.len() + below.len()).saturating_sub(MOST_DEPTH))..];
    let owner =
        added.iter().fold(launch, |parent, &(name, class)| paths.child(parent, name, class));
    (owner, added.len() as u8)
}
