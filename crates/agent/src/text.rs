//! The program's C strings.

use std::ffi::{CStr, c_char};

/// # Safety
/// `text` is null, or a string that outlives the result.
#[inline]
pub unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// As UTF-8.
///
/// # Safety
/// `text` is null or a wide string.
pub unsafe fn bytes_of_wide(text: *const libc::wchar_t) -> Vec<u8> {
    if text.is_null() {
        return Vec::new();
    }
    // SAFETY: as the caller promises.
    let codes = unsafe { std::slice::from_raw_parts(text, libc::wcslen(text)) };
    let decode = |&code| char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
    codes.iter().map(decode).collect::<String>().into_bytes()
}
