//! Where the work to be timed runs.

use std::ffi::c_void;
use std::sync::Arc;

use kernscope_analysis::bench::{DeviceFacts, Timing};
use kernscope_vendor::{cuda, opencl};

use crate::{Device, Error};

/// The context whose work is timed, on all its streams or queues.
#[derive(Clone, Default)]
pub struct Target(Choice);

#[derive(Clone, Default)]
enum Choice {
    #[default]
    Current,
    Cuda(u32),
    Fixed(Place),
}

#[derive(Clone)]
pub(crate) enum Place {
    Cuda(cuda::Context),
    OpenCl(Arc<opencl::Queue>),
    Host,
}

impl Target {
    /// This thread's CUDA context, else the first that the program has made, else device 0's. For
    /// host-duration in a program with none, it is the host.
    pub fn current() -> Self {
        Self(Choice::Current)
    }

    /// The primary context of a CUDA device, which the runtime and most libraries use.
    pub fn cuda(ordinal: u32) -> Self {
        Self(Choice::Cuda(ordinal))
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

    /// Makes a named CUDA device current for as long as the result lives.
    pub(crate) fn enter(&self) -> Result<Option<cuda::Entered>, Error> {
        let Choice::Cuda(ordinal) = self.0 else { return Ok(None) };
        Ok(Some(cuda::Context::primary(ordinal)?.enter()?))
    }

    pub(crate) fn place(&self, timing: Timing) -> Result<Place, Error> {
        Ok(match &self.0 {
            Choice::Fixed(place) => place.clone(),
            Choice::Cuda(ordinal) => Place::Cuda(cuda::Context::primary(*ordinal)?),
            Choice::Current => match cuda::Context::in_use() {
                Some(context) => Place::Cuda(context),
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
            Self::OpenCl(queue) => Ok(queue.finish()?),
            Self::Host => Ok(()),
        }
    }

    pub fn facts(&self) -> Result<Option<DeviceFacts>, Error> {
        Ok(match self {
            Self::Cuda(context) => Some(Device::cuda(context.device)?.facts),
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
