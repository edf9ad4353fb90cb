//! A stopwatch for a context's kernels.

mod cycles;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cycles::Cycles;
use kernscope_analysis::bench::{Refusal, Seconds, Source, Timing};
use kernscope_format::{Nanos, Observed, ObservedKind};

use crate::event::Span;
use crate::target::Place;
use crate::watch::{Opened, Receiver, Watch};
use crate::{Error, Target};

/// Adds up what one context does between each `start` and `stop`, on any thread and stream.
/// Starting, stopping and reading wait for the context's work. Any number may live at once.
///
/// ```
/// use kernscope::{KernelTimer, Target, Timing};
///
/// let mut timer = KernelTimer::new(Timing::HostDuration, &Target::host())?;
/// timer.start()?;
/// std::thread::sleep(std::time::Duration::from_millis(2));
/// timer.stop()?;
/// assert!(timer.read()?.time.0 >= 0.002);
/// # Ok::<(), kernscope::Error>(())
/// ```
pub struct KernelTimer {
    place: Place,
    kind: Kind,
    running: Option<Running>,
    total: Reading,
    has_lost: bool,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Reading {
    /// For kernel-duration, the sum of the kernels' durations. For kernel-cycles, the cycles at the
    /// device's nominal clock, which throttling does not change.
    pub time: Seconds,
    pub cycles: Option<u64>,
    /// How many ran, if there are records of them.
    pub kernels: Option<u64>,
    /// Absent for a timer that does nothing.
    pub source: Option<Source>,
    /// Why events stood in for records.
    pub notice: Option<String>,
}

enum Kind {
    Nothing,
    Host,
    Duration,
    Cycles(Arc<Cycles>),
}

enum Running {
    Host(Instant),
    Records(Watch<Tallies>),
    Events { span: Span, notice: String },
    Cycles(Arc<Cycles>, f64),
}

/// By context, so that memory does not grow while a timer runs.
#[derive(Default)]
struct Tallies(BTreeMap<u32, Tally>);

#[derive(Clone, Copy, Default)]
struct Tally {
    time: Nanos,
    kernels: u64,
    has_lost: bool,
}

impl Receiver for Tallies {
    fn receive(&mut self, observed: &Observed) {
        let tally = self.0.entry(observed.context).or_default();
        tally.has_lost |= observed.kind == ObservedKind::Lost;
        if observed.kind == ObservedKind::Kernel {
            tally.time += observed.end - observed.start;
            tally.kernels += 1;
        }
    }
}

impl KernelTimer {
    pub fn new(timing: Timing, target: &Target) -> Result<Self, Error> {
        Self::at(timing, target.place(timing)?)
    }

    pub(crate) fn at(timing: Timing, place: Place) -> Result<Self, Error> {
        let kind = match timing {
            Timing::HostDuration => Kind::Host,
            Timing::KernelDuration => Kind::Duration,
            Timing::KernelCycles => Kind::Cycles(Cycles::of(place.cuda("kernel-cycles")?)?),
        };
        Ok(Self { place, total: kind.zero(), kind, running: None, has_lost: false })
    }

    /// It waits for nothing and reads zero, for code that takes a timer but is timed from outside.
    pub fn nothing() -> Self {
        let total = Reading::default();
        Self { place: Place::Host, kind: Kind::Nothing, running: None, total, has_lost: false }
    }

    /// Work that was launched earlier is not counted. It does nothing to a running timer.
    pub fn start(&mut self) -> Result<(), Error> {
        if self.running.is_some() {
            return Ok(());
        }
        self.place.finish()?;
        self.running = match &self.kind {
            Kind::Nothing => None,
            Kind::Host => Some(Running::Host(Instant::now())),
            Kind::Cycles(cycles) => Some(Running::Cycles(cycles.clone(), cycles.cut(1)?)),
            Kind::Duration => Some(match Watch::open(&self.place)? {
                Opened::Watching(watch) => {
                    watch.take()?;
                    Running::Records(watch)
                }
                Opened::NoRecords(why) => {
                    let span = Span::new(&self.place)?;
                    span.start()?;
                    Running::Events { notice: span.notice(&why), span }
                }
            }),
        };
        Ok(())
    }

    /// It does nothing to a stopped timer.
    pub fn stop(&mut self) -> Result<(), Error> {
        let outcome = self.catch_up(true);
        self.running = None;
        outcome
    }

    /// The total since it was made or reset. Once records were lost, it fails until it is reset.
    pub fn read(&mut self) -> Result<Reading, Error> {
        self.catch_up(false)?;
        if self.has_lost { Err(Refusal::Lost.into()) } else { Ok(self.total.clone()) }
    }

    /// A running timer goes on from zero.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.catch_up(false)?;
        (self.total, self.has_lost) = (self.kind.zero(), false);
        Ok(())
    }

    fn catch_up(&mut self, is_stopping: bool) -> Result<(), Error> {
        let Some(running) = &mut self.running else { return Ok(()) };
        let (total, had_lost) = (&mut self.total, std::mem::replace(&mut self.has_lost, true));
        match running {
            Running::Host(since) => {
                self.place.finish()?;
                total.time.0 += std::mem::replace(since, Instant::now()).elapsed().as_secs_f64();
            }
            Running::Records(watch) => {
                self.place.finish()?;
                let Ok(Tallies(tallies)) = watch.take() else { return Ok(()) };
                let [own, unknown] =
                    [watch.context, 0].map(|id| tallies.get(&id).copied().unwrap_or_default());
                if own.has_lost || unknown.has_lost {
                    return Ok(());
                }
                total.time.0 += Seconds::from(own.time).0;
                total.kernels = total.kernels.map(|kernels| kernels + own.kernels);
            }
            Running::Events { span, notice } => {
                span.end()?;
                total.time.0 += span.take_length()?.as_secs_f64();
                (total.source, total.kernels, total.notice) =
                    (Some(Source::Events), None, Some(notice.clone()));
            }
            Running::Cycles(cycles, since) => {
                let now = cycles.cut(-isize::from(is_stopping))?;
                let counted =
                    total.cycles.unwrap_or(0) + (now - std::mem::replace(since, now)) as u64;
                (total.cycles, total.time) =
                    (Some(counted), Seconds(counted as f64 / cycles.nominal_hz));
            }
        }
        self.has_lost = had_lost;
        Ok(())
    }
}

impl Kind {
    fn zero(&self) -> Reading {
        let from = |source| Reading { source: Some(source), ..Reading::default() };
        match self {
            Self::Nothing => Reading::default(),
            Self::Host => from(Source::Host),
            Self::Duration => Reading { kernels: Some(0), ..from(Source::Records) },
            Self::Cycles(_) => Reading { cycles: Some(0), ..from(Source::Counters) },
        }
    }
}

impl Drop for KernelTimer {
    fn drop(&mut self) {
        // The others that share its range profiler must know that it has stopped.
        if let Some(Running::Cycles(..)) = self.running {
            let _ = self.stop();
        }
    }
}
