//! The page of saved benchmark results.

use std::io::{self, Write};

use kernscope_analysis::bench::{AxisValue, CaseResult, Measurement, Results};
use serde_json::{Value, json};

use crate::document::{self, files};

/// Each of `files` has a name. Their cases are plotted together.
pub fn write_results(out: &mut dyn Write, files: &[(String, Results)]) -> io::Result<()> {
    let file = |(name, results): &(String, Results)| {
        let cases = Value::from_iter(results.cases.iter().map(case));
        json!({"name": name, "environment": results.environment, "cases": cases})
    };
    document::write(
        out,
        files!("plot.js", "results.js"),
        &Value::from_iter(files.iter().map(file)),
        &[],
    )
}

fn case(case: &CaseResult) -> Value {
    let axis = |(name, value): &(String, AxisValue)| {
        let number = match *value {
            AxisValue::Float(number) => Some(number),
            _ => value.as_int().map(|number| number as f64),
        };
        json!({"name": name, "text": value.to_string(), "key": value.plain(), "number": number})
    };
    let measurement = |it: &Measurement| {
        json!({
            "timing": it.timing,
            "cache": it.cache,
            "device": it.device.as_ref().map(|device| &device.name),
            "samples": it.samples.len(),
            "flags": it.flags,
            "summary": it.summary(),
        })
    };
    json!({
        "benchmark": case.benchmark,
        "axes": Value::from_iter(case.axes.iter().map(axis)),
        "device": case.device,
        "skipped": case.skipped,
        "failed": case.failed,
        "measurements": Value::from_iter(case.measurements.iter().map(measurement)),
    })
}
