//! NVIDIA's counters, which the GPU samples itself.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use kernscope_format::{Counter, Device, Nanos, Sample, Sampling, Time, unix_ns};
use kernscope_vendor::Error;
use kernscope_vendor::cuda::{Attribute, Driver};
use kernscope_vendor::cupti::metrics::{Chip, Collector};
use kernscope_vendor::cupti::pm_sampler::PmSampler;
use kernscope_vendor::cupti::standard::Standard;
use kernscope_vendor::cupti::{Cupti, Status, with_fix};

use super::sampler::{self, Sampler, Vendor};

/// If the newest sample seems to have ended this far from now, the clocks have parted.
const MOST_LAG: Nanos = Nanos::from_millis(5000);
const MOST_LEAD: Nanos = Nanos::from_millis(200);

pub struct Gpu {
    cupti: &'static Cupti,
    warp_slots: u32,
    is_shared_by_mps: bool,
}

pub fn explained(error: Error) -> anyhow::Error {
    anyhow!(with_fix(&error))
}

/// CUPTI is looked for in the environment of `program`.
pub fn gpus(program: &Path) -> Result<Vec<sampler::Gpu>> {
    let needs = "that takes an NVIDIA GPU and its driver, an AMD GPU and rocprofiler-sdk, or for --counters, \
                 an Intel GPU and Level Zero";
    let driver = Driver::started().context(needs)?;
    let cupti = Cupti::with_counters(driver.version.major(), Some(program)).map_err(explained)?;
    let count = driver.device_count()?;
    let gpu = |ordinal| {
        let device = driver.device(ordinal)?;
        let is_shared_by_mps =
            driver.attribute(&device, Attribute::MPS_ENABLED).is_ok_and(|on| on == 1);
        Ok(sampler::Gpu {
            ordinal,
            has_others: count > 1,
            vendor: Vendor::Nvidia(Gpu {
                cupti,
                warp_slots: driver.warp_slots(&device)?,
                is_shared_by_mps,
            }),
            device: Device {
                peak_bytes_per_second: driver.peak_bytes_per_second(&device),
                name: device.name,
                key: device.uuid,
                ..Device::default()
            },
        })
    };
    (0..count).map(gpu).collect()
}

/// Each GPU's chip, if its profiling hardware is neither forbidden nor busy.
pub fn free_chips(program: &Path) -> Result<Vec<Arc<Chip>>> {
    let refusals = [Status::ERROR_INSUFFICIENT_PRIVILEGES, Status::ERROR_HARDWARE_BUSY];
    let chip = |gpu: &sampler::Gpu| {
        let Vendor::Nvidia(Gpu { cupti, .. }) = gpu.vendor else { return None };
        // Only PM sampling can ask for the hardware without making a context.
        let chip = match Chip::of_device(cupti, gpu.ordinal, Collector::PM_SAMPLING) {
            Err(error) if error.code().is_some_and(|code| refusals.contains(&Status(code))) => {
                Err(error)
            }
            _ => Chip::of_device(cupti, gpu.ordinal, Collector::RANGE_PROFILER),
        };
        Some(chip.map_err(|error| gpu.refusal(explained(error))))
    };
    gpus(program)?.iter().filter_map(chip).collect()
}

pub struct PmSamples {
    source: PmSampler,
    standard: Standard,
    warp_slots: u32,
    sampling: Sampling,
    /// From CUPTI's clock, which is the wall's, to ours.
    offset: i64,
    until: Time,
    has_overflowed: bool,
}

impl PmSamples {
    pub fn start(gpu: &sampler::Gpu, own: &Gpu, period: Nanos) -> Result<Self> {
        ensure!(
            !gpu.device.name.contains(" MIG "),
            "it is a MIG instance, and the counters are of a whole GPU. Use a GPU with MIG off."
        );
        ensure!(
            !own.is_shared_by_mps,
            "MPS mixes other programs' work into its counters. Stop MPS with \
             `echo quit | nvidia-cuda-mps-control`."
        );
        // CUPTI does not say that several devices may be set up at once.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let chip =
            Chip::of_device(own.cupti, gpu.ordinal, Collector::PM_SAMPLING).map_err(explained)?;
        let (standard, plan) = Standard::plan(&chip).map_err(explained)?;
        let counters = Counter::ALL.into_iter().filter(|&it| standard.has()[it as usize]).collect();
        let source = PmSampler::start(plan, gpu.ordinal, period.0).map_err(explained)?;
        let (now, wall) = Time::now_with(unix_ns);
        Ok(Self {
            source,
            standard,
            warp_slots: own.warp_slots,
            sampling: Sampling { period, counters },
            offset: now.0.wrapping_sub(wall) as i64,
            until: Time(0),
            has_overflowed: false,
        })
    }
}

impl Sampler for PmSamples {
    fn sampling(&self) -> Sampling {
        self.sampling.clone()
    }

    fn until(&self) -> Time {
        self.until
    }

    fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    fn stop(&mut self) {
        self.source.stop();
    }

    fn take(&mut self) -> Result<Vec<Sample>> {
        let now = Time::now();
        let mut decoded = self.source.decode().map_err(explained)?;
        self.has_overflowed = decoded.has_overflowed;
        // The first sample reaches far back, and the last ones are empty.
        let likely = 1..=10 * self.sampling.period.0;
        decoded.samples.retain(|(times, _)| likely.contains(&times.end.wrapping_sub(times.start)));
        if let Some((newest, _)) = decoded.samples.last().filter(|_| !self.has_overflowed) {
            let end = Time(newest.end.wrapping_add_signed(self.offset));
            if now - end > MOST_LAG || end - Time::now() > MOST_LEAD {
                self.offset = now.0.wrapping_sub(newest.end) as i64;
            }
            self.until = Time(newest.end.wrapping_add_signed(self.offset));
        }
        let row = |(times, values): (std::ops::Range<u64>, Vec<f64>)| {
            let read = self.standard.read(&self.source.plan, &values, self.warp_slots);
            let start = Time(times.start.wrapping_add_signed(self.offset));
            (read.map(|value| value.is_some()) == self.standard.has()).then(|| {
                Sample::new(
                    start,
                    Nanos(times.end - times.start),
                    read.map(Option::unwrap_or_default),
                )
            })
        };
        Ok(decoded.samples.into_iter().filter_map(row).collect())
    }
}
