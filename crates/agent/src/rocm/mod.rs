//! AMD GPUs, as a tool of rocprofiler-sdk.

mod functions;
mod hotspots;
mod kernels;
mod markers;
mod records;
mod tool;

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use functions::Functions;
use hotspots::Hotspots;
use kernels::Kernels;
use kernscope_format::{Backend, Coverage, Device, DeviceId, NoticeKind, Time, WatchOutcome};
use kernscope_vendor::Error;
use kernscope_vendor::rocm::{Buffer, Context, Gpu, PciAddress, Sdk, with_fix};

use crate::guard::Guard;
use crate::log::Log;
use crate::process::{PerProcess, lock};
use crate::recorder::{Flush, Recorder, Source};
use crate::watchers::Refusal;

/// A record is made by another thread, a little after the program can see that its work has ended.
const RECORD_DELAY: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(20);

static TRACER: PerProcess<Tracer> = PerProcess::new();
static GUARD: Guard = Guard::new("ROCm");

struct Tracer {
    recorder: &'static Recorder,
    sdk: Sdk,
    gpus: Vec<Gpu>,
    functions: Functions,
    /// Of all but the code objects, which must be followed while recording is off.
    context: Context,
    buffer: Buffer,
    kernels: Mutex<Kernels>,
    hotspots: Option<Hotspots>,
    /// ROCTx's ids of started ranges, with our keys.
    started_ranges: Mutex<HashMap<u64, u32>>,
    /// Held over our own flushes and switches. Callbacks never take it.
    control: Mutex<Control>,
    is_finalizing: AtomicBool,
}

#[derive(Default)]
struct Control {
    /// Absent at first: the child of a fork inherits its parent's.
    is_on: Option<bool>,
    /// The library must not be called again.
    is_finalized: bool,
}

pub fn forget() {
    TRACER.forget();
}

impl Tracer {
    fn failed(&self, kind: NoticeKind, what: &str, error: &Error) {
        self.recorder.log().notice(kind, format!("{what}: {}", with_fix(error)));
    }

    /// With what its work has as a context. `None` for the host.
    fn device(&self, log: &mut Log, agent: u64) -> Option<(DeviceId, u32)> {
        let index = self.gpus.iter().position(|gpu| gpu.id == agent)?;
        Some((log.device(Backend::Hip, agent), index as u32 + 1))
    }

    fn describe_devices(&self) {
        let mut log = self.recorder.log();
        for gpu in &self.gpus {
            let (id, name) = (log.device(Backend::Hip, gpu.id), gpu.name.clone());
            let (key, peak_bytes_per_second) = (gpu.address.to_string(), gpu.peak_bytes_per_second);
            log.describe(Device { id, name, key, limits: None, peak_bytes_per_second });
        }
    }

    fn flush(&self, flush: Flush) -> Time {
        let (mut control, began) = (lock(&self.control), Time::now());
        if control.is_finalized {
            return began;
        }
        if let Err(error) = self.sdk.flush(self.buffer) {
            self.failed(NoticeKind::VendorLibraryFailed, "AMD's records were lost", &error);
        }
        self.hotspots.iter().for_each(|hotspots| hotspots.flush(self));
        // After an exit handler of ours, the library still waits for the device and finalises us.
        control.is_finalized = self.is_finalizing.load(Relaxed);
        if control.is_finalized || flush == Flush::Leave {
            lock(&self.kernels).count_unfinished(self);
        }
        began
    }
}

impl Source for Tracer {
    fn collect(&self, flush: Flush) -> Time {
        GUARD.run(|| self.flush(flush)).unwrap_or(Time::MAX)
    }

    fn switch(&self, coverage: Coverage) {
        let (mut control, on) = (lock(&self.control), coverage.is_recorded());
        // Stopping what has not started is an error, and a harmless one.
        if control.is_on.replace(on) != Some(on)
            && !control.is_finalized
            && let (Err(error), true) = (self.sdk.switch(self.context, on), on)
        {
            self.failed(NoticeKind::VendorLibraryFailed, "HIP was not traced", &error);
        }
    }
}

/// Gives the context that the device has in records.
pub fn watch(address: PciAddress) -> Result<u32, Refusal> {
    let no_records = |message: String| (WatchOutcome::NoRecords, message);
    let tracer = TRACER.get().ok_or_else(|| {
        no_records(
            "ROCm gives records only to a tool that it started with: use `kernscope run -q --`."
                .into(),
        )
    })?;
    let index = tracer.gpus.iter().position(|gpu| gpu.address == address);
    let missing = || no_records(format!("rocprofiler-sdk has no GPU at {address}."));
    index.map(|index| index as u32 + 1).ok_or_else(missing)
}

/// Says whether every kernel that was launched on that device before now has given its record.
pub fn drain(context: u32) -> bool {
    let Some(tracer) = TRACER.get() else { return false };
    let Some(gpu) = tracer.gpus.get((context as usize).wrapping_sub(1)) else { return false };
    let (newest, deadline) = (lock(&tracer.kernels).newest, Instant::now() + RECORD_DELAY);
    while Instant::now() < deadline {
        let control = lock(&tracer.control);
        if control.is_finalized || tracer.sdk.flush(tracer.buffer).is_err() {
            break;
        } else if !lock(&tracer.kernels).awaits(gpu.id, newest) {
            return true;
        }
        drop(control);
        std::thread::sleep(POLL);
    }
    false
}
