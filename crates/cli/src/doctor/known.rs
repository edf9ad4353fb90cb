//! The doctor's workload: a kernel that reads a buffer much larger than the cache.

use anyhow::Result;
use kernscope::MemoryReader;

use crate::arguments::KnownKernel;

pub const KERNEL: &str = MemoryReader::KERNEL;
pub const LAUNCHES: u64 = 100;

/// Prints the bytes that a launch reads.
pub fn run(&KnownKernel { api, device }: &KnownKernel) -> Result<()> {
    let reader = MemoryReader::new(api, device)?;
    reader.run(LAUNCHES)?;
    println!("{}", reader.bytes());
    Ok(())
}
