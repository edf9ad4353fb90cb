//! Gets under a loader that has no layers, such as the CUDA toolkit's.
//!
//! The launcher also lists the agent in `OCL_ICD_FILENAMES`, so every loader asks it whether it is
//! a driver. It says no, but first enters its hooks in the dispatch tables of the real drivers,
//! through which that loader makes every call. Unlike a preloaded shim, this also serves programs
//! that open the loader with `dlopen` or link it statically.

use std::env;
use std::ffi::{CString, OsStr, c_char, c_void};
use std::mem::{offset_of, transmute};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;

use kernscope_format::NoticeKind;
use kernscope_vendor::loaded;
use kernscope_vendor::opencl::{
    CL_PLATFORM_VERSION, CL_SUCCESS, Dispatch, cl_int, cl_platform_id, cl_uint, info_text,
};

use super::tracer::Tracer;
use super::{BELOW, Below, ENTRIES, GUARD, copy_table, hook_table, mend_list};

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
    let mut tables: Vec<_> =
        driver_names().iter().flat_map(|name| unsafe { tables_of(name) }).flatten().collect();
    tables.sort();
    tables.dedup_by_key(|(table, _)| *table);
    // SAFETY: each table has the entries of its platform's version.
    let saved = tables
        .iter()
        .map(|&(table, entries)| (table.addr(), unsafe { copy_table(table, entries) }));
    BELOW
        .set(Below::Drivers(Some(saved.collect::<Vec<_>>()).filter(|saved| !saved.is_empty())?))
        .ok()?;
    for (table, entries) in tables {
        // SAFETY: as above.
        if let Err(error) = unsafe { patch(table.cast(), entries) } {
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
        let table_of = |platform: cl_platform_id| {
            let table =
                platform.cast::<*mut Dispatch>().as_ref().filter(|table| !table.is_null())?;
            let version = info_text((**table).clGetPlatformInfo, platform, CL_PLATFORM_VERSION)?;
            Some((*table, entries_of(&version)))
        };
        Some(platforms.into_iter().filter_map(table_of).collect())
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
unsafe fn patch(table: *mut usize, entries: usize) -> std::io::Result<()> {
    // SAFETY: a table is an array of addresses, in pages that hold data only.
    unsafe {
        let page =
            table.map_addr(|address| address & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1));
        let bytes = table.add(entries).addr() - page.addr();
        if libc::mprotect(page.cast(), bytes, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            return Err(std::io::Error::last_os_error());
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
