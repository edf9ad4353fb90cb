//! A GPU of any vendor, and its samples as rows of a run.

use std::path::Path;

use anyhow::{Result, anyhow};
use kernscope_format::{Device, Nanos, Sample, Sampling, Time};
use kernscope_vendor::rocm::counting::Meter;

use super::{amd, nvidia};

pub struct Gpu {
    pub ordinal: u32,
    pub device: Device,
    pub has_others: bool,
    pub vendor: Vendor,
}

pub enum Vendor {
    Nvidia(nvidia::Gpu),
    Amd(Meter),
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
    /// One vendor's failure counts only if the other has no GPU here.
    pub fn all(program: &Path) -> Result<Vec<Self>> {
        let mut all = match (nvidia::gpus(program), amd::gpus()) {
            (Ok(nvidia), Ok(amd)) => nvidia.into_iter().chain(amd).collect(),
            (Ok(gpus), Err(_)) | (Err(_), Ok(gpus)) if !gpus.is_empty() => gpus,
            (_, Err(error)) | (Err(error), _) => return Err(error),
        };
        let has_others = all.len() > 1;
        all.iter_mut().for_each(|gpu: &mut Self| gpu.has_others = has_others);
        Ok(all)
    }

    pub fn sampler(&self, period: Nanos) -> Result<Box<dyn Sampler>> {
        Ok(match &self.vendor {
            Vendor::Nvidia(gpu) => Box::new(nvidia::PmSamples::start(self, gpu, period)?),
            Vendor::Amd(meter) => Box::new(amd::Polled::start(meter, period)?),
        })
    }

    pub fn refusal(&self, cause: anyhow::Error) -> anyhow::Error {
        let variable = match self.vendor {
            Vendor::Nvidia(_) => "CUDA_VISIBLE_DEVICES",
            Vendor::Amd(_) => "HIP_VISIBLE_DEVICES",
        };
        let hide = format!(" If the program does not use this GPU, hide it with {variable}.");
        let hide = if self.has_others { &hide } else { "" };
        anyhow!("GPU {} ({}): {cause:#}{hide}", self.ordinal, self.device.name)
    }
}
