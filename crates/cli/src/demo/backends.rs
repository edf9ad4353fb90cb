//! The demo's count on each kind of device.

use std::ffi::CString;
use std::thread;

use anyhow::{Result, ensure};
use kernscope::Agent;
use kernscope_vendor::{cuda, opencl};

use crate::arguments::{DemoBackend, Workload};

/// The count is repeated, so that the profile has a spread to show.
const ROUNDS: usize = 10;
const THREADS_PER_BLOCK: u32 = 256;
const SUBTOTALS: usize = 1 << 16;

/// The device's description, and its count.
type Counted = Result<(String, u64)>;

pub fn count_above(values: &[u64], threshold: u64) -> u64 {
    values.iter().filter(|&&value| value > threshold).count() as u64
}

pub fn count(workload: &Workload, values: &[u64]) -> Counted {
    let &Workload { threshold, device, backend, .. } = workload;
    let cuda = || cuda::Driver::load().and_then(|driver| driver.start().map(|()| driver));
    match backend {
        Some(DemoBackend::Cuda) => on_cuda(&cuda()?, device, values, threshold),
        Some(DemoBackend::Opencl) => on_opencl(&opencl::Loader::load()?, device, values, threshold),
        Some(DemoBackend::Cpu) => on_threads(device, values, threshold),
        None => {
            if let Ok(driver) = cuda() {
                return on_cuda(&driver, device, values, threshold);
            }
            match opencl::Loader::load() {
                Ok(loader) if loader.device_count() > 0 => {
                    on_opencl(&loader, device, values, threshold)
                }
                _ => on_threads(device, values, threshold),
            }
        }
    }
}

fn on_cuda(driver: &cuda::Driver, ordinal: u32, values: &[u64], threshold: u64) -> Counted {
    let device = driver.device(ordinal)?;
    let context = cuda::Context::new(driver, &device)?;
    let [clear, count] =
        context.load(&CString::new(include_str!("count.ptx"))?, [c"clear", c"count_above"])?;
    let (input, subtotals) = (context.upload(values)?, context.allocate(SUBTOTALS)?);
    let blocks = |threads: usize| threads.div_ceil(THREADS_PER_BLOCK as usize) as u32;
    let arguments =
        [input.address, values.len() as u64, threshold, subtotals.address, SUBTOTALS as u64];
    for _ in 0..ROUNDS {
        // SAFETY: these are the arguments that count.ptx declares.
        unsafe {
            clear.launch(blocks(SUBTOTALS), THREADS_PER_BLOCK, &arguments[3..])?;
            count.launch(blocks(values.len()), THREADS_PER_BLOCK, &arguments)?;
        }
    }
    Ok((format!("{} through CUDA", device.name), subtotals.download()?.iter().sum()))
}

fn on_opencl(loader: &opencl::Loader, index: u32, values: &[u64], threshold: u64) -> Counted {
    let queue = loader.queue(index as usize)?;
    let [clear, count] =
        queue.build(&CString::new(include_str!("count.cl"))?, [c"clear", c"count_above"])?;
    let (input, subtotals) = (queue.upload(values)?, queue.allocate(SUBTOTALS)?);
    let arguments = [input.argument(), values.len() as u64, threshold, subtotals.argument()];
    for _ in 0..ROUNDS {
        // SAFETY: these are the arguments that count.cl declares, with one subtotal for each item.
        unsafe {
            queue.launch(&clear, SUBTOTALS, &arguments[3..])?;
            queue.launch(&count, SUBTOTALS, &arguments)?;
        }
    }
    Ok((
        format!("{} through OpenCL", queue.device_name),
        queue.download(&subtotals, SUBTOTALS)?.iter().sum(),
    ))
}

fn on_threads(index: u32, values: &[u64], threshold: u64) -> Counted {
    ensure!(index == 0, "there is no device {index}; the CPU is device 0");
    let agent = Agent::attach()?;
    let parts = values.chunks(values.len().div_ceil(thread::available_parallelism()?.get()));
    let count = || {
        thread::scope(|scope| {
            let workers: Vec<_> = parts
                .clone()
                .map(|part| scope.spawn(move || count_above(part, threshold)))
                .collect();
            workers.into_iter().map(|worker| worker.join().expect("counting cannot panic")).sum()
        })
    };
    let mut counted = 0;
    for _ in 0..ROUNDS {
        counted = agent.host_kernel("count_above", parts.len() as u32, count);
    }
    Ok(("the CPU with host threads".into(), counted))
}
