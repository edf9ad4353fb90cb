//! Forks, and the ways in which a process ends.

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::recorder::{Flush, Recorder};
use crate::{cuda, guard, host, kokkos, level_zero, nvtx, opencl, process, ranges, rocm};

type OnClaim = unsafe extern "C" fn(*const c_char, bool) -> *const c_char;
type Attach = extern "C" fn(extern "C" fn(), OnClaim);

/// Installs the hooks that forked children inherit.
pub fn attach() {
    static ATTACHED: AtomicBool = AtomicBool::new(false);
    if ATTACHED.swap(true, Relaxed) {
        return;
    }
    guard::silence_panics();
    // SAFETY: the handlers live in a library that is never unloaded, and the symbol, if the
    // preload library is present, has that type.
    unsafe {
        libc::pthread_atfork(None, None, Some(after_fork));
        let attach = libc::dlsym(libc::RTLD_DEFAULT, c"kernscope_preload_attach".as_ptr());
        if let Some(attach) = std::mem::transmute::<*mut c_void, Option<Attach>>(attach) {
            attach(on_leave, cuda::on_claim);
        }
    }
}

/// Exit handlers run in reverse order, so call this after the vendor has registered its own.
pub fn flush_at_exit() {
    // SAFETY: the handler lives in a library that is never unloaded.
    unsafe { libc::atexit(on_exit) };
}

pub extern "C" fn on_exit() {
    Recorder::existing().map(|recorder| recorder.flush(Flush::Exit));
}

extern "C" fn on_leave() {
    Recorder::existing().map(|recorder| recorder.flush(Flush::Leave));
}

extern "C" fn after_fork() {
    process::forget_thread_id();
    Recorder::forget();
    cuda::forget();
    opencl::forget();
    rocm::forget();
    level_zero::forget();
    host::forget();
    ranges::forget();
    kokkos::sections::forget();
    nvtx::forget();
}
