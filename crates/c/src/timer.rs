//! `kernscope_timer`.

use std::ffi::c_int;

use kernscope::{KernelTimer, Timing};

use crate::options::{Options, bench_of};
use crate::{Out, give, given, source_number, status};

#[repr(C)]
pub struct Reading {
    time: f64,
    cycles: u64,
    kernels: u64,
    source: u32,
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_timer_create(
    options: Option<&Options>,
    timer: Out<Box<KernelTimer>>,
) -> c_int {
    give(timer, || {
        if options.is_some_and(|options| options.timing as usize == Timing::ALL.len()) {
            return Ok(KernelTimer::nothing().into());
        }
        let bench = bench_of(options)?;
        Ok(KernelTimer::new(bench.timing, &bench.target)?.into())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_timer_start(timer: Option<&mut KernelTimer>) -> c_int {
    status(|| Ok(given(timer)?.start()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_timer_stop(timer: Option<&mut KernelTimer>) -> c_int {
    status(|| Ok(given(timer)?.stop()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_timer_reset(timer: Option<&mut KernelTimer>) -> c_int {
    status(|| Ok(given(timer)?.reset()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_timer_read(
    timer: Option<&mut KernelTimer>,
    reading: Out<Reading>,
) -> c_int {
    give(reading, || {
        let read = given(timer)?.read()?;
        let (cycles, kernels) = (read.cycles.unwrap_or(0), read.kernels.unwrap_or(0));
        Ok(Reading { time: read.time.0, cycles, kernels, source: source_number(read.source) })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_timer_destroy(_: Option<Box<KernelTimer>>) {}
