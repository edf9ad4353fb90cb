//! The tree of ranges, with the device time of each, merged over threads and ranks.

mod graphs;
mod labels;
mod paths;
mod spaces;
mod spans;
mod spread;
mod stacks;
mod walk;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use kernscope_format::{NameId, Nanos, Notice, NoticeKind, Process, RangeClass, Run, Time, Work};
pub use labels::{Labels, bare};
use paths::{Figures, Paths, ROOT};
use serde::Serialize;
pub use spaces::{SpaceRow, ViewRow};
pub use spans::{Span, Spans};
pub use spread::{Member, Ranks, Spread};
use stacks::{Faults, MOST_DEPTH};
pub use walk::{Origin, Walk};

use crate::devices::Devices;
use crate::names::{shortened, text};
use crate::selection::Selection;

const UNATTRIBUTED: &[u8] = b"(unattributed)";
const NAME_IN_NOTICE_WIDTH: usize = 80;

/// How to arrange the ranges.
#[derive(Clone, Copy, Default)]
pub struct TreeView {
    pub direction: Direction,
    /// With 0, the ranges only give kernels their labels, and notices.
    pub depth: Option<usize>,
    /// Leaves out the ranges with less than this share of the time of all.
    pub threshold: f64,
    /// Puts siblings in the order of their first calls, and not by their time.
    pub is_chronological: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Direction {
    #[default]
    TopDown,
    /// Each name with its self time, and below it the callers that this time came from.
    BottomUp,
    /// Each name once, with its whole time.
    Flat,
}

/// Its figures are summed over threads and ranks.
#[derive(Debug, Serialize)]
pub struct Node {
    pub name: String,
    pub class: RangeClass,
    pub calls: u64,
    pub host_ns: Nanos,
    /// Outside all its children.
    pub self_host_ns: Nanos,
    /// Outside the children that are listed.
    pub remainder_ns: Nanos,
    /// Of the kernels launched within it.
    pub device_ns: Nanos,
    pub self_device_ns: Nanos,
    /// The part of that which threads with no range of their own launched.
    pub inferred_ns: Nanos,
    pub transfer_ns: Nanos,
    /// Of a deep copy.
    pub bytes: Option<u64>,
    pub ranks: Ranks,
    pub unlisted_children: usize,
    pub children: Vec<Node>,
}

#[derive(Default)]
pub struct Tree<'run> {
    pub nodes: Vec<Node>,
    pub unlisted: usize,
    /// How many ranks, or processes with none, it covers.
    pub ranks: u32,
    pub spaces: Vec<SpaceRow>,
    pub labels: Labels<'run>,
    pub notices: Vec<Notice>,
}

#[derive(Default)]
struct Merged {
    total: Figures,
    of_member: Option<Figures>,
    ranks: Ranks,
    children: Vec<u32>,
}

struct Merger<'run> {
    view: TreeView,
    paths: Paths<&'run [u8], Merged>,
    /// The nodes that the member in hand has.
    touched: Vec<u32>,
    whole: Figures,
}

impl<'run> Tree<'run> {
    pub fn new(
        run: &'run Run,
        selection: &Selection,
        devices: &Devices,
        processes: &[usize],
        window: &Range<Time>,
    ) -> Self {
        let mut tree = Self::default();
        let Some(view) = selection.tree.filter(|_| run.range_bounds().is_some()) else {
            return tree;
        };
        let mut merger =
            Merger { view, paths: Paths::new(), touched: Vec::new(), whole: Figures::default() };
        let mut members = BTreeMap::<_, Vec<usize>>::new();
        for &index in processes {
            members.entry(run.processes[index].identity.rank.ok_or(index)).or_default().push(index);
        }
        let mut faults = BTreeMap::new();
        for member in members.values() {
            for &index in member {
                let process = &run.processes[index];
                let device_of = |work: &Work| devices.of_queue[index][work.queue.index()];
                let keeps = |work: &Work| selection.keeps_device(device_of(work));
                let Walk { stacks, spaces, labelled, is_unlabelled, .. } =
                    Walk::of(run, index, window.clone(), keeps);
                if view.depth != Some(0) {
                    merger.add(process, &stacks.paths);
                }
                let name = |id| process.definitions.name(id);
                for ((symbol, range), time) in labelled {
                    tree.labels.add(name(symbol), name(range), time);
                }
                let unlabelled = (0..).zip(is_unlabelled).filter(|&(_, is)| is);
                tree.labels.unlabelled.extend(unlabelled.map(|(id, _)| name(NameId(id))));
                tree.spaces.extend(spaces.rows(process).filter(|_| !stacks.faults.has_lost));
                for (place, message) in described(process, &stacks.faults).into_iter().enumerate() {
                    faults.extend(
                        message.filter(|_| !faults.contains_key(&place)).map(|it| (place, it)),
                    );
                }
            }
            let identity = &run.processes[member[0]].identity;
            merger.end_member(Member { rank: identity.rank, pid: identity.pid });
        }
        tree.spaces.sort_by(|a, b| (&a.name, b.peak_bytes).cmp(&(&b.name, a.peak_bytes)));
        tree.spaces.dedup_by(|a, b| a.name == b.name);
        let notice = |message| Notice { kind: NoticeKind::IrregularRanges, message };
        tree.notices = faults.into_values().map(notice).collect();
        tree.ranks = members.len() as u32;
        (tree.nodes, tree.unlisted) = merger.listed(ROOT, 0);
        // With allocations alone, there is no range for work to be outside of.
        if tree.nodes.iter().all(Node::is_unattributed) && tree.unlisted == 0 {
            tree.nodes.clear();
        }
        tree
    }
}

impl Node {
    /// Whether it stands for the work that was launched outside every range.
    pub fn is_unattributed(&self) -> bool {
        self.class == RangeClass::Thread && self.name.as_bytes() == UNATTRIBUTED
    }
}

impl<'run> Merger<'run> {
    fn add(&mut self, process: &'run Process, own: &Paths<NameId, Figures>) {
        let name = |id| process.definitions.name(id);
        self.whole.add(&own[ROOT].value);
        let mut places = vec![ROOT];
        for (node, path) in (1..).zip(&own.nodes[1..]) {
            match self.view.direction {
                Direction::TopDown => {
                    places.push(self.paths.child(
                        places[path.parent as usize],
                        name(path.name),
                        path.class,
                    ));
                    self.count(places[node as usize], path.value);
                }
                Direction::BottomUp => {
                    let mut place = ROOT;
                    for caller in own.upwards(node) {
                        place = self.paths.child(place, name(caller.name), caller.class);
                        self.count(place, path.value.own());
                    }
                }
                Direction::Flat => {
                    let recurs = own.upwards(path.parent).any(|above| above.name == path.name);
                    let none = Nanos(0);
                    let within = Figures { host: none, device: none, transfer: none, ..path.value };
                    let place = self.paths.child(ROOT, name(path.name), path.class);
                    self.count(place, if recurs { within } else { path.value });
                }
            }
        }
        let place = self.paths.child(ROOT, UNATTRIBUTED, RangeClass::Thread);
        self.count(place, own[ROOT].value.own());
    }

    fn count(&mut self, node: u32, figures: Figures) {
        if figures != Figures::default() {
            let of_member = &mut self.paths[node].value.of_member;
            self.touched.extend(of_member.is_none().then_some(node));
            of_member.get_or_insert_default().add(&figures);
        }
    }

    fn end_member(&mut self, member: Member) {
        for node in self.touched.drain(..) {
            let Merged { total, of_member, ranks, .. } = &mut self.paths[node].value;
            let figures = of_member.take().unwrap_or_default();
            total.add(&figures);
            ranks.count += 1;
            ranks.host.add(ranks.count, member, figures.host, figures.calls);
            ranks.device.add(ranks.count, member, figures.device, figures.calls);
            if ranks.count == 1 {
                let parent = self.paths[node].parent;
                self.paths[parent].value.children.push(node);
            }
        }
    }

    /// A node's children, and how many more it has.
    fn listed(&self, parent: u32, depth: usize) -> (Vec<Node>, usize) {
        let figures = |node: u32| self.paths[node].value.total;
        let is_enough =
            |part: Nanos, whole| part.share_of(whole).is_some_and(|it| it >= self.view.threshold);
        let is_listed = |&node: &u32| {
            let (part, whole) = (figures(node), self.whole);
            self.view.depth.is_none_or(|most| depth < most)
                && (self.view.threshold == 0.0
                    || is_enough(part.host, whole.host)
                    || is_enough(part.device + part.transfer, whole.device + whole.transfer))
        };
        let all = &self.paths[parent].value.children;
        let mut listed: Vec<_> = all.iter().copied().filter(is_listed).collect();
        if !self.view.is_chronological {
            listed.sort_by_cached_key(|&node| Reverse(figures(node).longest()));
        }
        let node = |&node: &u32| {
            let (path, figures) = (&self.paths[node], figures(node));
            let (children, unlisted_children) = self.listed(node, depth + 1);
            Node {
                name: text(path.name),
                class: path.class,
                calls: figures.calls,
                host_ns: figures.host,
                self_host_ns: figures.self_host,
                remainder_ns: figures.host - children.iter().map(|child| child.host_ns).sum(),
                device_ns: figures.device,
                self_device_ns: figures.self_device,
                inferred_ns: figures.inferred,
                transfer_ns: figures.transfer,
                bytes: (path.class == RangeClass::Copy).then_some(figures.bytes),
                ranks: path.value.ranks,
                unlisted_children,
                children,
            }
        };
        (listed.iter().map(node).collect(), all.len() - listed.len())
    }
}

fn described(process: &Process, faults: &Faults) -> [Option<String>; 5] {
    let name = |id| {
        format!("\"{}\"", shortened(&text(process.definitions.name(id)), NAME_IN_NOTICE_WIDTH))
    };
    [
        faults.extra_pop_after.filter(|_| !faults.has_lost).map(|id| match id {
            NameId(0) => "A pop had no range to close, and is ignored.".into(),
            _ => format!("A pop after that of {} had no range to close, and is ignored.", name(id)),
        }),
        faults.left_open.map(|id| format!("The range {} was never closed, and counts until its process's last record.", name(id))),
        faults.overlapping.map(|id| {
            format!("The range {} ended before one begun within it, whose time after that is shown outside it.", name(id))
        }),
        faults.too_deep.map(|id| {
            format!("Ranges more than {MOST_DEPTH} deep, such as {}, count for their ancestors. Is a pop missing?", name(id))
        }),
        faults.has_lost.then(|| "Some ranges were lost, so the tree's calls and times are too low.".into()),
    ]
}
