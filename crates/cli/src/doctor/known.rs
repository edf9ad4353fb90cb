//! The doctor's workload: a kernel that reads a buffer much larger than the cache.

use anyhow::Result;
use kernscope::MemoryReader;
use kernscope_vendor::cuda::{Context, Driver};
use kernscope_vendor::cupti::{Cupti, pc_sampler, with_fix};

use crate::arguments::KnownKernel;

pub const KERNEL: &str = MemoryReader::KERNEL;
pub const LAUNCHES: u64 = 100;

/// Prints the bytes that a launch reads, or else the number of samples in the kernel.
pub fn run(&KnownKernel { api, device, pc_sampling }: &KnownKernel) -> Result<()> {
    let reader = MemoryReader::new(api, device)?;
    if !pc_sampling {
        reader.run(LAUNCHES)?;
        println!("{}", reader.bytes());
        return Ok(());
    }
    let (context, mut outcome) = (Context::primary(device)?, Ok(()));
    let samples = Cupti::with_counters(Driver::load()?.version.major(), None)
        .and_then(|cupti| {
            pc_sampler::samples_by_function(cupti, context, || outcome = reader.run(LAUNCHES))
        })
        .map_err(|error| anyhow::anyhow!(with_fix(&error)))?;
    outcome?;
    println!("{}", samples.get(KERNEL).unwrap_or(&0));
    Ok(())
}
