//! Cuts a device's samples and work into stretches, and keeps as many as a fit needs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use kernscope_format::{Counter, Event, Merge, Nanos, OpId, QueueId, Sample, Time, Work};

use super::census::{Census, Scope};
use super::clock::{Clock, REACH_NS};
use super::equations::Period;
use super::lanes::Lanes;

const MOST_PERIODS: usize = 256;
const MOST_CALLS: usize = 1 << 14;
/// How many calls and periods the kept stretches may hold. It bounds a fit's time and memory.
const BUDGET: usize = 600_000;
const MARGIN_NS: f64 = REACH_NS + 500e3;
/// A shorter gap is still part of the work around it.
const LEAST_GAP_NS: f64 = 50e3;
/// A period is free of work only if none comes this near.
pub const CLEARANCE_NS: f64 = 200e3;
/// More than a display's refresh causes, and less than one busy core of the largest GPU.
const LEAST_RESIDENT: f64 = 0.003;
const LEAST_BANDWIDTH: f64 = 0.02;
/// Shorter work, such as the memset before each cuBLAS kernel, leaves them as it found them.
const LEAST_TO_CHANGE_CACHES: Nanos = Nanos::from_micros(3);

/// An op of a process, on a queue.
pub type Origin = (usize, OpId, QueueId);

/// One execution of a kernel or transfer.
#[derive(Clone, Copy)]
pub struct Call {
    pub start: f64,
    pub end: f64,
    pub origin: Origin,
    pub shape: u32,
    /// The shape before it on its queue that last changed the caches.
    pub after: u32,
    /// For how long another kernel ran beside it.
    pub shared: f32,
    pub is_selected: bool,
}

impl Call {
    pub fn duration(&self) -> f64 {
        self.end - self.start
    }

    pub fn is_shared(&self) -> bool {
        f64::from(self.shared) > self.duration() / 4.0
    }
}

/// Consecutive periods, and the calls in and around them.
#[derive(Default)]
pub struct Stretch {
    pub periods: Vec<Period>,
    pub calls: Vec<Call>,
}

impl Stretch {
    /// On the samples' clock.
    pub fn bounds(&self) -> (f64, f64) {
        (self.periods[0].start, self.periods[self.periods.len() - 1].end)
    }

    pub fn middle(&self) -> f64 {
        self.bounds().0.midpoint(self.bounds().1)
    }

    pub fn period(&self) -> f64 {
        self.periods[0].end - self.periods[0].start
    }

    /// The time, on the records' clock, of which it has every call.
    pub fn reach(&self, clock: &Clock) -> Range<f64> {
        let ((from, until), line) = (self.bounds(), clock.around(self.middle()));
        from + line.at(from) - MARGIN_NS..until + line.at(until) + MARGIN_NS
    }

    /// The times between calls, and those before the first and after the last.
    pub fn gaps(&self) -> impl Iterator<Item = Range<f64>> {
        let calls = self.calls.iter().map(|call| (call.start, call.end));
        let gaps =
            calls.chain([(f64::MAX, f64::MAX)]).scan(f64::MIN, |busy_until, (start, end)| {
                Some(std::mem::replace(busy_until, busy_until.max(end))..start)
            });
        gaps.filter(|gap| gap.end - gap.start > LEAST_GAP_NS)
    }

    /// Whether a gap may have no period that is free of work.
    pub fn is_brief(&self, gap: &Range<f64>) -> bool {
        gap.end - gap.start < 2.0 * (self.period() + CLEARANCE_NS)
    }

    fn size(&self) -> usize {
        self.periods.len() + self.calls.len()
    }
}

#[derive(Default)]
pub struct Kept {
    pub stretches: Vec<Stretch>,
    /// Whether some had to be left out.
    pub is_thinned: bool,
    pub clock: Clock,
    /// The periods, kept or not, in which the device worked and no record says so. They are on the
    /// records' clock, and joined where they follow each other.
    pub unexplained: Vec<Range<f64>>,
    /// Of those between the first work and the last.
    pub unexplained_time: Nanos,
    pub unexplained_bytes: f64,
}

struct Cutter<'a> {
    scope: &'a Scope<'a>,
    census: &'a Census,
    bytes_per_nanosecond: f64,
    work: Merge<'a, Work>,
    /// The latest shape on each queue of each process.
    latest: Vec<Vec<u32>>,
    current: Stretch,
    offset: f64,
    random: fastrand::Rng,
    by_priority: BTreeMap<(u64, Reverse<u64>), Stretch>,
    size: usize,
    kept: Kept,
}

/// `bytes_per_nanosecond` is what counts as a rate of 1.
pub fn keep(scope: &Scope, census: &Census, bytes_per_nanosecond: f64) -> Kept {
    let mut cutter = Cutter {
        scope,
        census,
        bytes_per_nanosecond,
        work: scope.work(),
        latest: scope.devices.of_queue.iter().map(|queues| vec![u32::MAX; queues.len()]).collect(),
        current: Stretch::default(),
        offset: 0.0,
        random: fastrand::Rng::with_seed(1),
        by_priority: BTreeMap::new(),
        size: 0,
        kept: Kept::default(),
    };
    let mut merge = scope.samples();
    while let Some((_, samples)) = merge.next_events() {
        samples.iter().for_each(|sample| cutter.add(sample));
    }
    cutter.cut();
    let mut stretches: Vec<_> = cutter.by_priority.into_values().collect();
    stretches.sort_by(|a, b| a.middle().total_cmp(&b.middle()));
    Kept { stretches, ..cutter.kept }
}

impl Cutter<'_> {
    fn add(&mut self, sample: &Sample) {
        let (start, end, span) = (sample.start.0 as f64, sample.end().0 as f64, &self.census.span);
        if end + self.offset + MARGIN_NS < span.start.0 as f64
            || start + self.offset - MARGIN_NS > span.end.0 as f64
            || end <= start
            || !self
                .census
                .knows(Time((start + self.offset) as u64), Time((end + self.offset) as u64))
        {
            return;
        }
        let Stretch { periods, calls } = &self.current;
        if periods.last().is_some_and(|last| {
            periods.len() >= MOST_PERIODS
                || calls.len() >= MOST_CALLS
                || start > last.end + MARGIN_NS
        }) {
            self.cut();
        }
        if self.current.periods.is_empty() {
            self.offset = self.kept.clock.around(start).at(start);
            self.current.calls.retain(|call| call.end > start + self.offset - MARGIN_NS);
        }
        let most_bytes = (end - start) * self.bytes_per_nanosecond;
        let rate = |c: Counter| sample.value(c) / if c.is_share() { 1.0 } else { most_bytes };
        self.current.periods.push(Period { start, end, rates: Lanes(Counter::ALL.map(rate)) });
        self.read_work(self.current.periods[0].start + self.offset - MARGIN_NS, end + self.offset);
    }

    fn read_work(&mut self, from: f64, until: f64) {
        while let Some((process, works)) =
            self.work.next_events_until(Time((until + MARGIN_NS) as u64))
        {
            for work in works.iter().filter(|work| self.scope.is_here(process, work)) {
                let shape = self.census.shape_of[process][work.op.index()];
                let latest = &mut self.latest[process][work.queue.index()];
                let after = *latest;
                if work.duration >= LEAST_TO_CHANGE_CACHES {
                    *latest = shape;
                }
                let (start, end) = (work.start.0 as f64, work.end().0 as f64);
                if end > from && end > start {
                    let origin = (process, work.op, work.queue);
                    let is_selected = self.scope.window.contains(&work.start);
                    let call = Call { start, end, origin, shape, after, shared: 0.0, is_selected };
                    self.current.calls.push(call);
                }
            }
        }
    }

    /// Priority sampling: a stretch's chance grows with how much of each kernel's time it holds,
    /// so that a kernel that ran once is kept beside those that ran for an hour.
    fn cut(&mut self) {
        let Some(last) = self.current.periods.last() else { return };
        let reaching = |call: &&Call| call.end > last.end + self.offset - MARGIN_NS;
        let calls = self.current.calls.iter().filter(reaching).copied().collect();
        let mut stretch = std::mem::replace(&mut self.current, Stretch { periods: vec![], calls });
        let ((from, until), shapes) = (stretch.bounds(), &self.census.shapes);
        let worth = |call: &Call| {
            let within = call.end.min(until + self.offset) - call.start.max(from + self.offset);
            within.max(0.0) / (shapes[call.shape as usize].time + call.duration()).sqrt()
        };
        let worth: f64 = stretch.calls.iter().map(worth).sum();
        if !stretch.calls.is_empty() {
            self.kept.clock.observe(&stretch);
        }
        self.count_unexplained(&stretch);
        if stretch.calls.is_empty() {
            return;
        }
        self.mark_sharing(&mut stretch.calls);
        stretch.calls.shrink_to_fit();
        self.size += stretch.size();
        let priority = worth / stretch.size() as f64 / self.random.f64().max(1e-12);
        self.by_priority.insert((priority.to_bits(), Reverse(from as u64)), stretch);
        while self.size > BUDGET && self.by_priority.len() > 1 {
            self.size -= self.by_priority.pop_first().map_or(0, |(_, least)| least.size());
            self.kept.is_thinned = true;
        }
    }

    fn mark_sharing(&self, calls: &mut [Call]) {
        let mut furthest: Option<&mut Call> = None;
        for call in calls.iter_mut().filter(|c| self.census.shapes[c.shape as usize].is_kernel) {
            if let Some(other) = &mut furthest {
                call.shared = (other.end.min(call.end) - call.start).max(0.0) as f32;
                other.shared += call.shared;
            }
            if furthest.as_ref().is_none_or(|other| call.end > other.end) {
                furthest = Some(call);
            }
        }
    }

    fn count_unexplained(&mut self, stretch: &Stretch) {
        let (line, span) = (self.kept.clock.around(stretch.middle()), &self.census.span);
        let (mut coming, mut busy_until) = (stretch.calls.iter().peekable(), f64::MIN);
        for &Period { start, end, rates } in &stretch.periods {
            let (start, end) = (start + line.at(start), end + line.at(start));
            while let Some(call) = coming.next_if(|call| call.start < end + CLEARANCE_NS) {
                busy_until = busy_until.max(call.end);
            }
            let bandwidth = rates[Counter::ReadBytes] + rates[Counter::WriteBytes];
            let works = rates[Counter::Resident] > LEAST_RESIDENT || bandwidth > LEAST_BANDWIDTH;
            if !works || busy_until >= start - CLEARANCE_NS {
                continue;
            }
            match self.kept.unexplained.last_mut() {
                Some(last) if start < last.end + CLEARANCE_NS => last.end = end,
                _ => self.kept.unexplained.push(start..end),
            }
            // Before the first work, the driver itself clears memory and loads code.
            if span.contains(&Time(start as u64)) {
                self.kept.unexplained_time += Nanos((end - start) as u64);
                self.kept.unexplained_bytes +=
                    bandwidth * (end - start) * self.bytes_per_nanosecond;
            }
        }
    }
}
