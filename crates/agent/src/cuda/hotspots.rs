//! Samples the program counters of each device's first context.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kernscope_format::{Backend, DeviceId, Hash, Hit, Nanos, NoticeKind, Time, hotspots_period};
use kernscope_vendor::Error;
use kernscope_vendor::cupti::pc_sampler::{Losses, PcSampler, Sampled};
use kernscope_vendor::cupti::with_fix;

use super::Tracer;
use super::modules::Modules;
use crate::process::{lock, try_lock};

/// Samples are summed for so long before they are stored.
const PERIOD: Nanos = Nanos::from_millis(1000);
const USUAL_PERIOD_NS: u64 = 32_000;
const CYCLES_PER_NANOSECOND: u64 = 2;
/// The collector may be in CUPTI, waiting for a lock that a callback's thread holds.
const CALLBACK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Hotspots {
    exponent: u32,
    samplers: Mutex<Samplers>,
    pub modules: Mutex<Modules>,
}

#[derive(Default)]
struct Samplers {
    by_device: HashMap<u32, PcSampler>,
    /// Their `device` is an ordinal, their `code` CUPTI's checksum, and their `samples` zero.
    sums: foldhash::HashMap<Hit, u64>,
    taken: Time,
    stored: Time,
}

impl Hotspots {
    pub fn requested() -> Option<Self> {
        let nanos = hotspots_period(USUAL_PERIOD_NS)?;
        let exponent =
            nanos.checked_mul(CYCLES_PER_NANOSECOND)?.checked_next_power_of_two()?.ilog2();
        Some(Self { exponent, samplers: Mutex::default(), modules: Mutex::default() })
    }

    fn in_callback(&self, body: impl FnOnce(&mut Samplers)) {
        let deadline = Instant::now() + CALLBACK_PATIENCE;
        while Instant::now() < deadline {
            if let Some(mut samplers) = try_lock(&self.samplers) {
                return body(&mut samplers);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// # Safety
    /// `context` must be alive, and [`Self::context_ends`] must be told when it is not.
    pub unsafe fn context_begins(&self, tracer: &'static Tracer, context: *mut c_void) {
        self.in_callback(|samplers| {
            // SAFETY: the caller vouches for the context.
            let started = unsafe { tracer.cupti.device_of(context) }.and_then(|device| {
                if samplers.by_device.contains_key(&device) {
                    let message =
                        "CUPTI samples one context on a GPU, so a second one has no hot lines.";
                    tracer.notice(NoticeKind::HotspotsMissing, message.into());
                    return Ok(());
                }
                // SAFETY: as above.
                let sampler =
                    unsafe { PcSampler::start(&tracer.cupti, context.addr(), self.exponent)? };
                samplers.by_device.insert(device, sampler);
                Ok(())
            });
            started.unwrap_or_else(|error| failed(tracer, &error));
        });
    }

    pub fn context_ends(&self, tracer: &Tracer, context: usize) {
        self.in_callback(|samplers| samplers.take(tracer, |sampler| sampler.context == context));
    }

    /// An address may be another module's from now on, so what CUPTI holds must be taken first.
    pub fn module_changes(&self, tracer: &Tracer) {
        if let Some(mut samplers) = try_lock(&self.samplers) {
            samplers.take(tracer, |_| false);
        }
    }

    pub fn take(&self, tracer: &Tracer, is_last: bool) {
        lock(&self.samplers).take(tracer, |_| is_last);
    }

    /// After the kernels' records, which say what code to keep.
    pub fn store(&self, tracer: &Tracer, is_last: bool) {
        let mut samplers = lock(&self.samplers);
        let now = Time::now();
        // While the writer is behind, the sums grow no larger than the code is.
        if !is_last
            && (now - samplers.stored < PERIOD || !tracer.recorder.log().batch.hits.is_empty())
        {
            return;
        }
        samplers.stored = now;
        let sums = std::mem::take(&mut samplers.sums);
        drop(samplers);
        let hashes = Modules::store(&self.modules, tracer, sums.keys().map(|hit| hit.code.0));
        let mut log = tracer.recorder.log();
        let mut hits: Vec<_> = (sums.into_iter())
            .map(|(hit, samples)| Hit {
                time: now,
                device: log.device(Backend::Cuda, hit.device.0.into()),
                code: hashes.get(&hit.code.0).copied().unwrap_or_default(),
                samples,
                ..hit
            })
            .collect();
        // In this order they compress well.
        hits.sort_unstable();
        log.batch.hits.append(&mut hits);
    }
}

fn failed(tracer: &Tracer, error: &Error) {
    tracer.notice(NoticeKind::HotspotsMissing, format!("PC sampling failed: {}", with_fix(error)));
}

impl Samplers {
    fn take(&mut self, tracer: &Tracer, ends: impl Fn(&PcSampler) -> bool) {
        // The samples have no times, so they count if any part of their period was in a window.
        let now = Time::now();
        let counts =
            tracer.recorder.log().recent.overlaps(std::mem::replace(&mut self.taken, now)..now);
        for (ordinal, mut sampler) in std::mem::take(&mut self.by_device) {
            let mut losses = Losses::default();
            let mut add = |code, function: &[u8], offset, reason: &str, samples| {
                if !counts {
                    return;
                }
                let names = &mut tracer.recorder.log().catalog;
                let (function, reason) = (names.name(function), names.name(reason.as_bytes()));
                let device = DeviceId(ordinal);
                let key =
                    Hit { device, code: Hash(code), function, offset, reason, ..Hit::default() };
                *self.sums.entry(key).or_default() += samples;
            };
            let visit = |it: Sampled| {
                add(it.code, it.function.to_bytes(), it.offset, it.reason, it.samples.into())
            };
            let outcome = match ends(&sampler) {
                true => sampler.stop(&mut losses, visit),
                false => sampler
                    .take(&mut losses, visit)
                    .map(|()| _ = self.by_device.insert(ordinal, sampler)),
            };
            outcome.unwrap_or_else(|error| failed(tracer, &error));
            for (reason, samples) in
                [(Hit::DROPPED, losses.dropped), (Hit::ELSEWHERE, losses.elsewhere)]
            {
                if samples > 0 {
                    add(0, b"", 0, reason, samples);
                }
            }
            if losses.has_overflowed {
                let message = "The GPU's buffer of samples was full, and an unknown number were lost. \
                               Give a longer --period, such as 128us.";
                tracer.notice(NoticeKind::HotspotsMissing, message.into());
            }
        }
    }
}
