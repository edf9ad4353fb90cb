//! One thread's side of the ranges. It takes no lock while names repeat and its ring has room.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::{Edge, NameId, NoticeKind, RangeClass, Step, Time};

use super::clock::Ticker;
use super::ring::Ring;
use super::{Ranges, is_forked};
use crate::process::lock;

const CACHED_NAMES: usize = 512;
/// About 130 MB. A server may name a range after each request.
const MOST_NAMES: usize = 1 << 20;
const OTHER_RANGES: &str = "(other ranges)";

/// Each of a thread's stacks has its own pops.
#[derive(Clone, Copy)]
pub struct Stack(pub u32);

impl Stack {
    pub const OWN: Self = Self(0);
    pub const KOKKOS_REGIONS: Self = Self(1);
    pub const KOKKOS_KERNELS: Self = Self(2);
    pub const KOKKOS_FENCES: Self = Self(3);
    pub const KOKKOS_COPIES: Self = Self(4);
    pub const ROCTX: Self = Self(5);
    /// The default domain's. Those of other domains follow.
    pub const NVTX: Self = Self(6);
}

#[derive(Default)]
struct Cached {
    tag: u64,
    text: Vec<u8>,
    name: NameId,
}

pub struct Lane {
    ranges: &'static Ranges,
    ticker: Ticker,
    thread: u32,
    /// Its times are still ticks.
    ring: Arc<Ring<Edge>>,
    names: Vec<Cached>,
    stacks: Vec<Vec<Open>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    Unrecorded,
    Recorded,
    Trigger,
}

impl Lane {
    pub(super) fn new(ranges: &'static Ranges, thread: u32, ring: Arc<Ring<Edge>>) -> Self {
        let names = std::iter::repeat_with(Cached::default).take(CACHED_NAMES).collect();
        Self { ranges, ticker: ranges.ticker, thread, ring, names, stacks: Vec::new() }
    }

    #[inline]
    pub fn name(&mut self, text: &[u8]) -> NameId {
        self.label(0, text, || text.to_vec())
    }

    /// The name that `compose` makes, which `tag` and `text` must decide. Tag 0 is for `text` itself.
    #[inline(always)]
    pub fn label(&mut self, tag: u64, text: &[u8], compose: impl FnOnce() -> Vec<u8>) -> NameId {
        let hash = foldhash::fast::FixedState::with_seed(tag).hash_one(text);
        let cached = &mut self.names[hash as usize % CACHED_NAMES];
        if cached.tag != tag || cached.text != text {
            (cached.tag, cached.name) = (tag, intern(self.ranges, &compose()));
            text.clone_into(&mut cached.text);
        }
        cached.name
    }

    #[inline]
    pub fn depth(&mut self, stack: Stack) -> usize {
        self.open(stack).len()
    }

    #[inline]
    pub fn push(&mut self, stack: Stack, class: RangeClass, name: NameId, bytes: u64) {
        let is_trigger = Some(name) == self.ranges.trigger;
        if is_trigger {
            self.ranges.trigger(true);
        }
        self.open(stack).push(if is_trigger { Open::Trigger } else { Open::Recorded });
        self.record(Edge { step: Step::Push, class, name, key: stack.0, bytes, ..Edge::default() });
    }

    /// Opens a range that is left out, for its pop to close.
    pub fn push_unrecorded(&mut self, stack: Stack) {
        self.open(stack).push(Open::Unrecorded);
    }

    /// Says whether there was a range to close.
    #[inline(always)]
    pub fn pop(&mut self, stack: Stack) -> bool {
        let open = self.open(stack).pop();
        // A forked child leaves the ranges that its parent opened.
        if open.map_or_else(|| !is_forked(), |open| open != Open::Unrecorded) {
            self.record(Edge { step: Step::Pop, key: stack.0, ..Edge::default() });
        }
        if open == Some(Open::Trigger) {
            self.ranges.trigger(false);
        }
        open.is_some()
    }

    /// Opens a range that any thread may end, and gives its key, which is never 0.
    pub fn start(&mut self, name: NameId) -> u32 {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let key = STARTED.fetch_add(1, Relaxed) | 1 << 31;
        if Some(name) == self.ranges.trigger {
            lock(&self.ranges.started_triggers).push(key);
            self.ranges.trigger(true);
        }
        self.record(Edge { step: Step::Start, name, key, ..Edge::default() });
        key
    }

    pub fn end(&mut self, key: u32) {
        self.record(Edge { step: Step::End, key, ..Edge::default() });
        let was_trigger =
            || lock(&self.ranges.started_triggers).extract_if(.., |it| *it == key).count() > 0;
        if self.ranges.trigger.is_some() && was_trigger() {
            self.ranges.trigger(false);
        }
    }

    pub fn mark(&mut self, name: NameId) {
        self.record(Edge { step: Step::Mark, class: RangeClass::Mark, name, ..Edge::default() });
    }

    pub fn notice(&self, kind: NoticeKind, message: String) {
        self.ranges.recorder.log().notice(kind, message);
    }

    /// Fills in the time and the thread. The ring is emptied before a range or after it, so that
    /// a short one is not charged for that.
    #[inline]
    pub fn record(&mut self, edge: Edge) {
        let opens = matches!(edge.step, Step::Push | Step::Start);
        if opens && self.ring.room() < 2 {
            self.ranges.make_room();
        }
        let edge = Edge { time: Time(self.ticker.read()), thread: self.thread, ..edge };
        // SAFETY: the lane is one thread's, and its ring is never left full.
        unsafe { self.ring.push(edge) };
        if !opens && self.ring.room() == 0 {
            self.ranges.make_room();
        }
    }

    #[inline]
    fn open(&mut self, Stack(index): Stack) -> &mut Vec<Open> {
        if self.stacks.len() <= index as usize {
            self.stacks.resize(index as usize + 1, Vec::new());
        }
        &mut self.stacks[index as usize]
    }
}

#[cold]
fn intern(ranges: &Ranges, name: &[u8]) -> NameId {
    let mut log = ranges.recorder.log();
    log.catalog.name_within(name, MOST_NAMES).unwrap_or_else(|| {
        let message = format!("After a million names, ranges with new ones are {OTHER_RANGES}.");
        log.notice(NoticeKind::IrregularRanges, message);
        log.catalog.name(OTHER_RANGES.as_bytes())
    })
}
