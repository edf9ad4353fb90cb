//! Asks each API what is fixed about a device.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Mutex;

use kernscope_analysis::bench::{Api, CounterSupport, DeviceFacts, Precision};
use kernscope_vendor::cuda::{Attribute, Driver};
use kernscope_vendor::opencl::{self, *};
use kernscope_vendor::{hip, level_zero};

use crate::Error;
use crate::watch::lock;

/// Multiply-adds that one SM starts in a cycle, in the order of [`Precision::ALL`].
const MULTIPLY_ADDS: [(u32, [u64; 6]); 8] = [
    (700, [32, 64, 0, 0, 512, 0]),
    (750, [2, 64, 0, 0, 512, 0]),
    (800, [32, 64, 64, 512, 1024, 0]),
    (860, [2, 128, 0, 256, 512, 0]),
    (890, [2, 128, 0, 256, 512, 1024]),
    (900, [64, 128, 128, 1024, 2048, 4096]),
    (1000, [64, 128, 64, 2048, 4096, 8192]),
    (1200, [2, 128, 0, 256, 512, 1024]),
];

/// They are kept, since asking for the clocks takes the driver two milliseconds.
pub fn cuda(ordinal: u32) -> Result<DeviceFacts, Error> {
    static KNOWN: Mutex<BTreeMap<u32, DeviceFacts>> = Mutex::new(BTreeMap::new());
    Ok(match lock(&KNOWN).entry(ordinal) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(place) => place.insert(ask_cuda(ordinal)?).clone(),
    })
}

fn ask_cuda(ordinal: u32) -> Result<DeviceFacts, Error> {
    let driver = Driver::started()?;
    let device = driver.device(ordinal)?;
    let number = |attribute| driver.attribute(&device, attribute).ok();
    let known = |attribute| number(attribute).filter(|&value| value > 0);
    let wide = |attribute| known(attribute).map(u64::from);
    let hertz = |attribute| wide(attribute).map(|kilohertz| kilohertz * 1000);
    let minor = driver.attribute(&device, Attribute::COMPUTE_CAPABILITY_MINOR)?;
    let sm_version = 100 * device.compute_major + 10 * minor;
    let (clock_hz, memory_clock_hz) =
        (hertz(Attribute::CLOCK_RATE), hertz(Attribute::MEMORY_CLOCK_RATE));
    let sm_cycles =
        clock_hz.zip(wide(Attribute::MULTIPROCESSOR_COUNT)).map_or(0, |(hz, sms)| hz * sms);
    let widths = MULTIPLY_ADDS
        .iter()
        .filter(|(version, _)| *version == sm_version)
        .flat_map(|(_, widths)| widths);
    let peaks = Precision::ALL
        .iter()
        .zip(widths)
        .map(|(&precision, width)| (precision, 2 * width * sm_cycles));

    Ok(DeviceFacts {
        api: Some(Api::Cuda),
        index: ordinal,
        name: device.name.clone(),
        is_gpu: true,
        uuid: Some(device.uuid.clone()),
        driver: match driver.release() {
            None => format!("CUDA {}", driver.version),
            Some(release) => format!("{release} (CUDA {})", driver.version),
        },
        sm_version: Some(sm_version),
        sm_count: known(Attribute::MULTIPROCESSOR_COUNT),
        clock_hz,
        max_blocks_per_sm: known(Attribute::MAX_BLOCKS_PER_MULTIPROCESSOR),
        max_threads_per_sm: known(Attribute::MAX_THREADS_PER_MULTIPROCESSOR),
        max_threads_per_block: known(Attribute::MAX_THREADS_PER_BLOCK),
        registers_per_sm: known(Attribute::MAX_REGISTERS_PER_MULTIPROCESSOR),
        registers_per_block: known(Attribute::MAX_REGISTERS_PER_BLOCK),
        shared_bytes_per_sm: wide(Attribute::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        shared_bytes_per_block: wide(Attribute::MAX_SHARED_MEMORY_PER_BLOCK),
        max_shared_bytes_per_block: wide(Attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        memory_bytes: Some(device.memory_bytes),
        memory_clock_hz,
        memory_bus_bits: known(Attribute::GLOBAL_MEMORY_BUS_WIDTH),
        peak_bytes_per_second: driver.peak_bytes_per_second(&device),
        l2_bytes: wide(Attribute::L2_CACHE_SIZE),
        ecc: number(Attribute::ECC_ENABLED).map(|enabled| enabled != 0),
        counters: Some(counter_support(sm_version)),
        peak_flops: peaks.filter(|&(_, peak)| peak > 0).collect(),
    })
}

fn counter_support(sm_version: u32) -> CounterSupport {
    let is_restricted = || {
        let parameters = std::fs::read_to_string("/proc/driver/nvidia/params").unwrap_or_default();
        parameters.contains("RmProfilingAdminOnly: 1")
    };
    match sm_version {
        ..700 => CounterSupport::Unsupported,
        _ if !rustix::process::geteuid().is_root() && is_restricted() => {
            CounterSupport::NotPermitted
        }
        _ => CounterSupport::Supported,
    }
}

/// HIP gives the memory's clock but not its transfers in a cycle, so there is no peak.
pub fn hip(device: hip::Device) -> Result<DeviceFacts, Error> {
    use hip::Attribute;
    let known = |attribute| device.attribute(attribute).filter(|&value| value > 0);
    let wide = |attribute| known(attribute).map(u64::from);
    let hertz = |attribute| wide(attribute).map(|kilohertz| kilohertz * 1000);
    Ok(DeviceFacts {
        api: Some(Api::Hip),
        index: device.ordinal,
        name: device.name()?,
        is_gpu: true,
        driver: format!("HIP {}", hip::Runtime::load()?.version()?),
        sm_count: known(Attribute::MultiprocessorCount),
        clock_hz: hertz(Attribute::ClockRate),
        max_threads_per_sm: known(Attribute::MaxThreadsPerMultiProcessor),
        max_threads_per_block: known(Attribute::MaxThreadsPerBlock),
        registers_per_block: known(Attribute::MaxRegistersPerBlock),
        shared_bytes_per_block: wide(Attribute::MaxSharedMemoryPerBlock),
        memory_bytes: device.memory_bytes(),
        memory_clock_hz: hertz(Attribute::MemoryClockRate),
        memory_bus_bits: known(Attribute::MemoryBusWidth),
        l2_bytes: wide(Attribute::L2CacheSize),
        ecc: device.attribute(Attribute::EccEnabled).map(|enabled| enabled != 0),
        ..DeviceFacts::default()
    })
}

/// A core is an Xe-core. The memory's clock and width do not give its peak.
pub fn level_zero(device: &level_zero::Device) -> Result<DeviceFacts, Error> {
    let (facts, all) = (device.facts()?, level_zero::Device::all()?);
    let (own, version) = (&facts.properties, facts.driver_version);
    let known = |value: u32| Some(value).filter(|&value| value > 0);
    let hertz = |megahertz| known(megahertz).map(|it| u64::from(it) * 1_000_000);
    Ok(DeviceFacts {
        api: Some(Api::LevelZero),
        index: all.iter().position(|other| other.handle == device.handle).unwrap_or(0) as u32,
        name: device.name.clone(),
        is_gpu: true,
        uuid: Some(device.uuid.clone()),
        driver: format!(
            "Level Zero {}.{}.{}",
            version >> 24,
            version >> 16 & 0xff,
            version & 0xffff
        ),
        sm_count: known(own.slices * own.cores_per_slice),
        clock_hz: hertz(own.megahertz),
        max_threads_per_block: known(facts.threads_per_group),
        shared_bytes_per_block: known(facts.local_bytes).map(u64::from),
        memory_bytes: Some(facts.memory_bytes).filter(|&it| it > 0),
        memory_clock_hz: hertz(facts.memory_megahertz),
        memory_bus_bits: known(facts.memory_bus_bits),
        l2_bytes: Some(facts.cache_bytes).filter(|&it| it > 0),
        ecc: Some(own.flags & level_zero::Setting::ZE_DEVICE_PROPERTY_FLAG_ECC.0 != 0),
        ..DeviceFacts::default()
    })
}

pub fn opencl(device: opencl::Device) -> DeviceFacts {
    let wide = |parameter| device.number(parameter).filter(|&value| value > 0);
    let known = |parameter| wide(parameter).and_then(|value| value.try_into().ok());
    let text = |parameter| device.text(parameter).unwrap_or_default();
    let all = opencl::Device::all().unwrap_or_default();
    DeviceFacts {
        api: Some(Api::OpenCl),
        index: all.iter().position(|other| other.id == device.id).unwrap_or(0) as u32,
        name: text(CL_DEVICE_NAME),
        is_gpu: device.is_gpu(),
        uuid: device.uuid(),
        driver: text(CL_DRIVER_VERSION),
        sm_count: known(CL_DEVICE_MAX_COMPUTE_UNITS),
        clock_hz: wide(CL_DEVICE_MAX_CLOCK_FREQUENCY).map(|megahertz| megahertz * 1_000_000),
        max_threads_per_block: known(CL_DEVICE_MAX_WORK_GROUP_SIZE),
        shared_bytes_per_block: wide(CL_DEVICE_LOCAL_MEM_SIZE),
        memory_bytes: wide(CL_DEVICE_GLOBAL_MEM_SIZE),
        l2_bytes: wide(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE),
        ecc: device.number(CL_DEVICE_ERROR_CORRECTION_SUPPORT).map(|supported| supported != 0),
        ..DeviceFacts::default()
    }
}
