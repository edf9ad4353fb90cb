//! The SM cycles in which a context runs kernels.

use std::ffi::CStr;
use std::sync::{Arc, Mutex, Weak};

use kernscope_analysis::bench::Refusal;
use kernscope_vendor::cuda::{Context, Driver};
use kernscope_vendor::cupti::range_profiler::RangeProfiler;
use kernscope_vendor::cupti::{self, Status};

use crate::aids::spin;
use crate::watch::lock;
use crate::{Device, Error};

/// The compute engine is active from a kernel's launch to its end, on whichever SMs it runs, but it
/// has a clock of its own. The busiest SM alone misses kernels that kept another one busy.
const METRICS: [&CStr; 4] = [
    c"gr__cycles_active.max",
    c"gr__cycles_elapsed.max",
    c"sm__cycles_elapsed.avg",
    c"sm__cycles_active.max",
];

/// A context has one range profiler, which all its timers share.
pub struct Cycles {
    context: Context,
    pub nominal_hz: f64,
    state: Mutex<State>,
}

struct State {
    profiler: RangeProfiler<4>,
    /// What the engine counts beyond the SM, in a range with one kernel.
    overhead: f64,
    running: usize,
    total: f64,
    has_failed: bool,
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
            profiler: load(context)?,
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
            let metrics @ [.., sm_active] =
                state.profiler.end().map_err(unavailable)?.ok_or(Refusal::Lost)?;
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
            let metrics @ [.., sm_active] =
                state.profiler.end().map_err(unavailable)?.ok_or(Refusal::Lost)?;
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

fn load(context: Context) -> Result<RangeProfiler<4>, Error> {
    let mut first_error = None;
    for path in cupti::candidates(Driver::load()?.version.major()) {
        // SAFETY: the path has CUPTI's name, or the user gave it as CUPTI's.
        match unsafe { RangeProfiler::new(&path, context, METRICS) } {
            Ok(profiler) => return Ok(profiler),
            Err(error) if error.code().is_some() => return Err(unavailable(error)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.map_or(Error::Unavailable("there is no CUPTI library".into()), unavailable))
}

fn unavailable(error: kernscope_vendor::Error) -> Error {
    let fix = match error.code().map(Status) {
        Some(Status::ERROR_INSUFFICIENT_PRIVILEGES) => {
            "Run as root, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0"
        }
        Some(Status::ERROR_HARDWARE_BUSY) => "Another profiler or DCGM has the counters; stop it",
        _ => "It takes CUPTI 12.6 or later, a GPU with counters and no other profiler",
    };
    Error::Unavailable(format!("cannot count cycles: {error}. {fix}"))
}
