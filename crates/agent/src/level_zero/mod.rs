//! Level Zero, through the loader's tracing layer.
//!
//! A command is timed by the event that it signals: the program's, if that has timestamps, or else
//! one of ours. Every handle that reaches this module came from a call which the program made with it.

mod appends;
mod events;
mod hooks;
mod lists;
mod operations;
mod timer;

use std::cell::Cell;
use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use kernscope_format::{Backend, Coverage, Device, DeviceId, NoticeKind, Time, WatchOutcome};
use kernscope_vendor::Error;
use kernscope_vendor::level_zero::{Handle, Loader};

use crate::guard::Guard;
use crate::lifecycle;
use crate::process::{PerProcess, lock};
use crate::recorder::{Flush, Recorder, Source};
use crate::text::bytes_of;
use crate::watchers::Refusal;
use events::Events;
use lists::List;
use operations::Kernel;
use timer::Timer;

/// Keeps our ids apart from those of the process's other backends.
const TAG: u32 = 3 << 30;
/// How long a timer waits while no command ends.
const DRAIN_LIMIT: Duration = Duration::from_secs(60);
const DRAIN_POLL: Duration = Duration::from_micros(20);
const THROUGH: &str = "the Level Zero loader's tracing layer";

static TRACER: PerProcess<Tracer> = PerProcess::new();
static GUARD: Guard = Guard::new("Level Zero");
static IS_HOOKED: AtomicBool = AtomicBool::new(false);
/// The program had started Level Zero by then.
static IS_LATE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The layer shows us our own calls too, unless they are made within a hook.
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Held over the driver's queries, which never wait, and never over a call of the program's.
struct Tracer(Mutex<State>);

struct State {
    recorder: &'static Recorder,
    loader: &'static Loader,
    is_on: bool,
    has_started: bool,
    devices: Vec<Gpu>,
    /// By their numbers.
    lists: HashMap<u32, List>,
    /// Of lists and queues.
    numbers: HashMap<Handle, u32>,
    last_number: u32,
    last_correlation: u32,
    /// The lists that were executed while they still ran.
    overlapped: Vec<u32>,
    events: Events,
    kernels: HashMap<Handle, Kernel>,
    /// The older way to ask whether a list is capturing, if the program has fetched it.
    capture_query: Option<unsafe extern "C" fn(Handle) -> i32>,
}

struct Gpu {
    handle: Handle,
    id: DeviceId,
    timer: Timer,
    /// For each group of queues.
    computes: Vec<bool>,
}

pub fn forget() {
    TRACER.forget();
}

/// The preload library calls this when the loader at `loader` is about to open its tracing layer.
#[unsafe(no_mangle)]
unsafe extern "C" fn kernscope_level_zero_starts(layer: *const c_char, loader: *const c_char) {
    if IS_HOOKED.swap(true, SeqCst) {
        return;
    }
    GUARD.run(|| {
        let recorder = Recorder::get()?;
        // SAFETY: both are strings.
        let [layer, loader] =
            [layer, loader].map(|it| Path::new(OsStr::from_bytes(unsafe { bytes_of(it) })));
        // The loader may find it by a search path of its own, which we do not have.
        let beside = loader.with_file_name(layer);
        let layer = if beside.exists() { &beside } else { layer };
        // SAFETY: it is the layer, and the hooks are written for their functions.
        let hooked =
            install(recorder, |loader| unsafe { loader.trace(layer.as_os_str(), hooks::ALL) });
        if let Err(error) = hooked {
            let message = format!(
                "Level Zero was not traced: {error}. Install the loader's tracing layer (libze1)."
            );
            recorder.log().notice(NoticeKind::VendorLibraryFailed, message);
        }
        recorder.store_notes();
        Some(())
    });
}

fn install(
    recorder: &'static Recorder,
    hook: impl FnOnce(&Loader) -> Result<(), Error>,
) -> Result<&'static Tracer, Error> {
    let loader = Loader::load()?;
    hook(loader)?;

    let (tracer, _) = TRACER.set(Tracer(Mutex::new(State {
        recorder,
        loader,
        is_on: false,
        has_started: false,
        devices: Vec::new(),
        lists: HashMap::default(),
        numbers: HashMap::default(),
        last_number: 0,
        last_correlation: 0,
        overlapped: Vec::new(),
        events: Events::default(),
        kernels: HashMap::default(),
        capture_query: None,
    })));
    recorder.add_source(tracer);
    recorder.log().started(Backend::LevelZero, THROUGH.into());
    Ok(tracer)
}

/// `None` for a call of our own, in the child of a fork, and after a fault.
fn with_state<T>(body: impl FnOnce(&mut State) -> T) -> Option<T> {
    let tracer = TRACER.get().filter(|_| !IS_OURS.replace(true))?;
    let result = GUARD.run(|| body(&mut lock(&tracer.0)));
    IS_OURS.set(false);
    result
}

impl State {
    fn failed(&self, error: &Error) {
        let message = format!("Some Level Zero commands were not timed: {error}.");
        self.recorder.log().notice(NoticeKind::VendorLibraryFailed, message);
    }

    /// Work ran that we know nothing of.
    fn missed(&self, why: &str) {
        if self.is_on {
            let mut log = self.recorder.log();
            log.dropped += 1;
            log.notice(NoticeKind::UnknownRecords, format!("Level Zero {why} was not recorded."));
            log.watchers.tell_of_loss();
        }
    }

    /// Its place in `devices`.
    fn device(&mut self, handle: Handle) -> Option<usize> {
        if let Some(known) = self.devices.iter().position(|gpu| gpu.handle == handle) {
            return Some(known);
        }
        if !std::mem::replace(&mut self.has_started, true) {
            self.recorder.start();
            lifecycle::flush_at_exit();
        }
        // SAFETY: see the module.
        let (name, key, ticker) =
            unsafe { self.loader.describe(handle) }.inspect_err(|it| self.failed(it)).ok()?;
        let mut log = self.recorder.log();
        let id = log.device(Backend::LevelZero, handle as u64);
        log.describe(Device { id, name, key, ..Device::default() });
        drop(log);

        // SAFETY: see the module.
        let computes = unsafe { self.loader.groups_that_compute(handle) }.unwrap_or_default();
        self.devices.push(Gpu { handle, id, timer: Timer::new(ticker), computes });
        Some(self.devices.len() - 1)
    }

    fn correlation(&mut self) -> u32 {
        self.last_correlation = self.last_correlation.wrapping_add(1) | TAG;
        self.last_correlation
    }
}

/// What a device's work has as its context. A timer counts all of a device's.
fn context_of(device: usize) -> u32 {
    device as u32 | TAG
}

impl Source for Tracer {
    fn collect(&self, flush: Flush) -> Time {
        let began = Time::now();
        with_state(|state| state.collect_all(flush)).map_or(Time::MAX, |()| began)
    }

    fn switch(&self, coverage: Coverage) {
        with_state(|state| state.is_on = coverage.is_recorded());
    }
}

/// Gives the context that the device has in records.
pub fn watch(recorder: &'static Recorder, device: Handle) -> Result<u32, Refusal> {
    let refused = |message| (WatchOutcome::Refused, message);
    if !IS_HOOKED.swap(true, SeqCst) {
        // SAFETY: the hooks are written for their functions.
        install(recorder, |loader| unsafe { loader.trace_from_now(hooks::ALL) }).map_err(|error| {
            IS_HOOKED.store(false, SeqCst);
            refused(format!("Level Zero can be traced here only from the start ({error}): use `kernscope run -q --`")) })?;
        IS_LATE.store(true, SeqCst);
    }
    if IS_LATE.load(SeqCst) {
        Loader::load().and_then(Loader::trace_again).map_err(|error| refused(error.to_string()))?;
    }
    let device = with_state(|state| state.device(device)).flatten();
    device
        .map(context_of)
        .ok_or_else(|| refused("Level Zero cannot be traced here; see `kernscope doctor`".into()))
}

/// Waits for the commands of the device with that context, or with 0, of all. Says whether they ended.
pub fn drain(context: u32) -> bool {
    wait_for(|state| state.collect_awaited(context))
}

/// Until `left` gives zero, with the lock free in between.
fn wait_for(left: impl Fn(&mut State) -> usize) -> bool {
    let (mut least, mut deadline) = (usize::MAX, Instant::now() + DRAIN_LIMIT);
    while let Some(left) = with_state(&left) {
        if left < least {
            (least, deadline) = (left, Instant::now() + DRAIN_LIMIT);
        }
        if left == 0 || Instant::now() > deadline {
            return left == 0;
        }
        std::thread::sleep(DRAIN_POLL);
    }
    false
}
