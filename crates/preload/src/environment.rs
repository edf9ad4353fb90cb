//! Leaves a mark in the run when a program's environment would keep the agent out of it.

use core::ffi::{CStr, c_char};

/// A list of strings that ends in null, or null.
type Environment = *const *const c_char;
type Path = [c_char; libc::PATH_MAX as usize];

const RUN_DIR: &CStr = c"KERNSCOPE_DIR=";
static mut CLEARED_FILE: Path = [0; size_of::<Path>()];
static mut REPLACED_FILE: Path = [0; size_of::<Path>()];

/// # Safety
/// `environment` must be one, and there must be no other thread.
pub unsafe fn start(environment: Environment) {
    // SAFETY: the caller vouches for both, and snprintf keeps to the size.
    unsafe {
        let Some(directory) = value(environment, RUN_DIR) else { return };
        for (path, pattern) in [
            (&raw mut CLEARED_FILE, c"%s/cleared-environment"),
            (&raw mut REPLACED_FILE, c"%s/replaced-injection"),
        ] {
            libc::snprintf(path.cast(), size_of::<Path>(), pattern.as_ptr(), directory.as_ptr());
        }
        check(environment);
    }
}

/// # Safety
/// `environment` must be one.
pub unsafe fn check(environment: Environment) {
    // SAFETY: the paths were last written at start, and end in NUL.
    unsafe {
        let tools =
            [c"KERNSCOPE_AGENT=", c"CUDA_INJECTION64_PATH="].map(|it| value(environment, it));
        let mark = match tools {
            _ if value(environment, RUN_DIR).is_none() => &raw const CLEARED_FILE,
            [Some(agent), Some(injected)] if agent != injected => &raw const REPLACED_FILE,
            _ => return,
        };
        libc::mknod(mark.cast(), libc::S_IFREG | 0o600, 0);
    }
}

unsafe fn value<'a>(mut environment: Environment, assignment: &CStr) -> Option<&'a CStr> {
    let length = assignment.count_bytes();
    // SAFETY: the walk stops at the list's end.
    unsafe {
        while !environment.is_null() && !(*environment).is_null() {
            if libc::strncmp(*environment, assignment.as_ptr(), length) == 0 {
                return Some(CStr::from_ptr((*environment).add(length)));
            }
            environment = environment.add(1);
        }
    }
    None
}
