//! `kernscope doctor`: tries each capability on a known kernel, and names the fix for each failure.

mod checks;
mod known;

use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use kernscope::{Api, Device, DeviceFacts};
use kernscope_render::{Page, words};
use kernscope_vendor::{Error, level_zero};
pub use known::run as run_known_kernel;
use serde::Serialize;

use crate::arguments::{self, PlainFormat};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Ok,
    Failed,
    /// There is nothing here to try it on.
    Skipped,
}

#[derive(Serialize)]
struct Check {
    api: Api,
    device: Option<u32>,
    name: &'static str,
    outcome: Outcome,
    /// What was seen, or why not and the fix.
    detail: String,
}

pub fn run(arguments: &arguments::Doctor) -> Result<ExitCode> {
    let found = Api::ALL.iter().map(|&api| (api, Device::of(api)));
    let of_intel = level_zero::Device::all().unwrap_or_default().into_iter().map(|it| it.uuid);
    let (mut all, mut sampled_uuids) = (Vec::new(), Vec::from_iter(of_intel));
    for (api, devices) in found {
        let devices = devices.and_then(|devices| match devices.len() {
            0 => Err(Error::NoSuchDevice { api: api.title(), index: 0, count: 0 }.into()),
            _ => Ok(devices),
        });
        match devices {
            Err(error) => {
                show(&mut all, api.title(), vec![no_driver(api, &error)], arguments.format)?
            }
            Ok(devices) => {
                for Device { facts, .. } in devices {
                    sampled_uuids.extend(facts.uuid.clone().filter(|_| api == Api::Cuda));
                    let is_sampled =
                        facts.uuid.as_ref().is_some_and(|uuid| sampled_uuids.contains(uuid));
                    let title = format!("{} {}: {}", api.title(), facts.index, facts.name);
                    show(&mut all, &title, examine(api, &facts, is_sampled), arguments.format)?;
                }
            }
        }
    }
    if arguments.format == PlainFormat::Json {
        use io::Write;
        writeln!(io::stdout(), "{:#}", serde_json::json!({ "checks": all }))?;
    }
    let has = |outcome| all.iter().any(|check| check.outcome == outcome);
    Ok(if has(Outcome::Ok) && !has(Outcome::Failed) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn no_driver(api: Api, error: &kernscope::Error) -> Check {
    let has_nvidia = Path::new("/dev/nvidiactl").exists();
    let (outcome, fix) = match (api, has_nvidia) {
        (Api::Cuda, true) => (
            Outcome::Failed,
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. A container needs `--gpus all`",
        ),
        (Api::Cuda, false) => (Outcome::Skipped, "If there is an NVIDIA GPU, install its driver"),
        (Api::Hip, _) if Path::new("/dev/kfd").exists() => (
            Outcome::Skipped,
            "For HIP, install ROCm 7, join the render group, and check HIP_VISIBLE_DEVICES",
        ),
        (Api::Hip, _) => {
            (Outcome::Skipped, "If there is an AMD GPU, install its driver and ROCm 7")
        }
        (Api::LevelZero, _) => (
            Outcome::Skipped,
            "If there is an Intel GPU, install libze1 and libze-intel-gpu1, and join the render group",
        ),
        (Api::OpenCl, true) => (
            Outcome::Skipped,
            "For OpenCL, install a loader (ocl-icd-libopencl1) and put `libnvidia-opencl.so.1` in \
             /etc/OpenCL/vendors/nvidia.icd",
        ),
        (Api::OpenCl, false) => (
            Outcome::Skipped,
            "For OpenCL, install a loader (ocl-icd-libopencl1) and a driver (pocl-opencl-icd for the CPU)",
        ),
    };
    Check { api, device: None, name: "driver", outcome, detail: format!("{error}. {fix}.") }
}

fn examine(api: Api, facts: &DeviceFacts, is_sampled: bool) -> Vec<Check> {
    let unless = |is_possible: bool, reason| (!is_possible).then_some(reason);
    let not_cuda = unless(api == Api::Cuda, "It needs CUDA.");
    let tries: [(_, _, checks::Attempt); 4] = [
        ("tracing", None, checks::tracing),
        (
            "counters",
            unless(is_sampled || api == Api::Hip, "They need an NVIDIA or Intel GPU, or HIP."),
            checks::sampled,
        ),
        ("exact counters", not_cuda, checks::exact),
        (
            "PC sampling",
            unless(matches!(api, Api::Cuda | Api::Hip), "It needs CUDA or HIP."),
            checks::pc_sampling,
        ),
    ];
    let check = |(name, obstacle, attempt): (_, Option<&str>, checks::Attempt)| {
        let (outcome, detail) = match obstacle.ok_or_else(|| attempt(api, facts)) {
            Ok(reason) => (Outcome::Skipped, reason.into()),
            Err(Ok(seen)) => (Outcome::Ok, seen),
            Err(Err(error)) => (Outcome::Failed, format!("{error:#}")),
        };
        Check { api, device: Some(facts.index), name, outcome, detail }
    };
    tries.map(check).into()
}

/// A device at a time, since each takes seconds.
fn show(all: &mut Vec<Check>, title: &str, checks: Vec<Check>, format: PlainFormat) -> Result<()> {
    if format == PlainFormat::Table {
        let mut page = Page::for_stream(&io::stdout());
        page.heading(title, "");
        let is_long = |check: &Check| check.outcome == Outcome::Failed || check.device.is_none();
        let columns = [
            words("check", |check: &Check| check.name.into()),
            words("result", |check: &Check| {
                ["ok", "FAILED", "skipped"][check.outcome as usize].into()
            }),
            words(
                "",
                |check: &Check| if is_long(check) { String::new() } else { check.detail.clone() },
            ),
        ];
        page.table_with_notes(&columns, &checks, |check| {
            is_long(check).then(|| check.detail.clone())
        });
        page.blank();
        page.print(io::stdout())?;
    }
    all.extend(checks);
    Ok(())
}
