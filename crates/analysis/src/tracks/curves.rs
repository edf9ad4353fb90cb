//! How busy each device was over time, what its counters read, and when nothing was recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kernscope_format::{Counter, Event, Merge, Nanos, Sample, Time, Window};

use super::Tracks;

/// Each device's share of these is its number of bins, within `BINS`.
const BINS_OF_ALL: usize = 1 << 18;
const BINS: Range<usize> = 128..2048;
/// A point takes about as much room as so many slices.
const SLICES_PER_POINT: usize = 4;
const MOST_PAUSES: usize = 100_000;

/// The time with any work running, in equal bins of the span.
pub struct Activity {
    origin: Time,
    pub bin: Nanos,
    /// For each device.
    pub busy: Vec<Vec<Nanos>>,
    /// For each device, until when its work is counted, and the bin in which that lies.
    counted: Vec<(Time, usize)>,
}

impl Activity {
    pub(super) fn new(devices: usize, span: &Range<Time>) -> Self {
        let bins = (BINS_OF_ALL / devices.max(1)).clamp(BINS.start, BINS.end);
        Self {
            origin: span.start,
            bin: Nanos((span.end - span.start).0.div_ceil(bins as u64).max(1)),
            busy: vec![vec![Nanos(0); bins]; devices],
            counted: vec![(span.start, 0); devices],
        }
    }

    /// A device's work must arrive in order of its start.
    #[inline]
    pub(super) fn add(&mut self, device: usize, start: Time, end: Time) {
        let (until, bin) = &mut self.counted[device];
        while let Some(busy) = self.busy[device].get_mut(*bin) {
            let limit = self.origin + Nanos(self.bin.0.saturating_mul(*bin as u64 + 1));
            *busy += end.min(limit) - start.max(*until);
            *until = end.min(limit).max(*until);
            if end <= limit {
                break;
            }
            *bin += 1;
        }
    }
}

/// One sample, or several that follow each other.
pub struct Point {
    pub start: Time,
    pub end: Time,
    pub samples: u64,
    sampled: Nanos,
    sums: [f64; Counter::COUNT],
}

impl Point {
    /// A share, or bytes a nanosecond.
    pub fn mean(&self, counter: Counter) -> f64 {
        self.sums[counter as usize] / self.sampled.0 as f64
    }

    fn add(&mut self, sample: &Sample) {
        (self.end, self.samples) = (self.end.max(sample.end()), self.samples + 1);
        self.sampled += sample.duration;
        for (sum, counter) in self.sums.iter_mut().zip(Counter::ALL) {
            let weight = if counter.is_share() { sample.duration.0 as f64 } else { 1.0 };
            *sum += weight * sample.value(counter);
        }
    }
}

/// One device's samples, on their own clock.
pub struct Curve {
    pub device: usize,
    /// Those that the device has.
    pub counters: Vec<Counter>,
    pub points: Vec<Point>,
}

impl Tracks<'_> {
    /// The times between windows, in which no process recorded. None if they are too many to keep.
    pub fn pauses(&self) -> Vec<[Time; 2]> {
        let has_queues = |process: &usize| !self.devices.of_queue[*process].is_empty();
        let mut always_on: BTreeSet<_> =
            self.processes.iter().copied().filter(has_queues).collect();
        let mut merge = Merge::<Window>::new(self.run, &self.processes, Time(0)..Time::MAX);
        let (mut pauses, mut until, mut has_windows) = (Vec::new(), self.span.start, false);
        let mut resume = |at: Time, end: Time| {
            let at = at.min(self.span.end);
            pauses.extend((until < at && pauses.len() <= MOST_PAUSES).then_some([until, at]));
            until = until.max(end);
        };
        while let Some((process, windows)) = merge.next_events() {
            has_windows = true;
            always_on.remove(&process);
            let recorded = windows.iter().filter(|it| it.coverage.is_recorded());
            recorded.for_each(|it| resume(it.start, it.end()));
        }
        resume(Time::MAX, Time::MAX);
        let is_known = has_windows && always_on.is_empty() && pauses.len() <= MOST_PAUSES;
        if is_known { pauses } else { Vec::new() }
    }

    pub fn curves(&self) -> Vec<Curve> {
        let mut samplers = BTreeMap::<_, (&[Counter], Vec<usize>)>::new();
        for (index, process) in self.run.processes.iter().enumerate() {
            let device = process.devices.keys().find_map(|&id| self.devices.find(process, id));
            if let Some((sampling, device)) =
                process.sampling.as_ref().zip(device.filter(|&device| self.keeps(device)))
            {
                samplers.entry(device).or_insert((&sampling.counters, Vec::new())).1.push(index);
            }
        }
        let most = (self.most / SLICES_PER_POINT / samplers.len().max(1)).max(1);
        let cell = ((self.span.end - self.span.start).0 / most as u64).max(1);
        let curve = |(device, (counters, samplers)): (usize, (&[Counter], Vec<usize>))| {
            let mut points = Vec::<Point>::new();
            let mut merge = Merge::<Sample>::new(self.run, &samplers, self.span.clone());
            while let Some((_, samples)) = merge.next_events_until(self.span.end) {
                for sample in samples.iter().filter(|sample| sample.end() > self.span.start) {
                    if points.last().is_none_or(|it| it.start.0 / cell != sample.start.0 / cell) {
                        let start = points.last().map_or(Time(0), |it| it.end).max(sample.start);
                        let (sampled, sums) = Default::default();
                        points.push(Point { start, end: start, samples: 0, sampled, sums });
                    }
                    points.last_mut().expect("it has one now").add(sample);
                }
            }
            Curve { device, counters: counters.into(), points }
        };
        samplers.into_iter().map(curve).collect()
    }
}
