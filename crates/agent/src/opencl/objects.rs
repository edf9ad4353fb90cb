//! Hooks for waits, builds and kernel objects.

use std::ffi::{c_char, c_void};

use kernscope_format::CallClass::{Load, Wait};
use kernscope_vendor::dispatch;
use kernscope_vendor::opencl::*;

use super::tracer::Tracer;
use super::{below, forward, hooks};

type Notify = Option<unsafe extern "C" fn(cl_program, *mut c_void)>;

/// A new kernel may have the address of a released one, whose name we remember.
fn new_kernel(kernel: cl_kernel) -> cl_kernel {
    Tracer::existing().map(|tracer| tracer.state().kernels.remove(&kernel.addr()));
    kernel
}

hooks! {
    fn clFinish(queue: cl_command_queue) -> cl_int {
        Tracer::timed("clFinish", Wait, || forward!(clFinish(queue)))
    }

    fn clWaitForEvents(count: cl_uint, events: *const cl_event) -> cl_int {
        let first = if count == 0 || events.is_null() { std::ptr::null_mut() } else { *events };
        Tracer::timed("clWaitForEvents", Wait, || dispatch!(below(first), clWaitForEvents(count, events)))
    }

    fn clBuildProgram(
        program: cl_program, count: cl_uint, devices: *const cl_device_id, options: *const c_char,
        notify: Notify, data: *mut c_void,
    ) -> cl_int {
        Tracer::timed("clBuildProgram", Load, || forward!(clBuildProgram(program, count, devices, options, notify, data)))
    }

    fn clCompileProgram(
        program: cl_program, count: cl_uint, devices: *const cl_device_id, options: *const c_char,
        header_count: cl_uint, headers: *const cl_program, names: *mut *const c_char, notify: Notify,
        data: *mut c_void,
    ) -> cl_int {
        Tracer::timed("clCompileProgram", Load, || {
            forward!(clCompileProgram(program, count, devices, options, header_count, headers, names, notify, data))
        })
    }

    fn clLinkProgram(
        context: cl_context, count: cl_uint, devices: *const cl_device_id, options: *const c_char,
        input_count: cl_uint, inputs: *const cl_program, notify: Notify, data: *mut c_void, status: *mut cl_int,
    ) -> cl_program {
        Tracer::timed("clLinkProgram", Load, || {
            forward!(clLinkProgram(context, count, devices, options, input_count, inputs, notify, data, status))
        })
    }

    fn clCreateKernel(program: cl_program, name: *const c_char, status: *mut cl_int) -> cl_kernel {
        new_kernel(forward!(clCreateKernel(program, name, status)))
    }

    fn clCloneKernel(kernel: cl_kernel, status: *mut cl_int) -> cl_kernel {
        new_kernel(forward!(clCloneKernel(kernel, status)))
    }

    fn clCreateKernelsInProgram(program: cl_program, room: cl_uint, kernels: *mut cl_kernel, count: *mut cl_uint) -> cl_int {
        let status = forward!(clCreateKernelsInProgram(program, room, kernels, count));
        if let Some(tracer) = Tracer::existing().filter(|_| !kernels.is_null()) {
            // The driver need not have said how many it made.
            tracer.state().kernels.clear();
        }
        status
    }
}
