//! Turns profiling on in every queue, and hides that from the program.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::{Backend, Device, DeviceId, Queue, QueueId};
use kernscope_vendor::format_uuid;
use kernscope_vendor::opencl::*;

use super::tracer::{OPENCL_TAG, Tracer};
use super::{GUARD, below, forward, hooks, query};

pub struct QueueInfo {
    pub id: QueueId,
    pub device: DeviceId,
    pub in_order: bool,
    /// If only we asked for profiling: the list of properties that the program passed.
    hidden: Option<Vec<cl_queue_properties>>,
}

/// # Safety
/// `queue` must be alive.
pub unsafe fn describe(tracer: &Tracer, queue: cl_command_queue) -> QueueInfo {
    static QUEUES: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the caller vouches for the queue.
    let (device, properties) = unsafe {
        let device =
            query!(clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE)).unwrap_or(std::ptr::null_mut());
        let properties = query!(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES)).unwrap_or(0u64);
        (device_id(tracer, device), properties)
    };
    let stream = QUEUES.fetch_add(1, Relaxed) + 1;
    // SAFETY: as above.
    let context = unsafe { context_id(tracer, queue) };
    let id = tracer.recorder.log().catalog.queue(Queue { device, context, stream });
    QueueInfo {
        id,
        device,
        in_order: properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
        hidden: None,
    }
}

/// # Safety
/// `queue` must be alive.
pub unsafe fn context_id(tracer: &Tracer, queue: cl_command_queue) -> u32 {
    // SAFETY: the caller vouches for the queue.
    let address = unsafe { query!(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT)) }.unwrap_or(0);
    let contexts = &mut tracer.state().contexts;
    let next = (contexts.len() as u32 + 1) | OPENCL_TAG;
    *contexts.entry(address).or_insert(next)
}

/// # Safety
/// `device` must be alive or null.
pub unsafe fn device_id(tracer: &Tracer, device: cl_device_id) -> DeviceId {
    if let Some(&id) = tracer.state().devices.get(&device.addr()) {
        return id;
    }
    // SAFETY: the caller vouches for the device.
    let (name, uuid) = unsafe {
        let name = info_text(below(device).clGetDeviceInfo, device, CL_DEVICE_NAME);
        (name.unwrap_or_default(), query!(clGetDeviceInfo(device, CL_DEVICE_UUID_KHR)))
    };
    let mut log = tracer.recorder.log();
    let id = log.device(Backend::OpenCl, device.addr() as u64);
    let uuid = uuid.filter(|uuid| *uuid != [0; 16]);
    let key = uuid.map_or_else(|| format!("{name} {}", id.0), format_uuid);
    log.describe(Device { id, name, key, ..Device::default() });
    drop(log);
    tracer.state().devices.insert(device.addr(), id);
    id
}

/// Creates a queue with profiling if `create(true)` can, and else as the program asked.
unsafe fn create_queue(
    asked: Vec<cl_queue_properties>,
    flags: cl_command_queue_properties,
    mut create: impl FnMut(bool) -> cl_command_queue,
) -> cl_command_queue {
    let has_run = Tracer::get().is_some_and(|tracer| tracer.recorder.is_launched());
    let wants_hiding = has_run && flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE) == 0;
    let profiling = wants_hiding.then(|| create(true)).filter(|queue| !queue.is_null());
    let queue = profiling.unwrap_or_else(|| create(false));
    if let Some(tracer) = Tracer::get().filter(|_| !queue.is_null()) {
        // SAFETY: the queue was just created.
        let described = || unsafe { describe(tracer, queue) };
        GUARD.run(|| {
            tracer.add_queue(queue, QueueInfo { hidden: profiling.map(|_| asked), ..described() })
        });
    }
    queue
}

fn hidden(queue: cl_command_queue) -> Option<Vec<cl_queue_properties>> {
    Tracer::existing()?.state().queues.get(&queue.addr())?.hidden.clone()
}

/// A queue like `queue`, made from the program's own list: drivers echo a list in different ways.
unsafe fn twin(queue: cl_command_queue, asked: &[cl_queue_properties]) -> Option<cl_command_queue> {
    let list = if asked.is_empty() { std::ptr::null() } else { asked.as_ptr() };
    // SAFETY: the caller vouches for the queue, and the list is one that the driver has accepted.
    unsafe {
        let context = query!(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT))?;
        let device = query!(clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE))?;
        let create = below(queue).clCreateCommandQueueWithProperties?;
        Some(create(context, device, list, std::ptr::null_mut())).filter(|twin| !twin.is_null())
    }
}

fn let_go(event: cl_event) -> bool {
    GUARD.run(|| Tracer::existing().is_some_and(|tracer| tracer.let_go(event))).unwrap_or(false)
}

hooks! {
    fn clCreateCommandQueue(
        context: cl_context, device: cl_device_id, flags: cl_command_queue_properties, status: *mut cl_int,
    ) -> cl_command_queue {
        create_queue(Vec::new(), flags, |profiling| {
            let flags = if profiling { flags | CL_QUEUE_PROFILING_ENABLE } else { flags };
            forward!(clCreateCommandQueue(context, device, flags, status))
        })
    }

    fn clCreateCommandQueueWithProperties(
        context: cl_context, device: cl_device_id, properties: *const cl_queue_properties, status: *mut cl_int,
    ) -> cl_command_queue {
        const FLAGS: u64 = CL_QUEUE_PROPERTIES as u64;
        let keys = (0..).step_by(2).take_while(|&at| !properties.is_null() && *properties.add(at) != 0);
        let pairs: Vec<_> = keys.map(|at| [*properties.add(at), *properties.add(at + 1)]).collect();
        let asked = if properties.is_null() { Vec::new() } else { [pairs.as_flattened(), &[0]].concat() };
        let mut ours = pairs;
        let at = ours.iter().position(|pair| pair[0] == FLAGS).unwrap_or_else(|| {
            ours.push([FLAGS, 0]);
            ours.len() - 1
        });
        let flags = ours[at][1];
        ours[at][1] |= CL_QUEUE_PROFILING_ENABLE;
        ours.push([0, 0]);
        create_queue(asked, flags, |profiling| {
            let properties = if profiling { ours.as_ptr().cast() } else { properties };
            forward!(clCreateCommandQueueWithProperties(context, device, properties, status))
        })
    }

    fn clGetCommandQueueInfo(
        queue: cl_command_queue, parameter: cl_uint, room: usize, into: *mut c_void, size: *mut usize,
    ) -> cl_int {
        if parameter == CL_QUEUE_REFERENCE_COUNT {
            let_go(std::ptr::null_mut());
        }
        let ask = || forward!(clGetCommandQueueInfo(queue, parameter, room, into, size));
        match (parameter, hidden(queue)) {
            (CL_QUEUE_PROPERTIES_ARRAY, Some(asked)) => match twin(queue, &asked) {
                Some(twin) => {
                    let status = forward!(clGetCommandQueueInfo(twin, parameter, room, into, size));
                    forward!(clReleaseCommandQueue(twin));
                    status
                }
                None => ask(),
            },
            (CL_QUEUE_PROPERTIES, Some(_)) => {
                let status = ask();
                if status == CL_SUCCESS && !into.is_null() {
                    let flags = into.cast::<cl_command_queue_properties>();
                    flags.write_unaligned(flags.read_unaligned() & !CL_QUEUE_PROFILING_ENABLE);
                }
                status
            }
            _ => ask(),
        }
    }

    fn clReleaseCommandQueue(queue: cl_command_queue) -> cl_int {
        GUARD.run(|| Tracer::existing().map(Tracer::after_wait));
        forward!(clReleaseCommandQueue(queue))
    }

    fn clGetEventProfilingInfo(
        event: cl_event, parameter: cl_uint, room: usize, into: *mut c_void, size: *mut usize,
    ) -> cl_int {
        match query!(clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE)).and_then(hidden) {
            Some(_) => CL_PROFILING_INFO_NOT_AVAILABLE,
            None => forward!(clGetEventProfilingInfo(event, parameter, room, into, size)),
        }
    }

    fn clGetEventInfo(event: cl_event, parameter: cl_uint, room: usize, into: *mut c_void, size: *mut usize) -> cl_int {
        let is_ours_too = parameter == CL_EVENT_REFERENCE_COUNT && let_go(event);
        let status = forward!(clGetEventInfo(event, parameter, room, into, size));
        if is_ours_too && status == CL_SUCCESS && !into.is_null() {
            let count = into.cast::<cl_uint>();
            count.write_unaligned(count.read_unaligned().saturating_sub(1).max(1));
        }
        status
    }
}
