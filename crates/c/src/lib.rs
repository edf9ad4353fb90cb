//! The functions of `include/kernscope.h`, which documents them.
//!
//! Every pointer must be null, or what that header says it is. A null one is an error.

#![allow(clippy::missing_safety_doc)]

mod bench;
mod device;
mod options;
mod range;
mod timer;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kernscope::{Failure, Source};

/// A place for a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

fn status(body: impl FnOnce() -> Result<(), Failure>) -> c_int {
    let outcome =
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err("kernscope panicked".into()));
    outcome.map_or_else(
        |error| {
            LAST_ERROR.set(c_string(&error.to_string()));
            -1
        },
        |()| 0,
    )
}

/// Fills `out` with what `make` gives.
fn give<T>(out: Out<T>, make: impl FnOnce() -> Result<T, Failure>) -> c_int {
    status(|| {
        given(out)?.write(make()?);
        Ok(())
    })
}

fn given<T>(pointer: Option<T>) -> Result<T, Failure> {
    pointer.ok_or_else(|| "an argument is null".into())
}

/// The variant that has this number in the header, which lists them in the same order.
fn variant<T: Copy>(all: &[T], number: u32) -> Result<T, Failure> {
    all.get(number as usize)
        .copied()
        .ok_or_else(|| format!("{number} is no value of its enum").into())
}

fn source_number(source: Option<Source>) -> u32 {
    source.map_or(Source::ALL.len() as u32, |source| source as u32)
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}
