//! `kernscope_options`.

use std::ffi::c_void;

use kernscope::{Bench, Cache, Failure, Target, Timing, duration};

use crate::variant;

#[repr(C)]
pub struct Options {
    pub timing: u32,
    cache: u32,
    cuda_device: i32,
    min_samples: u32,
    opencl_queue: *mut c_void,
    max_noise: f64,
    timeout: f64,
    warm_up: f64,
    threshold: f64,
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_default_options() -> Options {
    let bench = Bench::default();
    Options {
        timing: bench.timing as u32,
        cache: bench.cache as u32,
        cuda_device: -1,
        min_samples: bench.min_samples as u32,
        opencl_queue: std::ptr::null_mut(),
        max_noise: bench.max_noise,
        timeout: bench.timeout.as_secs_f64(),
        warm_up: bench.warm_up.as_secs_f64(),
        threshold: bench.threshold,
    }
}

pub fn bench_of(options: Option<&Options>) -> Result<Bench, Failure> {
    let Some(options) = options else { return Ok(Bench::default()) };
    let target = match options.opencl_queue.is_null() {
        // SAFETY: the header asks for a queue.
        false => unsafe { Target::opencl(options.opencl_queue)? },
        true => u32::try_from(options.cuda_device).map_or(Target::current(), Target::gpu),
    };
    Ok(Bench {
        target,
        timing: variant(Timing::ALL, options.timing)?,
        cache: variant(Cache::ALL, options.cache)?,
        min_samples: options.min_samples as usize,
        max_noise: options.max_noise,
        timeout: duration(options.timeout)?,
        warm_up: duration(options.warm_up)?,
        threshold: options.threshold,
    })
}
