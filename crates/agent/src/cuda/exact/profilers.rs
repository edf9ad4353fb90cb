//! A range profiler for each device, on the context that last used it.

use std::collections::HashMap;

use kernscope_format::{Counter, Metric};
use kernscope_vendor::Error;
use kernscope_vendor::cuda::Context;
use kernscope_vendor::cupti::metrics::{Chip, Collector};
use kernscope_vendor::cupti::range_profiler::{Extent, RangeProfiler};
use kernscope_vendor::cupti::standard::Standard;

use crate::cuda::Tracer;

/// A launch's values by name, with its duration first.
pub type Values = Vec<(String, f64)>;

#[derive(Default)]
pub struct Profilers(HashMap<u32, Profiler>);

struct Profiler {
    ranges: RangeProfiler,
    /// With the device's warp slots. Absent if the metrics are the user's.
    standard: Option<(Standard, u32)>,
}

impl Profilers {
    pub fn begin(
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
        profiler.ranges.begin()?;
        self.0.insert(context.device, profiler);
        Ok(())
    }

    pub fn end(&mut self, context: Context) -> Result<Option<Values>, Error> {
        let Some(Profiler { ranges, standard }) = self.0.get_mut(&context.device) else {
            return Ok(None);
        };
        // A kernel's fault is the program's to find.
        let _ = context.synchronize();
        let Some(values) = ranges.end()? else { return Ok(None) };
        let Some((standard, warp_slots)) = *standard else {
            let named = ranges.plan.metrics.iter().cloned().zip(values);
            return Ok(Some(
                [(Metric::DURATION.into(), f64::NAN)].into_iter().chain(named).collect(),
            ));
        };
        let counters = Counter::ALL.iter().zip(standard.read(&ranges.plan, &values, warp_slots));
        let named = counters.filter_map(|(counter, value)| Some((counter.name().into(), value?)));
        Ok(Some([(Metric::DURATION.into(), values[0])].into_iter().chain(named).collect()))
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
        Ok(Self { ranges: RangeProfiler::new(context, plan, Extent::Kernel)?, standard })
    }
}
