//! CUDA, through CUPTI.

mod activities;
mod buffers;
mod callbacks;
mod exact;
mod functions;
mod hotspots;
mod injection;
mod migrations;
mod modules;
mod replays;
mod virtual_memory;
mod watch;

use std::ffi::CString;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use injection::on_claim;
use kernscope_format::{Backend, Coverage, Device, Limits, NoticeKind, Time};
use kernscope_vendor::Error;
use kernscope_vendor::cuda::{self, Attribute, Driver};
use kernscope_vendor::cupti::{Cupti, Domain, Kind, Subscriber};

use crate::guard::Guard;
use crate::process::{PerProcess, lock};
use crate::recorder::{Flush, Recorder, Source};
use buffers::Buffers;
use exact::Exact;
use functions::{Function, Functions};
use hotspots::Hotspots;
use migrations::Migrations;
use replays::Replays;
use virtual_memory::VirtualMemory;
pub use watch::{drain, unwatch, watch};

static TRACER: PerProcess<Tracer> = PerProcess::new();
static GUARD: Guard = Guard::new("CUDA");

/// `CONCURRENT_KERNEL`, since plain `KERNEL` would serialise the program. It must be switched on
/// first: CUPTI loses the kernels of a thread that was launching meanwhile with another kind on.
const WORK_KINDS: [Kind; 4] = [Kind::CONCURRENT_KERNEL, Kind::MEMCPY, Kind::MEMCPY2, Kind::MEMSET];
const RUN_KINDS: [Kind; 2] = [Kind::MEMORY2, Kind::OVERHEAD];

struct Tracer {
    recorder: &'static Recorder,
    driver: &'static Driver,
    cupti: Cupti,
    cupti_path: CString,
    /// It has been there since the driver started.
    is_injected: bool,
    functions: Functions,
    exact: Option<Exact>,
    hotspots: Option<Hotspots>,
    buffers: Mutex<Buffers>,
    replays: Replays,
    virtual_memory: Mutex<VirtualMemory>,
    /// Held over our own flushes and switches. Callbacks never take it.
    control: Mutex<Control>,
    is_on: AtomicBool,
    has_context: AtomicBool,
    migrations: Migrations,
    is_forcing: AtomicBool,
    /// CUPTI is gone, or is someone else's, and must not be called again.
    is_detached: AtomicBool,
    launches: AtomicU64,
    kernels: AtomicU64,
}

struct Control {
    subscriber: Subscriber,
    /// Records are on while the run or any watcher wants them.
    is_wanted_by_run: bool,
    watchers: usize,
    /// What is switched on is more than a timer needs.
    is_for_run: bool,
    follows_calls: bool,
    /// CUPTI 13.0 gives records of single functions only if asked before the driver has started.
    has_call_records: bool,
    devices_described: bool,
}

pub fn forget() {
    TRACER.forget();
}

impl Tracer {
    fn versions(&self) -> String {
        versions(&self.cupti, self.driver)
    }

    fn notice(&self, kind: NoticeKind, message: String) {
        self.recorder.log().notice(kind, message);
    }

    /// CUPTI cannot begin to trace kernels while it samples them, and exact mode switches them
    /// itself. Records from outside the windows are dropped instead.
    #[inline]
    fn is_always_on(&self) -> bool {
        self.exact.is_some() || self.hotspots.is_some()
    }

    /// Under a launcher, calls are followed from the first window on: a thread whose call stops
    /// being followed in its middle gets no more correlations, and CUPTI keeps its hooks anyway.
    fn apply(&self, control: &mut Control) -> Result<(), Error> {
        let on = control.is_wanted_by_run || control.watchers > 0 || self.is_always_on();
        if on && !self.is_on.load(Relaxed) {
            control.is_for_run = self.recorder.has_run();
            self.set_calls(control, true);
        }
        self.set_work(control, on)?;
        if !on && !self.is_injected {
            self.set_calls(control, false);
        }
        Ok(())
    }

    fn stop(&self, control: &mut Control) {
        let _ = self.set_work(control, false);
        self.set_calls(control, false);
    }

    fn set_work(&self, control: &mut Control, on: bool) -> Result<(), Error> {
        if self.is_on.load(Relaxed) == on {
            return Ok(());
        }

        let mut kinds =
            WORK_KINDS.into_iter().chain(RUN_KINDS.into_iter().filter(|_| control.is_for_run));
        self.replays.switch(on, || {
            self.is_on.store(on, Relaxed);
            kinds.try_for_each(|kind| self.cupti.set_records(kind, on))
        })
    }

    fn set_calls(&self, control: &mut Control, on: bool) {
        if std::mem::replace(&mut control.follows_calls, on) == on {
            return;
        }
        let is_wanted =
            |it: &Function| self.is_injected || control.is_for_run || it.class.submits_work();
        for (id, function) in self.functions.iter().filter(|(_, it)| is_wanted(it)) {
            let by_callback =
                || self.cupti.set_callback(control.subscriber, (Domain::DRIVER_API, id), on);
            let by_record = (control.has_call_records && function.is_frequent())
                .then(|| self.cupti.set_function_records(id, on));
            // CUPTI lists some functions that it cannot trace; device work does not depend on them.
            let _ = by_record.flatten().unwrap_or_else(by_callback);
        }
    }

    /// CUPTI forbids driver calls in its callbacks, so this waits for the collector.
    fn describe_devices(&self) {
        let count = self.driver.device_count().unwrap_or(0);
        for (ordinal, device) in (0..count).filter_map(|n| Some((n, self.driver.device(n).ok()?))) {
            if !self.cupti.version.knows(device.compute_major) {
                let (versions, name) = (self.versions(), &device.name);
                self.notice(
                    NoticeKind::VendorLibraryFailed,
                    format!("{versions} is too old for the {name}. {FIX}"),
                );
            }
            let (limits, peak_bytes_per_second) =
                (limits(self.driver, &device), self.driver.peak_bytes_per_second(&device));
            let mut log = self.recorder.log();
            let id = log.device(Backend::Cuda, ordinal.into());
            log.describe(Device {
                id,
                name: device.name,
                key: device.uuid,
                limits,
                peak_bytes_per_second,
            });
        }
    }

    fn flush(&self, flush: Flush) -> Time {
        let mut control = lock(&self.control);
        let (began, switches) = (Time::now(), self.replays.switches());
        if self.is_detached.load(Relaxed) || !self.has_context.load(Relaxed) {
            return began;
        }
        if self.recorder.has_run() && !std::mem::replace(&mut control.devices_described, true) {
            self.describe_devices();
        }
        let is_last = flush > Flush::Plain;
        self.hotspots.iter().for_each(|hotspots| hotspots.take(self, is_last));
        self.exact.iter().for_each(|exact| exact.collect(self, is_last));
        self.is_forcing.store(is_last, Relaxed);
        if let Err(error) = self.cupti.flush(is_last) {
            self.notice(
                NoticeKind::VendorLibraryFailed,
                format!("{error}, with {}.", self.versions()),
            );
        }
        self.is_forcing.store(flush == Flush::Exit, Relaxed);
        if flush == Flush::Exit {
            // Other threads may go on launching while CUPTI's destructors run.
            self.stop(&mut control);
            self.is_detached.store(true, Relaxed);
        }
        self.count_dropped();
        self.hotspots.iter().for_each(|hotspots| hotspots.store(self, is_last));
        if let Some(exact) = &self.exact {
            let mut log = self.recorder.log();
            self.kernels.fetch_add(lock(&exact.ledger).store(&mut log, is_last), Relaxed);
        }
        let held_since = lock(&self.buffers).oldest_lent().filter(|&since| since < began);
        if held_since.is_none() {
            self.replays.delivered(switches);
        }
        if is_last {
            self.check_nothing_is_missing(held_since.is_some());
        }
        held_since.unwrap_or(began)
    }

    fn count_dropped(&self) {
        let dropped = self.cupti.take_dropped();
        if dropped > 0 {
            let mut log = self.recorder.log();
            log.dropped += dropped;
            log.watchers.tell_of_loss();
        }
    }

    fn check_nothing_is_missing(&self, buffers_are_missing: bool) {
        if buffers_are_missing {
            let message = "CUPTI did not return all our records: another profiler in the process \
                           seems to have taken them. Turn that profiler off.";
            self.notice(NoticeKind::OtherProfilerGotRecords, message.into());
        } else if self.launches.load(Relaxed) > 0 && self.kernels.load(Relaxed) == 0 {
            let message = format!(
                "Kernels were launched, but {} recorded none. Unless they were all captured into \
                 graphs that never ran, it does not support this GPU. {FIX}",
                self.versions()
            );
            self.notice(NoticeKind::VendorLibraryFailed, message);
        }
    }

    /// Stores what we have, and leaves CUPTI to another client.
    fn detach(&self) {
        self.stop(&mut lock(&self.control));
        self.migrations.stop(&self.cupti);
        self.flush(Flush::Leave);
        let control = lock(&self.control);
        self.is_detached.store(true, Relaxed);
        let _ = self.cupti.unsubscribe(control.subscriber);
    }
}

impl Source for Tracer {
    fn collect(&self, flush: Flush) -> Time {
        GUARD.run(|| self.flush(flush)).unwrap_or(Time::MAX)
    }

    fn switch(&self, coverage: Coverage) {
        let mut control = lock(&self.control);
        control.is_wanted_by_run = coverage.is_recorded();
        if !self.is_detached.load(Relaxed)
            && let Err(error) = self.apply(&mut control)
        {
            let message = format!("CUDA was not traced: {error}, with {}. {FIX}", self.versions());
            self.notice(NoticeKind::VendorLibraryFailed, message);
        }
    }
}

const FIX: &str = "Install the CUPTI of the driver's CUDA version (`pip install nvidia-cuda-cupti`, \
                   or `nvidia-cuda-cupti-cu12`), or name its library in KERNSCOPE_CUPTI.";

fn versions(cupti: &Cupti, driver: &Driver) -> String {
    let (version, path) = (cupti.version, cupti.path.display());
    format!("CUPTI {version} ({path}) on a CUDA {} driver", driver.version)
}

/// The driver does not tell the granules, which are those of Volta and later.
fn limits(driver: &Driver, device: &cuda::Device) -> Option<Limits> {
    let number = |attribute| driver.attribute(device, attribute).ok();
    let threads_per_warp = number(Attribute::WARP_SIZE).filter(|_| device.compute_major >= 7)?;
    Some(Limits {
        cores: number(Attribute::MULTIPROCESSOR_COUNT)?,
        threads_per_warp,
        warps: number(Attribute::MAX_THREADS_PER_MULTIPROCESSOR)?.checked_div(threads_per_warp)?,
        blocks: number(Attribute::MAX_BLOCKS_PER_MULTIPROCESSOR)?,
        registers: number(Attribute::MAX_REGISTERS_PER_MULTIPROCESSOR)?,
        register_files: 4,
        register_granule: 256,
        shared_bytes: number(Attribute::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        shared_reserve: number(Attribute::RESERVED_SHARED_MEMORY_PER_BLOCK)?,
        shared_granule: if device.compute_major < 8 { 256 } else { 128 },
    })
}
