//! The tool that the user had named. Kokkos loads only one, so the agent loads that.

use std::ffi::{CStr, CString, OsString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use kernscope_format::NEXT_KOKKOS_TOOL_VARIABLE;

use crate::text::bytes_of;

/// A job script may have set the old variable after the launcher. The preload library hides that
/// from `getenv`, but not from a listing.
fn path() -> Option<OsString> {
    let agent = std::env::var_os("KERNSCOPE_AGENT");
    let is_another =
        |path: &OsString| agent.as_ref().is_some_and(|ours| ours != path) && !path.is_empty();
    let old = std::env::vars_os()
        .find(|(name, path)| name == "KOKKOS_PROFILE_LIBRARY" && is_another(path));
    old.map(|(_, path)| path).or_else(|| std::env::var_os(NEXT_KOKKOS_TOOL_VARIABLE))
}

/// Its handle, or why it has none.
fn library() -> Option<&'static Result<usize, String>> {
    static LIBRARY: OnceLock<Option<Result<usize, String>>> = OnceLock::new();
    let load = || {
        let path = CString::new(path()?.into_vec()).ok()?;
        // SAFETY: the user asked Kokkos to load this library, which does it with these flags.
        Some(unsafe {
            match libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) {
                handle if handle.is_null() => {
                    Err(String::from_utf8_lossy(bytes_of(libc::dlerror())).into())
                }
                handle => Ok(handle.expose_provenance()),
            }
        })
    };
    LIBRARY.get_or_init(load).as_ref()
}

pub fn is_loaded() -> bool {
    library().is_some_and(Result::is_ok)
}

/// # Safety
/// `F` is the type of a pointer to that function.
pub unsafe fn function<F: Copy>(symbol: &CStr) -> Option<F> {
    let handle = std::ptr::with_exposed_provenance_mut(*library()?.as_ref().ok()?);
    // SAFETY: the library is never closed, and the caller vouches for the type.
    unsafe {
        let address: *mut c_void = libc::dlsym(handle, symbol.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

pub fn has(symbol: &CStr) -> bool {
    // SAFETY: it is not called.
    unsafe { function::<extern "C" fn()>(symbol) }.is_some()
}

pub fn problem() -> Option<String> {
    match library()? {
        Err(cause) => Some(format!("Your own Kokkos tool could not be loaded: {cause}.")),
        Ok(_) => has(c"kokkosp_request_values").then(|| {
            "Your own Kokkos tool got its profiling callbacks, but none for tuning.".into()
        }),
    }
}
