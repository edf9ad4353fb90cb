//! Gets under a loader that has no layers, such as the CUDA toolkit's.
//!
//! The launcher also lists the agent in `OCL_ICD_FILENAMES`, so every loader asks it whether it is
//! a driver. It says no, but first enters its hooks in the dispatch tables of the real drivers,
//! through which that loader makes every call. Unlike a preloaded shim, this also serves programs
//! that open the loader with `dlopen` or link it statically.

use std::env;
use std::ffi::{CString, OsStr, c_char, c_void};
use std::io;
use std::mem::{offset_of, transmute};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use kernscope_format::NoticeKind;
use kernscope_vendor::loaded;
use kernscope_vendor::opencl::{
    CL_DEVICE_PLATFORM, CL_PLATFORM_VERSION, CL_QUEUE_DEVICE, CL_SUCCESS, Dispatch,
    cl_command_queue, cl_int, cl_platform_id, cl_uint, info, info_text,
};

use super::tracer::Tracer;
use super::{BELOW, Below, ENTRIES, GUARD, copy_table, hook_table, mend_list};
use crate::process::lock;

const MOST_DRIVERS: usize = 32;

type GetAddress = unsafe extern "C" fn(*const c_char) -> *mut c_void;
type GetPlatforms = unsafe extern "C" fn(cl_uint, *mut cl_platform_id, *mut cl_uint) -> cl_int;

#[unsafe(no_mangle)]
extern "C" fn clGetExtensionFunctionAddress(_: *const c_char) -> *mut c_void {
    GUARD.run(|| {
        mend_list("OCL_ICD_FILENAMES");
        // A loader that reads the variable has its name among its constants.
        if BELOW.get().is_none()
            && !loaded::contains_text(loaded::foreign_caller()?, b"OPENCL_LAYERS")
        {
            patch_drivers();
        }
        Some(())
    });
    null_mut()
}

fn patch_drivers() -> Option<()> {
    let recorder = Tracer::announce("the drivers' dispatch tables")?;
    // SAFETY: the loader is about to load the same libraries as drivers.
    let tables = driver_names().into_iter().flat_map(|name| unsafe { tables_of(&name) });
    for (table, entries) in tables.flatten() {
        // SAFETY: each table has the entries of its platform's version.
        if let Err(error) = unsafe { save_and_patch(table, entries) } {
            let message = format!(
                "OpenCL was not traced: its loader has no layers, and a driver's table cannot be \
                 changed ({error}). Put ocl-icd's libOpenCL.so.1 first in LD_LIBRARY_PATH."
            );
            recorder.log().notice(NoticeKind::VendorLibraryFailed, message);
            recorder.store_notes();
        }
    }
    Some(())
}

/// Gets under the driver of a queue that the program made before the agent was loaded.
///
/// # Safety
/// `queue` must be alive.
pub unsafe fn get_under(queue: cl_command_queue) -> io::Result<()> {
    // SAFETY: the caller vouches for the queue, which starts with its table.
    unsafe {
        let table = &**queue.cast::<*const Dispatch>();
        let found = info(table.clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE)
            .and_then(|device| info(table.clGetDeviceInfo, device, CL_DEVICE_PLATFORM))
            .and_then(|platform| table_of(platform));
        let (table, entries) =
            found.ok_or_else(|| io::Error::other("the queue has no platform"))?;
        save_and_patch(table, entries)
    }
}

/// It does nothing to a table that has our hooks, or if we are a layer.
///
/// # Safety
/// `table` must be a driver's, and have `entries` entries.
unsafe fn save_and_patch(table: *mut Dispatch, entries: usize) -> io::Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    let empty = || Below::Drivers((0..MOST_DRIVERS).map(|_| OnceLock::new()).collect());
    let Below::Drivers(saved) = BELOW.get_or_init(empty) else { return Ok(()) };
    let is_its =
        |slot: &&OnceLock<(usize, _)>| slot.get().is_none_or(|(at, _)| *at == table.addr());
    let slot = saved.iter().find(is_its).ok_or_else(|| io::Error::other("too many drivers"))?;
    // SAFETY: the caller vouches for the table.
    unsafe {
        match slot.set((table.addr(), copy_table(table, entries))) {
            Ok(()) => patch(table.cast(), entries),
            Err(_) => Ok(()),
        }
    }
}

/// The drivers that a Khronos loader finds.
fn driver_names() -> Vec<CString> {
    let listed = env::var_os("OCL_ICD_FILENAMES").unwrap_or_default();
    let folder = env::var_os("OCL_ICD_VENDORS").map_or("/etc/OpenCL/vendors".into(), PathBuf::from);
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let registered =
        files.filter(|path| path.extension() == Some(OsStr::new("icd"))).flat_map(std::fs::read);
    (listed.as_bytes().split(|&byte| byte == b':').map(Vec::from).chain(registered))
        .flat_map(|name| CString::new(name.trim_ascii()))
        .filter(|name| !name.is_empty())
        .collect()
}

/// The table of each of a driver's platforms, and how many entries it has.
///
/// # Safety
/// `name` must be an OpenCL driver's, or no library's.
unsafe fn tables_of(name: &CString) -> Option<Vec<(*mut Dispatch, usize)>> {
    // SAFETY: these are the calls that cl_khr_icd specifies, and a platform starts with its table.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW).as_mut()?;
        let get_address = libc::dlsym(library, c"clGetExtensionFunctionAddress".as_ptr());
        libc::dlsym(library, kernscope_format::AGENT_TABLE_SYMBOL.as_ptr())
            .is_null()
            .then_some(())?;
        let get_platforms = transmute::<*mut c_void, Option<GetAddress>>(get_address)?(
            c"clIcdGetPlatformIDsKHR".as_ptr(),
        );
        let get_platforms = transmute::<*mut c_void, Option<GetPlatforms>>(get_platforms)?;
        let mut count = 0;
        (get_platforms(0, null_mut(), &mut count) == CL_SUCCESS).then_some(())?;
        let mut platforms = vec![null_mut(); count as usize];
        (get_platforms(count, platforms.as_mut_ptr(), null_mut()) == CL_SUCCESS).then_some(())?;
        Some(platforms.into_iter().filter_map(|platform| table_of(platform)).collect())
    }
}

/// # Safety
/// `platform` must be alive or null.
unsafe fn table_of(platform: cl_platform_id) -> Option<(*mut Dispatch, usize)> {
    // SAFETY: a platform starts with its table.
    unsafe {
        let table = platform.cast::<*mut Dispatch>().as_ref().filter(|table| !table.is_null())?;
        let version = info_text((**table).clGetPlatformInfo, platform, CL_PLATFORM_VERSION)?;
        Some((*table, entries_of(&version)))
    }
}

/// A driver's table may end with the functions of its version, given as `OpenCL 1.2 …`.
fn entries_of(version: &str) -> usize {
    let end = match version.get(7..10).unwrap_or_default() {
        number if number >= "3.0" => offset_of!(Dispatch, clSetContextDestructorCallback),
        number if number >= "2.1" => offset_of!(Dispatch, clSetProgramReleaseCallback),
        number if number >= "2.0" => offset_of!(Dispatch, clGetKernelSubGroupInfoKHR),
        number if number >= "1.2" => offset_of!(Dispatch, clCreateFromGLTexture),
        _ => offset_of!(Dispatch, clCreateSubDevicesEXT),
    };
    end / size_of::<usize>()
}

/// # Safety
/// `table` must have `entries` entries, and have been saved in [`BELOW`].
unsafe fn patch(table: *mut usize, entries: usize) -> io::Result<()> {
    // SAFETY: a table is an array of addresses, in pages that hold data only.
    unsafe {
        let page =
            table.map_addr(|address| address & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1));
        let bytes = table.add(entries).addr() - page.addr();
        if libc::mprotect(page.cast(), bytes, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            return Err(io::Error::last_os_error());
        }
        let hooks = transmute::<Dispatch, [usize; ENTRIES]>(hook_table());
        for (index, &hook) in hooks.iter().enumerate().take(entries) {
            if hook != 0 && *table.add(index) != 0 {
                table.add(index).write_volatile(hook);
            }
        }
    }
    Ok(())
}
