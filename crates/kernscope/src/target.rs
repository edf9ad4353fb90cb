//! Where the work to be timed runs.

use std::ffi::c_void;
use std::sync::Arc;

use kernscope_analysis::bench::{DeviceFacts, Timing};
use kernscope_format::Backend;
use kernscope_vendor::{cuda, hip, level_zero, opencl};

use crate::{Agent, Api, Device, Error};

/// The context whose work is timed, on all its streams or queues.
#[derive(Clone, Default)]
pub struct Target(Choice);

#[derive(Clone, Default)]
enum Choice {
    #[default]
    Current,
    /// With no API, it is that of the GPU in use.
    Numbered(Option<Api>, u32),
    Fixed(Place),
}

#[derive(Clone)]
pub(crate) enum Place {
    Cuda(cuda::Context),
    Hip(hip::Device),
    LevelZero(level_zero::Device),
    OpenCl(Arc<opencl::Queue>),
    Host,
}

impl Target {
    /// This thread's CUDA context, else the first that the program has made, else this thread's HIP
    /// device, else device 0 as [`Self::gpu`] has it. For host-duration in a program that uses no
    /// GPU, it is the host.
    pub fn current() -> Self {
        Self(Choice::Current)
    }

    /// The primary context of a CUDA device, which the runtime and most libraries use.
    pub fn cuda(ordinal: u32) -> Self {
        Self(Choice::Numbered(Some(Api::Cuda), ordinal))
    }

    /// A HIP device. Its kernels have records under `kernscope run`, and else events time them.
    pub fn hip(ordinal: u32) -> Self {
        Self(Choice::Numbered(Some(Api::Hip), ordinal))
    }

    /// A Level Zero device, in all its contexts.
    pub fn level_zero(index: u32) -> Self {
        Self(Choice::Numbered(Some(Api::LevelZero), index))
    }

    /// A CUDA device, unless the program has no CUDA context and uses HIP or Level Zero.
    pub fn gpu(ordinal: u32) -> Self {
        Self(Choice::Numbered(None, ordinal))
    }

    /// The context of an OpenCL queue, which needs `CL_QUEUE_PROFILING_ENABLE`.
    ///
    /// # Safety
    /// `queue` must be a live `cl_command_queue`.
    pub unsafe fn opencl(queue: *mut c_void) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the queue.
        Ok(Self(Choice::Fixed(Place::OpenCl(Arc::new(unsafe { opencl::Queue::adopt(queue)? })))))
    }

    /// No device: only host-duration, with nothing to wait for.
    pub fn host() -> Self {
        Self(Choice::Fixed(Place::Host))
    }

    /// Makes a named device current for as long as the result lives.
    pub(crate) fn enter(&self) -> Result<(Option<cuda::Entered>, Option<hip::Entered>), Error> {
        let Choice::Numbered(api, index) = self.0 else { return Ok((None, None)) };
        Ok(match Place::at(api.unwrap_or_else(likely_api), index)? {
            Place::Cuda(context) => (Some(context.enter()?), None),
            Place::Hip(device) => (None, Some(device.enter()?)),
            _ => (None, None),
        })
    }

    pub(crate) fn place(&self, timing: Timing) -> Result<Place, Error> {
        let current = || {
            (cuda::Context::in_use().map(Place::Cuda))
                .or_else(|| hip::Device::in_use().map(Place::Hip))
        };
        match &self.0 {
            Choice::Fixed(place) => Ok(place.clone()),
            &Choice::Numbered(api, index) => Place::at(api.unwrap_or_else(likely_api), index),
            Choice::Current => match current() {
                Some(place) => Ok(place),
                None if uses_level_zero() => Place::at(Api::LevelZero, 0),
                None if timing == Timing::HostDuration => Ok(Place::Host),
                None => cuda::Context::primary(0).map(Place::Cuda).or_else(|error| {
                    Place::at(Api::LevelZero, 0).map_err(|_| Error::NoCuda(error))
                }),
            },
        }
    }
}

fn uses_level_zero() -> bool {
    level_zero::Loader::is_the_programs() && level_zero::Device::at(0).is_ok()
}

fn likely_api() -> Api {
    let only_level_zero = || cuda::Driver::started().is_err() && level_zero::Device::at(0).is_ok();
    match cuda::Context::in_use() {
        None if hip::Device::in_use().is_some() => Api::Hip,
        None if uses_level_zero() || only_level_zero() => Api::LevelZero,
        _ => Api::Cuda,
    }
}

impl Place {
    /// For OpenCL, it is a new queue.
    pub fn at(api: Api, index: u32) -> Result<Self, Error> {
        Ok(match api {
            Api::Cuda => Self::Cuda(cuda::Context::primary(index)?),
            Api::Hip => Self::Hip(hip::Device::at(index)?),
            Api::LevelZero => Self::LevelZero(level_zero::Device::at(index as usize)?),
            Api::OpenCl => {
                Self::OpenCl(Arc::new(opencl::Queue::new(opencl::Device::at(index as usize)?)?))
            }
        })
    }

    pub fn finish(&self) -> Result<(), Error> {
        match self {
            Self::Cuda(context) => Ok(context.synchronize()?),
            Self::Hip(device) => Ok(device.synchronize()?),
            Self::LevelZero(device) => device.synchronize().or_else(|error| {
                if error.code() != Some(level_zero::Status::ERROR_UNSUPPORTED_FEATURE.0) {
                    return Err(error.into());
                }
                let message = "this Level Zero cannot wait for a whole device: use `kernscope run -q --`, or a newer driver and loader";
                let has_drained = (Agent::attach()?.0.drain)(Backend::LevelZero, 0);
                has_drained.then_some(()).ok_or_else(|| Error::Unavailable(message.into()))
            }),
            Self::OpenCl(queue) => Ok(queue.finish()?),
            Self::Host => Ok(()),
        }
    }

    pub fn facts(&self) -> Result<Option<DeviceFacts>, Error> {
        Ok(match self {
            Self::Cuda(context) => Some(Device::cuda(context.device)?.facts),
            Self::Hip(device) => Some(Device::of_hip(*device)?.facts),
            Self::OpenCl(queue) => Some(Device::of_opencl(queue.device).facts),
            Self::LevelZero(device) => Some(Device::of_level_zero(device)?.facts),
            Self::Host => None,
        })
    }

    /// `what` needs CUDA.
    pub fn cuda(&self, what: &str) -> Result<cuda::Context, Error> {
        match self {
            Self::Cuda(context) => Ok(*context),
            _ => Err(Error::Unavailable(format!("{what} needs a CUDA device"))),
        }
    }
}
