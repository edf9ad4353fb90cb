//! A range profiler for each device, on the context that last used it.

use std::collections::HashMap;

use kernscope_format::{Counter, Metric};
use kernscope_vendor::Error;
use kernscope_vendor::cuda::Context;
use kernscope_vendor::cupti::metrics::{Chip, Collector};
use kernscope_vendor::cupti::range_profiler::{Extent, MOST_KERNELS, RangeProfiler};
use kernscope_vendor::cupti::standard::Standard;

use crate::cuda::Tracer;

/// A launch's values by name, with its duration first.
pub type Values = Vec<(String, f64)>;

/// Starting and stopping one takes twenty times as long as a launch under it. So it runs on from one
/// chosen launch to the next, and gives their values when it is stopped.
#[derive(Default)]
pub struct Profilers(HashMap<u32, Profiler>);

struct Profiler {
    ranges: RangeProfiler,
    /// With the device's warp slots. Absent if the metrics are the user's.
    standard: Option<(Standard, u32)>,
    /// While it runs, the correlations of the launches so far.
    launches: Option<Vec<u32>>,
}

/// The correlations of one profiler's launches, and their values unless CUPTI lost some.
pub type Stopped = (Vec<u32>, Result<Option<Vec<Values>>, Error>);

impl Profilers {
    pub fn are_running(&self) -> bool {
        self.0.values().any(|profiler| profiler.launches.is_some())
    }

    /// Whether [`Self::stop`] must come before another launch on this context.
    pub fn are_in_the_way(&self, context: Context) -> bool {
        self.0.get(&context.device).is_some_and(|Profiler { ranges, launches, .. }| {
            let is_other = ranges.context.handle() != context.handle();
            launches.as_ref().is_some_and(|launches| is_other || launches.len() >= MOST_KERNELS)
        })
    }

    pub fn run(
        &mut self,
        tracer: &'static Tracer,
        context: Context,
        metrics: &[String],
    ) -> Result<(), Error> {
        let known = self.0.remove(&context.device);
        let mut profiler = match known.filter(|it| it.ranges.context.handle() == context.handle()) {
            Some(profiler) => profiler,
            None => Profiler::new(tracer, context, metrics)?,
        };
        if profiler.launches.is_none() {
            profiler.ranges.begin()?;
            profiler.launches = Some(Vec::new());
        }
        self.0.insert(context.device, profiler);
        Ok(())
    }

    pub fn launched(&mut self, context: Context, correlation: u32) {
        if let Some(launches) = self.0.get_mut(&context.device).and_then(|it| it.launches.as_mut())
        {
            launches.push(correlation);
        }
    }

    pub fn stop(&mut self) -> Vec<Stopped> {
        let stop = |profiler: &mut Profiler| {
            let launches = profiler.launches.take()?;
            let ranges = profiler.ranges.end(launches.len());
            let named = |all: Vec<_>| all.into_iter().map(|it| profiler.named(it)).collect();
            Some((launches, ranges.map(|ranges| ranges.map(named))))
        };
        self.0.values_mut().filter_map(stop).collect()
    }

    pub fn forget(&mut self, handle: usize) {
        self.0.retain(|_, profiler| profiler.ranges.context.handle().addr() != handle);
    }
}

impl Profiler {
    fn new(tracer: &'static Tracer, context: Context, metrics: &[String]) -> Result<Self, Error> {
        if !tracer.cupti.version.has_counters() {
            return Err(Error::NoCounterLibrary(Some(tracer.cupti.version)));
        }
        let chip = Chip::of_device(&tracer.cupti, context.device, Collector::RANGE_PROFILER)?;
        let warp_slots = tracer.driver.warp_slots(&tracer.driver.device(context.device)?)?;
        let (standard, plan) = match metrics {
            [] => Standard::plan(&chip)
                .map(|(standard, plan)| (Some((standard, warp_slots)), plan))?,
            _ => (None, chip.plan(metrics.into())?),
        };
        Ok(Self {
            ranges: RangeProfiler::new(context, plan, Extent::Kernels)?,
            standard,
            launches: None,
        })
    }

    fn named(&self, values: Vec<f64>) -> Values {
        let plan = &self.ranges.plan;
        let Some((standard, warp_slots)) = self.standard else {
            let named = plan.metrics.iter().cloned().zip(values);
            return [(Metric::DURATION.into(), f64::NAN)].into_iter().chain(named).collect();
        };
        let counters = Counter::ALL.iter().zip(standard.read(plan, &values, warp_slots));
        let named = counters.filter_map(|(counter, value)| Some((counter.name().into(), value?)));
        [(Metric::DURATION.into(), values[0])].into_iter().chain(named).collect()
    }
}
