//! `kernscope metrics`, and the checking of the names given to `--metrics`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kernscope_analysis::printable;
use kernscope_vendor::cuda::Driver;
use kernscope_vendor::cupti::Cupti;
use kernscope_vendor::cupti::metrics::{Chip, Collector, Plan};
use serde_json::json;

use super::nvidia::explained;
use crate::arguments::{self, PlainFormat};

pub fn list(arguments: &arguments::Metrics) -> Result<()> {
    let major = Driver::load().map_or(u32::MAX, |driver| driver.version.major());
    let cupti = Cupti::with_counters(major, None).map_err(explained)?;
    let collector = Collector::RANGE_PROFILER;
    let mut metrics = match &arguments.chip {
        Some(name) => (Chip::named(cupti, &name.to_uppercase(), collector)?.metrics())
            .with_context(|| {
                format!("CUPTI {} knows no chip {name:?}, or needs a driver", cupti.version)
            })?,
        None => {
            let driver =
                Driver::started().context("there is no NVIDIA GPU; name one with --chip")?;
            driver.device(arguments.device)?;
            Chip::of_device(cupti, arguments.device, collector)
                .and_then(|it| it.metrics())
                .map_err(explained)?
        }
    };
    if let Some(pattern) = &arguments.pattern {
        metrics.retain(|metric| {
            pattern.is_match(&metric.name) || pattern.is_match(&metric.description)
        });
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    if arguments.format == PlainFormat::Json {
        let rows = metrics
            .iter()
            .map(|m| json!({"name": m.name, "unit": m.unit, "description": m.description}));
        writeln!(out, "{:#}", json!({"metrics": rows.collect::<Vec<_>>()}))?;
    } else {
        for metric in &metrics {
            writeln!(out, "{:59} {}", printable(&metric.name), printable(&metric.description))?;
        }
    }
    Ok(out.flush()?)
}

/// An error names the metric at fault, which CUPTI's does not.
pub fn plan(chip: &Arc<Chip>, names: &[String]) -> Result<Plan> {
    let names: Vec<_> = names.iter().map(|name| name.trim()).collect();
    let mut whole = Vec::new();
    for (name, completed) in names.iter().zip(chip.completed(&names).map_err(explained)?) {
        let Some(completed) = completed else {
            bail!(
                "the {} has no metric {name:?}; `kernscope metrics` lists those it has",
                chip.name()
            );
        };
        if !whole.contains(&completed) {
            whole.push(completed);
        }
    }
    chip.plan(whole.clone()).map_err(|error| {
        match whole.iter().find(|&name| chip.plan(vec![name.clone()]).is_err()) {
            Some(name) => {
                anyhow::anyhow!("CUPTI does not take {name:?}; try it without its suffix")
            }
            None => explained(error),
        }
    })
}
