//! One GPU's samples, as rows of a run.

use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use kernscope_format::{Counter, Device, Nanos, Sample, Sampling, Time};
use kernscope_vendor::Error;
use kernscope_vendor::cuda::{Attribute, Driver};
use kernscope_vendor::cupti::metrics::{Chip, Collector};
use kernscope_vendor::cupti::pm_sampler::PmSampler;
use kernscope_vendor::cupti::standard::Standard;
use kernscope_vendor::cupti::{Cupti, with_fix};

/// If the newest sample seems to have ended this far from now, the clocks have parted.
const MOST_LAG: Nanos = Nanos::from_millis(5000);
const MOST_LEAD: Nanos = Nanos::from_millis(200);

pub struct Gpu {
    pub cupti: &'static Cupti,
    pub ordinal: u32,
    pub device: Device,
    warp_slots: u32,
    is_shared_by_mps: bool,
    pub has_others: bool,
}

pub fn explained(error: Error) -> anyhow::Error {
    anyhow!(with_fix(&error))
}

impl Gpu {
    pub fn new(driver: &Driver, cupti: &'static Cupti, ordinal: u32) -> Result<Self> {
        let device = driver.device(ordinal)?;
        Ok(Self {
            cupti,
            ordinal,
            warp_slots: driver.warp_slots(&device)?,
            is_shared_by_mps: driver
                .attribute(&device, Attribute::MPS_ENABLED)
                .is_ok_and(|on| on == 1),
            has_others: driver.device_count()? > 1,
            device: Device {
                peak_bytes_per_second: driver.peak_bytes_per_second(&device),
                name: device.name,
                key: device.uuid,
                ..Device::default()
            },
        })
    }

    pub fn refusal(&self, cause: anyhow::Error) -> anyhow::Error {
        let hide = " If the program does not use this GPU, hide it with CUDA_VISIBLE_DEVICES.";
        let hide = if self.has_others { hide } else { "" };
        anyhow!("GPU {} ({}): {cause:#}{hide}", self.ordinal, self.device.name)
    }
}

pub struct Sampler {
    source: PmSampler,
    standard: Standard,
    warp_slots: u32,
    pub sampling: Sampling,
    /// From CUPTI's clock, which is the wall's, to ours.
    offset: i64,
    /// The end of the latest sample.
    pub until: Time,
    pub has_overflowed: bool,
}

impl Sampler {
    pub fn start(gpu: &Gpu, period: Nanos) -> Result<Self> {
        ensure!(
            !gpu.device.name.contains(" MIG "),
            "it is a MIG instance, and the counters are of a whole GPU. Use a GPU with MIG off."
        );
        ensure!(
            !gpu.is_shared_by_mps,
            "MPS mixes other programs' work into its counters. Stop MPS with \
             `echo quit | nvidia-cuda-mps-control`."
        );
        // CUPTI does not say that several devices may be set up at once.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let chip =
            Chip::of_device(gpu.cupti, gpu.ordinal, Collector::PM_SAMPLING).map_err(explained)?;
        let (standard, plan) = Standard::plan(&chip).map_err(explained)?;
        let counters = Counter::ALL.into_iter().filter(|&it| standard.has()[it as usize]).collect();
        let source = PmSampler::start(plan, gpu.ordinal, period.0).map_err(explained)?;
        let (now, wall) = (Time::now(), SystemTime::now().duration_since(UNIX_EPOCH)?);
        Ok(Self {
            source,
            standard,
            warp_slots: gpu.warp_slots,
            sampling: Sampling { period, counters },
            offset: now.0.wrapping_sub(wall.as_nanos() as u64) as i64,
            until: Time(0),
            has_overflowed: false,
        })
    }

    pub fn stop(&mut self) {
        self.source.stop();
    }

    /// The samples that have ended since the last call.
    pub fn take(&mut self) -> Result<Vec<Sample>> {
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
