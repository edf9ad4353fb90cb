//! A GPU of any vendor, and its samples as rows of a run.

use std::path::Path;

use anyhow::{Result, anyhow};
use kernscope_format::{Device, Nanos, Sample, Sampling, Time};
use kernscope_vendor::level_zero;
use kernscope_vendor::rocm::counting::Meter;

use super::{amd, intel, nvidia};

pub struct Gpu {
    pub ordinal: u32,
    pub device: Device,
    pub has_others: bool,
    pub vendor: Vendor,
}

pub enum Vendor {
    Nvidia(nvidia::Gpu),
    Amd(Meter),
    Intel(level_zero::Device),
}

pub trait Sampler {
    fn sampling(&self) -> Sampling;
    /// The samples that have ended since the last call.
    fn take(&mut self) -> Result<Vec<Sample>>;
    /// The end of the latest sample.
    fn until(&self) -> Time;
    /// What is left can still be taken.
    fn stop(&mut self);
    /// Samples will be lost until another takes its place.
    fn has_overflowed(&self) -> bool {
        false
    }
}

impl Gpu {
    /// NVIDIA's, then AMD's, then Intel's. A vendor's failure counts only if no other has a GPU here.
    pub fn all(program: &Path) -> Result<Vec<Self>> {
        let (mut all, mut failure) = (Vec::new(), None);
        for found in [nvidia::gpus(program), amd::gpus(), intel::gpus()] {
            found.map_or_else(|error| failure = Some(error), |gpus| all.extend(gpus));
        }
        if let Some(error) = failure.filter(|_| all.is_empty()) {
            return Err(error);
        }
        let has_others = all.len() > 1;
        all.iter_mut().for_each(|gpu: &mut Self| gpu.has_others = has_others);
        Ok(all)
    }

    pub fn sampler(&self, period: Nanos) -> Result<Box<dyn Sampler>> {
        Ok(match &self.vendor {
            Vendor::Nvidia(gpu) => Box::new(nvidia::PmSamples::start(self, gpu, period)?),
            Vendor::Intel(device) => intel::sampler(device, period)?,
            Vendor::Amd(meter) => Box::new(amd::Polled::start(meter, period)?),
        })
    }

    pub fn refusal(&self, cause: anyhow::Error) -> anyhow::Error {
        let variable = match self.vendor {
            Vendor::Nvidia(_) => "CUDA_VISIBLE_DEVICES",
            Vendor::Intel(_) => "ZE_AFFINITY_MASK",
            Vendor::Amd(_) => "HIP_VISIBLE_DEVICES",
        };
        let hide = format!(" If the program does not use this GPU, hide it with {variable}.");
        let hide = if self.has_others { &hide } else { "" };
        anyhow!("GPU {} ({}): {cause:#}{hide}", self.ordinal, self.device.name)
    }
}
