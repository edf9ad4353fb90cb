//! The entry points that a loader with layers calls.

use std::ffi::c_void;

use kernscope_vendor::loaded;
use kernscope_vendor::opencl::cl_layer::{
    CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME,
};
use kernscope_vendor::opencl::{CL_INVALID_VALUE, CL_SUCCESS, Dispatch, cl_int, cl_uint};

use super::tracer::Tracer;
use super::{BELOW, Below, ENTRIES, GUARD, copy_table, hook_table, mend_list};
use crate::lifecycle;

/// Answers a `clGet…Info` query with `value`.
///
/// # Safety
/// `into` must be null or hold `room` bytes, and `size` must be null or valid.
unsafe fn answer<T>(value: &[T], room: usize, into: *mut c_void, size: *mut usize) -> cl_int {
    let bytes = size_of_val(value);
    // SAFETY: the caller vouches for both places.
    unsafe {
        match into.is_null() {
            false if room < bytes => return CL_INVALID_VALUE,
            false => into.copy_from(value.as_ptr().cast(), bytes),
            true => {}
        }
        if !size.is_null() {
            *size = bytes;
        }
    }
    CL_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    parameter: cl_uint,
    room: usize,
    into: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the loader passes valid places.
    unsafe {
        match parameter {
            CL_LAYER_API_VERSION => answer(&[CL_LAYER_API_VERSION_100], room, into, size),
            CL_LAYER_NAME => answer(b"kernscope\0", room, into, size),
            _ => CL_INVALID_VALUE,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    entries: cl_uint,
    target: *const Dispatch,
    own_entries: *mut cl_uint,
    own_table: *mut *const Dispatch,
) -> cl_int {
    let table = GUARD.run(|| {
        Tracer::announce("a loader layer")?;
        mend_list("OPENCL_LAYERS");
        // A process may have several loaders. Any of them dispatches by the object, so the first
        // serves for all, as long as it stays loaded.
        // SAFETY: the loader's table has that many entries.
        let copy = || Below::Layer(Box::new(unsafe { copy_table(target, entries as usize) }));
        let Below::Layer(below) = BELOW.get_or_init(copy) else { return None };
        loaded::pin(below.clFinish? as *const c_void);
        Some(Box::leak(Box::new(hook_table())))
    });
    let Some(table) = table.flatten() else { return CL_INVALID_VALUE };
    // SAFETY: the loader passes valid places.
    unsafe { (*own_entries, *own_table) = (entries.min(ENTRIES as cl_uint), table) };
    CL_SUCCESS
}

/// Newer loaders silently skip a layer that lacks this.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    entries: cl_uint,
    target: *const Dispatch,
    own_entries: *mut cl_uint,
    own_table: *mut *const Dispatch,
    _properties: *const u64,
) -> cl_int {
    // SAFETY: the loader's arguments are passed on.
    unsafe { clInitLayer(entries, target, own_entries, own_table) }
}

/// The loader is pinned, so this comes only at exit, before it unloads the drivers.
#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> cl_int {
    lifecycle::on_exit();
    CL_SUCCESS
}
