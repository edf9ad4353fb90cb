//! `kernscope devices`.

use std::io::{self, Write};

use anyhow::Result;
use kernscope::{Api, Device, DeviceFacts, Status};
use kernscope_analysis::units::{bandwidth, bytes, count, rate};
use kernscope_render::Page;
use serde::Serialize;

use crate::arguments::{self, PlainFormat};

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    facts: DeviceFacts,
    status: Status,
}

#[derive(Default, Serialize)]
struct Listing {
    devices: Vec<Row>,
    /// Why an API has none.
    notices: Vec<String>,
}

pub fn show(arguments: &arguments::Devices) -> Result<()> {
    let mut listing = Listing::default();
    for &api in Api::ALL {
        let name = api.title();
        let row = |device: Device| Row { status: device.status(), facts: device.facts };
        match Device::of(api) {
            Ok(devices) if devices.is_empty() => listing.notices.push(format!("No {name} device.")),
            Ok(devices) => listing.devices.extend(devices.into_iter().map(row)),
            Err(error) => listing.notices.push(format!("No {name} device: {error}.")),
        }
    }
    if arguments.format == PlainFormat::Json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&listing)?)?);
    }
    let mut page = Page::for_stream(&io::stdout());
    listing.devices.iter().for_each(|row| describe(&mut page, row));
    if !listing.notices.is_empty() {
        page.blank();
        listing.notices.iter().for_each(|notice| page.paragraph("", notice));
    }
    Ok(page.print(io::stdout())?)
}

fn describe(page: &mut Page, Row { facts, status }: &Row) {
    let [api, unit, block] = match facts.api {
        Some(Api::Cuda) => ["CUDA", "SMs", "Block"],
        Some(Api::Hip) => ["HIP", "compute units", "Block"],
        Some(Api::LevelZero) => ["Level Zero", "Xe-cores", "Group"],
        _ => ["OpenCL", "compute units", "Group"],
    };
    page.heading(&format!("{api} device {}:", facts.index), &facts.name);
    let mut line = |title: &str, parts: &[Option<String>]| {
        let parts: Vec<_> = parts.iter().flatten().map(String::as_str).collect();
        if !parts.is_empty() {
            page.paragraph(&format!("  {title:10}"), &parts.join(", "));
        }
    };
    let counted =
        |number: Option<u32>, what: &str| Some(format!("{} {what}", count(number?.into())));
    let sized = |size: Option<u64>, what: &str| Some(format!("{} {what}", bytes(size?)));
    let clock =
        |hertz: Option<u64>, what: &str| Some(format!("{} MHz{what}", count(hertz? / 1_000_000)));
    let switch =
        |on: Option<bool>, what: &str| Some(format!("{what} {}", if on? { "on" } else { "off" }));

    line("UUID", std::slice::from_ref(&facts.uuid));
    line("Driver", &[Some(facts.driver.clone()), switch(status.persistence, "persistence mode")]);
    let version = facts.sm_version.map(|version| format!("sm_{}", version / 10));
    line("Compute", &[version, counted(facts.sm_count, unit), clock(facts.clock_hz, "")]);
    let peak = |(precision, &flops)| Some(format!("{precision} {}", rate(flops as f64, "FLOP/s")));
    line("Peak", &Vec::from_iter(facts.peak_flops.iter().map(peak)));
    line(
        "SM",
        &[
            counted(facts.max_blocks_per_sm, "blocks"),
            counted(facts.max_threads_per_sm, "threads"),
            counted(facts.registers_per_sm, "registers"),
            sized(facts.shared_bytes_per_sm, "shared"),
        ],
    );
    line(
        block,
        &[
            counted(facts.max_threads_per_block, "threads"),
            counted(facts.registers_per_block, "registers"),
            sized(facts.shared_bytes_per_block, "shared"),
            sized(facts.max_shared_bytes_per_block, "shared on request"),
        ],
    );
    line(
        "Memory",
        &[
            facts.memory_bytes.map(bytes),
            facts.peak_bytes_per_second.map(|peak| bandwidth(peak as f64)),
            counted(facts.memory_bus_bits, "bits wide"),
            clock(facts.memory_clock_hz, ""),
            switch(facts.ecc, "ECC"),
            sized(facts.l2_bytes, if api == "OpenCL" { "cache" } else { "L2" }),
        ],
    );
    line("Counters", &[facts.counters.map(|support| support.to_string())]);
    let reasons = status.throttle_reasons.as_ref().map(|reasons| match reasons[..] {
        [] => "not throttled".into(),
        _ => format!("held down by {}", reasons.join(" and ")),
    });
    line(
        "Now",
        &[
            clock(status.clock_hz, ""),
            clock(status.memory_clock_hz, " memory"),
            reasons,
            status.power_watts.map(|watts| match status.power_limit_watts {
                Some(limit) => format!("{watts:.0} of {limit:.0} W"),
                None => format!("{watts:.0} W"),
            }),
            sized(status.memory_used_bytes, "in use"),
        ],
    );
}
