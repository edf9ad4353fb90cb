//! Devices and their settings.

use std::ffi::{c_int, c_void};

use kernscope::{Api, ClockLock, CounterSupport, Device, Failure, Precision, Setting};

use crate::{Out, give, given, variant};

#[repr(C)]
pub struct Facts {
    name: [u8; 256],
    uuid: [u8; 40],
    driver: [u8; 128],
    /// From `sm_version` to `l2_bytes`.
    numbers: [u64; 16],
    peak_flops: [u64; 6],
    ecc: bool,
    has_counters: bool,
    is_active: bool,
}

#[repr(C)]
pub struct Status {
    /// From `clock_hz` to `memory_free_bytes`.
    numbers: [u64; 4],
    power_watts: f64,
    power_limit_watts: f64,
    throttle_reasons: [u8; 160],
    persistence: bool,
}

/// Cut short if need be, so that it ends in NUL.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().filter(|_| at + 1 < N).unwrap_or(0))
}

fn device(api: u32, index: u32) -> Result<Device, Failure> {
    let found = Device::of(variant(Api::ALL, api)?)?.into_iter().nth(index as usize);
    found.ok_or_else(|| format!("there is no device {index}").into())
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_device_count(api: u32) -> u32 {
    variant(Api::ALL, api)
        .ok()
        .and_then(|api| Device::of(api).ok())
        .map_or(0, |all| all.len() as u32)
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_device_describe(api: u32, index: u32, facts: Out<Facts>) -> c_int {
    give(facts, || {
        let device = device(api, index)?;
        let (facts, wide) = (&device.facts, |number: Option<u32>| number.map(u64::from));
        let numbers = [
            wide(facts.sm_version),
            wide(facts.sm_count),
            facts.clock_hz,
            wide(facts.max_blocks_per_sm),
            wide(facts.max_threads_per_sm),
            wide(facts.max_threads_per_block),
            wide(facts.registers_per_sm),
            wide(facts.registers_per_block),
            facts.shared_bytes_per_sm,
            facts.shared_bytes_per_block,
            facts.max_shared_bytes_per_block,
            facts.memory_bytes,
            facts.memory_clock_hz,
            wide(facts.memory_bus_bits),
            facts.peak_bytes_per_second,
            facts.l2_bytes,
        ];
        Ok(Facts {
            name: padded(&facts.name),
            uuid: padded(facts.uuid.as_deref().unwrap_or_default()),
            driver: padded(&facts.driver),
            numbers: numbers.map(Option::unwrap_or_default),
            peak_flops: std::array::from_fn(|at| {
                facts.peak_flops.get(&Precision::ALL[at]).copied().unwrap_or(0)
            }),
            ecc: facts.ecc == Some(true),
            has_counters: facts.counters == Some(CounterSupport::Supported),
            is_active: device.is_active(),
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_device_poll(api: u32, index: u32, status: Out<Status>) -> c_int {
    give(status, || {
        let now = device(api, index)?.status();
        let numbers =
            [now.clock_hz, now.memory_clock_hz, now.memory_used_bytes, now.memory_free_bytes];
        Ok(Status {
            numbers: numbers.map(Option::unwrap_or_default),
            power_watts: now.power_watts.unwrap_or(f64::NAN),
            power_limit_watts: now.power_limit_watts.unwrap_or(f64::NAN),
            throttle_reasons: padded(&now.throttle_reasons.unwrap_or_default().join(",")),
            persistence: now.persistence == Some(true),
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_ptx_version(
    cuda_device: u32,
    function: *mut c_void,
    version: Out<u32>,
) -> c_int {
    give(version, || {
        let function = given(Some(function).filter(|function| !function.is_null()))?;
        // SAFETY: the header asks for a function.
        Ok(unsafe { Device::cuda(cuda_device)?.ptx_version(function)? })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_set_persistence(
    cuda_device: u32,
    on: c_int,
    setting: Out<Box<Setting>>,
) -> c_int {
    give(setting, || Ok(Device::cuda(cuda_device)?.set_persistence(on != 0)?.into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_lock_clocks(
    cuda_device: u32,
    lock: u32,
    setting: Out<Box<Setting>>,
) -> c_int {
    give(setting, || {
        let lock = variant(&[ClockLock::None, ClockLock::Base, ClockLock::Maximum], lock)?;
        Ok(Device::cuda(cuda_device)?.lock_clocks(lock)?.into())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_restore(_: Option<Box<Setting>>) {}
