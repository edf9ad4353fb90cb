//! The functions that Kokkos looks for in a tool. Each one also calls the user's own tool, outside
//! the range that it times.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::labels::DeviceId;
use super::{SpaceHandle, ToolSettings, next_tool};
use crate::ranges::{Stack, with_lane};
use crate::text::bytes_of;

type Text = *const c_char;
type Data = *const c_void;

#[repr(C)]
struct ProgrammingInterface([usize; 32]);

macro_rules! hooks {
    ($($name:ident($($argument:ident: $type:ty),*) $(first $first:expr,)? $(then $then:expr,)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) {
            const SYMBOL: &[u8] = concat!(stringify!($name), "\0").as_bytes();
            static NEXT: OnceLock<Option<unsafe extern "C" fn($($type),*)>> = OnceLock::new();
            // SAFETY: Kokkos passes valid arguments, and a tool's function has the type of ours.
            unsafe {
                $($first;)?
                let symbol = || CStr::from_bytes_with_nul_unchecked(SYMBOL);
                if let Some(next) = NEXT.get_or_init(|| next_tool::function(symbol())) {
                    next($($argument),*);
                }
                $($then;)?
            }
        }
    )*};
}

hooks! {
    kokkosp_init_library(order: c_int, version: u64, count: u32, devices: Data) then super::begin(),;
    kokkosp_finalize_library() then super::finish(),;
    kokkosp_request_tool_settings(count: u32, settings: *mut ToolSettings)
        then super::choose_fencing(&mut *settings),;

    kokkosp_begin_parallel_for(name: Text, device: DeviceId, id: *mut u64)
        then super::begin_kernel(0, bytes_of(name), device),;
    kokkosp_begin_parallel_reduce(name: Text, device: DeviceId, id: *mut u64)
        then super::begin_kernel(1, bytes_of(name), device),;
    kokkosp_begin_parallel_scan(name: Text, device: DeviceId, id: *mut u64)
        then super::begin_kernel(2, bytes_of(name), device),;
    kokkosp_end_parallel_for(id: u64) first end(Stack::KOKKOS_KERNELS),;
    kokkosp_end_parallel_reduce(id: u64) first end(Stack::KOKKOS_KERNELS),;
    kokkosp_end_parallel_scan(id: u64) first end(Stack::KOKKOS_KERNELS),;

    kokkosp_begin_fence(name: Text, device: DeviceId, id: *mut u64)
        then super::begin_fence(bytes_of(name), device),;
    kokkosp_end_fence(id: u64) first end(Stack::KOKKOS_FENCES),;

    kokkosp_begin_deep_copy(
        to_space: SpaceHandle, to: Text, to_data: Data,
        from_space: SpaceHandle, from: Text, from_data: Data, bytes: u64
    ) then super::begin_copy(
        (from_space.name(), bytes_of(from)), (to_space.name(), bytes_of(to)), bytes
    ),;
    kokkosp_end_deep_copy() first end(Stack::KOKKOS_COPIES),;

    kokkosp_push_profile_region(name: Text) then super::push_region(bytes_of(name)),;
    kokkosp_pop_profile_region() first end(Stack::KOKKOS_REGIONS),;
    kokkosp_profile_event(name: Text) then super::event(bytes_of(name)),;

    kokkosp_create_profile_section(name: Text, id: *mut u32)
        then super::sections::create(bytes_of(name), &mut *id),;
    kokkosp_start_profile_section(id: u32) then super::sections::start(id),;
    kokkosp_stop_profile_section(id: u32) first super::sections::stop(id),;
    kokkosp_destroy_profile_section(id: u32) first super::sections::destroy(id),;

    kokkosp_allocate_data(space: SpaceHandle, name: Text, data: Data, bytes: u64)
        then super::memory_changes(true, (space.name(), bytes_of(name)), bytes),;
    kokkosp_deallocate_data(space: SpaceHandle, name: Text, data: Data, bytes: u64)
        then super::memory_changes(false, (space.name(), bytes_of(name)), bytes),;

    kokkosp_parse_args(count: c_int, words: *mut *mut c_char);
    kokkosp_print_help(program: *mut c_char);
    kokkosp_declare_metadata(key: Text, value: Text);
    kokkosp_dual_view_sync(name: Text, data: Data, is_device: bool);
    kokkosp_dual_view_modify(name: Text, data: Data, is_device: bool);
    kokkosp_provide_tool_programming_interface(count: u32, interface: ProgrammingInterface);
}

#[inline]
fn end(stack: Stack) {
    with_lane(|lane| lane.pop(stack));
}

/// The preload library asks this about the code that reads `KOKKOS_PROFILE_LIBRARY`.
#[unsafe(no_mangle)]
extern "C" fn kernscope_is_old_kokkos(code: Data) -> bool {
    !kernscope_vendor::loaded::contains_text(code, b"KOKKOS_TOOLS_LIBS\0")
}
