//! The SM cycles in which a context runs kernels.

use std::sync::{Arc, Mutex, Weak};

use kernscope_analysis::bench::Refusal;
use kernscope_vendor::cuda::{Context, Driver};
use kernscope_vendor::cupti::metrics::{Chip, Collector};
use kernscope_vendor::cupti::range_profiler::{Extent, RangeProfiler};
use kernscope_vendor::cupti::{Cupti, with_fix};

use crate::aids::spin;
use crate::watch::lock;
use crate::{Device, Error};

/// The compute engine is active from a kernel's launch to its end, on whichever SMs it runs, but it
/// has a clock of its own. The busiest SM alone misses kernels that kept another one busy.
const METRICS: [&str; 4] = [
    "gr__cycles_active.max",
    "gr__cycles_elapsed.max",
    "sm__cycles_elapsed.avg",
    "sm__cycles_active.max",
];

/// A context has one range profiler, which all its timers share.
pub struct Cycles {
    context: Context,
    pub nominal_hz: f64,
    state: Mutex<State>,
}

struct State {
    profiler: RangeProfiler,
    /// What the engine counts beyond the SM, in a range with one kernel.
    overhead: f64,
    running: usize,
    total: f64,
    has_failed: bool,
}

impl State {
    fn end(&mut self) -> Result<[f64; 4], Error> {
        let values = self.profiler.end(1).map_err(unavailable)?.map(|ranges| ranges.concat());
        let values = values.filter(|values| values.iter().all(|value| value.is_finite()));
        Ok(values.and_then(|values| values.try_into().ok()).ok_or(Refusal::Lost)?)
    }
}

impl Cycles {
    pub fn of(context: Context) -> Result<Arc<Self>, Error> {
        static ALL: Mutex<Vec<Weak<Cycles>>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        if let Some(found) = all
            .iter()
            .flat_map(Weak::upgrade)
            .find(|other| other.context.handle() == context.handle())
        {
            return Ok(found);
        }
        let nominal_hz = Device::cuda(context.device)?.facts.clock_hz;
        let nominal_hz =
            nominal_hz.ok_or(Error::Unavailable("the device has no nominal clock".into()))? as f64;
        let mut state = State {
            profiler: load(context).map_err(unavailable)?,
            overhead: 0.0,
            running: 0,
            total: 0.0,
            has_failed: false,
        };
        context.synchronize()?;
        // The first range also sets the hardware up.
        for _ in 0..2 {
            state.profiler.begin().map_err(unavailable)?;
            spin(context, 0)?;
            context.synchronize()?;
            let metrics @ [.., sm_active] = state.end()?;
            state.overhead = engine_cycles(metrics) - sm_active;
        }
        let new = Arc::new(Self { context, nominal_hz, state: Mutex::new(state) });
        all.push(Arc::downgrade(&new));
        Ok(new)
    }

    /// The cycles so far, once the device is idle. `change` says whether a timer starts or stops.
    pub fn cut(&self, change: isize) -> Result<f64, Error> {
        let state = &mut *lock(&self.state);
        let was_running = state.running > 0;
        state.running = state.running.saturating_add_signed(change);
        if std::mem::replace(&mut state.has_failed, true) {
            return Err(Refusal::Lost.into());
        }
        self.context.synchronize()?;
        if was_running {
            let metrics @ [.., sm_active] = state.end()?;
            let engine = engine_cycles(metrics) - state.overhead;
            // The busiest SM is exact where it accounts for the whole, as for any single kernel.
            let is_exact = sm_active == 0.0 || engine < sm_active + state.overhead / 4.0;
            state.total += if is_exact { sm_active } else { engine };
        }
        if state.running > 0 {
            state.profiler.begin().map_err(unavailable)?;
        }
        state.has_failed = false;
        Ok(state.total)
    }
}

/// In cycles of the SMs' clock.
fn engine_cycles([active, elapsed, sm_elapsed, _]: [f64; 4]) -> f64 {
    active / elapsed.max(1.0) * sm_elapsed
}

fn load(context: Context) -> Result<RangeProfiler, kernscope_vendor::Error> {
    let _entered = context.enter()?;
    let cupti = Cupti::with_counters(Driver::load()?.version.major(), None)?;
    let chip = Chip::of_device(cupti, context.device, Collector::RANGE_PROFILER)?;
    RangeProfiler::new(context, chip.plan(METRICS.map(String::from).into())?, Extent::Everything)
}

fn unavailable(error: kernscope_vendor::Error) -> Error {
    Error::Unavailable(format!("cannot count cycles: {}", with_fix(&error)))
}
