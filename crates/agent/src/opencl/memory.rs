//! Hooks for allocations.

use std::ffi::c_void;

use kernscope_format::{CallClass, DeviceId, Memory, MemoryChange, Time};
use kernscope_vendor::opencl::*;

use super::queues::device_id;
use super::tracer::Tracer;
use super::{GUARD, below, forward, hooks, query};

fn record(change: MemoryChange, device: DeviceId, object: *mut c_void, bytes: usize) {
    let (time, address, bytes) = (Time::now(), object.addr() as u64, bytes as u64);
    GUARD.run(|| {
        let memory = Memory { time, change, device, context: 0, address, bytes };
        Tracer::existing().map(|tracer| tracer.recorder.log().memory(memory))
    });
}

/// OpenCL allocates for a context, so its first device stands for all of them.
unsafe fn record_in(
    context: cl_context,
    change: MemoryChange,
    object: *mut c_void,
    bytes: usize,
) -> Option<()> {
    // SAFETY: the context has just served an allocation.
    let device = unsafe {
        let devices = info_array(below(context).clGetContextInfo, context, CL_CONTEXT_DEVICES)?;
        device_id(Tracer::existing()?, *devices.first()?)
    };
    record(change, device, object, bytes);
    Some(())
}

unsafe fn allocate(
    function: &'static str,
    context: cl_context,
    create: impl FnOnce() -> cl_mem,
) -> cl_mem {
    unsafe extern "C" fn on_destroyed(object: cl_mem, _: *mut c_void) {
        record(MemoryChange::Released, DeviceId(0), object, 0);
    }
    let object = Tracer::timed(function, CallClass::Allocation, create);
    // SAFETY: the object was just created.
    GUARD.run(|| unsafe {
        (!object.is_null()).then_some(())?;
        let flags: cl_mem_flags = query!(clGetMemObjectInfo(object, CL_MEM_FLAGS))?;
        let parent: Option<cl_mem> =
            query!(clGetMemObjectInfo(object, CL_MEM_ASSOCIATED_MEMOBJECT));
        let is_its_own = flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR) == 0
            && parent.is_none_or(|p| p.is_null());
        let watch = below(object).clSetMemObjectDestructorCallback.filter(|_| is_its_own)?;
        (watch(object, Some(on_destroyed), std::ptr::null_mut()) == CL_SUCCESS).then_some(())?;
        record_in(
            context,
            MemoryChange::Allocated,
            object,
            query!(clGetMemObjectInfo(object, CL_MEM_SIZE))?,
        )
    });
    object
}

fn free_shared(address: *mut c_void) {
    Tracer::existing().map(|tracer| tracer.state().shared.remove(&address.addr()));
    record(MemoryChange::Released, DeviceId(0), address, 0);
}

/// The hooks that return a new memory object, then the others.
macro_rules! allocations {
    ($($name:ident($($argument:ident: $type:ty),*);)* @ $($others:tt)*) => {
        hooks! {
            $(fn $name(context: cl_context, $($argument: $type,)* host: *mut c_void, status: *mut cl_int) -> cl_mem {
                allocate(stringify!($name), context, || forward!($name(context, $($argument,)* host, status)))
            })*
            $($others)*
        }
    };
}

allocations! {
    clCreateBuffer(flags: cl_mem_flags, bytes: usize);
    clCreateBufferWithProperties(properties: *const cl_mem_properties, flags: cl_mem_flags, bytes: usize);
    clCreateImage(flags: cl_mem_flags, format: *const cl_image_format, shape: *const cl_image_desc);
    clCreateImageWithProperties(
        properties: *const cl_mem_properties, flags: cl_mem_flags, format: *const cl_image_format,
        shape: *const cl_image_desc
    );
    clCreateImage2D(flags: cl_mem_flags, format: *const cl_image_format, width: usize, height: usize, pitch: usize);
    clCreateImage3D(
        flags: cl_mem_flags, format: *const cl_image_format, width: usize, height: usize, depth: usize,
        row_pitch: usize, slice_pitch: usize
    );
    @
    /// NVIDIA's driver calls destructors late, after the memory could serve another allocation.
    fn clReleaseMemObject(object: cl_mem) -> cl_int {
        if query!(clGetMemObjectInfo(object, CL_MEM_REFERENCE_COUNT)) == Some(1u32) {
            record(MemoryChange::Released, DeviceId(0), object, 0);
        }
        forward!(clReleaseMemObject(object))
    }

    fn clSVMAlloc(context: cl_context, flags: cl_svm_mem_flags, bytes: usize, alignment: cl_uint) -> *mut c_void {
        let address = Tracer::timed("clSVMAlloc", CallClass::Allocation, || {
            forward!(clSVMAlloc(context, flags, bytes, alignment))
        });
        GUARD.run(|| {
            Tracer::existing().filter(|_| !address.is_null())?.state().shared.insert(address.addr(), bytes);
            record_in(context, MemoryChange::AllocatedManaged, address, bytes)
        });
        address
    }

    fn clSVMFree(context: cl_context, address: *mut c_void) {
        free_shared(address);
        Tracer::timed("clSVMFree", CallClass::Allocation, || forward!(clSVMFree(context, address)));
    }

    fn clEnqueueSVMFree(
        queue: cl_command_queue, count: cl_uint, addresses: *mut *mut c_void,
        free: Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void)>,
        data: *mut c_void, waits: cl_uint, wait_list: *const cl_event, event: *mut cl_event,
    ) -> cl_int {
        let status = forward!(clEnqueueSVMFree(queue, count, addresses, free, data, waits, wait_list, event));
        if status == CL_SUCCESS && free.is_none() {
            (0..count as usize).for_each(|index| free_shared(*addresses.add(index)));
        }
        status
    }
}
