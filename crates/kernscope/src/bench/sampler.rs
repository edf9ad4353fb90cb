//! Takes samples, and reads their times a batch at a time.
//!
//! The device is idle at both ends of each sample. So work on any stream counts, a sample cannot
//! overlap the next one's cache flush, and a fault is seen at once. That reads the same as queueing
//! many samples, and costs about 20 µs more for each.

use std::collections::BTreeMap;

use kernscope_analysis::bench::{
    Cache, DeviceFacts, Refusal, Role, Sample, Source, Timing, Usage, Window, attribute,
};
use kernscope_format::{Nanos, Observed, Time};

use super::subject::Subject;
use crate::aids::{Evictor, spin};
use crate::event::Span;
use crate::target::Place;
use crate::watch::{Opened, Watch};
use crate::{Error, KernelTimer};

/// Two spins of these lengths give the SM clock, free of a kernel's fixed cost.
const CLOCK_SPINS: [u64; 2] = [2_000, 42_000];
/// About 100 µs, in which the host queues the body behind the first event.
const GATE_CYCLES: u64 = 200_000;
/// A launch and a wait together add less than this to the time that the work takes.
const LATENCY: Nanos = Nanos::from_micros(30);

enum Meter {
    Records(Watch<Vec<Observed>>),
    Events { span: Span, notice: String },
    Cycles(KernelTimer),
    Host,
}

pub struct Sampler {
    place: Place,
    meter: Meter,
    evictor: Option<Evictor>,
    windows: Vec<Window>,
    taken: Vec<Taken>,
    /// For each subject with a graph: whether its records have ever accounted for the wait.
    is_explained: BTreeMap<usize, bool>,
}

struct Taken {
    subject: usize,
    sample: Sample,
    /// For the device, after the body.
    waited: Nanos,
    is_rehearsal: bool,
}

/// What a batch gave.
pub enum Batch {
    /// Each with the index of its subject.
    Samples(Vec<(usize, Sample)>),
    /// The source has changed, so earlier samples no longer count.
    StartAgain,
}

impl Sampler {
    pub fn new(
        place: &Place,
        facts: Option<&DeviceFacts>,
        timing: Timing,
        cache: Cache,
    ) -> Result<Self, Error> {
        let evictor = if cache == Cache::Cold { Evictor::new(place, facts)? } else { None };
        // The driver compiles our kernels at their first launch, which must not use up the time limit.
        if let Some(evictor) = &evictor {
            evictor.launch()?;
        } else if let Place::Cuda(context) = place {
            spin(*context, 0)?;
        }
        place.finish()?;
        let meter = match timing {
            Timing::HostDuration => Meter::Host,
            Timing::KernelCycles => Meter::Cycles(KernelTimer::at(timing, place.clone())?),
            Timing::KernelDuration => match Watch::open(place)? {
                // Under `kernscope run`, earlier work is still on its way.
                Opened::Watching(watch) => watch.take().map(|_| Meter::Records(watch))?,
                Opened::NoRecords(why) => Meter::events(
                    place,
                    &(why + " A body that launches nothing cannot be told from a short one."),
                )?,
            },
        };
        Ok(Self {
            place: place.clone(),
            meter,
            evictor,
            windows: Vec::new(),
            taken: Vec::new(),
            is_explained: BTreeMap::new(),
        })
    }

    pub fn source(&self) -> (Source, Option<&str>) {
        match &self.meter {
            Meter::Records(_) => (Source::Records, None),
            Meter::Events { notice, .. } => (Source::Events, Some(notice)),
            Meter::Cycles(_) => (Source::Counters, None),
            Meter::Host => (Source::Host, None),
        }
    }

    /// Calls the body and counts nothing.
    pub fn rehearse(&mut self, index: usize, subject: &mut Subject) -> Result<(), Error> {
        self.take(index, subject)?;
        self.taken.last_mut().into_iter().for_each(|last| last.is_rehearsal = true);
        Ok(())
    }

    pub fn take(&mut self, index: usize, subject: &mut Subject) -> Result<(), Error> {
        if subject.has_set_up() {
            self.window(Role::SetUp(index), || subject.run_set_up())?;
        }
        if let Some(evictor) = &self.evictor {
            evictor.launch()?;
            self.place.finish()?;
        }
        match &mut self.meter {
            Meter::Events { span, .. } => {
                if let Place::Cuda(context) = self.place {
                    spin(context, GATE_CYCLES)?;
                }
                span.start()?;
            }
            Meter::Cycles(timer) => timer.reset().and_then(|()| timer.start())?,
            Meter::Records(_) | Meter::Host => {}
        }

        let began = Time::now();
        subject.run_body()?;
        let host_ns = Time::now() - began;
        subject.run_settle()?;
        let settled = Time::now();
        if let Meter::Events { span, .. } = &self.meter {
            span.end()?;
        }
        let finished = self.finish()?;

        let mut sample = Sample { host_ns, ..Sample::default() };
        match &mut self.meter {
            Meter::Records(_) => {
                sample.wall_ns = Some(finished - began);
                self.windows.push(Window {
                    role: Role::Timed,
                    launching: began..settled,
                    finished,
                });
            }
            Meter::Events { span, .. } => {
                sample.time_ns = Nanos(span.take_length()?.as_nanos().max(1) as u64);
            }
            Meter::Cycles(timer) => {
                let reading = timer.stop().and_then(|()| timer.read())?;
                sample.cycles =
                    Some(reading.cycles.filter(|&cycles| cycles > 0).ok_or(Refusal::NoWork)?);
                sample.time_ns = Nanos((reading.time.0 * 1e9).ceil() as u64);
            }
            Meter::Host => {
                sample.time_ns = (finished - began).max(Nanos(1));
                sample.wall_ns = Some(sample.time_ns);
            }
        }
        self.taken.push(Taken {
            subject: index,
            sample,
            waited: finished - settled,
            is_rehearsal: false,
        });
        Ok(())
    }

    fn window(
        &mut self,
        role: Role,
        launch: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let began = Time::now();
        launch()?;
        let launching = began..Time::now();
        let finished = self.finish()?;
        self.windows.push(Window { role, launching, finished });
        Ok(())
    }

    /// When the device was idle again.
    fn finish(&self) -> Result<Time, Error> {
        self.place.finish()?;
        if let (Meter::Records(watch), Place::OpenCl(_)) = (&self.meter, &self.place) {
            watch.drain()?;
        }
        Ok(Time::now())
    }

    /// The samples since the last call.
    pub fn collect(&mut self) -> Result<Batch, Error> {
        let mut taken = std::mem::take(&mut self.taken);
        let (usages, clock_hz) = self.usages_and_clock()?;
        for (Taken { subject, sample, waited, .. }, usage) in taken.iter_mut().zip(usages) {
            (sample.time_ns, sample.span_ns) = (usage.busy, Some(usage.span));
            (sample.operations, sample.clock_hz) = (Some(usage.operations), clock_hz);
            if usage.has_graph {
                let explained = usage.span + Nanos(usage.span.0 / 20) + LATENCY;
                *self.is_explained.entry(*subject).or_default() |= *waited <= explained;
            }
        }
        // CUPTI reports one turn of a loop in a graph that was built while it was not tracing.
        if self.is_explained.values().any(|is_explained| !is_explained) {
            self.is_explained.clear();
            let why = "The body's graph runs longer than its records show, as one with a loop can.";
            self.meter = Meter::events(&self.place, why)?;
            return Ok(Batch::StartAgain);
        }
        let kept = taken.into_iter().filter(|taken| !taken.is_rehearsal);
        Ok(Batch::Samples(kept.map(|taken| (taken.subject, taken.sample)).collect()))
    }

    /// The SM clock now, if it can be measured.
    pub fn clock_hz(&mut self) -> Result<Option<u64>, Error> {
        Ok(self.usages_and_clock()?.1)
    }

    fn usages_and_clock(&mut self) -> Result<(Vec<Usage>, Option<u64>), Error> {
        let spins_on = match (&self.meter, &self.place) {
            (Meter::Records(_), Place::Cuda(context)) => Some(*context),
            _ => None,
        };
        if let Some(context) = spins_on {
            for cycles in CLOCK_SPINS {
                self.window(Role::Timed, || spin(context, cycles))?;
            }
        }
        let windows = std::mem::take(&mut self.windows);
        let Meter::Records(watch) = &self.meter else { return Ok(Default::default()) };
        let thread = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        let mut usages = attribute(&windows, &mut watch.take()?, watch.context, thread)?;
        let clock_hz = spins_on.and_then(|_| {
            let (long, short) = (usages.pop()?, usages.pop()?);
            ((CLOCK_SPINS[1] - CLOCK_SPINS[0]) * 1_000_000_000)
                .checked_div((long.busy - short.busy).0)
        });
        Ok((usages, clock_hz))
    }
}

impl Meter {
    fn events(place: &Place, why: &str) -> Result<Self, Error> {
        Span::new(place).map(|span| Self::Events { notice: span.notice(why), span })
    }
}
