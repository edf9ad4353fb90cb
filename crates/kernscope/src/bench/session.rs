//! One measurement from its first call to its last, of one subject or of two in turn.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kernscope_analysis::bench::{
    Cache, DeviceFacts, Flag, FlagKind, Measurement, Progress, Sample, Seconds,
};
use kernscope_format::Nanos;

use super::sampler::{Batch, Sampler};
use super::{Bench, Subject};
use crate::Error;
use crate::aids::spin;
use crate::target::Place;
use crate::watch::lock;

/// A short kernel gets more samples than the least, since they are nearly free.
const LEAST_TIME: Duration = Duration::from_millis(2);
/// Bounds the records that wait to be read, for a body of thousands of kernels.
const MOST_BATCH_TIME: Duration = Duration::from_millis(100);
const MOST_SAMPLES: usize = 100_000;
/// How long a GPU gets to reach its clock.
const WAKING_TIME: Duration = Duration::from_millis(500);
const WAKING_SPIN_CYCLES: u64 = 4_000_000;

struct Session<'a, 'subject, const N: usize> {
    bench: &'a Bench,
    subjects: &'a mut [Subject<'subject>; N],
    place: Place,
    facts: Option<DeviceFacts>,
    sampler: Sampler,
    order: fastrand::Rng,
    /// Equally many of each subject.
    kept: [Vec<Sample>; N],
    warm_up: usize,
}

/// Samples until `judge`, which gets each subject's times in seconds, has enough.
pub fn measure<const N: usize>(
    bench: &Bench,
    subjects: &mut [Subject; N],
    judge: impl Fn(&[Vec<f64>; N]) -> Progress,
) -> Result<[Measurement; N], Error> {
    let _entered = bench.target.enter()?;
    let place = first_calls(bench, subjects)?;
    let (began, facts) = (Instant::now(), place.facts()?);
    subjects.iter_mut().try_for_each(|subject| subject.capture(&place))?;
    let sampler = Sampler::new(&place, facts.as_ref(), bench.timing, bench.cache)?;
    let (order, kept) = (fastrand::Rng::with_seed(1), [const { Vec::new() }; N]);
    let mut session = Session { bench, subjects, place, facts, sampler, order, kept, warm_up: 0 };
    let is_settled = session.sample(judge)?;
    session.finish(is_settled, began)
}

/// These may compile, tune themselves under CUPTI or create the context, so nothing is set up yet.
pub fn first_calls(bench: &Bench, subjects: &mut [Subject]) -> Result<Place, Error> {
    let place = || bench.target.place(bench.timing);
    for subject in subjects {
        if subject.has_set_up() {
            subject.run_set_up()?;
            place()?.finish()?;
        }
        subject.run_body()?;
        subject.run_settle()?;
        place()?.finish()?;
        subject.run_check()?;
    }
    place().and_then(|place| place.finish().map(|()| place))
}

impl<const N: usize> Session<'_, '_, N> {
    /// Says whether `judge` was satisfied within the limits.
    fn sample(&mut self, judge: impl Fn(&[Vec<f64>; N]) -> Progress) -> Result<bool, Error> {
        let warm_until = Instant::now() + self.bench.warm_up;
        while Instant::now() < warm_until {
            self.batch(MOST_SAMPLES, warm_until)?;
            self.discard(self.count());
        }
        let (mut began, mut is_first) = (Instant::now(), true);
        loop {
            let wanted =
                self.bench.min_samples.saturating_sub(self.count()) + usize::from(is_first);
            self.batch(wanted.max(self.count() / 4).max(4), began + self.bench.timeout)?;
            if self.count() == 0 {
                began = Instant::now();
                continue;
            } else if std::mem::take(&mut is_first) {
                if self.wake()? {
                    self.discard(self.count());
                    began = Instant::now();
                    continue;
                }
                // The first sample pays for switching tracing on.
                self.discard(usize::from(self.count() > 1));
            }
            let times = self
                .kept
                .each_ref()
                .map(|kept| kept.iter().map(|s| Seconds::from(s.time_ns).0).collect());
            let is_out = began.elapsed() >= self.bench.timeout || self.count() >= MOST_SAMPLES;
            match judge(&times) {
                Progress::Settled if is_out || began.elapsed() >= LEAST_TIME => return Ok(true),
                Progress::Drifting(early) => self.discard(early),
                _ => {}
            }
            if is_out {
                return Ok(false);
            }
        }
    }

    fn count(&self) -> usize {
        self.kept[0].len()
    }

    fn discard(&mut self, count: usize) {
        self.kept.iter_mut().for_each(|kept| drop(kept.drain(..count)));
        self.warm_up += count;
    }

    /// At least one round. Subjects go in a random order, so that no rhythm of the device favours one.
    fn batch(&mut self, rounds: usize, deadline: Instant) -> Result<(), Error> {
        let deadline = deadline.min(Instant::now() + MOST_BATCH_TIME);
        let mut order: [usize; N] = std::array::from_fn(|index| index);
        for _ in 0..rounds.min(MOST_SAMPLES - self.count()) {
            self.order.shuffle(&mut order);
            for index in order {
                if N > 1 && self.bench.cache == Cache::Warm {
                    self.sampler.rehearse(index, &mut self.subjects[index])?;
                }
                self.sampler.take(index, &mut self.subjects[index])?;
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        match self.sampler.collect()? {
            Batch::Samples(samples) => {
                samples.into_iter().for_each(|(index, sample)| self.kept[index].push(sample))
            }
            Batch::StartAgain => self.discard(self.count()),
        }
        Ok(())
    }

    /// Keeps a GPU that has been idle busy until its clock is up. Says whether that helped.
    fn wake(&mut self) -> Result<bool, Error> {
        /// The clock at which each device has stayed in spite of this, so that it is tried once.
        static STUCK_AT: Mutex<BTreeMap<u32, u64>> = Mutex::new(BTreeMap::new());
        let (Place::Cuda(context), Some(facts), Some(first)) =
            (&self.place, &self.facts, self.kept[0][0].clock_hz)
        else {
            return Ok(false);
        };
        let is_near = |other: u64| other.abs_diff(first) < first / 20;
        if !Measurement::is_slow(facts, first)
            || lock(&STUCK_AT).get(&context.device).copied().is_some_and(is_near)
        {
            return Ok(false);
        }
        let (deadline, mut clock) = (Instant::now() + WAKING_TIME, first);
        while Measurement::is_slow(facts, clock) {
            if Instant::now() > deadline {
                lock(&STUCK_AT).insert(context.device, clock);
                break;
            }
            spin(*context, WAKING_SPIN_CYCLES)?;
            clock = self.sampler.clock_hz()?.unwrap_or(clock);
        }
        Ok(!is_near(clock))
    }

    fn finish(self, is_settled: bool, began: Instant) -> Result<[Measurement; N], Error> {
        let Self { bench, subjects, place, facts, sampler, mut kept, warm_up, .. } = self;
        let (source, notice) = sampler.source();
        let flags = Vec::from_iter(
            notice.map(|message| Flag { kind: FlagKind::Events, message: message.into() }),
        );
        drop(sampler);
        let elapsed_ns = Nanos(began.elapsed().as_nanos() as u64);
        for subject in subjects.iter_mut().filter(|subject| subject.has_check()) {
            // Two subjects may share their output, so each makes it afresh.
            if N > 1 {
                subject.run_set_up().and_then(|()| place.finish())?;
                subject
                    .run_body()
                    .and_then(|()| subject.run_settle())
                    .and_then(|()| place.finish())?;
            }
            subject.run_check()?;
        }
        Ok(std::array::from_fn(|index| {
            let mut measurement = Measurement {
                timing: bench.timing,
                cache: if facts.is_some() { bench.cache } else { Cache::Warm },
                source,
                counts: subjects[index].counts,
                device: facts.clone(),
                flags: flags.clone(),
                warm_up,
                elapsed_ns,
                samples: std::mem::take(&mut kept[index]),
            };
            measurement.flag(is_settled);
            measurement
        }))
    }
}
