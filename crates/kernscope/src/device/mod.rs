//! Devices: what is fixed about them, their state now, and their settings.

mod facts;
mod settings;
mod undo;

use std::ffi::c_void;

use kernscope_analysis::bench::{Api, DeviceFacts};
use kernscope_vendor::nvml::{Clock, Gpu, Reason};
use kernscope_vendor::{cuda, hip, level_zero, opencl};
use serde::Serialize;
pub use settings::ClockLock;
pub use undo::Setting;

use crate::Error;

#[derive(Clone)]
pub struct Device {
    pub facts: DeviceFacts,
    opencl: Option<opencl::Device>,
}

/// An NVIDIA GPU's state at one moment. What its driver does not tell is absent.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub clock_hz: Option<u64>,
    pub memory_clock_hz: Option<u64>,
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    /// By all processes.
    pub memory_used_bytes: Option<u64>,
    pub memory_free_bytes: Option<u64>,
    pub persistence: Option<bool>,
    /// Why its clocks are below their maximum.
    pub throttle_reasons: Option<Vec<&'static str>>,
}

const REASONS: [(Reason, &str); 9] = [
    (Reason::GpuIdle, "idle"),
    (Reason::ApplicationsClocksSetting, "clock-setting"),
    (Reason::SwPowerCap, "power-cap"),
    (Reason::HwSlowdown, "hardware-slowdown"),
    (Reason::SyncBoost, "sync-boost"),
    (Reason::SwThermalSlowdown, "thermal"),
    (Reason::HwThermalSlowdown, "hardware-thermal"),
    (Reason::HwPowerBrakeSlowdown, "power-brake"),
    (Reason::DisplayClockSetting, "display"),
];

impl Device {
    /// The devices of CUDA, OpenCL, HIP and Level Zero. An API that is not installed has none.
    pub fn all() -> Vec<Self> {
        Api::ALL.iter().flat_map(|&api| Self::of(api).unwrap_or_default()).collect()
    }

    /// It creates no context.
    pub fn of(api: Api) -> Result<Vec<Self>, Error> {
        match api {
            Api::Cuda => (0..cuda::Driver::started()?.device_count()?).map(Self::cuda).collect(),
            Api::Hip => hip::Device::all()?.into_iter().map(Self::of_hip).collect(),
            Api::LevelZero => level_zero::Device::all()?.iter().map(Self::of_level_zero).collect(),
            Api::OpenCl => Ok(opencl::Device::all()?.into_iter().map(Self::of_opencl).collect()),
        }
    }

    /// `ordinal` counts the devices that `CUDA_VISIBLE_DEVICES` leaves.
    pub fn cuda(ordinal: u32) -> Result<Self, Error> {
        Ok(Self { facts: facts::cuda(ordinal)?, opencl: None })
    }

    pub(crate) fn of_hip(device: hip::Device) -> Result<Self, Error> {
        Ok(Self { facts: facts::hip(device)?, opencl: None })
    }

    pub(crate) fn of_level_zero(device: &level_zero::Device) -> Result<Self, Error> {
        Ok(Self { facts: facts::level_zero(device)?, opencl: None })
    }

    pub(crate) fn of_opencl(device: opencl::Device) -> Self {
        Self { facts: facts::opencl(device), opencl: Some(device) }
    }

    /// The device of this thread's CUDA context, else its HIP device.
    pub fn active() -> Option<Self> {
        match cuda::Context::current() {
            Some(context) => Self::cuda(context.device).ok(),
            None => Self::of_hip(hip::Device::in_use()?).ok(),
        }
    }

    pub fn is_active(&self) -> bool {
        let active = match self.facts.api {
            Some(Api::Cuda) => cuda::Context::current().map(|context| context.device),
            Some(Api::Hip) => hip::Device::in_use().map(|device| device.ordinal),
            _ => None,
        };
        active == Some(self.facts.index)
    }

    /// Makes it this thread's, as `cudaSetDevice` and `hipSetDevice` do.
    pub fn set_active(&self) -> Result<(), Error> {
        Ok(match self.facts.api {
            Some(Api::Hip) => hip::Device::at(self.facts.index)?.make_current(),
            _ => self.primary()?.make_current(),
        }?)
    }

    /// Its primary `CUcontext`, which is created if need be.
    pub fn context(&self) -> Result<*mut c_void, Error> {
        Ok(self.primary()?.handle())
    }

    /// Its `cl_device_id`.
    pub fn opencl_id(&self) -> Option<*mut c_void> {
        self.opencl.map(|device| device.id)
    }

    /// The virtual architecture that a kernel was compiled for: 900 for compute_90.
    ///
    /// # Safety
    /// `function` must be a `CUfunction` of this device's primary context.
    pub unsafe fn ptx_version(&self, function: *mut c_void) -> Result<u32, Error> {
        // SAFETY: the caller vouches for the function.
        Ok(10
            * unsafe {
                self.primary()?.attribute_of(function, cuda::FunctionAttribute::PTX_VERSION)?
            })
    }

    fn primary(&self) -> Result<cuda::Context, Error> {
        match self.facts.api {
            Some(Api::Cuda) => Ok(cuda::Context::primary(self.facts.index)?),
            _ => Err(Error::Unavailable(format!("{} is not a CUDA device", self.facts.name))),
        }
    }

    fn managed(&self) -> Result<Gpu, kernscope_vendor::Error> {
        Gpu::with_uuid(self.facts.uuid.as_deref().unwrap_or_default())
    }

    pub fn status(&self) -> Status {
        let Ok(gpu) = self.managed() else { return Status::default() };
        let hertz = |clock| gpu.megahertz(clock).ok().map(|mhz| u64::from(mhz) * 1_000_000);
        let (watts, memory) = (|milliwatts| f64::from(milliwatts) / 1e3, gpu.memory().ok());
        let named = |bits: u64| {
            REASONS.iter().filter(|(bit, _)| bits & bit.0 != 0).map(|(_, name)| *name).collect()
        };
        Status {
            clock_hz: hertz(Clock::SM),
            memory_clock_hz: hertz(Clock::MEM),
            power_watts: gpu.milliwatts().ok().map(watts),
            power_limit_watts: gpu.most_milliwatts().ok().map(watts),
            memory_used_bytes: memory.as_ref().map(|memory| memory.used),
            memory_free_bytes: memory.map(|memory| memory.free),
            persistence: gpu.is_persistent().ok(),
            throttle_reasons: gpu.reasons().map(named),
        }
    }
}
