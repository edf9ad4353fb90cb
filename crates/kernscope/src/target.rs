//! Where the work to be timed runs.

use std::ffi::c_void;
use std::sync::Arc;

use kernscope_analysis::bench::{DeviceFacts, Timing};
use kernscope_vendor::{cuda, hip, opencl};

use crate::{Device, Error};

/// The context whose work is timed, on all its streams or queues.
#[derive(Clone, Default)]
pub struct Target(Choice);

#[derive(Clone, Default)]
enum Choice {
    #[default]
    Current,
    Cuda(u32),
    Hip(u32),
    Numbered(u32),
    Fixed(Place),
}

#[derive(Clone)]
pub(crate) enum Place {
    Cuda(cuda::Context),
    Hip(hip::Device),
    OpenCl(Arc<opencl::Queue>),
    Host,
}

impl Target {
    /// This thread's CUDA context, else the first that the program has made, else this thread's HIP
    /// device, else CUDA device 0's. For host-duration in a program with none, it is the host.
    pub fn current() -> Self {
        Self(Choice::Current)
    }

    /// The primary context of a CUDA device, which the runtime and most libraries use.
    pub fn cuda(ordinal: u32) -> Self {
        Self(Choice::Cuda(ordinal))
    }

    /// A HIP device. Its kernels have records under `kernscope run`, and else events time them.
    pub fn hip(ordinal: u32) -> Self {
        Self(Choice::Hip(ordinal))
    }

    /// A HIP device in a program that has loaded HIP and made no CUDA context, else a CUDA device.
    pub fn gpu(ordinal: u32) -> Self {
        Self(Choice::Numbered(ordinal))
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

    fn settled(&self) -> Choice {
        match self.0 {
            Choice::Numbered(ordinal)
                if cuda::Context::in_use().is_none() && hip::Device::in_use().is_some() =>
            {
                Choice::Hip(ordinal)
            }
            Choice::Numbered(ordinal) => Choice::Cuda(ordinal),
            ref other => other.clone(),
        }
    }

    /// Makes a named device current for as long as the result lives.
    pub(crate) fn enter(&self) -> Result<(Option<cuda::Entered>, Option<hip::Entered>), Error> {
        Ok(match self.settled() {
            Choice::Cuda(ordinal) => (Some(cuda::Context::primary(ordinal)?.enter()?), None),
            Choice::Hip(ordinal) => (None, Some(hip::Device::at(ordinal)?.enter()?)),
            _ => (None, None),
        })
    }

    pub(crate) fn place(&self, timing: Timing) -> Result<Place, Error> {
        Ok(match &self.settled() {
            Choice::Fixed(place) => place.clone(),
            Choice::Cuda(ordinal) | Choice::Numbered(ordinal) => {
                Place::Cuda(cuda::Context::primary(*ordinal)?)
            }
            Choice::Hip(ordinal) => Place::Hip(hip::Device::at(*ordinal)?),
            Choice::Current => match cuda::Context::in_use()
                .map(Place::Cuda)
                .or_else(|| hip::Device::in_use().map(Place::Hip))
            {
                Some(place) => place,
                None if timing == Timing::HostDuration => Place::Host,
                None => Place::Cuda(cuda::Context::primary(0).map_err(Error::NoCuda)?),
            },
        })
    }
}

impl Place {
    pub fn finish(&self) -> Result<(), Error> {
        match self {
            Self::Cuda(context) => Ok(context.synchronize()?),
            Self::Hip(device) => Ok(device.synchronize()?),
            Self::OpenCl(queue) => Ok(queue.finish()?),
            Self::Host => Ok(()),
        }
    }

    pub fn facts(&self) -> Result<Option<DeviceFacts>, Error> {
        Ok(match self {
            Self::Cuda(context) => Some(Device::cuda(context.device)?.facts),
            Self::Hip(device) => Some(Device::of_hip(*device)?.facts),
            Self::OpenCl(queue) => Some(Device::of_opencl(queue.device).facts),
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
