//! Results in the layout that nvbench's scripts read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::facts::DeviceFacts;
use super::measurement::{Cache, Measurement};
use super::results::{AxisValue, CaseResult, Results};
use super::statistics::Seconds;

pub fn layout(results: &Results) -> Value {
    let facts =
        |case: &CaseResult| case.measurements.first().and_then(|first| first.device.clone());
    let mut devices = BTreeMap::new();
    for case in &results.cases {
        let known: &mut Option<_> = devices.entry(case.device).or_default();
        *known = known.take().or_else(|| facts(case));
    }
    json!({
        "meta": {
            "argv": results.environment.command,
            "version": {"json": {"major": 1, "minor": 0, "patch": 0, "string": "1.0.0"}},
        },
        "devices": Value::from_iter(devices.into_iter().map(|(id, facts)| device(id, facts))),
        "benchmarks": Value::from_iter(results.benchmarks().enumerate().map(benchmark)),
    })
}

fn device(id: u32, facts: Option<DeviceFacts>) -> Value {
    let facts = facts.unwrap_or(DeviceFacts { name: "Host".into(), ..DeviceFacts::default() });
    json!({
        "id": id,
        "name": facts.name,
        "sm_version": facts.sm_version,
        "sm_default_clock_rate": facts.clock_hz,
        "number_of_sms": facts.sm_count,
        "max_blocks_per_sm": facts.max_blocks_per_sm,
        "max_threads_per_sm": facts.max_threads_per_sm,
        "max_threads_per_block": facts.max_threads_per_block,
        "registers_per_sm": facts.registers_per_sm,
        "registers_per_block": facts.registers_per_block,
        "global_memory_size": facts.memory_bytes,
        "global_memory_bus_peak_clock_rate": facts.memory_clock_hz,
        "global_memory_bus_width": facts.memory_bus_bits,
        "global_memory_bus_bandwidth": facts.peak_bytes_per_second,
        "l2_cache_size": facts.l2_bytes,
        "shared_memory_per_sm": facts.shared_bytes_per_sm,
        "shared_memory_per_block": facts.shared_bytes_per_block,
        "ecc_state": facts.ecc,
    })
}

fn benchmark((index, cases): (usize, &[CaseResult])) -> Value {
    let axis = |(at, (name, first)): (usize, &(String, AxisValue))| {
        let mut seen = BTreeSet::new();
        let values = cases.iter().filter_map(|case| Some(&case.axes.get(at)?.1));
        let values = values.filter(|value| seen.insert(value.plain())).map(|value| {
            let (input, plain) = match value {
                AxisValue::Pow2(exponent) => (exponent.to_string(), json!(value.as_int())),
                AxisValue::Int(number) => (value.plain(), json!(number)),
                AxisValue::Float(number) => (value.plain(), json!(number)),
                AxisValue::Text(text) | AxisValue::Type(text) => (value.plain(), json!(text)),
            };
            json!({"input_string": input, "description": "", "value": plain})
        });
        let flags = if matches!(first, AxisValue::Pow2(_)) { "pow2" } else { "" };
        json!({"name": name, "type": type_of(first), "flags": flags, "values": Value::from_iter(values)})
    };
    json!({
        "name": cases[0].benchmark,
        "index": index,
        "devices": BTreeSet::from_iter(cases.iter().map(|case| case.device)),
        "axes": Value::from_iter(cases[0].axes.iter().enumerate().map(axis)),
        "states": Value::from_iter(cases.iter().map(state)),
    })
}

fn type_of(value: &AxisValue) -> &'static str {
    match value {
        AxisValue::Int(_) | AxisValue::Pow2(_) => "int64",
        AxisValue::Float(_) => "float64",
        AxisValue::Text(_) => "string",
        AxisValue::Type(_) => "type",
    }
}

fn state(case: &CaseResult) -> Value {
    let axis = |(name, value): &(String, AxisValue)| json!({"name": name, "type": type_of(value), "value": value.plain()});
    let reason = case.skipped.as_ref().or(case.failed.as_ref());
    json!({
        "name": format!("Device={}{}", case.device, &case.label()[case.benchmark.len()..]),
        "device": case.device,
        "axis_values": Value::from_iter(case.axes.iter().map(axis)),
        "summaries": Value::from_iter(case.measurements.iter().flat_map(summaries)),
        "is_skipped": reason.is_some(),
        "skip_reason": reason,
    })
}

/// nvbench's nearest to a warm measurement is its batch.
fn summaries(measurement: &Measurement) -> Vec<Value> {
    let prefix = if measurement.cache == Cache::Cold { "nv/cold" } else { "nv/batch" };
    let entry = |tag, hint, kind, value: String| {
        let data = [json!({"name": "value", "type": kind, "value": value})];
        json!({"tag": format!("{prefix}/{tag}"), "name": tag, "hint": hint, "data": data})
    };
    let summary = measurement.summary();
    let (iqr, rates) = (summary.q3.0 - summary.q1.0, summary.rates);
    let time = |tag, value: Option<Seconds>| (tag, "duration", value.map(|value| value.0));
    let figures = [
        time("time/gpu/min", Some(summary.min)),
        time("time/gpu/q1", Some(summary.q1)),
        time("time/gpu/median", Some(summary.median)),
        time("time/gpu/q3", Some(summary.q3)),
        time("time/gpu/max", Some(summary.max)),
        time("time/gpu/mean", Some(summary.mean)),
        time("time/gpu/stdev/absolute", summary.stdev),
        time("time/gpu/iqr/absolute", Some(Seconds(iqr))),
        time("time/cpu/median", summary.wall),
        time("walltime", Some(measurement.elapsed_ns.into())),
        ("time/gpu/stdev/relative", "percentage", summary.stdev.map(|s| s.0 / summary.mean.0)),
        ("time/gpu/iqr/relative", "percentage", Some(iqr / summary.median.0)),
        ("sm_clock_rate/mean", "frequency", summary.clock_hz),
        ("bw/item_rate", "item_rate", rates.elements_per_second),
        ("bw/global/bytes_per_second", "byte_rate", rates.bytes_per_second),
        ("bw/global/utilization", "percentage", rates.share_of_peak_bandwidth),
    ];
    let size = entry("sample_size", "sample_size", "int64", measurement.samples.len().to_string());
    let figures = figures
        .into_iter()
        .filter_map(|(tag, hint, value)| Some(entry(tag, hint, "float64", value?.to_string())));
    std::iter::once(size).chain(figures).collect()
}
