//! Benchmark results.

use std::io::{self, Write};

use kernscope_analysis::bench::{
    CaseResult, Comparison, Measurement, Ratio, Results, Summary, Timing, Verdict,
};
use kernscope_analysis::units::{bandwidth, count, counted, percent, rate};

use crate::csv::{Table, inert};
use crate::page::{Page, figure, words};

struct Row<'a> {
    case: &'a CaseResult,
    measured: Option<(&'a Measurement, Summary)>,
}

fn rows(cases: &[CaseResult]) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for case in cases {
        let measured = case.measurements.iter().map(|one| Some((one, one.summary())));
        let has_stopped = case.skipped.is_some() || case.failed.is_some();
        rows.extend(
            measured.chain(has_stopped.then_some(None)).map(|measured| Row { case, measured }),
        );
    }
    rows
}

/// One table for each device of one benchmark's cases.
pub fn benchmark(page: &mut Page, cases: &[CaseResult]) {
    for cases in cases.chunk_by(|a, b| a.device == b.device) {
        let first = cases.iter().flat_map(|case| &case.measurements).next();
        let remark = first.map(|first| match &first.device {
            Some(device) => {
                format!("on {} (device {}), {}", device.name, device.index, first.timing)
            }
            None => format!("on the host, {}", first.timing),
        });
        page.heading(&cases[0].benchmark, &remark.unwrap_or_default());
        table(page, cases);
    }
}

fn table(page: &mut Page, cases: &[CaseResult]) {
    let rows = rows(cases);
    let axes = cases[0].axes.iter().enumerate();
    let mut columns: Vec<_> = axes
        .map(|(at, (name, _))| {
            figure(name, move |row: &Row| Some(row.case.axes.get(at)?.1.to_string()))
        })
        .collect();
    type Cell = fn(&Measurement, &Summary) -> Option<String>;
    // For one operation, the span is the median again.
    let cells: [(&str, Cell); 14] = [
        ("cache", |one, _| one.device.as_ref().map(|_| one.cache.to_string())),
        ("samples", |one, _| Some(count(one.samples.len() as u64))),
        ("median", |_, s| Some(s.median.to_string())),
        ("±", |_, s| s.uncertainty().map(percent)),
        ("noise", |_, s| s.stdev.map(|stdev| percent(stdev.0 / s.mean.0))),
        ("cycles", |_, s| s.cycles.map(|cycles| count(cycles as u64))),
        ("ops", |_, s| s.operations.filter(|&n| n > 1.0).map(|n| count(n as u64))),
        ("span", |_, s| s.span.filter(|_| s.operations > Some(1.0)).map(|span| span.to_string())),
        ("host", |one, s| one.device.as_ref().map(|_| s.host.to_string())),
        ("elements", |_, s| s.rates.elements_per_second.map(|n| rate(n, "/s"))),
        ("bandwidth", |_, s| s.rates.bytes_per_second.map(bandwidth)),
        ("of peak", |_, s| s.rates.share_of_peak_bandwidth.map(percent)),
        ("compute", |_, s| s.rates.flops_per_second.map(|n| rate(n, "FLOP/s"))),
        ("of peak", |_, s| s.rates.share_of_peak_flops.map(percent)),
    ];
    for (title, cell) in cells {
        let cell =
            move |row: &Row| row.measured.as_ref().and_then(|(one, summary)| cell(one, summary));
        if rows.iter().any(|row| cell(row).is_some()) {
            columns.push(figure(title, cell));
        }
    }
    if columns.is_empty() {
        columns.push(words("median", |_| "-".into()));
    }
    page.table_with_notes(&columns, &rows, |row| Some(note(row)).filter(|note| !note.is_empty()));
}

fn note(row: &Row) -> String {
    match (row.measured, &row.case.failed, &row.case.skipped) {
        (Some((one, _)), ..) => {
            Vec::from_iter(one.flags.iter().map(|flag| &*flag.message)).join(" ")
        }
        (_, Some(cause), _) => format!("Failed: {cause}"),
        (.., reason) => format!("Skipped: {}", reason.as_deref().unwrap_or_default()),
    }
}

/// One line, and one more for each flag.
pub fn measurement(one: &Measurement) -> String {
    let summary = one.summary();
    let of_peak = |share: Option<f64>| {
        share.map(|s| format!(" ({} of peak)", percent(s))).unwrap_or_default()
    };
    let (rates, is_on_device) = (summary.rates, one.device.is_some());
    let within = summary.uncertainty().map(|share| format!(" ±{}", percent(share)));
    let parts = [
        Some(format!("{}{}", summary.median, within.unwrap_or_default())),
        summary.cycles.map(|cycles| counted(cycles as u64, "cycle")),
        is_on_device.then(|| one.cache.to_string()),
        (one.timing == Timing::HostDuration).then(|| one.timing.to_string()),
        Some(counted(one.samples.len() as u64, "sample")),
        summary.operations.zip(summary.span).filter(|(n, _)| *n > 1.0).map(|(operations, span)| {
            format!(
                "{} over {span}, host {}",
                counted(operations as u64, "operation"),
                summary.host
            )
        }),
        rates.elements_per_second.map(|n| rate(n, " elements/s")),
        rates.bytes_per_second.map(|n| bandwidth(n) + &of_peak(rates.share_of_peak_bandwidth)),
        rates.flops_per_second.map(|n| rate(n, "FLOP/s") + &of_peak(rates.share_of_peak_flops)),
    ];
    let flags = one
        .flags
        .iter()
        .map(|flag| format!("\n  {}", kernscope_analysis::printable(&flag.message)));
    Vec::from_iter(parts.into_iter().flatten()).join(", ") + &flags.collect::<String>()
}

pub fn interval(ratio: &Ratio) -> Option<String> {
    (ratio.high < 1e6).then(|| format!("{:.3} to {:.3}", ratio.low, ratio.high))
}

pub fn comparison(Comparison { ratio, first, second }: &Comparison) -> String {
    let verdict = match ratio.verdict {
        Verdict::Faster | Verdict::Slower => format!("B is {}", ratio.verdict),
        Verdict::Same => "B is the same".into(),
        Verdict::Inconclusive => "Inconclusive".into(),
    };
    let interval = interval(ratio).unwrap_or("too few samples for an interval".into());
    let (first, second) = (measurement(first), measurement(second));
    format!(
        "{verdict}: it takes {:.3} times as long as A ({interval})\nA: {first}\nB: {second}",
        ratio.value
    )
}

/// One row for each measurement, with times in seconds and a column for each axis.
pub fn csv(results: &Results, out: impl Write) -> io::Result<()> {
    let mut axes: Vec<&str> = Vec::new();
    for (name, _) in results.cases.iter().flat_map(|case| &case.axes) {
        axes.extend((!axes.contains(&name.as_str())).then_some(name.as_str()));
    }
    let figures = format!("cache timing source samples {} note", Summary::TITLES);
    let titles = ["benchmark", "device"]
        .into_iter()
        .chain(axes.iter().copied())
        .chain(figures.split_whitespace());
    let mut table = Table::with_titles(out, titles.map(inert))?;
    for row in rows(&results.cases) {
        let value_on = |axis: &&str| {
            let (_, value) = row.case.axes.iter().find(|(name, _)| name == axis)?;
            let text = value.plain();
            Some(if text.parse::<f64>().is_ok() { text } else { inert(&text).into_owned() })
        };
        let (one, summary) = row.measured.unzip();
        let setting = (
            one.map(|m| m.cache),
            one.map(|m| m.timing),
            one.map(|m| m.source),
            one.map(|m| m.samples.len()),
        );
        let figures = summary.map(|summary| summary.figures()).unwrap_or_default();
        let case = (
            inert(&row.case.benchmark),
            row.case.device,
            Vec::from_iter(axes.iter().map(value_on)),
        );
        table.row((case, setting, figures, inert(&note(&row))))?;
    }
    table.finish()
}
