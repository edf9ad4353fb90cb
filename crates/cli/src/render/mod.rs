//! `kernscope report`, and the summary of `kernscope run`.

mod counters;
mod csv;
mod sections;
mod trace;

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anstream::stream::{AsLockedWrite, RawStream};
use anyhow::{Result, ensure};
use kernscope_analysis::{Order, Report, Selection};
use kernscope_format::{Identity, Process, Run};
use kernscope_render::Page;

use crate::arguments::{self, Choice, Format, View};
use crate::complain;

const SUMMARY_KERNELS: usize = 15;
const SUMMARY_GAPS: usize = 3;
/// Each gap costs a search of the host's calls.
const MOST_GAPS: usize = 1000;

pub fn report(arguments: &arguments::Report) -> Result<()> {
    let run = Run::open(&arguments.directory)?;
    let (view, format, choice) = (arguments.view, arguments.format, &arguments.choice);
    if view == View::Counters || format == Format::Pti {
        let has_counters = |it: &Process| {
            it.sampling.is_some() || it.launch.as_ref().is_some_and(|launch| launch.counts)
        };
        ensure!(
            run.processes.iter().any(has_counters),
            "this run has no counters; record one with `kernscope run --counters`"
        );
    }
    if format == Format::Table && view != View::Trace {
        return table(&run, None, view, choice, io::stdout());
    }
    let has_counters = matches!(format, Format::Json | Format::Pti) || view == View::Counters;
    let selection = selection(choice, view, Selection { has_counters, ..Selection::default() });
    let mut out = BufWriter::new(io::stdout().lock());
    if view == View::Trace && format != Format::Pti {
        trace::write(&run, &selection, format, &mut out)?;
    } else {
        let report = Report::new(&run, &selection, &Identity::of_this_process())?;
        if format == Format::Json {
            serde_json::to_writer_pretty(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            match format {
                Format::Pti => counters::pti(&report, &mut out)?,
                _ => csv::write(&report, view, &mut out)?,
            }
            report.notices.iter().for_each(|notice| complain(&notice.message));
        }
    }
    Ok(out.flush()?)
}

/// `stored_in` is for a run that has just been made.
pub fn summary<S>(run: &Run, stored_in: Option<&Path>, choice: &Choice, stream: S) -> Result<()>
where
    S: RawStream + AsLockedWrite + AsFd,
{
    table(run, stored_in, View::Summary, choice, stream)
}

fn table<S>(
    run: &Run,
    stored_in: Option<&Path>,
    view: View,
    choice: &Choice,
    stream: S,
) -> Result<()>
where
    S: RawStream + AsLockedWrite + AsFd,
{
    let mut page = Page::for_stream(&stream);
    let mut defaults = Selection {
        name_width: sections::name_width(&page, run),
        has_counters: matches!(view, View::Summary | View::Counters),
        ..Selection::default()
    };
    if view == View::Summary {
        (defaults.top, defaults.gaps) = (SUMMARY_KERNELS, SUMMARY_GAPS);
    }
    let selection = selection(choice, view, defaults);
    let report = Report::new(run, &selection, &Identity::of_this_process())?;
    sections::write(&mut page, &report, view, selection.grouping);
    if let Some(directory) = stored_in {
        sections::where_stored(&mut page, directory);
    }
    Ok(page.print(stream)?)
}

fn selection(choice: &Choice, view: View, defaults: Selection) -> Selection {
    let chosen = choice.selection(view);
    Selection {
        top: choice.top.unwrap_or(defaults.top),
        gaps: choice.top.map_or(defaults.gaps, |top| top.min(MOST_GAPS)),
        name_width: defaults.name_width,
        has_counters: defaults.has_counters || chosen.order == Order::Gain,
        ..chosen
    }
}
