//! Hooks for the commands that run kernels and move data.

use std::ffi::c_void;

use kernscope_format::OpKind::{self, *};
use kernscope_vendor::opencl::*;

use super::tracer::Command::{self, Transfer};
use super::tracer::{Sizes, Tracer};
use super::{forward, hooks, query};

/// The origin or extent of a box, as three numbers.
type Xyz = *const usize;

/// Hooks each `clEnqueue…` from the arguments between its queue and its wait list. Then come the
/// argument that says whether it blocks, if any, and what the command is. After `@` come the
/// maps, which return an address.
macro_rules! commands {
    ($($name:ident($($argument:ident: $type:ty),*) $(if $blocks:ident)? => |$tracer:pat_param| $command:expr;)*
     @ $($map:ident($($map_argument:ident: $map_type:ty),*) if $map_blocks:ident => $bytes:expr;)*) => {
        hooks! {
            $(fn $name(
                queue: cl_command_queue, $($argument: $type,)* waits: cl_uint, wait_list: *const cl_event,
                event: *mut cl_event,
            ) -> cl_int {
                let submit = |event| {
                    let status = forward!($name(queue, $($argument,)* waits, wait_list, event));
                    (status, status == CL_SUCCESS)
                };
                let blocks = false $(|| $blocks != CL_FALSE)?;
                Tracer::enqueue(stringify!($name), queue, blocks, event, submit, |$tracer, _| $command)
            })*

            $(fn $map(
                queue: cl_command_queue, $($map_argument: $map_type,)* waits: cl_uint,
                wait_list: *const cl_event, event: *mut cl_event, status: *mut cl_int,
            ) -> *mut c_void {
                let submit = |event| {
                    let address = forward!($map(queue, $($map_argument,)* waits, wait_list, event, status));
                    (address, !address.is_null())
                };
                let describe = |tracer: &Tracer, address: &*mut c_void| mapped(tracer, *address, $bytes);
                Tracer::enqueue(stringify!($map), queue, $map_blocks != CL_FALSE, event, submit, describe)
            })*
        }
    };
}

commands! {
    clEnqueueNDRangeKernel(kernel: cl_kernel, dimensions: cl_uint, offset: Xyz, global: Xyz, local: Xyz) => |_| {
        let local = extent(local, dimensions).map(|size| size as u32);
        Command::Kernel(kernel, Sizes { global: extent(global, dimensions), local })
    };
    clEnqueueTask(kernel: cl_kernel) => |_| Command::Kernel(kernel, Sizes { global: [1; 3], local: [1; 3] });
    clEnqueueNativeKernel(
        function: Option<unsafe extern "C" fn(*mut c_void)>, arguments: *mut c_void, bytes: usize,
        count: cl_uint, objects: *const cl_mem, places: *mut *const c_void
    ) => |_| Command::NativeKernel;

    clEnqueueReadBuffer(buffer: cl_mem, blocks: cl_bool, offset: usize, bytes: usize, host: *mut c_void)
        if blocks => |_| Transfer(DeviceToHost, bytes as u64);
    clEnqueueWriteBuffer(buffer: cl_mem, blocks: cl_bool, offset: usize, bytes: usize, host: *const c_void)
        if blocks => |_| Transfer(HostToDevice, bytes as u64);
    clEnqueueCopyBuffer(from: cl_mem, to: cl_mem, from_offset: usize, to_offset: usize, bytes: usize)
        => |_| Transfer(DeviceToDevice, bytes as u64);
    clEnqueueFillBuffer(buffer: cl_mem, pattern: *const c_void, pattern_bytes: usize, offset: usize, bytes: usize)
        => |_| Transfer(Memset, bytes as u64);

    clEnqueueReadBufferRect(
        buffer: cl_mem, blocks: cl_bool, origin: Xyz, host_origin: Xyz, region: Xyz, row: usize,
        slice: usize, host_row: usize, host_slice: usize, host: *mut c_void
    ) if blocks => |_| Transfer(DeviceToHost, volume(region));
    clEnqueueWriteBufferRect(
        buffer: cl_mem, blocks: cl_bool, origin: Xyz, host_origin: Xyz, region: Xyz, row: usize,
        slice: usize, host_row: usize, host_slice: usize, host: *const c_void
    ) if blocks => |_| Transfer(HostToDevice, volume(region));
    clEnqueueCopyBufferRect(
        from: cl_mem, to: cl_mem, from_origin: Xyz, to_origin: Xyz, region: Xyz, from_row: usize,
        from_slice: usize, to_row: usize, to_slice: usize
    ) => |_| Transfer(DeviceToDevice, volume(region));

    clEnqueueReadImage(image: cl_mem, blocks: cl_bool, origin: Xyz, region: Xyz, row: usize, slice: usize, host: *mut c_void)
        if blocks => |_| Transfer(DeviceToHost, image_bytes(image, region));
    clEnqueueWriteImage(image: cl_mem, blocks: cl_bool, origin: Xyz, region: Xyz, row: usize, slice: usize, host: *const c_void)
        if blocks => |_| Transfer(HostToDevice, image_bytes(image, region));
    clEnqueueCopyImage(image: cl_mem, to: cl_mem, origin: Xyz, to_origin: Xyz, region: Xyz)
        => |_| Transfer(DeviceToDevice, image_bytes(image, region));
    clEnqueueCopyImageToBuffer(image: cl_mem, buffer: cl_mem, origin: Xyz, region: Xyz, offset: usize)
        => |_| Transfer(DeviceToDevice, image_bytes(image, region));
    clEnqueueCopyBufferToImage(buffer: cl_mem, image: cl_mem, offset: usize, origin: Xyz, region: Xyz)
        => |_| Transfer(DeviceToDevice, image_bytes(image, region));
    clEnqueueFillImage(image: cl_mem, colour: *const c_void, origin: Xyz, region: Xyz)
        => |_| Transfer(Memset, image_bytes(image, region));

    clEnqueueUnmapMemObject(object: cl_mem, address: *mut c_void) => |tracer| unmapped(tracer, address);
    clEnqueueMigrateMemObjects(count: cl_uint, objects: *const cl_mem, flags: cl_mem_migration_flags) => |_| {
        let size = |index| query!(clGetMemObjectInfo(*objects.add(index), CL_MEM_SIZE)).unwrap_or(0);
        migration(flags, (0..count as usize).map(size))
    };

    clEnqueueSVMMemcpy(blocks: cl_bool, to: *mut c_void, from: *const c_void, bytes: usize)
        if blocks => |tracer| Transfer(shared_direction(tracer, from, to), bytes as u64);
    clEnqueueSVMMemFill(address: *mut c_void, pattern: *const c_void, pattern_bytes: usize, bytes: usize)
        => |_| Transfer(Memset, bytes as u64);
    clEnqueueSVMMap(blocks: cl_bool, flags: cl_map_flags, address: *mut c_void, bytes: usize)
        if blocks => |tracer| mapped(tracer, address, bytes as u64);
    clEnqueueSVMUnmap(address: *mut c_void) => |tracer| unmapped(tracer, address);
    clEnqueueSVMMigrateMem(count: cl_uint, addresses: *mut *const c_void, sizes: *const usize, flags: cl_mem_migration_flags)
    => |tracer| {
        let size = |index| match if sizes.is_null() { 0 } else { *sizes.add(index) } {
            0 => shared_bytes(tracer, *addresses.add(index)).unwrap_or(0),
            bytes => bytes,
        };
        migration(flags, (0..count as usize).map(size))
    };

    @
    clEnqueueMapBuffer(buffer: cl_mem, blocks: cl_bool, flags: cl_map_flags, offset: usize, bytes: usize)
        if blocks => bytes as u64;
    clEnqueueMapImage(
        image: cl_mem, blocks: cl_bool, flags: cl_map_flags, origin: Xyz, region: Xyz, row: *mut usize,
        slice: *mut usize
    ) if blocks => image_bytes(image, region);
}

/// Zeros if the program gave no sizes.
#[inline]
unsafe fn extent(sizes: Xyz, dimensions: cl_uint) -> [u64; 3] {
    if sizes.is_null() {
        return [0; 3];
    }
    [0, 1, 2].map(|axis| match axis < dimensions {
        // SAFETY: the driver has accepted `sizes` as having that many dimensions.
        true => unsafe { *sizes.add(axis as usize) as u64 },
        false => 1,
    })
}

unsafe fn volume(region: Xyz) -> u64 {
    // SAFETY: a region has three dimensions.
    unsafe { extent(region, 3) }.iter().product()
}

unsafe fn image_bytes(image: cl_mem, region: Xyz) -> u64 {
    // SAFETY: the driver has accepted both.
    unsafe { volume(region) * query!(clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE)).unwrap_or(0u64) }
}

fn mapped(tracer: &Tracer, address: *mut c_void, bytes: u64) -> Command {
    tracer.state().mapped.insert(address.addr(), bytes);
    Transfer(Map, bytes)
}

fn unmapped(tracer: &Tracer, address: *mut c_void) -> Command {
    Transfer(Unmap, tracer.state().mapped.remove(&address.addr()).unwrap_or(0))
}

fn migration(flags: cl_mem_migration_flags, sizes: impl Iterator<Item = usize>) -> Command {
    let kind =
        if flags & CL_MIGRATE_MEM_OBJECT_HOST == 0 { MigrationToDevice } else { MigrationToHost };
    Transfer(kind, sizes.sum::<usize>() as u64)
}

/// The size of the shared allocation that holds `address`.
fn shared_bytes(tracer: &Tracer, address: *const c_void) -> Option<usize> {
    let (&start, &bytes) = tracer.state().shared.range(..=address.addr()).next_back()?;
    (address.addr() - start < bytes).then_some(bytes)
}

fn shared_direction(tracer: &Tracer, from: *const c_void, to: *const c_void) -> OpKind {
    match (shared_bytes(tracer, from), shared_bytes(tracer, to)) {
        (None, Some(_)) => HostToDevice,
        (Some(_), None) => DeviceToHost,
        (Some(_), Some(_)) => DeviceToDevice,
        (None, None) => HostToHost,
    }
}
