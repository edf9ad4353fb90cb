//! What is fixed about a device.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::words;

words! {
    Api {
        Cuda = "cuda",
        OpenCl = "opencl",
        Hip = "hip",
        LevelZero = "level-zero",
    }
}

impl Api {
    pub fn title(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::OpenCl => "OpenCL",
            Self::Hip => "HIP",
            Self::LevelZero => "Level Zero",
        }
    }
}

words! {
    /// The arithmetic whose peak a count of operations is set against.
    Precision {
        Fp64 = "fp64",
        Fp32 = "fp32",
        Fp64Tensor = "fp64-tensor",
        Tf32 = "tf32",
        /// Also bf16. On tensor cores, as are tf32 and fp8.
        Fp16 = "fp16",
        Fp8 = "fp8",
    }
}

words! {
    CounterSupport {
        Supported = "supported",
        /// The driver keeps counters to administrators.
        NotPermitted = "not-permitted",
        Unsupported = "unsupported",
    }
}

/// What an API does not tell is absent. An SM is OpenCL's compute unit, a block its work-group,
/// and shared memory its local memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceFacts {
    pub api: Option<Api>,
    /// Among that API's devices.
    pub index: u32,
    pub name: String,
    pub is_gpu: bool,
    pub uuid: Option<String>,
    pub driver: String,
    /// 900 for sm_90.
    pub sm_version: Option<u32>,
    pub sm_count: Option<u32>,
    /// The SMs' nominal, boosted clock.
    pub clock_hz: Option<u64>,
    pub max_blocks_per_sm: Option<u32>,
    pub max_threads_per_sm: Option<u32>,
    pub max_threads_per_block: Option<u32>,
    pub registers_per_sm: Option<u32>,
    pub registers_per_block: Option<u32>,
    pub shared_bytes_per_sm: Option<u64>,
    pub shared_bytes_per_block: Option<u64>,
    /// For a kernel that opts in.
    pub max_shared_bytes_per_block: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub memory_clock_hz: Option<u64>,
    pub memory_bus_bits: Option<u32>,
    pub peak_bytes_per_second: Option<u64>,
    /// For OpenCL, whichever cache the driver reports.
    pub l2_bytes: Option<u64>,
    pub ecc: Option<bool>,
    pub counters: Option<CounterSupport>,
    /// Dense, at the nominal clock.
    pub peak_flops: BTreeMap<Precision, u64>,
}
