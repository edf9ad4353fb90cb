//! The name by which ROCm finds a tool. It passes the call to the agent.

use core::ffi::{c_char, c_void};
use core::mem::transmute;
use core::ptr::null;

type Configure = unsafe extern "C" fn(u32, *const c_char, u32, *mut c_void) -> *const c_void;

#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_configure(
    version: u32,
    version_text: *const c_char,
    priority: u32,
    client: *mut c_void,
) -> *const c_void {
    // SAFETY: the launcher names the agent, whose function has the type of this one.
    unsafe {
        let path = libc::getenv(c"KERNSCOPE_AGENT".as_ptr()).as_ref();
        let agent = path.and_then(|path| libc::dlopen(path, libc::RTLD_LAZY).as_mut());
        let entry = agent.map(|it| libc::dlsym(it, c"kernscope_rocprofiler_configure".as_ptr()));
        let configure = entry.and_then(|entry| transmute::<*mut c_void, Option<Configure>>(entry));
        configure.map_or(null(), |configure| configure(version, version_text, priority, client))
    }
}
