//! OpenCL records for the program's own timers.

use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::WatchOutcome;
use kernscope_vendor::opencl::{CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, cl_command_queue};

use super::tracer::Tracer;
use super::{layerless, query, queues};
use crate::watchers::Refusal;

/// Gives the id that the queue's context has in records.
///
/// # Safety
/// `queue` must be alive.
pub unsafe fn watch(queue: cl_command_queue) -> Result<u32, Refusal> {
    let refused = |message: &str| (WatchOutcome::Refused, message.to_owned());
    // SAFETY: the caller vouches for the queue.
    unsafe {
        layerless::get_under(queue).map_err(|error| {
            refused(&format!("the OpenCL driver's table cannot be changed ({error})"))
        })?;
        let flags = query!(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES)).unwrap_or(0u64);
        if flags & CL_QUEUE_PROFILING_ENABLE == 0 {
            return Err(refused("the queue was created without CL_QUEUE_PROFILING_ENABLE"));
        }
        let tracer = Tracer::get().ok_or_else(|| refused("kernscope's agent has failed"))?;
        tracer.watchers.fetch_add(1, Relaxed);
        Ok(queues::context_id(tracer, queue))
    }
}

pub fn unwatch() {
    let Some(tracer) = Tracer::existing() else { return };
    tracer.watchers.fetch_sub(1, Relaxed);
    tracer.let_go(std::ptr::null_mut());
}

pub fn drain(context: u32) -> bool {
    Tracer::existing().map(|tracer| tracer.finish_context(context)).is_some()
}
