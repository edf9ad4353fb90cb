//! Replays one process's edges, and so knows which ranges are open on each thread.
//!
//! A range that ends before one begun within it hands that to its own parent for the rest of its
//! time. So no child ever outlasts its parent.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use kernscope_format::{Edge, NameId, RangeClass, Step, Time};

use super::paths::{Figures, Paths, ROOT};
use super::spans::Span;

/// Deeper ranges count for their ancestor. Readers of JSON have limits not far above it.
pub const MOST_DEPTH: usize = 60;
/// More started ranges on one thread than this are requests in flight, and not a hierarchy.
const MOST_NESTED_STARTS: usize = 4;

#[derive(Clone, Copy, Default)]
struct Open {
    node: u32,
    since: Time,
    step: Step,
    key: u32,
    thread: u32,
    /// Absent if it is apart from its thread's others.
    depth: Option<u8>,
    is_continued: bool,
    starts_with_parent: bool,
    is_counted: bool,
    bytes: u64,
    /// The latest graph that got a node within it.
    graph: u32,
}

#[derive(Default)]
struct Thread {
    root: u32,
    open: Vec<Open>,
    /// For each of its stacks, how many pushes were too deep.
    too_deep: HashMap<u32, u64>,
}

impl Thread {
    #[inline]
    fn top(&self) -> u32 {
        self.open.last().map_or(self.root, |open| open.node)
    }
}

enum Started {
    Nested { thread: usize },
    Apart(Open),
}

/// What was wrong with a process's ranges. Each names the first range that it concerns.
#[derive(Default)]
pub struct Faults {
    pub extra_pop_after: Option<NameId>,
    pub left_open: Option<NameId>,
    pub overlapping: Option<NameId>,
    pub too_deep: Option<NameId>,
    pub has_lost: bool,
}

pub struct Stacks {
    pub paths: Paths<NameId, Figures>,
    pub faults: Faults,
    /// If present, it gathers the spans in the window as they end.
    pub ended: Option<Vec<Span>>,
    window: Range<Time>,
    threads: Vec<Thread>,
    by_id: HashMap<u32, usize>,
    latest_thread: Option<(u32, usize)>,
    latest_closed: NameId,
    started: HashMap<u32, Started>,
    /// The threads that had a range open since this was last tidied.
    maybe_busy: HashSet<usize>,
    latest_busy: Option<usize>,
}

impl Stacks {
    pub fn new(window: Range<Time>) -> Self {
        Self {
            paths: Paths::new(),
            faults: Faults::default(),
            ended: None,
            window,
            threads: Vec::new(),
            by_id: HashMap::default(),
            latest_thread: None,
            latest_closed: NameId(0),
            started: HashMap::default(),
            maybe_busy: HashSet::default(),
            latest_busy: None,
        }
    }

    #[inline]
    pub fn add(&mut self, edge: &Edge) {
        let thread = self.thread(edge.thread);
        match edge.step {
            Step::Push => self.push(thread, edge),
            Step::Pop => self.pop(thread, edge),
            Step::Start => self.start(thread, edge),
            Step::End => match self.started.remove(&edge.key) {
                Some(Started::Apart(open)) => _ = self.count(open, edge.time),
                Some(Started::Nested { thread }) => {
                    if let Some(place) = self.find(thread, Step::Start, edge.key) {
                        self.close(thread, place, edge.time);
                    }
                }
                None => {}
            },
            Step::Mark => {
                let mark = self.open_on(thread, edge);
                self.count(mark, edge.time);
            }
            Step::NameThread => {
                let named = self.thread(edge.key);
                self.threads[named].root = self.paths.child(ROOT, edge.name, RangeClass::Thread);
            }
            Step::Lost => {
                self.faults.has_lost = true;
                self.close_all(thread, edge.time);
            }
            Step::Allocate | Step::Release | Step::Capture | Step::CloneFrom | Step::CloneTo => {}
        }
    }

    /// The node that owns what this thread launches now, and whether that is inferred: a thread
    /// with no range of its own, such as autograd's, works for the only thread that has one.
    #[inline]
    pub fn owner(&mut self, thread: u32) -> (u32, bool) {
        let thread = self.thread(thread);
        if let Some(open) = self.threads[thread].open.last() {
            return (open.node, false);
        }
        self.maybe_busy.retain(|&other| !self.threads[other].open.is_empty());
        self.latest_busy = None;
        let only = self.maybe_busy.iter().next().filter(|_| self.maybe_busy.len() == 1);
        let mut nodes =
            only.into_iter().flat_map(|&other| &self.threads[other].open).map(|it| it.node);
        let region = nodes.rfind(|&node| self.paths[node].class == RangeClass::Region);
        (region.unwrap_or(self.threads[thread].root), region.is_some())
    }

    /// How many of the thread's innermost ranges have had no node of this graph until now.
    pub fn first_in_graph(&mut self, thread: u32, graph: u32) -> usize {
        let thread = self.thread(thread);
        let graphs = self.threads[thread].open.iter_mut().rev().map(|open| &mut open.graph);
        graphs.map(|latest| std::mem::replace(latest, graph)).take_while(|&it| it != graph).count()
    }

    pub fn thread_name(&self, thread: u32) -> Option<NameId> {
        let root = self.threads[*self.by_id.get(&thread)?].root;
        (root != ROOT).then(|| self.paths[root].name)
    }

    /// Closes what is open. Each node then has its children's times as well as its own.
    pub fn finish(&mut self, end: Time) {
        let nested = self.threads.iter().filter_map(|thread| thread.open.last());
        let apart: Vec<_> = (self.started.drain())
            .filter_map(|(_, it)| if let Started::Apart(open) = it { Some(open) } else { None })
            .collect();
        let first = nested.chain(&apart).min_by_key(|open| open.since);
        self.faults.left_open = first.map(|open| self.paths[open.node].name);
        apart.into_iter().for_each(|open| _ = self.count(open, end));
        (0..self.threads.len()).for_each(|thread| self.close_all(thread, end));

        // Until a node's turn comes, its `self_host` gathers its children's time.
        for node in (0..self.paths.nodes.len() as u32).rev() {
            let has_no_span = node == ROOT || self.paths[node].class == RangeClass::Thread;
            let own = &mut self.paths[node].value;
            if has_no_span {
                own.host = own.self_host;
            }
            own.self_host = own.host - own.self_host;
            own.device += own.self_device;
            own.transfer += own.self_transfer;
            let (own, parent) = (*own, self.paths[node].parent);
            if node != ROOT {
                let is_thread = self.paths[parent].class == RangeClass::Thread;
                let parent = &mut self.paths[parent].value;
                parent.calls += if is_thread { own.calls } else { 0 };
                parent.self_host += own.host;
                parent.device += own.device;
                parent.transfer += own.transfer;
            }
        }
    }

    #[inline]
    fn thread(&mut self, id: u32) -> usize {
        if let Some((_, place)) = self.latest_thread.filter(|&(latest, _)| latest == id) {
            return place;
        }
        let place = *self.by_id.entry(id).or_insert_with(|| {
            self.threads.push(Thread::default());
            self.threads.len() - 1
        });
        self.latest_thread = Some((id, place));
        place
    }

    #[inline]
    fn open_on(&mut self, thread: usize, edge: &Edge) -> Open {
        let thread = &self.threads[thread];
        let starts_with_parent = thread.open.last().is_some_and(|it| it.since == edge.time);
        let depth = Some(thread.open.len() as u8);
        Open { depth, starts_with_parent, ..self.open_under(thread.top(), edge) }
    }

    #[inline]
    fn open_under(&mut self, parent: u32, edge: &Edge) -> Open {
        let &Edge { time: since, step, key, bytes, thread, .. } = edge;
        let node = self.paths.child(parent, edge.name, edge.class);
        Open { node, since, step, key, thread, bytes, ..Open::default() }
    }

    #[inline]
    fn nest(&mut self, thread: usize, edge: &Edge) {
        let open = self.open_on(thread, edge);
        self.threads[thread].open.push(open);
        if self.latest_busy.replace(thread) != Some(thread) {
            self.maybe_busy.insert(thread);
        }
    }

    #[inline]
    fn push(&mut self, thread: usize, edge: &Edge) {
        let Thread { open, too_deep, .. } = &mut self.threads[thread];
        if open.len() < MOST_DEPTH && !too_deep.contains_key(&edge.key) {
            return self.nest(thread, edge);
        }
        *too_deep.entry(edge.key).or_default() += 1;
        self.faults.too_deep.get_or_insert(edge.name);
    }

    fn start(&mut self, thread: usize, edge: &Edge) {
        let Thread { open, root, .. } = &self.threads[thread];
        let nested = open.iter().filter(|open| open.step == Step::Start).count();
        let started = if nested < MOST_NESTED_STARTS && open.len() < MOST_DEPTH {
            self.nest(thread, edge);
            Started::Nested { thread }
        } else {
            Started::Apart(self.open_under(*root, edge))
        };
        self.started.insert(edge.key, started);
    }

    #[inline]
    fn pop(&mut self, thread: usize, edge: &Edge) {
        let too_deep = &mut self.threads[thread].too_deep;
        if let Some(count) = too_deep.get_mut(&edge.key) {
            *count -= 1;
            return too_deep.retain(|_, count| *count > 0);
        }
        let Some(place) = self.find(thread, Step::Push, edge.key) else {
            self.faults.extra_pop_after.get_or_insert(self.latest_closed);
            return;
        };
        let open = &self.threads[thread].open[place..];
        self.latest_closed = self.paths[open[0].node].name;
        if open[1..].iter().any(|above| above.step == Step::Push) {
            self.faults.overlapping.get_or_insert(self.latest_closed);
        }
        self.close(thread, place, edge.time);
    }

    #[inline]
    fn find(&self, thread: usize, step: Step, key: u32) -> Option<usize> {
        self.threads[thread].open.iter().rposition(|open| (open.step, open.key) == (step, key))
    }

    #[inline]
    fn close(&mut self, thread: usize, place: usize, time: Time) {
        for inner in (place..self.threads[thread].open.len()).rev() {
            let open = self.threads[thread].open[inner];
            self.threads[thread].open[inner].is_counted = self.count(open, time);
        }
        let closed = self.threads[thread].open.remove(place);
        let mut parent = self.paths[closed.node].parent;
        for above in place..self.threads[thread].open.len() {
            let open = self.threads[thread].open[above];
            parent =
                self.paths.child(parent, self.paths[open.node].name, self.paths[open.node].class);
            let stack = &mut self.threads[thread].open;
            let starts_with_parent = stack[..above].last().is_some_and(|it| it.since == time);
            stack[above] = Open {
                node: parent,
                since: time,
                depth: Some(above as u8),
                is_continued: true,
                starts_with_parent,
                ..open
            };
        }
    }

    fn close_all(&mut self, thread: usize, time: Time) {
        self.threads[thread].too_deep.clear();
        while let Some(open) = self.threads[thread].open.pop() {
            self.count(open, time);
        }
    }

    /// Adds the part of a range that is in the window. Says whether its call has been counted.
    #[inline]
    fn count(&mut self, open: Open, end: Time) -> bool {
        let is_inside = open.since < self.window.end && end >= self.window.start;
        let figures = &mut self.paths[open.node].value;
        figures.host += end.min(self.window.end) - open.since.max(self.window.start);
        if is_inside && !open.is_counted {
            figures.calls += 1;
            figures.bytes = figures.bytes.saturating_add(open.bytes);
        }
        if let Some(ended) = self.ended.as_mut().filter(|_| is_inside) {
            ended.push(Span {
                thread: open.thread,
                depth: open.depth.unwrap_or(0).into(),
                name: self.paths[open.node].name,
                class: self.paths[open.node].class,
                path: open.node,
                start: open.since,
                end,
                bytes: open.bytes,
                is_continued: open.is_continued,
                starts_with_parent: open.starts_with_parent,
                is_apart: open.depth.is_none(),
            });
        }
        is_inside || open.is_counted
    }
}

#[cfg(test)]
mod tests {
    use kernscope_format::Nanos;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn however_ranges_interleave_each_keeps_its_time_and_its_one_call(
            events in prop::collection::vec((any::<bool>(), 0..3u32, 0..2u32, 0..4u32, 1..50u64), 0..55)
        ) {
            let mut stacks = Stacks::new(Time(0)..Time::MAX);
            stacks.ended = Some(Vec::new());
            let mut open = HashMap::<_, Vec<(u32, Time)>>::default();
            let (mut expected, mut time) = ([(0, Nanos(0)); 4], Time(0));
            let mut close = |(name, since): (u32, Time), end: Time| {
                let (calls, host) = &mut expected[name as usize];
                (*calls, *host) = (*calls + 1, *host + (end - since));
            };
            for (is_push, key, thread, name, step) in events {
                time = time + Nanos(step);
                let step = if is_push { Step::Push } else { Step::Pop };
                stacks.add(&Edge { time, step, name: NameId(name), thread, key, ..Edge::default() });
                let stack = open.entry((thread, key)).or_default();
                if is_push {
                    stack.push((name, time));
                } else if let Some(range) = stack.pop() {
                    close(range, time);
                }
            }
            stacks.finish(time);
            open.into_values().flatten().for_each(|range| close(range, time));

            let mut found = [(0, Nanos(0)); 4];
            for node in &stacks.paths.nodes[1..] {
                let (calls, host) = &mut found[node.name.index()];
                (*calls, *host) = (*calls + node.value.calls, *host + node.value.host);
            }
            prop_assert_eq!(found, expected);
            let (spans, mut found) = (stacks.ended.take().unwrap(), [(0, Nanos(0)); 4]);
            for (place, span) in spans.iter().enumerate() {
                let (calls, host) = &mut found[span.name.index()];
                (*calls, *host) = (*calls + u64::from(!span.is_continued), *host + (span.end - span.start));
                let is_around = |it: &&Span| it.thread == span.thread && it.depth < span.depth
                    && it.start <= span.start && span.end <= it.end;
                prop_assert!(spans[place..].iter().filter(is_around).count() >= span.depth as usize);
            }
            prop_assert_eq!(found, expected);
            let own: Nanos = stacks.paths.nodes.iter().map(|node| node.value.self_host).sum();
            prop_assert_eq!(own, stacks.paths[ROOT].value.host);
        }
    }
}
