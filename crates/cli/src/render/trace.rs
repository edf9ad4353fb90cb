//! The trace view, which is written as it is read.

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::Result;
use kernscope_analysis::{Report, Selection, TraceRow, trace, units};
use kernscope_format::{Identity, Run, Time};
use kernscope_render::csv::{Table, inert};

use crate::arguments::Format;
use crate::complain;

pub fn write(run: &Run, selection: &Selection, format: Format, out: &mut impl Write) -> Result<()> {
    let brief = Selection { top: 0, gaps: 0, has_details: false, tree: None, ..selection.clone() };
    let Report { schema, completeness, notices, .. } =
        Report::new(run, &brief, &Identity::of_this_process())?;
    match format {
        Format::Json => {
            let [completeness, notices] =
                [serde_json::to_string(&completeness)?, serde_json::to_string(&notices)?];
            write!(
                out,
                r#"{{"schema":{schema},"completeness":{completeness},"notices":{notices},"trace":["#
            )?;
            let mut separator = "";
            each(run, selection, |row| {
                writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
                Ok(serde_json::to_writer(&mut *out, &row)?)
            })?;
            return Ok(writeln!(out, "]}}")?);
        }
        Format::Csv => {
            let titles = "start_ns duration_ns kind name device pid context stream bytes graph node launch_ns thread";
            let mut table = Table::new(out, titles)?;
            each(run, selection, |row| table.row(TraceRow { name: &inert(row.name), ..row }))?;
            table.finish()?;
        }
        Format::Table | Format::Pti | Format::StackedTimer | Format::TimeMonitor => {
            let mut line = |[start, duration, launched, thread, device, stream, name]: [&str;
                                7]| {
                writeln!(
                    out,
                    "{start:>14} {duration:>8} {launched:>14} {thread:>8} {device:>6} {stream:>6}  {name}"
                )
            };
            let seconds = |time: Time| format!("{:.7}s", time.0 as f64 / 1e9);
            line(["start", "duration", "launched", "thread", "device", "stream", "name"])?;
            each(run, selection, |row| {
                let launched = row.launch_ns.map_or("-".into(), seconds);
                let thread = row.thread.map_or("-".into(), |thread| thread.to_string());
                let size =
                    row.bytes.map(|bytes| format!(", {}", units::bytes(bytes))).unwrap_or_default();
                let (duration, name) =
                    (units::duration(row.duration_ns), format!("{}{size}", row.name));
                line([
                    &seconds(row.start_ns),
                    &duration,
                    &launched,
                    &thread,
                    &row.device.to_string(),
                    &row.stream.to_string(),
                    &name,
                ])
            })?;
        }
    }
    notices.iter().for_each(|notice| complain(&notice.message));
    Ok(())
}

fn each(
    run: &Run,
    selection: &Selection,
    mut write: impl FnMut(TraceRow) -> io::Result<()>,
) -> Result<()> {
    let mut written = 0;
    let flow = trace(run, selection, |row| {
        if written == selection.top {
            return ControlFlow::Break(Ok(()));
        }
        written += 1;
        write(row).map_or_else(|error| ControlFlow::Break(Err(error)), ControlFlow::Continue)
    })?;
    Ok(flow.break_value().unwrap_or(Ok(()))?)
}
