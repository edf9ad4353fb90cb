//! The demo's count on each kind of device.

use std::ffi::CString;
use std::thread;

use anyhow::{Result, ensure};
use kernscope::Agent;
use kernscope_vendor::{cuda, hip, opencl};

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

    match backend {
        Some(DemoBackend::Cuda) => on_cuda(device, values, threshold),
        Some(DemoBackend::Hip) => on_hip(device, values, threshold),
        Some(DemoBackend::Opencl) => on_opencl(device, values, threshold),
        None if cuda::Driver::started().is_ok() => on_cuda(device, values, threshold),
        None if hip::Device::at(0).is_ok() => on_hip(device, values, threshold),
        None if opencl::Device::at(0).is_ok() => on_opencl(device, values, threshold),
        Some(DemoBackend::Cpu) | None => on_threads(device, values, threshold),
    }
}

fn on_cuda(ordinal: u32, values: &[u64], threshold: u64) -> Counted {
    let (context, device) =
        (cuda::Context::primary(ordinal)?, cuda::Driver::load()?.device(ordinal)?);
    let ptx = CString::new(include_str!("count.ptx"))?;
    let [clear, count] = cuda::Function::load(
        &ptx,
        [c"clear", c"count_above"],
        std::env::var_os(kernscope_format::HOTSPOTS_VARIABLE).is_some(),
    )?;
    let (input, subtotals) =
        (cuda::Buffer::upload(context, values)?, cuda::Buffer::allocate(context, SUBTOTALS)?);

    let arguments =
        [input.address, values.len() as u64, threshold, subtotals.address, SUBTOTALS as u64];
    for _ in 0..ROUNDS {
        // SAFETY: these are the arguments that count.ptx declares.
        unsafe {
            clear.launch(context, blocks(SUBTOTALS), THREADS_PER_BLOCK, &arguments[3..])?;
            count.launch(context, blocks(values.len()), THREADS_PER_BLOCK, &arguments)?;
        }
    }
    Ok((format!("{} through CUDA", device.name), subtotals.download()?.iter().sum()))
}

fn on_hip(ordinal: u32, values: &[u64], threshold: u64) -> Counted {
    let device = hip::Device::at(ordinal)?;
    let [clear, count] = device.build(include_str!("count.hip"), [c"clear", c"count_above"])?;
    let (input, totals) =
        (hip::Buffer::upload(device, values)?, hip::Buffer::allocate(device, SUBTOTALS)?);
    let arguments =
        [input.address, values.len() as u64, threshold, totals.address, SUBTOTALS as u64];
    for _ in 0..ROUNDS {
        // SAFETY: these are the arguments that count.hip declares.
        unsafe {
            clear.launch(blocks(SUBTOTALS), THREADS_PER_BLOCK, &arguments[3..])?;
            count.launch(blocks(values.len()), THREADS_PER_BLOCK, &arguments)?;
        }
    }
    Ok((format!("{} through HIP", device.name()?), totals.download()?.iter().sum()))
}

fn blocks(threads: usize) -> u32 {
    threads.div_ceil(THREADS_PER_BLOCK as usize) as u32
}

fn on_opencl(index: u32, values: &[u64], threshold: u64) -> Counted {
    let queue = opencl::Queue::new(opencl::Device::at(index as usize)?)?;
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
        format!("{} through OpenCL", queue.device.text(opencl::CL_DEVICE_NAME).unwrap_or_default()),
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
