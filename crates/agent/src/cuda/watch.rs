//! CUDA records for the program's own timers.
//!
//! Without a run, CUPTI is ours only while something is watched, so that the program runs untraced
//! in between and another profiler can have its turn.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, TryLockError};
use std::time::{Duration, Instant};

use kernscope_format::{Time, WatchOutcome};

use super::{TRACER, Tracer, callbacks, injection};
use crate::process::lock;
use crate::recorder::Recorder;
use crate::watchers::Refusal;

/// How long a kernel of another context may hold back a buffer that has our records in it.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);
const DRAIN_POLL: Duration = Duration::from_micros(100);

/// Held while CUPTI is taken or given back.
static TURN: Mutex<()> = Mutex::new(());

/// Gives the id that the context has in records.
///
/// # Safety
/// `context` must be alive.
pub unsafe fn watch(recorder: &'static Recorder, context: *mut c_void) -> Result<u32, Refusal> {
    let no_records = |message| (WatchOutcome::NoRecords, message);
    let _turn = lock(&TURN);
    let tracer = injection::attach(recorder).map_err(|(_, message)| no_records(message))?;
    callbacks::context_created(tracer);
    let mut control = lock(&tracer.control);
    control.watchers += 1;
    // SAFETY: the caller vouches for the context.
    let id = tracer.apply(&mut control).and_then(|()| unsafe { tracer.cupti.context_id(context) });
    drop(control);
    id.map_err(|error| {
        leave();
        no_records(format!("{error}, with {}.", tracer.versions()))
    })
}

pub fn unwatch() {
    let _turn = lock(&TURN);
    leave();
}

fn leave() {
    let Some(tracer) = TRACER.get() else { return };
    let mut control = lock(&tracer.control);
    control.watchers -= 1;
    if tracer.is_detached.load(Relaxed) {
        return;
    }
    let _ = tracer.apply(&mut control);
    if control.watchers == 0 && !tracer.recorder.is_launched() {
        drop(control);
        tracer.detach();
    }
}

pub fn drain() -> bool {
    TRACER.get().is_some_and(|tracer| drain_within(tracer, DRAIN_LIMIT))
}

/// Says whether every buffer that was begun before now has come back.
pub fn drain_within(tracer: &Tracer, limit: Duration) -> bool {
    let (began, deadline) = (Time::now(), Instant::now() + limit);
    for attempt in 0.. {
        // Whoever holds it may be waiting, in CUPTI, for the callback that this thread is in.
        let control = match tracer.control.try_lock() {
            Ok(control) => control,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => break,
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(DRAIN_POLL);
                continue;
            }
        };
        if tracer.is_detached.load(Relaxed) || tracer.cupti.flush(false).is_err() {
            break;
        }
        tracer.count_dropped();
        drop(control);
        if lock(&tracer.buffers).oldest_lent().is_none_or(|since| since > began) {
            return true;
        } else if Instant::now() > deadline {
            break;
        } else if attempt > 0 {
            std::thread::sleep(DRAIN_POLL);
        }
    }
    false
}
