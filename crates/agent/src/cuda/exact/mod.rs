//! Exact mode: chosen launches run alone under the range profiler.

mod ledger;
mod profilers;

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CStr;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use kernscope_format::{ExactRequest, Nanos, NoticeKind, demangle, symbol_matches};
use kernscope_vendor::Error;
use kernscope_vendor::cuda::Context;
use kernscope_vendor::cupti::{ApiCallback, Kind, with_fix};
use regex_lite::Regex;

use super::Tracer;
use super::functions::Function;
use crate::process::{self, lock};
use ledger::Ledger;
use profilers::Profilers;

/// These wait for kernels on other devices, which a replay would never meet.
const COLLECTIVES: [&str; 3] = ["nccl", "nvshmem", "mscclpp"];
const STUCK_AFTER: Nanos = Nanos::from_millis(5000);
const LONGEST_WAIT_FOR_VALUES: Nanos = Nanos::from_millis(1000);
/// Another thread may be in a launch as the process ends.
const LAST_PATIENCE: Duration = Duration::from_millis(500);

pub struct Exact {
    request: ExactRequest,
    pattern: Option<Regex>,
    choice: Mutex<Choice>,
    /// A measured launch holds it for writing, and every other for reading.
    profilers: RwLock<Profilers>,
    pub ledger: Mutex<Ledger>,
    is_over: AtomicBool,
    is_serial: AtomicBool,
    watchdog: Once,
}

#[derive(Default)]
struct Choice {
    is_wanted: HashMap<Vec<u8>, bool>,
    matched: u64,
    /// A launch that is being captured does not run, and waiting for the device would end a capture.
    captures: usize,
}

/// What a thread holds from a call's entry to its exit.
enum Turn {
    Beside(#[allow(dead_code)] RwLockReadGuard<'static, Profilers>),
    Alone(RwLockWriteGuard<'static, Profilers>, Context),
}

thread_local! {
    /// With the call's correlation. Never dropped by the thread's end, which may come after ours.
    static TURN: Cell<Option<(u32, ManuallyDrop<Turn>)>> = const { Cell::new(None) };
    /// CUPTI launches kernels of its own within ours.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

impl Exact {
    pub fn requested() -> Option<Self> {
        let request = ExactRequest::from_environment()?;
        Some(Self {
            pattern: request.kernel.as_deref().map(Regex::new).transpose().ok()?,
            request,
            choice: Mutex::default(),
            profilers: RwLock::default(),
            ledger: Mutex::default(),
            is_over: AtomicBool::new(false),
            is_serial: AtomicBool::new(false),
            watchdog: Once::new(),
        })
    }

    /// # Safety
    /// `call` must be the entry of `function`.
    pub unsafe fn enter(
        &'static self,
        tracer: &'static Tracer,
        function: Function,
        call: &ApiCallback,
    ) {
        let is_graph = function.name == "cuGraphLaunch";
        if !(function.launches_kernel || is_graph || function.begins_capture()) || IS_INSIDE.get() {
            return;
        }
        // SAFETY: a launch's symbol is a string or null.
        let symbol = (function.launches_kernel && !call.symbol.is_null())
            .then(|| unsafe { CStr::from_ptr(call.symbol) }.to_bytes());
        if is_graph {
            let message = "Exact mode does not measure the kernels of graphs; `--counters` does.";
            tracer.notice(NoticeKind::CountersMissing, message.into());
        }
        IS_INSIDE.set(true);
        let chosen = symbol.filter(|symbol| self.chooses(tracer, symbol));
        let alone = chosen.and_then(|symbol| self.begin(tracer, symbol, call));
        let turn = alone.unwrap_or_else(|| self.beside(tracer));
        lock(&self.choice).captures += usize::from(function.begins_capture());
        TURN.set(Some((call.correlation, ManuallyDrop::new(turn))));
    }

    pub fn exit(&self, tracer: &Tracer, function: Function, correlation: u32, succeeded: bool) {
        if function.name == "cuStreamEndCapture" || (function.begins_capture() && !succeeded) {
            let captures = &mut lock(&self.choice).captures;
            *captures = captures.saturating_sub(1);
        }
        let turn = match TURN.take() {
            Some((own, turn)) if own == correlation => ManuallyDrop::into_inner(turn),
            other => return TURN.set(other),
        };
        if let Turn::Alone(mut profilers, context) = turn {
            // A kernel's fault is the program's to find.
            let has_faulted = context.synchronize().is_err();
            lock(&self.ledger).close(succeeded);
            if succeeded {
                profilers.launched(context, correlation);
            }
            if has_faulted || self.is_over.load(Relaxed) {
                self.stop(tracer, &mut profilers);
            }
        }
        IS_INSIDE.set(false);
    }

    pub fn context_ends(&self, tracer: &Tracer, handle: usize) {
        if !IS_INSIDE.replace(true) {
            let mut profilers = self.alone();
            self.stop(tracer, &mut profilers);
            profilers.forget(handle);
            IS_INSIDE.set(false);
        }
    }

    /// Fetches the values that wait for a launch which may never come.
    pub fn collect(&self, tracer: &Tracer, is_last: bool) {
        let deadline = Instant::now() + if is_last { LAST_PATIENCE } else { Duration::ZERO };
        if !is_last && !lock(&self.ledger).has_waited_for(LONGEST_WAIT_FOR_VALUES) {
            return;
        }
        loop {
            if let Ok(mut profilers) = self.profilers.try_write() {
                let was_inside = IS_INSIDE.replace(true);
                self.stop(tracer, &mut profilers);
                return IS_INSIDE.set(was_inside);
            } else if Instant::now() >= deadline {
                return;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn alone(&self) -> RwLockWriteGuard<'_, Profilers> {
        self.profilers.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// A running profiler would take this launch for a chosen one.
    fn beside(&'static self, tracer: &Tracer) -> Turn {
        loop {
            let profilers = self.profilers.read().unwrap_or_else(PoisonError::into_inner);
            if !profilers.are_running() {
                return Turn::Beside(profilers);
            }
            drop(profilers);
            self.stop(tracer, &mut self.alone());
        }
    }

    fn stop(&self, tracer: &Tracer, profilers: &mut Profilers) {
        for (launches, outcome) in profilers.stop() {
            let values = outcome.map_err(|error| self.give_up(tracer, &error));
            if matches!(values, Ok(None)) && !launches.is_empty() {
                let message = "CUPTI returned no counters for some launches.";
                tracer.notice(NoticeKind::CountersMissing, message.into());
            }
            let mut values = values.into_iter().flatten().flatten();
            for correlation in launches {
                lock(&self.ledger).measured(correlation, values.next().unwrap_or_default());
            }
        }
        let _ = self.trace_serially(tracer, false);
        // The rest of the program runs without the profiler, and leaves it to others.
        if self.is_over.load(Relaxed) {
            *profilers = Profilers::default();
        }
    }

    /// Concurrent records add eight instructions to every warp, which the counters would count.
    fn trace_serially(&self, tracer: &Tracer, on: bool) -> Result<(), Error> {
        if self.is_serial.swap(on, Relaxed) == on {
            return Ok(());
        }
        let (concurrent, serial) = (Kind::CONCURRENT_KERNEL, Kind::KERNEL);
        tracer.cupti.set_records(if on { concurrent } else { serial }, false)?;
        tracer.cupti.set_records(if on { serial } else { concurrent }, tracer.is_on.load(Relaxed))
    }

    fn chooses(&self, tracer: &Tracer, symbol: &[u8]) -> bool {
        let mut choice = lock(&self.choice);
        if self.is_over.load(Relaxed) || choice.captures > 0 {
            return false;
        }
        let is_wanted = choice.is_wanted.get(symbol).copied().unwrap_or_else(|| {
            let is_wanted = self.wants(tracer, symbol);
            *choice.is_wanted.entry(symbol.into()).or_insert(is_wanted)
        });
        choice.matched += u64::from(is_wanted);
        let number = choice.matched.saturating_sub(self.request.skip);
        self.is_over.fetch_or(self.request.count.is_some_and(|count| number >= count), Relaxed);
        is_wanted && number > 0
    }

    fn wants(&self, tracer: &Tracer, symbol: &[u8]) -> bool {
        let matches = self.pattern.as_ref().is_none_or(|pattern| symbol_matches(pattern, symbol));
        let name = String::from_utf8_lossy(symbol);
        let is_collective = COLLECTIVES.iter().any(|library| name.contains(library));
        if matches && is_collective {
            let message = "Exact mode skips collectives, which wait for other devices; `--counters` covers them.";
            tracer.notice(NoticeKind::CountersMissing, message.into());
        }
        matches && !is_collective
    }

    fn begin(
        &'static self,
        tracer: &'static Tracer,
        symbol: &[u8],
        call: &ApiCallback,
    ) -> Option<Turn> {
        let context = Context::current()?;
        let mut profilers = self.alone();
        // One may have begun while we waited.
        (lock(&self.choice).captures == 0).then_some(())?;
        if profilers.are_in_the_way(context) {
            self.stop(tracer, &mut profilers);
        }
        self.watchdog.call_once(|| _ = process::spawn("kernscope-watch", || self.watch(tracer)));
        lock(&self.ledger).open(symbol, call.correlation, call.context, context.device);
        let begun = context.synchronize().and_then(|()| {
            lock(&self.ledger).device_is_idle();
            self.trace_serially(tracer, true)?;
            profilers.run(tracer, context, &self.request.metrics)
        });
        if let Err(error) = begun {
            lock(&self.ledger).close(false);
            self.give_up(tracer, &error);
            self.stop(tracer, &mut profilers);
            return None;
        }
        Some(Turn::Alone(profilers, context))
    }

    fn give_up(&self, tracer: &Tracer, error: &Error) {
        self.is_over.store(true, Relaxed);
        tracer.notice(
            NoticeKind::CountersMissing,
            format!("Exact mode stopped: {}", with_fix(error)),
        );
    }

    /// A program that hangs shows no summary, so this is the one thing that an agent prints.
    fn watch(&self, tracer: &Tracer) {
        let symbol = loop {
            std::thread::sleep(Duration::from_millis(500));
            if let Some(symbol) = lock(&self.ledger).open_for(STUCK_AFTER) {
                break symbol;
            }
        };
        let name =
            demangle(&symbol, false).unwrap_or_else(|| String::from_utf8_lossy(&symbol).into());
        let message = format!(
            "Exact mode has spent over 5 s on the kernel {name:?}. If it or an earlier kernel waits for \
             other work, it will never end: choose others with --kernel, or use --counters."
        );
        let _ = writeln!(std::io::stderr(), "kernscope: {message}");
        tracer.notice(NoticeKind::CountersMissing, message);
    }
}
