//! Ranges.

use std::ffi::{CStr, c_char, c_int};

use kernscope::Range;

use crate::status;

/// Measured only when it is asked for, which it is not outside a run.
struct Name(*const c_char);

impl AsRef<[u8]> for Name {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the header asks for a string.
        if self.0.is_null() { b"" } else { unsafe { CStr::from_ptr(self.0) }.to_bytes() }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_range_push(name: *const c_char) {
    Range::push(Name(name));
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_range_pop() {
    Range::pop();
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_mark(name: *const c_char) {
    kernscope::mark(Name(name));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_switch_kokkos(name: *const c_char, on: c_int) -> c_int {
    status(|| {
        kernscope::switch_kokkos(String::from_utf8_lossy(Name(name).as_ref()).parse()?, on != 0);
        Ok(())
    })
}
