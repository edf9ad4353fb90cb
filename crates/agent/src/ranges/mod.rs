//! The ranges of Kokkos, NVTX and the public library. Each thread writes edges to its own
//! [`Lane`], and they move to the log in bulk.

mod clock;
mod lane;
mod reader;
mod ring;

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use clock::{Converter, Ticker};
use kernscope_format::{Coverage, NameId, Time, Trigger};
pub use lane::{Lane, Stack};
use reader::Reader;
use ring::Ring;

use crate::guard::Guard;
use crate::lifecycle;
use crate::process::{PerProcess, lock, thread_id};
use crate::recorder::{Flush, Recorder, Source};

static RANGES: PerProcess<Ranges> = PerProcess::new();
static GUARD: Guard = Guard::new("ranges");
static IS_FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// It has no destructor, since hooks are still called from the program's own.
    static LANE: Cell<*mut Lane> = const { Cell::new(null_mut()) };
}

struct Ranges {
    recorder: &'static Recorder,
    ticker: Ticker,
    reading: Mutex<Reading>,
    /// The range that opens a window.
    trigger: Option<NameId>,
    /// The keys of its instances that any thread may end.
    started_triggers: Mutex<Vec<u32>>,
}

struct Reading {
    converter: Converter,
    readers: Vec<Reader>,
    /// Of a window. Sampling takes every range, since those cost little.
    is_inside: bool,
}

/// Does nothing outside a run.
#[inline]
pub fn with_lane<T>(body: impl FnOnce(&mut Lane) -> T) -> Option<T> {
    GUARD.run(|| {
        let lane = Some(LANE.get()).filter(|lane| !lane.is_null()).or_else(first_use)?;
        // SAFETY: only this thread uses the lane, which outlives it.
        Some(body(unsafe { &mut *lane }))
    })?
}

/// Whether launches need exact times, so that they fall on the right side of an edge.
#[inline]
pub fn are_used() -> bool {
    RANGES.get().is_some()
}

pub fn forget() {
    RANGES.forget();
    LANE.set(null_mut());
    IS_FORKED.store(true, Relaxed);
}

fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

#[cold]
fn first_use() -> Option<*mut Lane> {
    let ranges = RANGES.get().or_else(Ranges::start)?;
    let (thread, ring) = (thread_id(), Arc::new(Ring::new()));
    let lane = Box::into_raw(Box::new(Lane::new(ranges, thread, ring.clone())));
    let reader = Reader::new(lane.expose_provenance(), thread, ring);
    lock(&ranges.reading).readers.push(reader);
    LANE.set(lane);
    Some(lane)
}

impl Ranges {
    fn start() -> Option<&'static Self> {
        let (recorder, ticker) = (Recorder::get().filter(|it| it.has_run())?, Ticker::best());
        let (coverage, trigger) =
            recorder.change_windows(|it| (it.coverage, it.capture.trigger.clone()));
        let trigger = match trigger {
            Some(Trigger::Range(name)) => Some(recorder.log().catalog.name(name.as_bytes())),
            _ => None,
        };
        let (converter, is_inside) = (Converter::new(ticker), coverage != Coverage::Off);
        let reading = Reading { converter, readers: Vec::new(), is_inside }.into();
        let (ranges, is_first) = RANGES.set(Self {
            recorder,
            ticker,
            reading,
            trigger,
            started_triggers: Mutex::default(),
        });
        if is_first {
            recorder.add_source(ranges);
            recorder.start();
            lifecycle::flush_at_exit();
        }
        Some(ranges)
    }

    /// One lost edge spoils the ranges around it, so the program does wait for a healthy writer.
    #[cold]
    fn make_room(&self) {
        self.recorder.wait_for_room();
        self.drain(&mut lock(&self.reading));
    }

    fn drain(&self, reading: &mut Reading) {
        let to_time = reading.converter.as_of_now();
        reading
            .readers
            .iter_mut()
            .for_each(|it| it.drain(self.recorder, reading.is_inside, &to_time));
    }

    #[cold]
    fn trigger(&self, enters: bool) {
        let change = if enters { 1 } else { -1 };
        self.recorder.change_windows(|it| it.triggers = it.triggers.saturating_add_signed(change));
    }
}

impl Source for Ranges {
    fn collect(&self, _: Flush) -> Time {
        let (began, mut reading) = (Time::now(), lock(&self.reading));
        // SAFETY: signal 0 only asks whether the thread is there.
        let is_gone = |thread: u32| unsafe {
            libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) != 0
                && *libc::__errno_location() == libc::ESRCH
        };
        let gone: Vec<_> = reading.readers.iter().map(|reader| is_gone(reader.thread)).collect();
        self.drain(&mut reading);
        let mut gone = gone.into_iter();
        for reader in reading.readers.extract_if(.., |_| gone.next() == Some(true)) {
            // SAFETY: the lane was leaked for a thread that has ended.
            drop(unsafe {
                Box::from_raw(std::ptr::with_exposed_provenance_mut::<Lane>(reader.lane))
            });
        }
        began
    }

    fn switch(&self, coverage: Coverage) {
        let (mut reading, is_inside) = (lock(&self.reading), coverage != Coverage::Off);
        if reading.is_inside != is_inside {
            self.drain(&mut reading);
            reading.is_inside = is_inside;
            reading.readers.iter_mut().for_each(|it| it.cut(self.recorder, is_inside, Time::now()));
        }
    }
}
